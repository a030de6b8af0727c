"""CoBA-RL shares rollouts by past success rates, favouring harder prompts as the model improves.

Source: "CoBA-RL", arXiv 2602.03048, and the authors' code, Within-yao/CoBA-RL. A prompt with pass
rate p is worth V(n, p) = Beta(p; α, β) · (1 − exp(−n·p(1 − p)/τ)), and (α, β) follows the last
batch's failure rate. Mode `paper` maximises ΣV. Mode `official` follows the code, which also holds
back a fifth to two fifths of the spare budget for unsolved prompts; the paper omits that.

From the code, where the paper is silent: α's range, τ, the clipping of p, p = 0.5 for an unseen
prompt, and a memory of one visit (the launch script's value, not the class's). Prompts are not
reweighted, so one with more rollouts weighs more; `aggregation: rollout_mean` weighs them alike.

Departures: the code shrinks the reserve as it goes through a class, which favours early prompts; we
hold it fixed, and repeat until the budget is spent. A prompt that appears twice in a batch counts
as one visit. The paper's fixed and scheduled (α, β) are left out.

The upper clipping bound is the paper's 0.28, which its GRPO baseline may have lacked. With one
update per batch, clipping has no effect in any arm.

Allocation is uniform in the first epoch, and in a batch of one prompt.
"""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from pair.core.sampler import Sampler
from pair.core.sections import (
    Finite,
    Positive,
)
from pair.methods.allocation import check_bounds, greedy, successes
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Aggregation, GroupSettings

STEEPNESS = 10.0
HARD, EASY = 0.05, 0.99
UNSEEN = 0.5


