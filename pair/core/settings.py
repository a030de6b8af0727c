"""The sections of a study that models, engines, graders and the trainer read."""

import re
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pair.core import usercode
from pair.core.sections import (
    BelowOne,
    Checked,
    Count,
    Finite,
    NonNegative,
    Positive,
    must,
)
from pair.errors import require

BUILTIN_MODEL = "builtin"
# The shipped models, each with its folder in `pair/tasks/chains`.
BUILTIN_MODELS = {
    BUILTIN_MODEL: "model",
    "builtin-two-digit": "two_digit_model",
    "builtin-lookup": "lookup/model",
}
BUILTIN_REWARD = "builtin"
# What the environment's `get_reward` gave.
ENVIRONMENT_REWARD = "environment"
MISMATCH_CAP = 2.0
CONCURRENCY = 16
# The name under which the starting model is evaluated beside the arms.
UNTRAINED = "untrained"
MathsChecker = Literal["pair", "math-verify"]
# Doubled, so that LaTeX's braces in a prompt template need no escape.
TEMPLATE_FIELD = re.compile(r"\{\{ *([^\W\d][\w .-]*?) *\}\}")


def _iso_date(text: str) -> str | None:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        return None


Day = Annotated[str, must("be a date like 2024-08-01", _iso_date), AfterValidator(_iso_date)]
Template = Annotated[
    str, must("name a column in double braces, as in {{question}}", TEMPLATE_FIELD.search)
]
Function = Annotated[str, must("be named as file.py:function", usercode.is_reference)]
RewardFunction = Annotated[
    str,
    must(
        f"be {BUILTIN_REWARD}, {ENVIRONMENT_REWARD} or file.py:function",
        lambda name: name in (BUILTIN_REWARD, ENVIRONMENT_REWARD) or usercode.is_reference(name),
    ),
]


@dataclass
class Model(Checked):
    name: str = BUILTIN_MODEL
    revision: str | None = None


@dataclass
class ProblemSet(Checked):
    source: str
    limit: Count | None = None
    path: str | None = None
    split: str | None = None
    subset: str | None = None
    revision: str | None = None
    kind: Literal["auto", "math", "code", "text"] = "auto"
    id_column: str | None = None
    prompt_column: str | None = None
    gold_column: str | None = None
    release: Count | None = None
    start_date: Day | None = None
    end_date: Day | None = None
    prompt_template: Template | None = None
    choice_gold: Literal["auto", "label", "text", "index_from_0", "index_from_1"] = "auto"
    decimal_mark: Literal["auto", "point", "comma"] = "auto"
    gold_marker: str | None = None
    gold_list: Literal["auto", "all", "first"] = "auto"
    doubtful_rows: Literal["auto", "keep", "drop"] = "auto"
    last_reply: Literal["auto", "prefill", "hide"] = "auto"
    templated: bool | None = None
    for_reset: bool | None = None
    """Whether each row is a task for an environment's `reset`, and so more than its prompt."""
    seed: int | None = None
    settings: dict[str, Any] | None = None
    """The settings passed to a reasoning-gym task."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.prompt_template is None or self.prompt_column is None,
            "prompt_template replaces prompt_column; set one",
        )
        if self.start_date and self.end_date:
            require(self.start_date <= self.end_date, "start_date must not be after end_date")


@dataclass
class Reward(Checked):
    function: RewardFunction
    weight: Finite = 1.0
    correct_at: Finite | None = None
    """If set, a response counts as correct when this reward is at least this value."""
    chat: bool | None = None
    """Whether a TRL-style reward gets chat messages. By default, only if the prompt is a chat."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.function != BUILTIN_REWARD or self.correct_at in (None, 1),
            "correct_at must be 1 for the built-in grader",
        )


