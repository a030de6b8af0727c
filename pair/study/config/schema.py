"""Every key of a study, with its default. `config/README.md` explains them.

The defaults here suit the built-in task, and `defaults.py` adapts them to other models. The
sections that lower layers read are in `pair.core.settings`.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pair.core.settings import (
    Compute,
    Generation,
    Grading,
    Model,
    ProblemSet,
    Training,
    require_positive,
)
from pair.errors import require

CLUSTER_RULES = (
    *("preflight", "probe", "heads", "train", "generate", "grade"),
    *("freeze", "replay", "audit", "report"),
)
# The audit compares every pair of prompts.
MAX_AUDITED_PROMPTS = 2048
# Beyond this, the choice of problems decides a score's error, and more samples add little.
MOST_SAMPLES = 16
# Marks a field that the loader fills in, and that is no key of a study.
DERIVED = {"omegaconf_ignore": True}


@dataclass
class Data:
    train: ProblemSet = field(default_factory=lambda: ProblemSet("chains/train"))
    benchmarks: dict[str, ProblemSet] = field(default_factory=dict)
    max_prompt_tokens: int | None = None
    drop_overlap: bool = True
    chat_template: bool = True
    thinking: bool | None = None
    instruction: str | None = None

    def __post_init__(self) -> None:
        require_positive(self, "max_prompt_tokens")
        require(self.chat_template or self.thinking is None, "thinking needs the chat template")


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
    seeds: list[int] = field(default_factory=lambda: [1000, 1001])
    problems: ProblemSet = field(default_factory=lambda: ProblemSet("chains/validation"))
    rule: Literal["best", "stable"] = "stable"
    budget_share: float = 1.0
    """A trial's budget, as a share of a run's."""
    ablations_inherit: bool = True
    """Whether the arms that `ablations` adds take the rate of the arm `pair`."""

    def __post_init__(self) -> None:
        require(
            0 < self.budget_share <= 1, f"budget_share must be in (0, 1], not {self.budget_share}"
        )
        rates = self.learning_rates = sorted(set(self.learning_rates))
        require(
            len(rates) != 1 and all(0 < rate < float("inf") for rate in rates),
            f"learning_rates must hold two or more different rates above zero, not {rates}",
        )


@dataclass
class Contrast:
    """A claim, declared in advance, about the final accuracy of `arm` less that of `against`."""

    arm: str
    against: str
    test: Literal["superiority", "non_inferiority"] = "superiority"
    margin_points: float = 0.0
    """The lead that superiority must exceed, or the loss that non-inferiority must stay within."""

    def __post_init__(self) -> None:
        require(self.against != self.arm, f"against must name another arm than {self.arm}")
        require(
            0 <= self.margin_points < 100,
            f"margin_points must be in [0, 100), not {self.margin_points}",
        )
        require(
            self.margin_points > 0 or self.test == "superiority",
            "margin_points must be above zero for a test of non-inferiority",
        )


@dataclass
class Evaluation:
    fractions: list[float] = field(default_factory=lambda: [0.25, 0.5, 0.75, 1.0])
    matched_steps: int | None = None
    samples: int | None = None
    responses: int | None = None
    """In place of `samples`: about how many responses each benchmark gets at a checkpoint."""
    samples_by_benchmark: dict[str, int] = field(default_factory=dict)
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    max_tokens: int | None = None
    grading: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive(self, "matched_steps", "samples", "responses", "top_k", "max_tokens")
        require(
            0 <= self.temperature < float("inf"),
            f"temperature must be zero or more, not {self.temperature}",
        )
        require(0 < self.top_p <= 1, f"top_p must be in (0, 1], not {self.top_p}")
        for name, count in self.samples_by_benchmark.items():
            require(
                str(count).isdecimal() and int(count) > 0,
                f"samples_by_benchmark of {name} must be a whole number above zero, not {count!r}",
            )
            self.samples_by_benchmark[name] = int(count)
        require(
            all(0 < fraction <= 1 for fraction in self.fractions),
            f"fractions must be in (0, 1], not {self.fractions}",
        )

    def samples_of(self, benchmark: str, problems: int) -> int:
        if self.temperature == 0 or self.top_k == 1:
            # Greedy decoding would give the same response every time.
            return 1
        in_proportion = min(MOST_SAMPLES, max(1, (self.responses or 0) // problems))
        return self.samples_by_benchmark.get(benchmark) or self.samples or in_proportion


@dataclass
class Audit:
    enabled: bool = True
    problems: ProblemSet | None = None
    prompts: int = 128
    head_tokens: int = 50_000
    arms: dict[str, Any] = field(default_factory=dict)
    sweep: bool = True
    extended: bool = False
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
class Cluster:
    """What a job asks of the scheduler, by rule. Changing it invalidates no result."""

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
    """Weights & Biases. Local files remain the record, and changing this invalidates no result."""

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
    contrasts: dict[str, Contrast] = field(default_factory=dict)
    effect_points: float = 1.2
    """The accuracy difference, in points, that the contrast should detect.

    The default is PAIR's lead in its paper.
    """
    max_disk_gb: float | None = None
    only: list[str] = field(default_factory=list)
    rerun: list[str] = field(default_factory=list)
    reuse: list[str] = field(default_factory=list)
    probe: bool = True
    """Whether to check, before any training, that the starting model can learn."""
    allow_mixed_code: bool = False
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
    unset: tuple[str, ...] = field(default=(), metadata=DERIVED)
    """The dotted keys that the user left to their defaults."""
    file_stem: str | None = field(default=None, metadata=DERIVED)
    """Of the study's file, if the user gave the study no name."""

    def __post_init__(self) -> None:
        require_positive(self, "max_disk_gb")
        require(
            0 < self.effect_points <= 100,
            f"effect_points must be above 0 and at most 100, not {self.effect_points}",
        )
