"""HORA probes each prompt, then adds rollouts where they most raise the chance of a success.

Source: "Where to Spend Rollouts: Hit-Utility Optimal Rollout Allocation for Group-Based RLVR",
arXiv 2605.07114, known from its abstract and third-party notes; we found no code. Every prompt is
probed, and its success rate gets a Beta posterior from a uniform prior. The rest of the budget
maximises the summed chance that at least one extra rollout of a prompt is correct. Probes and
extras are then trained on as one group.

Guesses:
- The mean group is n̄ = `fraction` · `group_size`, and the probe max(2, ⌊n̄/4⌋); at n̄ = 2 it is one
  rollout, to leave something to allocate. No prompt has a cap.
- The loss is GRPO's, in which each prompt counts the same.

A group's size depends on rewards that are also trained on, so the gradient is biased.
"""

from dataclasses import dataclass
from math import ceil, exp, lgamma

import numpy as np

from pair.core.sampler import Sampler
from pair.errors import require
from pair.methods.allocation import ShareSettings, greedy
from pair.methods.base import Method, Minibatch


def hit_gain(correct: int, probes: int, extras: int) -> float:
    """The chance that `extras` rollouts all miss and the next one hits: B(α+1, β+d) / B(α, β)."""
    alpha, beta = 1 + correct, 1 + probes - correct
    misses = lgamma(beta + extras) - lgamma(beta)
    return alpha * exp(misses + lgamma(alpha + beta) - lgamma(alpha + beta + extras + 1))


def allocate(
    correct_P: np.ndarray, probes: int, extra: int, order_P: np.ndarray | None = None
) -> np.ndarray:
    """Each prompt's share of the `extra` rollouts. Gains diminish, so greedy is optimal."""
    correct = correct_P.tolist()
    return greedy(
        lambda prompt, extras: hit_gain(correct[prompt], probes, extras),
        np.zeros(len(correct), np.int64),
        extra,
        order_P=order_P,
    )


@dataclass
class HoraSettings(ShareSettings):
    probes: int | None = None
    """Rollouts that every prompt gets first. By default a quarter of the mean, and at least 2."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            1 <= self.probe_size <= self.mean_rollouts,
            f"probes must be from 1 to fraction × group_size ({self.mean_rollouts:g}), "
            f"not {self.probes}",
        )

    @property
    def probe_size(self) -> int:
        default = min(max(2, int(self.mean_rollouts / 4)), ceil(self.mean_rollouts) - 1)
        return default if self.probes is None else self.probes


class Hora(Method):
    title = "HORA"
    Settings = HoraSettings
    settings: HoraSettings

    @classmethod
    def needs_correctness(cls, settings: HoraSettings) -> bool:
        return True

    def step(self, sampler: Sampler) -> list[Minibatch]:
        prompts, probes = self.settings.prompts, self.settings.probe_size
        groups = sampler.take(prompts)
        sampler.sample(groups, probes)

        correct_P = np.array([sum(each.correct for each in group.rollouts) for group in groups])
        extra = round(prompts * (self.settings.mean_rollouts - probes))
        extra_P = allocate(correct_P, probes, extra, sampler.random("ties").permutation(prompts))
        sampler.sample(groups, extra_P)

        for group in groups:
            for index, rollout in enumerate(group.rollouts):
                rollout.notes["round"] = 1.0 if index < probes else 2.0
        sampler.log(smallest_group=probes + extra_P.min(), largest_group=probes + extra_P.max())
        return self.settings.make_loss().of_groups(groups, sampler.max_tokens)
