"""PAIR's settings. Every default is ours: the paper's abstract and summaries give none."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from pair.core.sections import (
    Count,
    GroupSize,
    NonNegative,
    Positive,
    Probability,
    Share,
    Whole,
)
from pair.errors import require
from pair.methods.base import ADDED, MethodSettings
from pair.methods.losses import ClipHigh, check_updates

# Each is the arm `pair` with one setting changed.
ABLATIONS: dict[str, dict[str, Any]] = {
    "pair_no_correction": {"correction": "none"},
    "pair_marginal": {"correction": "marginal"},
    "pair_uniform": {"design": "uniform"},
    "pair_pointwise": {"design": "pointwise"},
    "pair_no_cost_head": {"cost_head": False},
    "pair_shuffled": {"shuffle": True},
}


@dataclass
class PairSettings(MethodSettings):
    group_size: GroupSize = MethodSettings.group_size
    prefix_tokens: Count | None = None
    """τ, the prefix length. By default a sixteenth of the length cap, and at most 256."""
    prefix_turns: Count | None = field(default=None, metadata=ADDED)
    """With tools, a prefix is this many answered turns: by default 1, unless τ is set."""
    fraction: Share = 0.5
    """κ: the share of the predicted suffix tokens to spend."""
    token_share: Share | None = None
    """The share of full groups' tokens to spend, prefixes included. It sets κ at each step."""
    floor: Positive = 0.1
    """π_min, the lowest probability of being finished."""
    covariance_weight: NonNegative = 1.0
    """λ, the weight of the covariance term in the design objective."""
    cost_weight: NonNegative = 0.0
    """η, the price of a suffix token in the design objective."""
    budget: Literal["prompt", "batch"] = "prompt"
    length_aware: bool = False
    solver: Literal["fast", "cvxpy"] = "fast"

    warmup_steps: Whole = 10
    """Steps with uniform π, taken only when the heads are not pretrained."""
    monitor: Literal["evidence", "none"] = "evidence"
    """`evidence` recalibrates the heads, and tests whether they harm. `none` does neither."""
    fallback: bool = True
    """Whether a head that is shown to harm is set aside."""
    monitor_every: Whole = 10
    """Steps between the monitor's estimates of gradient bias and variance; 0 for never."""

    # Ablations that stay unbiased.
    design: Literal["pair", "uniform", "pointwise"] = "pair"
    cost_head: bool = True
    """If false, the design assumes that every suffix costs the batch's mean."""
    shuffle: bool = False
    """Shuffle the predictions among the batch's prefixes before the design uses them."""

    # Each of these gives up the guarantee of no bias.
    correction: Literal["pair", "none", "marginal", "self_normalised"] = "pair"
    """`none` is RLOO on the finished rollouts; `marginal` gives each the weight 1/π_i alone.

    `self_normalised` scales a group's pair weights so that they sum to its number of pairs.
    """
    clip_low: Probability | None = None
    clip_high: ClipHigh | None = None
    updates: Count = 1
    standardise: bool = False
    max_pair_weight: Annotated[float, Field(ge=1)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.token_share is None or self.fraction == PairSettings.fraction,
            "fraction has no effect beside token_share; leave one of them out",
        )
        require(
            not (self.prefix_tokens and self.prefix_turns),
            "prefix_turns replaces prefix_tokens; leave one of them out",
        )
        key = "fraction" if self.token_share is None else "token_share"
        require(
            self.floor <= getattr(self, key),
            f"{key} must be between floor ({self.floor}) and 1, not {getattr(self, key)}",
        )
        require(
            self.max_pair_weight is None or self.correction == "pair",
            f"max_pair_weight needs pair weights, and correction is {self.correction}",
        )
        check_updates(self.updates, self.prompts)
        require(
            self.updates > 1 or (self.clip_low, self.clip_high) == (None, None),
            "updates must be above 1 for clipping to act, since the first update has ratio 1",
        )
