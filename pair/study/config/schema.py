"""Every key of a study, with its default. `config/README.md` explains them.

The defaults here suit the built-in task, and `defaults.py` adapts them to other models. The
sections that lower layers read are in `pair.core.settings`.
"""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pair.core.sections import (
    DERIVED,
    BelowOne,
    Checked,
    Count,
    GroupSize,
    NonNegative,
    Positive,
    Share,
    Whole,
    must,
)
from pair.core.settings import (
    Compute,
    EnvironmentSettings,
    Generation,
    Grading,
    Model,
    ProblemSet,
    Training,
)
from pair.errors import require

# The audit compares every pair of prompts.
MAX_AUDITED_PROMPTS = 2048
# Beyond this, the choice of problems decides a score's error, and more samples add little.
MOST_SAMPLES = 16
MAX_SEEDS = 1000

Seeds = Annotated[
    list[Whole],
    must("list at least one", bool),
    must("all differ", lambda seeds: len(set(seeds)) == len(seeds)),
]
Stages = Annotated[
    list[Count],
    must("list from 1 to 20 stages", lambda stages: 0 < len(stages) <= 20),
    must("rise, since each stage counts from the start", lambda each: each == sorted(set(each))),
]
Rates = Annotated[
    list[Positive],
    must("hold two or more different rates", lambda rates: len(set(rates)) != 1),
    AfterValidator(lambda rates: sorted(set(rates))),
]
# On the command line, `only=grpo,pair` arrives as text.
Names = Annotated[
    list[str], BeforeValidator(lambda raw: raw.split(",") if isinstance(raw, str) else raw)
]
GpuName = Annotated[str, must("be one name, such as h100", re.compile(r"[^\s:,]+").fullmatch)]


@dataclass
class Data(Checked):
    train: ProblemSet = field(default_factory=lambda: ProblemSet("chains/train"))
    benchmarks: dict[str, ProblemSet] = field(default_factory=dict)
    max_prompt_tokens: Count | None = None
    drop_overlap: bool = True
    chat_template: bool = True
    thinking: bool | None = None
    instruction: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.chat_template or self.thinking is None, "thinking needs the chat template")


@dataclass
class HeadPretraining(Checked):
    budget_share: BelowOne = 0.05


@dataclass
class Search(Checked):
    """The same trials for every arm that sets no learning rate of its own."""

    learning_rates: Rates = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [1000, 1001])
    problems: ProblemSet = field(default_factory=lambda: ProblemSet("chains/validation"))
    rule: Literal["best", "stable"] = "stable"
    budget_share: Share = 1.0
    """A trial's budget, as a share of a run's."""
    extra_trials: Annotated[int, Field(ge=0, le=100)] = 6
    """How many more each arm may run, beyond an edge of the grid or to settle a tie."""
    ablations_inherit: bool = True
    """Whether the arms that `ablations` adds take the rate of the arm `pair`."""


@dataclass
class Contrast(Checked):
    """A claim, declared in advance, that `arm` is more accurate than `against`, or cheaper."""

    arm: str
    against: str
    test: Literal["superiority", "non_inferiority", "saving"] = "superiority"
    margin_points: Annotated[float, Field(ge=0, lt=100)] = 0.0
    """The lead that superiority must exceed, or the loss that the other tests allow."""
    cost: Literal["tokens", "flops", "seconds"] = "tokens"
    margin_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of that cost which a saving must exceed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.against != self.arm, f"against must name another arm than {self.arm}")
        require(
            self.margin_points > 0 or self.test != "non_inferiority",
            "margin_points must be above zero for a test of non-inferiority",
        )
        for key, is_set in ("cost", self.cost != "tokens"), ("margin_share", self.margin_share):
            require(self.test == "saving" or not is_set, f"{key} needs test: saving")


