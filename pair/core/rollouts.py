"""Rollouts, and the groups that they form around a prompt."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pair.core.engine import Continuation, Ending, TokenSequence
from pair.core.problems import Episode, Grade, Prompt
from pair.core.transcripts import has_observations, written


def success_of(reward: ArrayLike, correct: ArrayLike) -> np.ndarray:
    """Map a reward of any range to [0, 1], as the target for predictors of success.

    It is 1 if correct. Otherwise a reward in [0, 1) counts as partial success, and any other as 0.
    """
    reward = np.asarray(reward, dtype=float)
    return np.where(correct, 1.0, np.where((reward < 0) | (reward >= 1), 0.0, reward))


@dataclass(eq=False)
class Rollout:
    """One response, with all that is known of it.

    `exchange` must stay a (prompt, response) pair, since users unpack it.
    """

    prompt: Prompt
    key: int
    """Identifies the rollout and seeds its sampling."""
    tokens: list[int] = field(default_factory=list)
    """Those that the model wrote."""
    logprobs: list[float] = field(default_factory=list)
    ending: Ending | None = None
    state_H: np.ndarray | None = None
    """The policy's last hidden state, while the rollout is paused."""
    text: str = ""
    grade: Grade | None = None
    notes: dict[str, float] = field(default_factory=dict)
    """A method's own columns for the rollout log."""
    transcript: list[int] = field(default_factory=list)
    """The whole response, once a tool has answered. `pair.core.transcripts` has its form."""
    tool_calls: int = 0
    tool_errors: int = 0
    episode: Episode | None = None

    def add(self, added: Continuation) -> None:
        if self.transcript or has_observations(added.tokens):
            self.transcript = [*self.exchange.response, *added.tokens]
        if added.prompt is not None:
            self.prompt = Prompt(self.prompt.problem, added.prompt)
        self.tokens += written(added.tokens)
        self.logprobs += added.logprobs
        self.tool_calls += added.tool_calls
        self.tool_errors += added.tool_errors
        self.ending, self.state_H, self.episode = added.ending, added.state_H, added.episode

    @property
    def observation_tokens(self) -> int:
        return len(self.exchange.response) - len(self.tokens)

    @property
    def finished(self) -> bool:
        return self.ending is not None

    @property
    def exchange(self) -> TokenSequence:
        return TokenSequence(self.prompt.tokens, self.transcript or self.tokens)

    @property
    def inclusion_probability(self) -> float:
        """The probability that this rollout would be finished: 1, unless chosen at random."""
        # Stored in `notes`, so that it is logged. A method may set the property or the note.
        return self.notes.get("probability", 1.0)

    @inclusion_probability.setter
    def inclusion_probability(self, probability: float) -> None:
        self.notes["probability"] = float(probability)

    @property
    def reward(self) -> float:
        if self.grade is None:
            raise RuntimeError("a rollout has no reward until it is finished and graded")
        return self.grade.reward

    @property
    def correct(self) -> bool:
        return self.grade is not None and self.grade.status == "correct"

    @property
    def success(self) -> float:
        return float(success_of(self.reward, self.correct))


@dataclass(eq=False)
class Group:
    prompt: Prompt
    rollouts: list[Rollout] = field(default_factory=list)

    @property
    def reward_R(self) -> np.ndarray:
        return np.array([rollout.reward for rollout in self.rollouts])

    @property
    def mixed(self) -> bool:
        """Whether the rewards are not all equal. The comparison is exact, with no tolerance."""
        return len({rollout.reward for rollout in self.rollouts}) > 1
