"""The sections of a study that models, engines, graders and the trainer read."""

import re
from dataclasses import dataclass, field, replace
from datetime import date
from math import isfinite
from typing import Any, Literal

from pair.core import usercode
from pair.errors import UserError, require

BUILTIN_MODEL = "builtin"
# The shipped models, each with its folder in `pair/tasks/chains`.
BUILTIN_MODELS = {BUILTIN_MODEL: "model", "builtin-two-digit": "two_digit_model"}
BUILTIN_REWARD = "builtin"
MISMATCH_CAP = 2.0
# The name under which the starting model is evaluated beside the arms.
UNTRAINED = "untrained"
MathsChecker = Literal["pair", "math-verify"]
# Doubled, so that LaTeX's braces in a prompt template need no escape.
TEMPLATE_FIELD = re.compile(r"\{\{ *([^\W\d][\w .-]*?) *\}\}")


def require_positive(section: object, *keys: str) -> None:
    for key in keys:
        value = getattr(section, key)
        require(value is None or 0 < value < float("inf"), f"{key} must be above zero, not {value}")


@dataclass
class Model:
    name: str = BUILTIN_MODEL
    revision: str | None = None


@dataclass
class ProblemSet:
    source: str
    limit: int | None = None
    path: str | None = None
    split: str | None = None
    subset: str | None = None
    revision: str | None = None
    kind: Literal["auto", "math", "code", "text"] = "auto"
    id_column: str | None = None
    prompt_column: str | None = None
    gold_column: str | None = None
    release: int | None = None
    start_date: str | None = None
    end_date: str | None = None
    prompt_template: str | None = None
    choice_gold: Literal["auto", "label", "text", "index_from_0", "index_from_1"] = "auto"
    decimal_mark: Literal["auto", "point", "comma"] = "auto"
    gold_marker: str | None = None
    gold_list: Literal["auto", "all", "first"] = "auto"
    doubtful_rows: Literal["auto", "keep", "drop"] = "auto"
    last_reply: Literal["auto", "prefill", "hide"] = "auto"
    templated: bool | None = None
    seed: int | None = None
    settings: dict[str, Any] | None = None
    """The settings passed to a reasoning-gym task."""

    def __post_init__(self) -> None:
        require_positive(self, "limit", "release")
        if self.prompt_template is not None:
            require(
                bool(TEMPLATE_FIELD.search(self.prompt_template)),
                "prompt_template names no column; put each in double braces, as in {{question}}",
            )
            require(self.prompt_column is None, "prompt_template replaces prompt_column; set one")
        for key in ("start_date", "end_date"):
            if (day := getattr(self, key)) is not None:
                try:
                    setattr(self, key, date.fromisoformat(day).isoformat())
                except ValueError:
                    raise UserError(f"{key} must be a date like 2024-08-01, not {day!r}") from None
        if self.start_date and self.end_date:
            require(self.start_date <= self.end_date, "start_date must not be after end_date")


@dataclass
class Reward:
    function: str
    weight: float = 1.0
    correct_at: float | None = None
    """If set, a response counts as correct when this reward is at least this value."""
    chat: bool | None = None
    """Whether a TRL-style reward gets chat messages. By default, only if the prompt is a chat."""

    def __post_init__(self) -> None:
        is_builtin = self.function == BUILTIN_REWARD
        require(
            is_builtin or usercode.is_reference(self.function),
            f"function must be {BUILTIN_REWARD} or file.py:function, not {self.function!r}",
        )
        for key, value in (("weight", self.weight), ("correct_at", self.correct_at)):
            require(value is None or isfinite(value), f"{key} must be finite, not {value}")
        require(
            not is_builtin or self.correct_at in (None, 1),
            "correct_at must be 1 for the built-in grader",
        )