@dataclass
class Evaluation(Checked):
    fractions: list[Share] = field(default_factory=lambda: [0.25, 0.5, 0.75, 1.0])
    matched_steps: Count | None = None
    samples: Count | None = None
    responses: Count | None = None
    """In place of `samples`: about how many responses each benchmark gets at a checkpoint."""
    samples_by_benchmark: dict[str, Count] = field(default_factory=dict)
    temperature: NonNegative = 1.0
    top_p: Share = 1.0
    top_k: Count | None = None
    max_tokens: Count | None = None
    grading: dict[str, Any] = field(default_factory=dict)

    def samples_of(self, benchmark: str, problems: int) -> int:
        if self.temperature == 0 or self.top_k == 1:
            # Greedy decoding would give the same response every time.
            return 1
        in_proportion = min(MOST_SAMPLES, max(1, (self.responses or 0) // problems))
        return self.samples_by_benchmark.get(benchmark) or self.samples or in_proportion


@dataclass
class Audit(Checked):
    enabled: bool = True
    problems: ProblemSet | None = None
    prompts: Annotated[int, Field(ge=1, le=MAX_AUDITED_PROMPTS)] = 128
    head_tokens: Count = 50_000
    arms: dict[str, Any] = field(default_factory=dict)
    sweep: bool = True
    extended: bool = False
    run: str | None = None
    checkpoints: list[float] = field(default_factory=list)
    group_size: GroupSize = 16
    prefix_tokens: Count | None = None
    prefix_turns: Count | None = None
    fraction: Share = 0.5
    floor: Positive = 0.1
    draws: Count = 50_000

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.run) == bool(self.checkpoints), "run and checkpoints need each other")
        require(
            self.floor <= self.fraction,
            f"fraction must be between floor ({self.floor}) and 1, not {self.fraction}",
        )
        require(
            not (self.prefix_tokens and self.prefix_turns),
            "prefix_turns replaces prefix_tokens; leave one of them out",
        )

    def turns(self, has_tools: bool) -> int | None:
        """The answered turns that make a prefix, unless it is counted in tokens."""
        return self.prefix_turns or (1 if has_tools and not self.prefix_tokens else None)


@dataclass
class Cluster(Checked):
    """What a job asks of the scheduler, by rule. Changing it invalidates no result."""

    memory_gb: dict[str, Positive] = field(default_factory=dict)
    hours: dict[str, Positive] = field(default_factory=dict)
    gpu_model: GpuName | None = None


@dataclass
class Tracking(Checked):
    """Weights & Biases. Local files remain the record, and changing this invalidates no result."""

    live: bool = False
    project: str = "pair"
    entity: str | None = None
    weights: bool = False


@dataclass
class Study(Checked):
    study: str = "quickstart"
    seeds: Seeds = field(default_factory=lambda: [0])
    max_seeds: Annotated[int, Field(gt=0, le=MAX_SEEDS)] | None = None
    """The most seeds that the arms of an undecided contrast may get."""
    arms: dict[str, Any] = field(default_factory=dict)
    ablations: bool = False
    contrast: Names = field(default_factory=list)
    contrasts: dict[str, Contrast] = field(default_factory=dict)
    effect_points: Annotated[float, Field(gt=0, le=100)] = 1.2
    """The accuracy difference, in points, that the contrast should detect.

    The default is PAIR's lead in its paper.
    """
    max_disk_gb: Positive | None = None
    only: Names = field(default_factory=list)
    rerun: Names = field(default_factory=list)
    reuse: Names = field(default_factory=list)
    probe: bool = True
    """Whether to check, before any training, that the starting model can learn."""
    allow_mixed_code: bool = False
    extendable: bool = True
    """Whether a finished run keeps its optimiser's state, from which a later stage carries on."""
    model: Model = field(default_factory=Model)
    data: Data = field(default_factory=Data)
    grading: Grading = field(default_factory=Grading)
    environment: EnvironmentSettings = field(default_factory=EnvironmentSettings)
    generation: Generation = field(default_factory=Generation)
    training: Training = field(default_factory=Training)
    heads: HeadPretraining = field(default_factory=HeadPretraining)
    search: Search = field(default_factory=Search)
    evaluation: Evaluation = field(default_factory=Evaluation)
    audit: Audit = field(default_factory=Audit)
    compute: Compute = field(default_factory=Compute)
    cluster: Cluster = field(default_factory=Cluster)
    wandb: Tracking = field(default_factory=Tracking)
    stages: tuple[int, ...] = field(default=(), metadata=DERIVED)
    """The budget at the end of each stage, if it is a list. `training` has the first."""
    unset: tuple[str, ...] = field(default=(), metadata=DERIVED)
    """The dotted keys that the user left to their defaults."""
    file_stem: str | None = field(default=None, metadata=DERIVED)
    """Of the study's file, if the user gave the study no name."""