@dataclass
class CobaSettings(GroupSettings):
    aggregation: Aggregation = "token_mean"
    clip_high: float | None = 0.28
    mode: Literal["official", "paper"] = "official"
    """`official` reserves rollouts for unsolved prompts, which `paper` all but ignores."""
    min_rollouts: int = 2
    max_rollouts: int = 128
    concentration: Annotated[Finite, Field(ge=2)] = 11.0
    """κ = α + β. The larger it is, the narrower the favoured band of pass rates."""
    saturation: Positive | None = None
    """τ: the larger it is, the slower returns diminish.

    By default 3 to 12, by the rates' variance.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bounds(self.min_rollouts, self.group_size, self.max_rollouts)


def beta_shape(failure_rate: float, concentration: float) -> tuple[float, float]:
    """(α, β). Since the failure rate is in [0, 1], α stays in [1, κ − 1] with no clipping."""
    if failure_rate <= 0.5:
        failure_rate = 1 / (1 + math.exp(-STEEPNESS * (failure_rate - 0.5)))
    alpha = 1 + (concentration - 2) * failure_rate
    return alpha, concentration - alpha


def density(rate: float, alpha: float, beta: float) -> float:
    scale = math.lgamma(alpha + beta) - math.lgamma(alpha) - math.lgamma(beta)
    return math.exp(scale + (alpha - 1) * math.log(rate) + (beta - 1) * math.log1p(-rate))


def adaptive_saturation(rate_P: np.ndarray) -> float:
    return 3 + 9 * min(1.0, float(rate_P.clip(0.01, 0.99).var()) / 0.1667)


def value_terms(rate: float, shape: tuple[float, float], saturation: float) -> tuple[float, float]:
    """The height and decay in V(n) = height · (1 − exp(−decay · n))."""
    rate = min(max(rate, 0.01), 0.99)
    return density(rate, *shape), rate * (1 - rate) / saturation


def by_value(
    rate_P: np.ndarray, extra: int, failure_rate: float, settings: CobaSettings
) -> np.ndarray:
    """The counts that maximise ΣV, with `extra` rollouts above the minimum in all."""
    shape = beta_shape(failure_rate, settings.concentration)
    saturation = settings.saturation or adaptive_saturation(rate_P)
    terms = [value_terms(rate, shape, saturation) for rate in rate_P.tolist()]

    def gain(prompt: int, count: int) -> float:
        height, decay = terms[prompt]
        return -height * math.expm1(-decay) * math.exp(-decay * count)

    return greedy(gain, np.full(len(rate_P), settings.min_rollouts), extra, settings.max_rollouts)


def by_failure(rate_P: np.ndarray, room_P: np.ndarray, offer: int) -> np.ndarray:
    """Share `offer` rollouts within a difficulty class: in proportion to 1 − p, the rest evenly."""
    weight_P = 1 - rate_P.clip(1e-6, 1 - 1e-6)
    share_P = np.minimum((offer * weight_P / weight_P.sum()).astype(np.int64), room_P)
    each, odd = divmod(offer - share_P.sum(), len(rate_P))
    return np.minimum(share_P + each + (np.arange(len(rate_P)) < odd), room_P)


def allocate(rate_P: np.ndarray, failure_rate: float, settings: CobaSettings) -> np.ndarray:
    """Counts that average `group_size`, from pass rates that are NaN for unseen prompts."""
    prompts, low, limit = len(rate_P), settings.min_rollouts, settings.max_rollouts
    if np.isnan(rate_P).all():
        return np.full(prompts, settings.group_size)
    rate_P = np.nan_to_num(rate_P, nan=UNSEEN)
    budget = prompts * settings.group_size
    spare = budget - prompts * low
    if settings.mode == "paper":
        return by_value(rate_P, spare, failure_rate, settings)

    hard_P, easy_P = rate_P < HARD, rate_P > EASY
    middle_P = ~(hard_P | easy_P)
    count_P = np.full(prompts, low)
    if middle := int(middle_P.sum()):
        # ρ = 0.8, or 0.6 + 0.4·m/M, in whole numbers so that the floor is exact.
        share = spare * min(4 * prompts, 3 * prompts + 2 * middle) // (5 * prompts)
        extra = min(share, middle * (limit - low))
        count_P[middle_P] = by_value(rate_P[middle_P], extra, failure_rate, settings)
    while count_P.sum() < budget:
        for class_P in (hard_P, middle_P, easy_P):
            open_P = class_P & (count_P < limit)
            if open_P.any():
                offer = budget - int(count_P.sum())
                count_P[open_P] += by_failure(rate_P[open_P], limit - count_P[open_P], offer)
    return count_P


class Coba(Method):
    title = "CoBA-RL"
    Settings = CobaSettings
    remembers_prompts = True
    settings: CobaSettings

    def __init__(self, settings: CobaSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.rates: dict[str, float] = {}
        # This initial value is never used: no prompt has a rate until the first step has replaced
        # it.
        self.failure_rate = 1.0

    @classmethod
    def needs_correctness(cls, settings: CobaSettings) -> bool:
        return True

    def step(self, sampler: Sampler) -> list[Minibatch]:
        groups = sampler.take(self.settings.prompts)
        rate_P = np.array([self.rates.get(group.prompt.id, np.nan) for group in groups])
        count_P = allocate(rate_P, self.failure_rate, self.settings)
        sampler.sample(groups, count_P)

        visits = successes(groups)
        for group, rate in zip(groups, rate_P.tolist(), strict=True):
            for rollout in group.rollouts:
                rollout.notes["predicted_rate"] = UNSEEN if math.isnan(rate) else rate
        self.rates |= {name: fmean(visit) for name, visit in visits.items()}
        self.failure_rate = 1 - fmean(self.rates[name] for name in visits)

        sampler.log(
            smallest_group=count_P.min(),
            largest_group=count_P.max(),
            unseen_prompts=np.isnan(rate_P).sum(),
            next_alpha=beta_shape(self.failure_rate, self.settings.concentration)[0],
        )
        return self.settings.make_loss().of_groups(groups, sampler.max_tokens)

    def state_dict(self) -> dict[str, Any]:
        return {"rates": dict(self.rates), "failure_rate": self.failure_rate}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rates, self.failure_rate = dict(state["rates"]), state["failure_rate"]
