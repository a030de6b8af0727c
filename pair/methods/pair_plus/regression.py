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
    one_N, counted_N = np.ones(len(weight_N)), weight_N != 0
    rows = np.column_stack([one_N, feature_NF, target * one_N])[counted_N]
    return (rows.T * weight_N[counted_N]) @ rows
