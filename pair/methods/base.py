"""The interface of a method: it takes a sampler and returns minibatches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pair.core.engine import TokenSequence
from pair.core.problems import Prompt
from pair.core.rollouts import Group
from pair.core.sampler import Sampler
from pair.core.sections import (
    Checked,
    Count,
)
from pair.core.settings import Generation
from pair.core.transcripts import written_places
from pair.errors import require


@dataclass(frozen=True)
class Sample:
    exchange: TokenSequence
    advantage_T: np.ndarray
    """Each token's advantage, already multiplied by all of the method's weights."""
    logprob_T: np.ndarray
    """Each token's log-probability under the policy that generated it."""
    weight: float = 1.0
    """The weight of each token in loss terms that have no advantage, such as a KL penalty."""


@dataclass(frozen=True)
class Minibatch:
    """One optimiser step, which maximises Σ advantage · ratio / denominator over all tokens."""

    samples: Sequence[Sample]
    denominator: float
    clip: tuple[float, float] | None = None
    """The lowest and highest ratio, as in PPO."""
    on_policy: bool = True
    """Whether the current weights generated every sample, so that each ratio is 1."""
    by_sequence: bool = False
    """As in GSPO, a response's tokens share one ratio: the geometric mean of their own."""


ADDED = {"added": True}
"""Marks a setting that is newer than stored audits. It names an audited arm only once it is set."""


@dataclass
class MethodSettings(Checked):
    prompts: Count = 4
    group_size: Count = 16


@dataclass(frozen=True)
class Context:
    """What a method may know before the first step."""

    seed: int
    max_tokens: int
    pool: Sequence[Prompt]
    heads: dict[str, Any] | None = None
    """The state of pretrained heads, for a method whose `head_prefix` asks for them."""
    trains_every_token: bool = False
    """Whether tokens with no advantage are trained on too, as for a KL penalty."""


class Method(ABC):
    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    title: ClassVar[str] = ""
    """A built-in method's name as a paper prints it."""
    monitors_heads: ClassVar[bool] = False
    """Whether it logs `fallback` on steps that set its heads aside. The report flags many such."""
    is_featured: ClassVar[bool] = False
    """Whether a report's recommendation says how this built-in method did, even if it lost."""
    grades_whole_groups: ClassVar[bool] = False
    """Whether each call of a reward gets only whole groups of `group_size`, one after another."""
    has_stop_rule: ClassVar[bool] = False
    """Whether it gives `extend` a stop rule, which not every engine can apply."""
    remembers_prompts: bool = False
    """Whether it keeps a history for each prompt. An audit then warms it up on its own prompts."""

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context

    @abstractmethod
    def step(self, sampler: Sampler) -> list[Minibatch]:
        """Spend compute through the sampler, and return this step's updates in order."""

    def health_warnings(self, steps: Sequence[Mapping[str, Any]]) -> list[str]:
        """Warnings about a finished run, based on the metrics logged at each step."""
        return []

    def state_dict(self) -> dict[str, Any]:
        """The state kept between steps: numbers, text and NumPy arrays in standard containers."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require(not state, f"{type(self).__name__} saves state, so it must define load_state_dict")

    @classmethod
    def head_prefix(cls, settings: Any, generation: Generation) -> int | None:
        """The prefix length of the pretrained heads that it needs, if any."""
        return None

    @classmethod
    def head_turns(cls, settings: Any) -> int | None:
        """With tools, the turns after which its heads predict, in place of that prefix."""
        return None

    @classmethod
    def embedder(cls, settings: Any) -> str | None:
        """The sentence-embedding model, if any, that supplies `features` where they are missing."""
        return None

    @classmethod
    def needs_unit_rewards(cls, settings: Any) -> bool:
        """Whether rewards must lie in [0, 1]. If so, any other stops the run before the update."""
        return False

    @classmethod
    def needs_correctness(cls, settings: Any) -> bool:
        """Whether it reads which responses are correct, which a reward alone does not say."""
        return False

    @classmethod
    def has_plain_loss(cls, settings: Any) -> bool:
        """Whether it sums over tokens and divides by the length cap, with no key to change that.

        A host trainer, such as TRL's, can then turn it into another aggregation.
        """
        return getattr(settings, "loss", None) == "pair"

    @classmethod
    def is_approximate(cls, settings: Any) -> bool:
        """Whether these settings give up a guarantee that the method otherwise has."""
        return False

    @classmethod
    def is_control(cls, settings: Any) -> bool:
        """Whether it decides nothing from predictions or outcomes, and is no published baseline."""
        return False

    @classmethod
    def has_fixed_groups(cls) -> bool:
        """Whether it only samples full groups. In a batch of another shape it is then a control."""
        return False

    @classmethod
    def batch(cls, settings: Any) -> tuple[int, int]:
        """The prompts of a step, and the rollouts of each, before it saves any."""
        return settings.prompts, settings.group_size

    @classmethod
    def describe_arm(cls, settings: Any, summary: str) -> str:
        """What it does with these settings. `summary` is the first paragraph of its docstring."""
        return summary


def with_signal(minibatch: Minibatch) -> list[Sample]:
    """The samples that have an advantage, without the tokens after the last that has one."""
    samples = [each for each in minibatch.samples if each.advantage_T.any()]
    # Off-policy, a ratio may be a mean over the whole response.
    return list(map(_trimmed, samples)) if minibatch.on_policy else samples


def _trimmed(sample: Sample) -> Sample:
    if sample.advantage_T[-1]:
        return sample
    (prompt, response), count = sample.exchange, np.flatnonzero(sample.advantage_T)[-1] + 1
    begun = TokenSequence(prompt, response[: written_places(response)[count - 1] + 1])
    return Sample(begun, sample.advantage_T[:count], sample.logprob_T[:count], sample.weight)


def check_rewards(method: Method, groups: Sequence[Group]) -> None:
    """Check that the rewards suit the method. Call it between the method's step and the update."""
    if method.needs_unit_rewards(method.settings):
        for rollout in (each for group in groups for each in group.rollouts if each.grade):
            require(
                0 <= rollout.reward <= 1,
                f"{type(method).__name__} needs rewards in [0, 1], and a response to problem "
                f"{rollout.prompt.id} got {rollout.reward}; rescale it or use another method",
            )


def prefix_length(setting: int | None, generation: Generation) -> int:
    """By default a sixteenth of the length cap, which is about an eighth of a usual response."""
    length = setting or max(1, min(256, generation.max_tokens // 16))
    require(
        length < generation.max_tokens,
        f"prefix_tokens ({length}) must be below generation.max_tokens ({generation.max_tokens})",
    )
    return length