@dataclass
class Grading:
    answer_prefix: str = "Answer:"
    answer_seconds: float = 5.0
    test_seconds: float = 6.0
    memory_mb: int = 1024
    reward: str | None = None
    rewards: dict[str, Reward] = field(default_factory=dict)
    maths_checker: MathsChecker = "pair"
    reward_seconds: float = 300.0
    """How long one call of a user's reward may take."""
    on_error: float | None = None
    """The value of a reward whose call keeps failing. None stops the job."""

    def __post_init__(self) -> None:
        require_positive(self, "answer_seconds", "test_seconds", "memory_mb", "reward_seconds")
        require(
            self.on_error is None or isfinite(self.on_error),
            f"on_error must be finite, not {self.on_error}",
        )
        require(bool(self.answer_prefix.strip()), "answer_prefix must not be empty")
        if self.reward is not None:
            require(usercode.is_reference(self.reward), "reward must be named as file.py:function")
            require(not self.rewards, "reward must not be set beside rewards; move it under them")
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
        return [each.function for each in self.all_rewards() if each.function != BUILTIN_REWARD]

    def uses_builtin(self) -> bool:
        return not self.own_rewards() or len(self.own_rewards()) < len(self.all_rewards())


@dataclass
class Generation:
    max_tokens: int = 128
    temperature: float = 1.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    engine: Literal["transformers", "vllm"] = "transformers"

    def __post_init__(self) -> None:
        require_positive(self, "max_tokens", "temperature")


@dataclass
class Training:
    budget_tokens: int = 100_000
    prompts: int = 4
    group_size: int = 16
    learning_rate: float = 1e-4
    max_gradient_norm: float = 1.0
    kl_weight: float = 0.0
    lora_rank: int | None = None
    mismatch_cap: float | None = None
    budget_steps: int | None = None
    """If set, it replaces `budget_tokens`."""
    lr_warmup_ratio: float = 0.0
    lr_decay: Literal["none", "linear", "cosine"] = "none"
    lr_min_ratio: float = 0.0
    weight_decay: float = 0.0
    importance_ratio: Literal["token", "sequence"] = "token"
    loss_function: str | None = None

    def __post_init__(self) -> None:
        require_positive(
            self, "budget_tokens", "prompts", "group_size", "learning_rate", "max_gradient_norm"
        )
        require_positive(self, "lora_rank", "budget_steps")
        for key in ("kl_weight", "weight_decay"):
            value = getattr(self, key)
            require(0 <= value < float("inf"), f"{key} must be zero or more, not {value}")
        for key in ("lr_warmup_ratio", "lr_min_ratio"):
            value = getattr(self, key)
            require(0 <= value < 1, f"{key} must be a share in [0, 1), not {value}")
        if self.loss_function is not None:
            require(
                usercode.is_reference(self.loss_function),
                "loss_function must be named as file.py:function",
            )
        require(
            self.mismatch_cap is None or self.mismatch_cap >= 1,
            f"mismatch_cap must be at least 1, not {self.mismatch_cap}",
        )


@dataclass
class Compute:
    """How work is fitted to the machine. Changing these does not invalidate stored results."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = 1
    cache_tokens: int = 65_536
    micro_batch_tokens: int = 4096
    ranks: int = 1
    activation_checkpointing: bool = False
    engine_memory: float = 0.45
    max_logprob_gap: float = 0.1
    checkpoint_minutes: float = 20.0
    response_megabytes: float = 4.0
    nodes: int = 1
    """How many machines share the `ranks`."""

    def __post_init__(self) -> None:
        require_positive(self, "threads", "cache_tokens", "micro_batch_tokens", "ranks")
        require_positive(self, "max_logprob_gap", "checkpoint_minutes", "nodes")
        require(
            self.ranks % self.nodes == 0,
            f"ranks counts the processes of all nodes together, so it must be a multiple of "
            f"compute.nodes ({self.nodes}), not {self.ranks}",
        )
        require(
            0 <= self.response_megabytes < float("inf"),
            f"response_megabytes must be zero or more, not {self.response_megabytes}",
        )
        require(
            0 < self.engine_memory < 1, f"engine_memory must be in (0, 1), not {self.engine_memory}"
        )

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes
