"""The interface that every generation engine implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from pair.core.problems import Episode, Problem


class TokenSequence(NamedTuple):
    """A prompt and a response to it, as token ids. `pair.core.transcripts` marks observations."""

    prompt: tuple[int, ...]
    response: Sequence[int]


class TokenStats(NamedTuple):
    """The policy's state and its greedy (likeliest) token at each position in a response."""

    state_TH: np.ndarray
    """The last hidden state, normalised and at most 256 wide."""
    chance_T: np.ndarray
    """The greedy token's probability."""
    took_favourite_T: np.ndarray
    """Whether the response holds the greedy token."""


Summary = tuple[list[Any], np.ndarray]
"""A value for each response, and an array that adds up over responses."""
Summarise = Callable[[list[int], list[TokenStats]], Summary]
"""Takes the places of some responses in a batch, and their statistics."""


class Ending(StrEnum):
    EOS = "eos"
    LENGTH = "length"
    STOPPED = "stopped"
    """A stop rule ended the response early, as complete."""
    ABORTED = "aborted"
    """A stop rule abandoned the response."""


class StopRule(Protocol):
    def __call__(self, tokens: Sequence[int], top: float, second: float) -> Ending | None:
        """Return STOPPED or ABORTED to end the response, or None to go on.

        Called after each token that is not an EOS, with the response so far and the two highest
        probabilities of the distribution that the token was drawn from. With several ranks it is
        called on only one, so a method must not read its state afterwards.
        """


@dataclass(frozen=True)
class Request:
    key: int
    """Identifies the rollout and seeds its sampling, whichever batch it is in."""
    prompt: tuple[int, ...]
    new_tokens: int
    """The most tokens to add. With zero and `pause`, only the hidden state is returned."""
    response: tuple[int, ...] = ()
    pause: bool = False
    """If the response is unfinished after `new_tokens`, return its state and allow it to resume."""
    stop_rule: StopRule | None = None
    wants_logprobs: bool = True
    """If false, the engine may leave out the log-probabilities."""
    on_stats: Callable[[TokenStats], None] | None = None
    """An engine that has the new tokens' statistics passes them here, in order and on one rank."""
    resumes: bool = False
    """Whether a later request may carry on after this one's end, so that its cache is of use."""
    problem: Problem | None = field(default=None, compare=False)
    """An engine that has tools answers calls only in a request that names its problem."""
    turns: int | None = None
    """With tools and `pause`, it also pauses once this many turns have been answered."""

    @property
    def sequence(self) -> tuple[int, ...]:
        return self.prompt + self.response


@dataclass
class Continuation:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """Under the sampling temperature."""
    ending: Ending | None = None
    """None if `new_tokens` ran out first."""
    state_H: np.ndarray | None = None
    """The last layer's hidden state at the last token of a paused sequence."""

    # Only an engine that has tools sets these. Its `tokens` also hold the observations.
    prompt: tuple[int, ...] | None = None
    """The request's, with what the environment added to it."""
    tool_calls: int = 0
    tool_errors: int = 0
    episode: Episode | None = None


class Engine(Protocol):
    @property
    def prefill_tokens(self) -> int:
        """The total number of tokens prefilled so far. Generated tokens are not counted."""

    def extend(self, requests: Sequence[Request]) -> list[Continuation]: ...

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        """Load a full state dict, and discard everything cached under the old weights."""

    def release(self) -> None:
        """Drop paused sequences and give memory back, until the next call of `extend`."""
