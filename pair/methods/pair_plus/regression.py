"""A weighted ridge regression, which forgets old rollouts.

Axes: N examples, F features. The moments also have a first row for 1 and a last for the target.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Both are counted in rollouts. MEMORY is how far back the fit looks. RIDGE is how many it takes
# before the features outweigh the mean.
MEMORY = 512
RIDGE = 200
# The most that one rollout adds to a fit, so that a long response costs no more than a short one.
MOST_EXAMPLES = 128

WeightedExamples = tuple[np.ndarray, np.ndarray, np.ndarray | float]
"""One rollout's features, their weights, and their targets."""


@dataclass
class Regression:
    moments: np.ndarray | None = None
    rollouts: float = 0.0

    @property
    def is_fitted(self) -> bool:
        return self.moments is not None and self.moments[0, 0] > 0

    def coefficients(self, features: int, ridge: float = RIDGE) -> tuple[float, np.ndarray]:
        """The intercept and the slopes. Before any examples, they are zero."""
        if self.moments is None or not self.is_fitted:
            return 0.0, np.zeros(features)
        mean = self.moments[0, 1:] / self.moments[0, 0]
        covariance = self.moments[1:, 1:] / self.moments[0, 0] - np.outer(mean, mean)
        spread_FF = covariance[:-1, :-1]
        # The penalty follows each feature's variance, so that its unit does not matter.
        penalty_FF = np.diag(ridge / self.rollouts * spread_FF.diagonal() + 1e-9)
        slope_F = np.linalg.solve(spread_FF + penalty_FF, covariance[:-1, -1])
        return mean[-1] - slope_F @ mean[:-1], slope_F

    def add(self, batch: Iterable[WeightedExamples]) -> None:
        moments = list(map(moments_of, batch))
        self.add_moments(sum(moments, np.zeros(())), len(moments))

    def add_moments(self, moments: np.ndarray, rollouts: int) -> None:
        # A policy that has diverged for a step must not spoil all later baselines.
        if np.isfinite(moments).all():
            kept = np.exp(-rollouts / MEMORY)
            self.moments = moments + kept * (0.0 if self.moments is None else self.moments)
            self.rollouts = rollouts + kept * self.rollouts


def moments_of(examples: WeightedExamples) -> np.ndarray:
    """All that a fit needs of a rollout. The moments of several add up."""
    feature_NF, weight_N, target = examples
    places, weights = _representatives(weight_N)
    targets = np.broadcast_to(target, len(weight_N))[places]
    rows = np.column_stack([np.ones(len(places)), feature_NF[places], targets])
    rows *= np.sqrt(weights)[:, None]
    return rows.T @ rows


def _representatives(weight_N: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The examples that have weight or, of too many, those at even steps of their summed weight."""
    places = np.flatnonzero(weight_N)
    if len(places) <= MOST_EXAMPLES or not np.isfinite(weight_N).all():
        return places, weight_N[places]
    summed_N = weight_N.cumsum(dtype=float)
    share = summed_N[-1] / MOST_EXAMPLES
    drawn = summed_N.searchsorted(share * (np.arange(MOST_EXAMPLES) + 0.5))
    places, counts = np.unique(drawn, return_counts=True)
    return places, share * counts
