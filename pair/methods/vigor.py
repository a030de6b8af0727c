"""VIGOR doubles, round by round, the rollouts of the prompts whose rewards vary most.

Source: "Learning as Reasoning Unfolds: Progressive Rollout Allocation for Efficient Reinforcement
Learning", arXiv 2607.22002, known from its abstract and third-party notes; we found no code. Every
group is trained on with GRPO's advantage, however early it stopped. The paper has four rounds that
start at two rollouts, which is the default at a mean group of 8.

Guesses:
- The mean group size is n̄ = `fraction` · `group_size`. The first round has n̄ / `rounds` rollouts
  per prompt, rounded. By default there are four rounds, or fewer if the first would have under two
  rollouts.
- Each round keeps half of the prompts, rounded up, even if no rewards vary. So the budget is exact
  only if n̄ / `rounds` is whole and 2^(rounds − 1) divides `prompts`. Four prompts at n̄ = 8 get 40
  rollouts, not 32, and n̄ = 7.84 is rounded to three rounds of 3, which is 9 for each prompt.
- The loss is a mean over all tokens, so a larger group weighs more.

Departure: the share kept and the growth are fixed at the paper's defaults, a half and two.

A group's size depends on rewards that are also trained on, so the gradient is biased.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from pair.core.sampler import Sampler
from pair.errors import require
from pair.methods.allocation import ShareSettings
from pair.methods.base import Method, Minibatch
from pair.methods.losses import Aggregation

Draw = Callable[[np.ndarray, int], Sequence[np.ndarray]]
"""Samples a number of new rollouts for each listed prompt, and returns all its rewards so far."""


def allocate(draw: Draw, first: int, rounds: int, order_P: np.ndarray) -> np.ndarray:
    """Play the rounds and return the group sizes. Ties go to the lowest `order_P`."""
    count_P = np.zeros(len(order_P), np.int64)
    active = np.arange(len(order_P))
    for turn in range(rounds):
        count = first * 2**turn
        count_P[active] += count
        # Rounding stops floating-point noise from breaking ties.
        variance = np.var(draw(active, count), axis=1).round(12)
        falling = np.lexsort((order_P[active], -variance))
        active = np.sort(active[falling[: ceil(len(active) / 2)]])
    return count_P


@dataclass
class VigorSettings(ShareSettings):
    aggregation: Aggregation = "token_mean"
    rounds: int | None = None
    """By default 4, or fewer if the first round would have under two rollouts per prompt."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            1 <= self.round_count <= self.mean_rollouts / 2,
            f"rounds must be from 1 to {int(self.mean_rollouts / 2)}, to leave the first round two "
            f"rollouts per prompt, not {self.rounds}",
        )

    @property
    def round_count(self) -> int:
        return min(4, int(self.mean_rollouts / 2)) if self.rounds is None else self.rounds


class Vigor(Method):
    title = "VIGOR"
    Settings = VigorSettings
    settings: VigorSettings

    def step(self, sampler: Sampler) -> list[Minibatch]:
        groups = sampler.take(self.settings.prompts)
        rounds = self.settings.round_count
        first = round(self.settings.mean_rollouts / rounds)

        def draw(active: np.ndarray, count: int) -> list[np.ndarray]:
            chosen = [groups[q] for q in active]
            sampler.sample(chosen, count)
            return [group.reward_R for group in chosen]

        count_P = allocate(draw, first, rounds, sampler.random("ties").permutation(len(groups)))

        for group in groups:
            for index, rollout in enumerate(group.rollouts):
                rollout.notes["round"] = float((index // first + 1).bit_length())
        sampler.log(smallest_group=count_P.min(), largest_group=count_P.max())
        return self.settings.make_loss().of_groups(groups, sampler.max_tokens)
