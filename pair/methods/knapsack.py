"""Knapsack-RL gives rollouts to the prompts where they are likeliest to yield a mixed group.

Source: "Knapsack RL", arXiv 2509.25849, which we know by its abstract and summaries, and mainly the
authors' code, liziniu/KnapsackRL. A prompt with pass rate p is worth
V(n, p) = (1 − pⁿ − (1 − p)ⁿ) · p(1 − p)². Budget that the mixed prompts do not need falls back to
the unsolved ones. Advantages are clipped to ±5, except under `loss: pair`. Prompts are not
reweighted, so one with more rollouts weighs more; `aggregation: rollout_mean` weighs them alike.

Departures from the code:
- A greedy solver replaces dynamic programming. V is concave in n, so the optimum is the same.
- The code scores a prompt left at the minimum as 0. We use V, unless `first_gain` is `official`.
- A prompt is known after one visit, not after 8 rewards, which differs only for groups below 8.
- The fallback does not count unknown prompts as unsolved, keeps to `max_rollouts`, and is skipped
  if all prompts are mixed. What fits nowhere else is spread evenly.
- A success is a correct response, and a prompt that appears twice in a batch counts as one visit.

Allocation is uniform in the first epoch, and in a batch of one prompt.
"""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np

from pair.core.sampler import Sampler
from pair.methods.allocation import check_bounds, greedy, successes
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Aggregation, GroupSettings

CONFIDENCE = 0.9
MEMORY = 16
MAX_ADVANTAGE = 5.0


@dataclass
class KnapsackSettings(GroupSettings):
    aggregation: Aggregation = "token_mean"
    clip_high: float | None = 0.28
    min_rollouts: int = 2
    max_rollouts: int = 128
    fallback: bool = True
    """Give unsolved prompts the rollouts that mixed prompts do not need."""
    first_gain: Literal["marginal", "official"] = "marginal"
    """`official` credits a prompt's first extra rollout with its whole value, as the code does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bounds(self.min_rollouts, self.group_size, self.max_rollouts)


def value(count: int, rate: float) -> float:
    return (1 - rate**count - (1 - rate) ** count) * rate * (1 - rate) ** 2


def marginal_gain(count: int, rate: float) -> float:
    """V(n + 1) − V(n), in a form that does not round to zero for large n."""
    return (rate**count * (1 - rate) + (1 - rate) ** count * rate) * rate * (1 - rate) ** 2


def need(rate: float, limit: int) -> int:
    """Roughly the rollouts needed to see a prompt's rarer outcome with probability 0.9."""
    return int(min(limit, math.log(1 - CONFIDENCE) / math.log(max(rate, 1 - rate))))


def spread(count_P: np.ndarray, chosen_P: np.ndarray, offer: int, limit: int) -> np.ndarray:
    """Deal up to `offer` rollouts to the chosen prompts in turn, keeping each within `limit`."""
    count_P = count_P.copy()
    while offer and len(takers := np.flatnonzero(chosen_P & (count_P < limit))[:offer]):
        count_P[takers] += 1
        offer -= len(takers)
    return count_P


def allocate(rate_P: np.ndarray, settings: KnapsackSettings) -> np.ndarray:
    """Counts that average `group_size`, from pass rates that are NaN for unknown prompts."""
    low, limit = settings.min_rollouts, settings.max_rollouts
    budget = len(rate_P) * settings.group_size
    mixed_P, unsolved_P = (rate_P > 0) & (rate_P < 1), rate_P == 0
    if not (mixed_P | unsolved_P).any():
        return np.full(len(rate_P), settings.group_size)
    count_P = np.where(np.isnan(rate_P), settings.group_size, low)
    rates = rate_P[mixed_P].tolist()

    def left() -> int:
        return budget - int(count_P.sum())

    def gain(prompt: int, count: int) -> float:
        if count == low and settings.first_gain == "official":
            return value(count + 1, rates[prompt])
        return marginal_gain(count, rates[prompt])

    if settings.fallback or not rates:
        surplus = max(0, left() - sum(need(rate, limit) for rate in rates))
        count_P = spread(count_P, unsolved_P if unsolved_P.any() else ~mixed_P, surplus, limit)
    extra = min(left(), len(rates) * (limit - low))
    count_P[mixed_P] = greedy(gain, count_P[mixed_P], extra, limit)
    return spread(count_P, count_P < limit, left(), limit)


def remember(history: list[bool], visit: list[bool]) -> list[bool]:
    """The outcomes used for a pass rate: the whole last visit, topped up to 16 from older ones."""
    return (history + visit)[-max(MEMORY, len(visit)) :]


class Knapsack(Method):
    title = "Knapsack-RL"
    Settings = KnapsackSettings
    remembers_prompts = True
    settings: KnapsackSettings

    def __init__(self, settings: KnapsackSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.outcomes: dict[str, list[bool]] = {}

    @classmethod
    def needs_correctness(cls, settings: KnapsackSettings) -> bool:
        return True

    def step(self, sampler: Sampler) -> list[Minibatch]:
        groups = sampler.take(self.settings.prompts)
        rate_P = np.array([fmean(self.outcomes.get(each.prompt.id, [np.nan])) for each in groups])
        count_P = allocate(rate_P, self.settings)
        sampler.sample(groups, count_P)

        visits = successes(groups)
        for group, rate in zip(groups, rate_P.tolist(), strict=True):
            for rollout in group.rollouts:
                if not math.isnan(rate):
                    rollout.notes["predicted_rate"] = rate
        for name, visit in visits.items():
            self.outcomes[name] = remember(self.outcomes.get(name, []), visit)

        loss = self.settings.make_loss()
        bound = MAX_ADVANTAGE if self.settings.loss == "native" else np.inf
        credits = [
            replace(credit, advantage_R=credit.advantage_R.clip(-bound, bound))
            for credit in map(loss.credit, groups)
        ]
        sampler.log(
            smallest_group=count_P.min(),
            largest_group=count_P.max(),
            unseen_prompts=np.isnan(rate_P).sum(),
            signal_share=sum(np.count_nonzero(each.advantage_R) for each in credits) / sum(count_P),
        )
        return loss.of_credits(credits, sampler.max_tokens)

    def state_dict(self) -> dict[str, Any]:
        return {"outcomes": dict(self.outcomes)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.outcomes = dict(state["outcomes"])
