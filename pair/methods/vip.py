"""VIP shares rollouts among prompts by the success rates that a Gaussian process predicts.

Source: "Adaptive Rollout Allocation for Online Reinforcement Learning with Verifiable Rewards",
arXiv 2602.01601, known from its abstract and third-party notes, and the code at HieuNT91/VIP. A
fixed number of rollouts is split to minimise the predicted variance of the gradient. The loss is
the code's: RLOO advantages, a mean over all tokens, and ratios clipped to [0.8, 1.28].

Where paper and code differ we follow the paper: logits start at 0, the bandwidth is the median
distance, and the variance is that of RLOO, or of Dr. GRPO if `advantage` is `centred`. The uniform
warm-up and the update of the logits are the code's.

Departures and guesses:
- The integer problem is solved greedily, where the paper rounds a continuous solution. That is
  exact, except for Dr. GRPO's variance with `min_rollouts` 2.
- The mean group is n̄ = `fraction` · `group_size`, and a group has from max(3, ⌊n̄/2⌋) to 2n̄
  rollouts. At n̄ ≤ 3 the least is 2, so at n̄ = 2 there is nothing to allocate.
- Observed rates are clipped to [0.01, 0.99] and logits to ±10. A repeated prompt's groups are
  pooled into one observation.
- The median leaves out distances of zero, and is taken over at most 1,024 prompts.
- A task's own features stand in for sentence embeddings.

Allocation is about linear in the batch, but the update cannot be: it solves a system of the batch's
size, at a cubic cost, and touches every prompt of the pool for each prompt of the batch.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit, logit

from pair.core.keys import stream
from pair.core.sampler import Sampler
from pair.core.sections import (
    Whole,
)
from pair.errors import require
from pair.methods.allocation import ShareSettings, greedy
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import AdvantageRule, Aggregation

# Axes: N is the pool, P the batch, F the features.


def allocate(
    success_P: np.ndarray,
    total: int,
    least: int,
    most: int,
    advantage: AdvantageRule = "rloo",
    order_P: np.ndarray | None = None,
) -> np.ndarray:
    """The group sizes, `total` in all, that minimise Σ p(1 − p) f(n)."""
    spread = (success_P * (1 - success_P)).tolist()

    def f(count: int) -> float:
        return (count - 1) / count**2 if advantage == "centred" else 1 / (count - 1)

    return greedy(
        lambda prompt, count: spread[prompt] * (f(count) - f(count + 1)),
        np.full(len(spread), least),
        total - least * len(spread),
        most,
        order_P,
    )


def update_logits(
    logit_N: np.ndarray,
    feature_NF: np.ndarray,
    bandwidth: float,
    place_P: np.ndarray,
    success_P: np.ndarray,
) -> np.ndarray:
    """The posterior mean after observing `success_P` for the distinct prompts at `place_P`."""
    seen_P = logit(success_P.clip(0.01, 0.99))
    kernel_NP = np.exp(-cdist(feature_NF, feature_NF[place_P], "sqeuclidean") / (2 * bandwidth**2))
    # The ridge also keeps the system solvable when prompts share their features.
    kernel_PP = kernel_NP[place_P] + 1e-4 * np.eye(len(place_P))
    logit_N = logit_N + kernel_NP @ np.linalg.solve(kernel_PP, seen_P - logit_N[place_P])
    logit_N[place_P] = seen_P
    return logit_N.clip(-10, 10)


def median_distance(feature_NF: np.ndarray, random: np.random.Generator) -> float:
    """The median nonzero distance, or 1 if all features are equal and any bandwidth would do."""
    distances = pdist(feature_NF[random.permutation(len(feature_NF))[:1024]])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


@dataclass
class VipSettings(ShareSettings):
    advantage: AdvantageRule = "rloo"
    aggregation: Aggregation = "token_mean"
    clip_high: float | None = 0.28
    min_rollouts: int | None = None
    """By default half the mean, and at least 3 where the mean is above that."""
    max_rollouts: int | None = None
    """By default twice the mean."""
    warmup_steps: Whole = 15
    """Initial steps with equal group sizes, in which the predictor is trained but not used."""
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence model, by hub name or folder, for problems with no features of their own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        mean = self.mean_rollouts
        least, most = self.bounds
        named = f"fraction × group_size ({mean:g})"
        require(2 <= least <= mean, f"min_rollouts must be from 2 to {named}, not {least}")
        require(most >= mean, f"max_rollouts must be at least {named}, not {most}")

    @property
    def bounds(self) -> tuple[int, int]:
        mean = self.mean_rollouts
        least = max(3, int(mean / 2)) if mean > 3 else 2
        return (
            least if self.min_rollouts is None else self.min_rollouts,
            ceil(2 * mean) if self.max_rollouts is None else self.max_rollouts,
        )


class Vip(Method):
    title = "VIP"
    Settings = VipSettings
    remembers_prompts = True
    settings: VipSettings

    def __init__(self, settings: VipSettings, context: Context) -> None:
        super().__init__(settings, context)
        features = [prompt.problem.features for prompt in context.pool]
        for prompt, own in zip(context.pool, features, strict=True):
            require(bool(own), f"vip needs features, and problem {prompt.id!r} has none")
            require(
                len(own) == len(features[0]),
                f"vip needs features of one length, but problem {prompt.id!r} has {len(own)} and "
                f"problem {context.pool[0].id!r} has {len(features[0])}",
            )
        self.places = {prompt.id: place for place, prompt in enumerate(context.pool)}
        self.feature_NF = np.array(features, np.float64)
        # Use a stream that does not depend on the step, so that a resumed run gets the same
        # bandwidth.
        self.bandwidth = median_distance(self.feature_NF, stream(context.seed, "vip bandwidth"))
        self.logit_N = np.zeros(len(features))

    @classmethod
    def embedder(cls, settings: VipSettings) -> str:
        return settings.embedder

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings, loss = self.settings, self.settings.make_loss()
        groups = sampler.take(settings.prompts)
        places = [self.places[group.prompt.id] for group in groups]
        predicted_P = expit(self.logit_N[places])
        warming = sampler.step <= settings.warmup_steps
        count_P = allocate(
            np.full(len(groups), 0.5) if warming else predicted_P,
            round(len(groups) * settings.mean_rollouts),
            *settings.bounds,
            "rloo" if warming else loss.advantage,
            sampler.random("ties").permutation(len(groups)),
        )
        sampler.sample(groups, count_P)

        outcomes: dict[int, list[float]] = defaultdict(list)
        for place, group, predicted in zip(places, groups, predicted_P.tolist(), strict=True):
            for rollout in group.rollouts:
                outcomes[place].append(rollout.success)
                rollout.notes["predicted_rate"] = predicted
        success_P = np.array([np.mean(each) for each in outcomes.values()])
        self.logit_N = update_logits(
            self.logit_N, self.feature_NF, self.bandwidth, np.array(list(outcomes)), success_P
        )

        observed_P = [np.mean([each.success for each in group.rollouts]) for group in groups]
        sampler.log(
            smallest_group=count_P.min(),
            largest_group=count_P.max(),
            prediction_error=np.abs(predicted_P - observed_P).mean(),
        )
        return loss.of_groups(groups, sampler.max_tokens)

    def state_dict(self) -> dict[str, Any]:
        return {"logits": self.logit_N.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.logit_N = np.array(state["logits"])
