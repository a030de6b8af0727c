"""What PAIR logs about its weights, its heads and its gradient. Nothing here changes a step.

PAIR's estimator is unbiased, so the monitor measures the bias that its weights remove, and how
noisy they are. The idea comes from a summary of the paper; the details are ours.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pair.core.rollouts import Group
from pair.core.sampler import Sampler
from pair.estimator.advantages import pair_advantages, unweighted_advantages
from pair.estimator.variance import estimated_variance
from pair.methods.pair.candidates import CandidateOutcome, Forecast

log = logging.getLogger(__name__)

SMOOTHING = 0.9
# Each score (a log-probability's gradient) costs a backward pass, so only one prompt in this many
# is inspected.
PROMPTS_PER_LOOK = 16


@dataclass
class Monitor:
    smoothed: dict[str, float] = field(default_factory=dict)
    """Running means over earlier steps."""

    def watch(self, predicted: Forecast, seen: CandidateOutcome, budget: float) -> dict[str, float]:
        """Measure a batch before the heads train on it."""
        weight_PR = seen.weight_PR
        metrics = {
            "weight_check": weight_PR.mean(),
            "largest_pair_weight": np.sort(weight_PR)[:, -2:].prod(axis=1).max(),
            "empty_groups": (seen.finished_PR.sum(axis=1) < 2).mean(),
        }
        if weight_PR.any():
            spread = (weight_PR**2).sum() * seen.finished_PR.sum()
            metrics["effective_share"] = weight_PR.sum() ** 2 / spread
        if budget > 0:
            metrics["cost_ratio"] = seen.suffix_tokens_PR.sum() / budget
        return metrics | self.measure_heads(predicted, seen)

    def measure_heads(self, predicted: Forecast, seen: CandidateOutcome) -> dict[str, float]:
        labelled = predicted.open_PR & seen.finished_PR & np.isfinite(predicted.correct_PR)
        if not labelled.any():
            return {}
        reward_R, weight_R = seen.success_PR[labelled], seen.weight_PR[labelled]
        reward = float(np.average(reward_R, weights=weight_R))
        metrics = {"weighted_reward": reward}
        if (earlier := self.smoothed.get("weighted_reward")) is not None:
            for name, guess in (
                ("head_brier", predicted.correct_PR[labelled]),
                ("constant_brier", earlier),
            ):
                metrics[name] = np.average((guess - reward_R) ** 2, weights=weight_R)
            if metrics["constant_brier"] > 0:
                metrics["head_skill"] = 1 - metrics["head_brier"] / metrics["constant_brier"]
            reward = SMOOTHING * earlier + (1 - SMOOTHING) * reward
        self.smoothed = {"weighted_reward": reward}
        return metrics


def inspect_scores(
    sampler: Sampler, groups: Sequence[Group], seen: CandidateOutcome
) -> dict[str, float]:
    """The bias, drift and variance of the mean gradient of the batch's first few prompts."""
    count, size = -(-len(groups) // PROMPTS_PER_LOOK), seen.finished_PR.shape[1]
    corrected, uncorrected, variance = [], [], 0.0
    for index, group in enumerate(groups[:count]):
        draw = seen.reward_PR[index], seen.probability_PR[index], seen.finished_PR[index]
        advantage_R = pair_advantages(*draw)
        if not advantage_R.any():
            continue
        try:
            sketches = sampler.sketch([each.exchange for each in group.rollouts if each.finished])
        except MemoryError as error:
            log.warning("PAIR's monitor skips this look at the gradient: %s", error)
            return {}
        score_RK = np.zeros((size, sketches.shape[1]))
        score_RK[seen.finished_PR[index]] = sketches
        corrected.append(advantage_R @ score_RK / (size * count))
        uncorrected.append(unweighted_advantages(*draw) @ score_RK / (size * count))
        variance += estimated_variance(*draw, score_RK @ score_RK.T) / count**2
    estimate_K, plain_K = np.sum(corrected, axis=0), np.sum(uncorrected, axis=0)
    bias = float(np.linalg.norm(plain_K - estimate_K))
    metrics = {"bias_estimate": bias, "variance_estimate": variance}
    if norms := np.linalg.norm(estimate_K) * np.linalg.norm(plain_K):
        metrics["direction_drift"] = 1 - estimate_K @ plain_K / norms
    return metrics