@dataclass
class Grading(Checked):
    answer_prefix: Annotated[str, must("hold some text", str.strip)] = "Answer:"
    answer_seconds: Positive = 5.0
    test_seconds: Positive = 6.0
    memory_mb: Count = 1024
    reward: Function | None = None
    rewards: dict[str, Reward] = field(default_factory=dict)
    maths_checker: MathsChecker = "pair"
    reward_seconds: Positive = 300.0
    """How long one call of a user's reward may take."""
    on_error: Finite | None = None
    """The value of a reward whose call keeps failing. None stops the job."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = CONCURRENCY
    """The most calls of a user's reward or judge that one process has in flight."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.reward and self.rewards),
            "reward must not be set beside rewards; move it under them",
        )
        rewards = self.all_rewards()
        require(
            not rewards or any(each.correct_at is not None for each in rewards),
            "rewards must say which of them decides accuracy: give it `correct_at: 1`",
        )

    def all_rewards(self) -> list[Reward]:
        """The rewards, with `correct_at` filled in on those that decide correctness.

        The list is empty if no reward is configured, so that only the built-in grader is used.
        """
        rewards = [Reward(self.reward)] if self.reward else list(self.rewards.values())
        if any(each.correct_at is not None for each in rewards):
            return rewards
        return [
            replace(each, correct_at=1.0)
            if len(rewards) == 1 or each.function == BUILTIN_REWARD
            else each
            for each in rewards
        ]

    def own_rewards(self) -> list[str]:
        """Those that are functions in the user's files."""
        return list(filter(usercode.is_reference, (each.function for each in self.all_rewards())))

    def uses_builtin(self) -> bool:
        functions = [each.function for each in self.all_rewards()]
        return not functions or BUILTIN_REWARD in functions


@dataclass
class EnvironmentSettings(Checked):
    tools: list[Function] = field(default_factory=list)
    factory: Function | None = None
    """A class with `reset`, a method for each tool, and perhaps `get_reward`."""
    max_turns: Count = 16
    """The most turns of a rollout whose calls are answered."""
    seconds: Positive = 300.0
    """How long one call of a tool or of the environment may take."""
    concurrency: Annotated[int, Field(ge=1, le=4096)] = 256
    """The rollouts whose tools may run at once. With 1, tools run on the main thread."""

    def __bool__(self) -> bool:
        return bool(self.tools or self.factory)


@dataclass(frozen=True)
class Prompting:
    chat_template: bool = True
    thinking: bool | None = None
    instruction: str | None = None


@dataclass
class Generation(Checked):
    max_tokens: Count = 128
    temperature: Positive = 1.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    engine: Literal["transformers", "vllm"] = "transformers"


@dataclass
class Training(Checked):
    budget_tokens: Count = 100_000
    prompts: Count = 4
    group_size: Count = 16
    learning_rate: Positive = 1e-4
    max_gradient_norm: Positive | None = None
    """If set, it replaces `max_gradient_ratio`."""
    kl_weight: NonNegative = 0.0
    lora_rank: Count | None = None
    mismatch_cap: Annotated[float, Field(ge=1)] | None = None
    budget_steps: Count | None = None
    """If set, it replaces `budget_tokens`."""
    lr_warmup_ratio: BelowOne = 0.0
    lr_decay: Literal["none", "linear", "cosine"] = "none"
    lr_min_ratio: BelowOne = 0.0
    weight_decay: NonNegative = 0.0
    importance_ratio: Literal["token", "sequence"] = "token"
    loss_function: Function | None = None
    max_gradient_ratio: Annotated[float, Field(ge=1)] = 5.0
    """Gradients are clipped to this multiple of the median norm of the run so far."""


CACHE_TOKENS_ON_CPU = 65_536
"""The most that `cache_tokens` comes to there by default."""


@dataclass
class Compute(Checked):
    """How work is fitted to the machine. Changing these does not invalidate stored results."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Count = 1
    cache_tokens: Count | None = None
    """By default, it follows from the memory that is free."""
    micro_batch_tokens: Count = 4096
    ranks: Count = 1
    activation_checkpointing: bool = False
    engine_memory: Annotated[float, Field(gt=0, lt=1)] = 0.45
    max_logprob_gap: Positive = 0.1
    checkpoint_minutes: Positive = 20.0
    response_megabytes: NonNegative = 4.0
    nodes: Count = 1
    """How many machines share the `ranks`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.ranks % self.nodes == 0,
            f"ranks counts the processes of all nodes together, so it must be a multiple of "
            f"compute.nodes ({self.nodes}), not {self.ranks}",
        )

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes
