"""The interface through which a method spends all of its compute."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import numpy as np

from pair.core.engine import StopRule, Summarise, Summary, TokenSequence, TokenStats
from pair.core.problems import Problem, Prompt
from pair.core.rollouts import Group, Rollout

Judge = Callable[[Problem, Rollout, Rollout], float | Awaitable[float]]


class Sampler(Protocol):
    """All that a method may call. The policy does not change within a step."""

    @property
    def step(self) -> int:
        """Counted from 1."""

    @property
    def max_tokens(self) -> int:
        """The cap on a response's length."""

    @property
    def has_tools(self) -> bool:
        """Whether rollouts may call tools, and so have several turns."""

    @property
    def progress(self) -> float:
        """The share of the budget spent so far. A budget in steps counts only completed steps."""

    def random(self, purpose: str) -> np.random.Generator:
        """A random generator for this step and purpose, independent of token sampling.

        Each call restarts the same stream.
        """

    def take(self, count: int) -> list[Group]:
        """Empty groups for the next prompts. The order depends on the seed alone."""

    def start(
        self, groups: Sequence[Group], counts: int | Sequence[int] | np.ndarray
    ) -> list[Rollout]:
        """Add empty rollouts to the groups, and return the new ones."""

    def extend(
        self,
        rollouts: Sequence[Rollout],
        tokens: int | None = None,
        stop_rule: Callable[[Rollout], StopRule] | None = None,
        turns: int | None = None,
    ) -> None:
        """Generate until each unfinished rollout ends.

        With `tokens`, pause a rollout after that many new tokens, and store its hidden state.
        With `turns`, do so once tools have answered that many more of its turns.
        """

    def grade(self, rollouts: Sequence[Rollout]) -> None:
        """Grade the finished rollouts. A truncated or aborted one is graded on the text it has."""

    def sample(self, groups: Sequence[Group], counts: int | Sequence[int] | np.ndarray) -> None:
        """Add finished, graded rollouts to the groups."""

    def prompt_states(self, groups: Sequence[Group]) -> np.ndarray:
        """The policy's last hidden state at the end of each prompt."""

    def has_answer(self, prompt: Prompt, tokens: Sequence[int], last: int | None = None) -> bool:
        """Whether a partial response marks an answer, right or wrong, outside thinking blocks.

        With `last`, the marker must be within the final `last` tokens.
        """

    def score(self, exchanges: Sequence[TokenSequence]) -> list[np.ndarray]:
        """The log-probability of each response token under the policy as it is now."""

    def keep_token_stats(self) -> None:
        """For the rest of this step, spare `read` its pass where the engine has what it needs."""

    def read(self, exchanges: Sequence[TokenSequence]) -> list[TokenStats]:
        """The policy's hidden state before each response token, and its greedy token there."""

    def summarise(self, exchanges: Sequence[TokenSequence], summarise: Summarise) -> Summary:
        """Like `read`, but each rank summarises its own share, so that no state travels."""

    def sketch(self, exchanges: Sequence[TokenSequence]) -> np.ndarray:
        """A low-dimensional sketch of each response's score (its log-probability's gradient).

        Inner products between sketches approximate those between the full gradients.
        """

    def judge(self, judge: Judge, group: Group) -> np.ndarray:
        """The judge's chance that rollout i, shown first, beats rollout j; 0 on the diagonal."""

    def judge_groups(self, judge: Judge, groups: Sequence[Group]) -> list[np.ndarray]:
        """The same for each group. A slow judge's calls overlap across groups too."""

    def log(self, **metrics: float) -> None:
        """Log metrics for this step."""
