"""Every key of a study, with its default. `config/README.md` explains them.

The defaults describe the built-in task. These are plain dataclasses, so that the core can use them
without OmegaConf.
"""

import re
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from pair import usercode
from pair.errors import UserError, require

BUILTIN_MODEL = "builtin"
CLUSTER_RULES = (
    *("preflight", "heads", "train", "generate", "grade"),
    *("freeze", "replay", "audit", "report"),
)
# The audit compares every pair of prompts.
MAX_AUDITED_PROMPTS = 2048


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

    def __post_init__(self) -> None:
        require_positive(self, "limit", "release")
        for key in ("start_date", "end_date"):
            if (day := getattr(self, key)) is not None:
                try:
                    setattr(self, key, date.fromisoformat(day).isoformat())
                except ValueError:
                    raise UserError(f"{key} must be a date like 2024-08-01, not {day!r}") from None
        if self.start_date and self.end_date:
            require(self.start_date <= self.end_date, "start_date must not be after end_date")


@dataclass
class Data:
    train: ProblemSet = field(default_factory=lambda: ProblemSet("chains/train"))
    benchmarks: dict[str, ProblemSet] = field(default_factory=dict)
    max_prompt_tokens: int = 1024
    drop_overlap: bool = True
    chat_template: bool = True
    thinking: bool | None = None
    instruction: str | None = None

    def __post_init__(self) -> None:
        require_positive(self, "max_prompt_tokens")
        require(self.chat_template or self.thinking is None, "thinking needs the chat template")


@dataclass
class Grading:
    answer_prefix: str = "Answer:"
    answer_seconds: float = 5.0
    test_seconds: float = 6.0
    memory_mb: int = 1024
    reward: str | None = None

    def __post_init__(self) -> None:
        require_positive(self, "answer_seconds", "test_seconds", "memory_mb")
        require(bool(self.answer_prefix.strip()), "answer_prefix must not be empty")
        if self.reward is not None:
            require(usercode.is_reference(self.reward), "reward must be named as file.py:function")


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

    def __post_init__(self) -> None:
        require_positive(
            self, "budget_tokens", "prompts", "group_size", "learning_rate", "max_gradient_norm"
        )
        require_positive(self, "lora_rank")
        require(
            0 <= self.kl_weight < float("inf"),
            f"kl_weight must be zero or more, not {self.kl_weight}",
        )
        require(
            self.mismatch_cap is None or self.mismatch_cap >= 1,
            f"mismatch_cap must be at least 1, not {self.mismatch_cap}",
        )


@dataclass
class HeadPretraining:
    budget_share: float = 0.05

    def __post_init__(self) -> None:
        require(
            0 <= self.budget_share < 1, f"budget_share must be in [0, 1), not {self.budget_share}"
        )


@dataclass
class Search:
    """The same trials for every arm that sets no learning rate of its own."""

    learning_rates: list[float] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [1000])
    problems: ProblemSet = field(default_factory=lambda: ProblemSet("chains/validation"))

    def __post_init__(self) -> None:
        rates = self.learning_rates = sorted(set(self.learning_rates))
        require(
            len(rates) != 1 and all(0 < rate < float("inf") for rate in rates),
            f"learning_rates must hold two or more different rates above zero, not {rates}",
        )


@dataclass
class Evaluation:
    fractions: list[float] = field(default_factory=lambda: [0.25, 0.5, 0.75, 1.0])
    matched_steps: int | None = None
    samples: int = 2
    temperature: float = 1.0
    grading: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive(self, "matched_steps", "samples", "temperature")
        require(
            all(0 < fraction <= 1 for fraction in self.fractions),
            f"fractions must be in (0, 1], not {self.fractions}",
        )


@dataclass
class Audit:
    enabled: bool = True
    problems: ProblemSet | None = None
    prompts: int = 128
    head_tokens: int = 50_000
    arms: dict[str, Any] = field(default_factory=dict)
    sweep: bool = True
    run: str | None = None
    checkpoints: list[float] = field(default_factory=list)
    group_size: int = 16
    prefix_tokens: int | None = None
    fraction: float = 0.5
    floor: float = 0.1
    draws: int = 50_000

    def __post_init__(self) -> None:
        require_positive(self, "prompts", "head_tokens", "prefix_tokens", "floor", "draws")
        require(
            self.prompts <= MAX_AUDITED_PROMPTS,
            f"prompts must be at most {MAX_AUDITED_PROMPTS}, not {self.prompts}",
        )
        require(bool(self.run) == bool(self.checkpoints), "run and checkpoints need each other")
        require(self.group_size >= 2, f"group_size must be at least 2, not {self.group_size}")
        require(
            self.floor <= self.fraction <= 1,
            f"fraction must be between floor ({self.floor}) and 1, not {self.fraction}",
        )


@dataclass
class Compute:
    """How work is fitted to the machine. No part of any result's identity."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = 1
    cache_tokens: int = 65_536
    micro_batch_tokens: int = 4096
    ranks: int = 1
    activation_checkpointing: bool = False
    engine_memory: float = 0.45
    max_logprob_gap: float = 0.1
    checkpoint_minutes: float = 20.0

    def __post_init__(self) -> None:
        require_positive(self, "threads", "cache_tokens", "micro_batch_tokens", "ranks")
        require_positive(self, "max_logprob_gap", "checkpoint_minutes")
        require(
            0 < self.engine_memory < 1, f"engine_memory must be in (0, 1), not {self.engine_memory}"
        )


@dataclass
class Cluster:
    """What a job asks of the scheduler, by rule. No part of any result's identity."""

    memory_gb: dict[str, float] = field(default_factory=dict)
    hours: dict[str, float] = field(default_factory=dict)
    gpu_model: str | None = None

    def __post_init__(self) -> None:
        for key in ("memory_gb", "hours"):
            amounts = getattr(self, key)
            for rule, value in amounts.items():
                require(
                    rule in CLUSTER_RULES,
                    f"{key} has no rule {rule!r}; the rules are {', '.join(CLUSTER_RULES)}",
                )
                try:
                    # On the command line, a number arrives as text.
                    amounts[rule] = float(str(value))
                except ValueError:
                    amounts[rule] = 0
                require(
                    0 < amounts[rule] < float("inf"),
                    f"{key} of {rule} must be a number above zero, not {value!r}",
                )
        require(
            self.gpu_model is None or re.fullmatch(r"[A-Za-z0-9_.]+", self.gpu_model) is not None,
            f"gpu_model must be one name, such as h100, not {self.gpu_model!r}",
        )


@dataclass
class Tracking:
    """Weights & Biases. Local files stay the record, and this is no part of any identity."""

    live: bool = False
    project: str = "pair"
    entity: str | None = None
    weights: bool = False


@dataclass
class Study:
    study: str = "quickstart"
    seeds: list[int] = field(default_factory=lambda: [0])
    arms: dict[str, Any] = field(default_factory=dict)
    ablations: bool = False
    contrast: list[str] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    rerun: list[str] = field(default_factory=list)
    model: Model = field(default_factory=Model)
    data: Data = field(default_factory=Data)
    grading: Grading = field(default_factory=Grading)
    generation: Generation = field(default_factory=Generation)
    training: Training = field(default_factory=Training)
    heads: HeadPretraining = field(default_factory=HeadPretraining)
    search: Search = field(default_factory=Search)
    evaluation: Evaluation = field(default_factory=Evaluation)
    audit: Audit = field(default_factory=Audit)
    compute: Compute = field(default_factory=Compute)
    cluster: Cluster = field(default_factory=Cluster)
    wandb: Tracking = field(default_factory=Tracking)
