"""Reinforce-Ada samples a prompt in rounds until it has both right and wrong rollouts to train on.

Source: "Reinforce-Ada: An Adaptive Sampling Framework for Reinforce-Style LLM Training", arXiv
2510.04996, from the paper's first version and the code, both at RLHFlow/Reinforce-Ada. A prompt
leaves the rounds once its pool holds enough correct and incorrect rollouts (`balanced`), or a
correct one (`positive`). A few rollouts of each pool, as near to half correct as can be, are
trained on. Their baseline is the mean reward of the whole pool. The loss is the paper's: no
division by the standard deviation, a mean over all tokens, and ratios clipped to [0.8, 1.28]. Pools
and subsets depend on rewards, so the gradient is biased.

We know the paper's later revision only from third-party notes. It multiplies the advantage by one
over the pool's pass rate, and sets the exit's quota apart from the subset's size. The code does
neither, so `reweight` and `quota` are off by default. The revision's second variant, which
allocates from estimated pass rates, is left out.

Departures:
- `group_size` is the largest pool. A round is a quarter of it, and at least the subset's size, as
  the paper asks. The authors have four rounds of 8, which is `group_size: 32`.
- The grader says which rollouts are correct, and the baseline is the mean reward. The code takes
  rewards above 0.7, and their share. The two agree for rewards of 0 and 1.
- The paper's entropy bonus of 0.0001, which the code sets to 0, is left out. So is the code's
  second clip, of negative advantages at a ratio of 10. Its four updates to a batch need `updates`.
- `fraction` is our addition, for comparisons at a fixed cost. It ends the rounds when the step's
  rollouts are spent, and shares a last, short round evenly among the prompts that are still active.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pair.core.rollouts import Group
from pair.core.sampler import Sampler
from pair.core.sections import (
    Count,
    GroupSize,
)
from pair.errors import require
from pair.methods.base import Method, Minibatch
from pair.methods.losses import AdvantageRule, Aggregation, Credit, GroupSettings, Loss


def balanced_subset(correct_R: np.ndarray, size: int) -> np.ndarray:
    """The places of up to `size` rollouts, half of them correct where the pool allows it.

    Rollouts are independent, so the first ones of each kind are as good as a random choice.
    """
    right, wrong = np.flatnonzero(correct_R), np.flatnonzero(~correct_R)
    wrong = wrong[: size - min(size // 2, len(right))]
    return np.sort(np.concatenate([right[: size - len(wrong)], wrong]))


def share_evenly(total: int, count: int, draws: np.random.Generator) -> np.ndarray:
    return total // count + (draws.permutation(count) < total % count)


@dataclass
class ReinforceAdaSettings(GroupSettings):
    advantage: AdvantageRule = "centred"
    aggregation: Aggregation = "token_mean"
    clip_high: float | None = 0.28
    exit_rule: Literal["balanced", "positive"] = "balanced"
    round_size: int | None = None
    """Rollouts for each active prompt in a round. The module's docstring gives the default."""
    subset_size: GroupSize = 4
    """The most rollouts of a prompt that are trained on."""
    quota: Count | None = None
    """The rollouts of each kind that the exit needs. By default half the subset, or one correct."""
    reweight: bool = False
    """Whether to divide a prompt's advantages by its pool's pass rate."""
    fraction: float | None = None
    """The most rollouts of a step, as a share of `prompts` × `group_size`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            1 <= self.per_round <= self.group_size,
            f"round_size must be from 1 to group_size ({self.group_size}), not {self.round_size}",
        )
        least = self.per_round / self.group_size
        require(
            self.fraction is None or least <= self.fraction <= 1,
            f"fraction must be from round_size / group_size ({least:g}) to 1, not {self.fraction}",
        )

    @property
    def per_round(self) -> int:
        default = min(self.group_size, max(self.subset_size, self.group_size // 4))
        return default if self.round_size is None else self.round_size

    @property
    def needed(self) -> tuple[int, int]:
        """The correct and the incorrect rollouts with which a prompt leaves the rounds."""
        if self.exit_rule == "positive":
            return self.quota or 1, 0
        half = self.subset_size // 2
        return self.quota or half, self.quota or self.subset_size - half


class ReinforceAda(Method):
    title = "Reinforce-Ada"
    Settings = ReinforceAdaSettings
    settings: ReinforceAdaSettings

    @classmethod
    def needs_correctness(cls, settings: ReinforceAdaSettings) -> bool:
        return True

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings, loss = self.settings, self.settings.make_loss()
        groups = sampler.take(settings.prompts)
        rounds = self._sample_in_rounds(sampler, groups)
        sizes = [len(group.rollouts) for group in groups]
        sampler.log(
            rounds=rounds,
            smallest_group=min(sizes),
            largest_group=max(sizes),
            unresolved_prompts=sum(not self._is_resolved(group) for group in groups),
        )
        return loss.of_credits([self._credit(group, loss) for group in groups], sampler.max_tokens)

    def _sample_in_rounds(self, sampler: Sampler, groups: Sequence[Group]) -> int:
        """Fill the pools, and return the number of rounds."""
        settings = self.settings
        left = round((settings.fraction or 1) * settings.prompts * settings.group_size)
        active, rounds = list(groups), 0
        while active and left and (room := settings.group_size - rounds * settings.per_round) > 0:
            total = min(left, len(active) * min(settings.per_round, room))
            sampler.sample(active, share_evenly(total, len(active), sampler.random("last round")))
            for group in active:
                for rollout in group.rollouts:
                    rollout.notes.setdefault("round", float(rounds))
            active = [group for group in active if not self._is_resolved(group)]
            left, rounds = left - total, rounds + 1
        return rounds

    def _is_resolved(self, group: Group) -> bool:
        right = sum(each.correct for each in group.rollouts)
        least_right, least_wrong = self.settings.needed
        return right >= least_right and len(group.rollouts) - right >= least_wrong

    def _credit(self, group: Group, loss: Loss) -> Credit:
        correct_R = np.array([each.correct for each in group.rollouts])
        advantage_R = loss.advantages(group.reward_R)
        if self.settings.reweight:
            # With partial credit a pool can have a signal and no correct rollout.
            advantage_R = advantage_R * len(correct_R) / max(1, correct_R.sum())
        places = balanced_subset(correct_R, self.settings.subset_size)
        for place, rollout in enumerate(group.rollouts):
            rollout.notes["kept"] = float(place in places)
        return Credit([group.rollouts[place] for place in places], advantage_R[places], len(places))
