"""What a task supplies: problems, and a grader for responses to them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

Kind = Literal["chain", "math", "code", "gym", "text"]
"""A text problem is used as it is written, and only a user's own reward can grade it."""
Status = Literal["correct", "wrong", "no_answer", "timeout", "error", "unknown"]
"""`timeout` is a wrong response that used up its own time. `error` is a failure to grade it."""


@dataclass(frozen=True)
class Problem:
    id: str
    prompt: str
    gold: str
    kind: Kind = "math"
    features: tuple[float, ...] = ()
    """Numbers that describe the problem, for methods that would otherwise embed its text."""
    system: str = ""
    """A system message that the file gives with the prompt."""
    turns: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    """The chat messages that come between the system message and the prompt."""
    tools: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    """The schemas of the tools that the chat template offers to the model."""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The problem's row in its file, by column name. A user's reward function can read it."""
    prefill: str = ""
    """The start of the assistant's reply, which the model continues."""
    templated: bool | None = None
    """Whether `prompt` holds a chat template already. If None, its text decides."""

    def replace(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, but a code problem's tests are not read from disk."""
        return type(self)(**vars(self) | changes)

    @property
    def gold_key(self) -> Hashable:
        """Stands for the gold in comparisons, without reading it from disk. Falsy if empty."""
        return vars(self)["gold"]


@dataclass(frozen=True)
class Prompt:
    """A problem with the token ids that the model reads. They are made once, never re-encoded."""

    problem: Problem
    tokens: tuple[int, ...]

    @property
    def id(self) -> str:
        return self.problem.id


@dataclass(frozen=True)
class Episode:
    """How a rollout with tools went."""

    key: int
    messages: list[dict[str, Any]]
    """The model's turns and the tools' results, as chat messages."""
    reward: float | None = None
    """What the environment's `get_reward` gave."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """The environment's small public attributes, at the end."""
    opening: str = ""
    """What the environment's `reset` added to the prompt's last message."""


class Response(str):
    """A response's text without special tokens, as other trainers show it to a reward.

    It also carries the token ids and what is derived from them. Graders accept a plain `str` too.
    With tools the text is the last turn alone, so that no tool's result is taken for an answer.
    """

    tokens: Sequence[int] = ()
    after_thought: str | None = None
    """The text outside thinking blocks. Only this may hold an answer. None if unknown."""
    episode: Episode | None = None

    @classmethod
    def of(
        cls,
        text: str,
        tokens: Sequence[int],
        after_thought: str | None,
        episode: Episode | None = None,
    ) -> "Response":
        response = cls(text)
        response.tokens, response.after_thought, response.episode = tokens, after_thought, episode
        return response


@dataclass(frozen=True)
class Grade:
    reward: float
    status: Status
    credit: float
    """Partial credit in [0, 1]. Judges read it; rewards do not."""
    fault: str = field(default="", kw_only=True)
    """Why there is no grade. While this is set, `reward` means nothing and must not be used."""

    @staticmethod
    def of(reward: float, status: Status) -> "Grade":
        """The grade whose credit is its reward, clipped to [0, 1]."""
        return Grade(reward, status, min(max(reward, 0.0), 1.0))

    @staticmethod
    def failed(fault: str) -> "Grade":
        return Grade(0.0, "error", 0.0, fault=fault)


class Grader(Protocol):
    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]: ...

    def has_answer(self, problem: Problem, text: str) -> bool:
        """Whether `text`, a response in progress or its tail, holds a complete answer marker."""
        ...

    def close(self) -> None: ...


@dataclass
class GraderWrapper:
    """The base of a grader that changes only how another one's `grade` is called or read."""

    inner: Grader

    def has_answer(self, problem: Problem, text: str) -> bool:
        return self.inner.has_answer(problem, text)

    def close(self) -> None:
        self.inner.close()
