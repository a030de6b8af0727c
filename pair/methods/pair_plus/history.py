"""Forecasts each prompt's reward from its own earlier rollouts, and favours those in doubt.

A regression decides how far to trust a record, so nothing needs tuning: where prompts differ
little, or a record has gone stale, the forecast stays near the mean reward.

Records are in the rewards' own unit. A forecast is a place in a `Scale`, from 0 to 1.

Axes: R rollouts, D decays, F features, C candidate prompts.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pair.core.rollouts import Group
from pair.estimator.design import Design, pointwise_probabilities
from pair.methods.pair_plus.regression import Regression
from pair.methods.pair_plus.scale import UNIT, Scale

# What is left of a record at the prompt's next visit: a short memory and a long one.
DECAY_D = np.array([0.5, 0.9])
# The mean reward counts as this many rollouts in each record.
PRIOR_ROLLOUTS = 0.5
# So few features need little shrinking.
RIDGE = 20
# Forecasts stay this far from 0 and 1, so that no prompt is written off.
LEAST_DOUBT = 0.02


class RewardHistory:
    def __init__(
        self,
        records: dict[str, list[list[float]]] | None = None,
        regression: dict[str, Any] | None = None,
    ) -> None:
        self.records = dict(records or {})
        """For each seen prompt and each decay, its count of rollouts and their summed reward."""
        self.regression = Regression(**regression or {})

    def forecast(self, groups: Sequence[Group], scale: Scale = UNIT) -> np.ndarray:
        """The expected reward of each group's prompt, from earlier steps alone."""
        feature_RF = np.array([_features(self._record(group), scale) for group in groups])
        return self._predict(feature_RF, scale)

    def forecast_then_learn(self, groups: Sequence[Group], scale: Scale = UNIT) -> np.ndarray:
        """The expected reward of each rollout, given earlier steps and the rest of its group."""
        feature_RF = np.array(
            [
                _features(self._record(group) + _totals(np.delete(group.reward_R, index)), scale)
                for group in groups
                for index in range(len(group.rollouts))
            ]
        )
        forecast_R = self._predict(feature_RF, scale)
        reward_R = np.concatenate([group.reward_R for group in groups])
        examples = list(zip(feature_RF, reward_R, strict=True))
        # `forecast` knows only a record, so the regression must see such examples too.
        examples += [
            (_features(self._record(group), scale), group.reward_R.mean())
            for group in groups
            if len(group.rollouts) > 1
        ]
        self.regression.add((each_F[None], np.ones(1), reward) for each_F, reward in examples)
        for group in groups:
            record_D2 = DECAY_D[:, None] * self._record(group) + _totals(group.reward_R)
            self.records[group.prompt.id] = record_D2.tolist()
        return forecast_R

    def state_dict(self) -> dict[str, Any]:
        return {"records": dict(self.records), "regression": asdict(self.regression)}

    def _record(self, group: Group) -> np.ndarray:
        return np.array(self.records.get(group.prompt.id, np.zeros((len(DECAY_D), 2))))

    def _predict(self, feature_RF: np.ndarray, scale: Scale) -> np.ndarray:
        if not self.regression.is_fitted:
            return np.full(len(feature_RF), 0.5)
        intercept, slope_F = self.regression.coefficients(feature_RF.shape[1], RIDGE)
        return scale.place(intercept + feature_RF @ slope_F).clip(LEAST_DOUBT, 1 - LEAST_DOUBT)


def _totals(reward_R: np.ndarray) -> np.ndarray:
    return np.array([len(reward_R), reward_R.sum()])


def _features(record_D2: np.ndarray, scale: Scale) -> np.ndarray:
    """The two terms of a Beta posterior's mean. The slope of the second is the prior's mean."""
    count_D, sum_D = record_D2.T
    total_D = count_D + PRIOR_ROLLOUTS
    place_D = ((sum_D - scale.low * count_D) / scale.width / total_D).clip(0, 1)
    return np.concatenate([place_D, PRIOR_ROLLOUTS / total_D])


def probabilities(forecast_C: np.ndarray, count: int) -> np.ndarray:
    """Each candidate's π. They add up to `count`, and none is under a quarter of their mean.

    The noise at a fixed cost is least if π is proportional to the square root of a prompt's noise
    over its cost. With a calibrated forecast p of the reward, the noise is about p(1 − p) times the
    response's length, and the cost is that length. So π ∝ √(p(1 − p)).
    """
    forecast_1C, floor = forecast_C[None], count / len(forecast_C) / 4
    design = Design(forecast_1C, np.ones_like(forecast_1C), np.array([float(count)]), floor)
    return pointwise_probabilities(design)[0]


def systematic_sample(probability_C: np.ndarray, offset: float) -> np.ndarray:
    """The indices of exactly Σ π candidates. If `offset` is uniform on [0, 1), each has its π."""
    points = offset + np.arange(round(probability_C.sum()))
    return np.searchsorted(probability_C.cumsum()[:-1], points, side="right")
