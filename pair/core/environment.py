"""The interface of what answers a rollout's tool calls."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from pair.core.problems import Episode, Prompt


class Reply(NamedTuple):
    observation: Sequence[int] = ()
    """The tools' results as the chat template writes them, up to the start of the next turn."""
    calls: int = 0
    errors: int = 0
    """The calls that were malformed, named no tool or raised an exception."""
    episode: Episode | None = None
    """Set in place of an observation, once the rollout has ended."""
    overflowed: bool = False
    """Whether it ended because the observation did not fit."""


class Environment(Protocol):
    """A rollout is known by its key. A future that fails holds a `UserError`."""

    def open(self, key: int, prompt: Prompt) -> Future[tuple[int, ...]]:
        """Begin a rollout, and give its own prompt, to which the environment may have added."""

    def answer(self, key: int, turn: Sequence[int], room: int | None) -> Future[Reply]:
        """Run a turn's calls. An observation must be shorter than `room`; None ends the rollout."""

    def longest_call(self) -> float:
        """The seconds for which the oldest call that is running has run."""

    def overdue(self) -> str:
        """What has run past its time limit, if anything."""

    def release(self) -> None:
        """Forget every rollout."""
