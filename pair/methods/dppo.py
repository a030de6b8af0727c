"""DPPO skips some prompts and leaves some rollouts out of the update at random, and reweights.

Source: "Unbiased Dynamic Pruning for Efficient Group-Based Policy Optimization", arXiv 2603.04135,
known from its abstract and third-party notes; we found no code. Prompts with a low past signal and
rollouts with a low |advantage| are candidates for pruning. Survivors are weighted by one over their
chance, so the expected gradient is that of the full batch.

Guesses:
- A prompt's score is the mean |advantage| of its last group. The lower half of a batch's scored
  prompts are candidates, so nothing is skipped in the first epoch or in a batch of one.
- A rollout is a candidate if its |advantage| is at most the mean of its group. Advantages come from
  the full group and are not recomputed.
- Both rates are 0.5.

Departures:
- Candidates are pruned independently, as in the paper's proof; its pseudo-code removes a fixed
  share. The loss is divided by the counts before pruning, which `token_mean` cannot do: that
  aggregation is biased here.
- Dense Prompt Packing, which changes only the speed, is left out.

Only skipping saves generation: about `skip_rate` / 2 of it. A lower budget needs a smaller group.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from pair.core.sampler import Sampler
from pair.core.sections import (
    BelowOne,
)
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Credit, GroupSettings


def prompt_chances(
    score_P: np.ndarray, rate: float, order_P: np.ndarray | None = None
) -> np.ndarray:
    """Each prompt's chance of being generated. An unseen prompt's score is NaN."""
    order_P = np.arange(len(score_P)) if order_P is None else order_P
    # NaN sorts last. Rounding stops floating-point noise from breaking ties.
    rising_P = np.lexsort((order_P, score_P.round(12)))
    chance_P = np.ones(len(score_P))
    chance_P[rising_P[: np.isfinite(score_P).sum() // 2]] = 1 - rate
    return chance_P


def rollout_chances(advantage_R: np.ndarray, rate: float) -> np.ndarray:
    """Each rollout's chance of being trained on, once its group is generated."""
    size_R = np.abs(advantage_R)
    return np.where(size_R <= size_R.mean() + 1e-9, 1 - rate, 1.0)


def prune(credit: Credit, weight_R: np.ndarray) -> Credit:
    """Weight the rollouts, and leave out those of weight zero."""
    kept_R = weight_R > 0
    return Credit(
        list(compress(credit.rollouts, kept_R)),
        (weight_R * credit.advantage_R)[kept_R],
        credit.group_size,
        weight_R[kept_R],
    )


@dataclass
class DppoSettings(GroupSettings):
    skip_rate: BelowOne = 0.5
    """The chance that a prompt with a low past signal is not generated."""
    drop_rate: BelowOne = 0.5
    """The chance that a rollout with a low advantage is not trained on."""


class Dppo(Method):
    title = "DPPO"
    grades_whole_groups = True
    Settings = DppoSettings
    remembers_prompts = True
    settings: DppoSettings

    def __init__(self, settings: DppoSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.scores: dict[str, float] = {}

    def step(self, sampler: Sampler) -> list[Minibatch]:
        prompts, size = self.settings.prompts, self.settings.group_size
        groups = sampler.take(prompts)
        score_P = np.array([self.scores.get(group.prompt.id, np.nan) for group in groups])
        order_P = sampler.random("ties").permutation(prompts)
        chance_P = prompt_chances(score_P, self.settings.skip_rate, order_P)
        kept_P = sampler.random("skip").random(prompts) < chance_P
        sampler.sample(groups, size * kept_P)

        loss = self.settings.make_loss()
        draw_PR = sampler.random("drop").random((prompts, size))
        credits = [Credit([], np.zeros(0), size)] * prompts
        for q in np.flatnonzero(kept_P):
            full = loss.credit(groups[q])
            self.scores[groups[q].prompt.id] = float(np.abs(full.advantage_R).mean())
            chance_R = rollout_chances(full.advantage_R, self.settings.drop_rate)
            weight_R = (draw_PR[q] < chance_R) / (chance_P[q] * chance_R)
            credits[q] = prune(full, weight_R)
            for rollout, weight in zip(full.rollouts, weight_R.tolist(), strict=True):
                rollout.notes["weight"] = weight

        sampler.log(
            skipped_prompts=prompts - kept_P.sum(),
            dropped_rollouts=size * kept_P.sum() - sum(len(each.rollouts) for each in credits),
        )
        return loss.of_credits(credits, sampler.max_tokens)

    def state_dict(self) -> dict[str, Any]:
        return {"scores": dict(self.scores)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scores = dict(state["scores"])
