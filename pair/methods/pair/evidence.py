"""`monitor: evidence`. It recalibrates both heads, and sets one aside only if it is shown to harm.

To recalibrate a head as the policy drifts, its recent outcomes are regressed on its predictions.
For success that is logistic (Platt scaling). For cost it is Poisson, whose fit matches the mean, as
a budget needs.

A head is set aside by giving all prefixes that share a budget the mean of its predictions. It harms
if its squared error exceeds that of this mean by more than a margin. An error in its level cancels
in that comparison, and a head that merely knows nothing stays within the margin.

Only earlier steps decide what a step does, so the estimator stays unbiased.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from pair.methods.pair.candidates import CandidateOutcome, Forecast

# The squares of a useless spread of 0.1 in the chance of success, and of 0.2 in the log of the
# cost. Either moves π by about a tenth, which adds about 1% to the variance.
MARGINS = {"outcome": 0.01, "cost": 0.04}
# A one-sided test at the 1% level.
CRITICAL_VALUE = 2.33
EVIDENCE_DISCOUNT = 0.95

Record = np.ndarray
"""One step's finished rollouts, as three rows: prediction, outcome and weight.

The weight is 1/π over the group size, so that a prompt counts about once. Its rollouts are too
alike to count separately.
"""

RECORD_DISCOUNT = 0.9
# By this age, a step's weight has fallen below 5%.
STEPS_KEPT = 30
# A head that needs a slope outside these has failed rather than drifted, and the monitor says so.
SLOPES = (0.25, 4.0)
# The variance of a suffix's length over its squared mean, which weighs lengths against the prior.
DISPERSION = 0.1
LEAST_CHANCE = 1e-4

Curve = Callable[[np.ndarray], np.ndarray]


@dataclass
class HeadHistory:
    records: list[Record] = field(default_factory=list)
    excess: float = 0.0
    """The discounted sum, over prompts, of the head's error beyond the margin."""
    squares: float = 0.0
    """The sum of the squares of those terms, which estimates the variance of `excess`."""

    @property
    def harm(self) -> float:
        """The z statistic. Prompts are independent, and the rollouts of one prompt are not."""
        return self.excess / self.squares**0.5 if self.squares else 0.0

    def add(self, record: Record, excess_P: np.ndarray) -> None:
        self.records = [*self.records, record][-STEPS_KEPT:]
        self.excess = EVIDENCE_DISCOUNT * self.excess + float(excess_P.sum())
        self.squares = EVIDENCE_DISCOUNT**2 * self.squares + float(excess_P @ excess_P)
        # As in a CUSUM chart, a good past earns limited credit, so that it cannot hide a failure.
        self.excess = max(self.excess, -CRITICAL_VALUE * self.squares**0.5)


class EvidenceMonitor:
    def __init__(self, shared_budget: bool, max_tokens: int) -> None:
        self.shared_budget = shared_budget
        self.max_tokens = max_tokens
        self.histories = {head: HeadHistory() for head in MARGINS}

    def recalibrated(self, raw: Forecast) -> Forecast:
        open_PR, correct_PR, cost_PR = raw.open_PR, raw.correct_PR.copy(), raw.cost_PR.copy()
        if records := self.histories["outcome"].records:
            correct_PR[open_PR] = recalibrated_success(correct_PR[open_PR], records)
        if records := self.histories["cost"].records:
            room_R = self.max_tokens - raw.prefix_tokens_PR[open_PR]
            cost_PR[open_PR] = recalibrated_cost(cost_PR[open_PR], records).clip(1, room_R)
        return replace(raw, correct_PR=correct_PR, cost_PR=cost_PR)

    def harmful_heads(self) -> set[str]:
        return {head for head, each in self.histories.items() if each.harm > CRITICAL_VALUE}

    def without(self, heads: Collection[str], predicted: Forecast) -> Forecast:
        open_PR = predicted.open_PR
        if "outcome" in heads:
            predicted = replace(predicted, correct_PR=self._pooled(predicted.correct_PR, open_PR))
        if "cost" in heads:
            predicted = replace(predicted, cost_PR=self._pooled(predicted.cost_PR, open_PR))
        return predicted

    def watch(self, raw: Forecast, predicted: Forecast, seen: CandidateOutcome) -> dict[str, float]:
        """Learn from a batch. A head that is set aside is still tested, so that it can return."""
        labelled_PR, pooled = raw.open_PR & seen.finished_PR, self.without(MARGINS, predicted)
        prompt_R, size = labelled_PR.nonzero()[0], labelled_PR.shape[1]
        weight_R = seen.weight_PR[labelled_PR] / size
        columns = {
            "outcome": (raw.correct_PR, predicted.correct_PR, pooled.correct_PR, seen.success_PR),
            "cost": (raw.cost_PR, predicted.cost_PR, pooled.cost_PR, seen.suffix_tokens_PR),
        }
        for head, arrays in columns.items():
            value_4R = np.stack(arrays)[:, labelled_PR]
            if not (value_4R.size and np.isfinite(value_4R).all()):
                continue
            record = np.stack([value_4R[0], value_4R[-1], weight_R])
            _, own_R, pooled_R, true_R = np.log(value_4R) if head == "cost" else value_4R
            excess_R = (own_R - true_R) ** 2 - (pooled_R - true_R) ** 2 - MARGINS[head]
            self.histories[head].add(record, np.bincount(prompt_R, weight_R * excess_R))
        return {f"{head}_harm": each.harm for head, each in self.histories.items()}

    def state_dict(self) -> dict[str, Any]:
        return {head: asdict(each) for head, each in self.histories.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.histories = {head: HeadHistory(**each) for head, each in state.items()}

    def _pooled(self, value_PR: np.ndarray, open_PR: np.ndarray) -> np.ndarray:
        axis = None if self.shared_budget else 1
        count = np.maximum(open_PR.sum(axis=axis, keepdims=True), 1)
        mean = value_PR.sum(axis=axis, keepdims=True, where=open_PR) / count
        return np.where(open_PR, mean, value_PR)


def recalibrated_success(predicted_R: np.ndarray, records: Sequence[Record]) -> np.ndarray:
    earlier_R, success_R, weight_R = _discounted(records)
    line = _fit(_logit(earlier_R), success_R, weight_R, _sigmoid, _softplus)
    return _sigmoid(line(_logit(predicted_R)))


def recalibrated_cost(predicted_R: np.ndarray, records: Sequence[Record]) -> np.ndarray:
    earlier_R, cost_R, weight_R = _discounted(records)
    unit = np.average(cost_R, weights=weight_R)
    line = _fit(np.log(earlier_R / unit), cost_R / unit, weight_R / DISPERSION, np.exp, np.exp)
    return unit * np.exp(line(np.log(predicted_R / unit)))


def _discounted(records: Sequence[Record]) -> np.ndarray:
    aged = [each * [[1], [1], [RECORD_DISCOUNT**age]] for age, each in enumerate(reversed(records))]
    return np.concatenate(aged, axis=1)


def _fit(
    input_R: np.ndarray, outcome_R: np.ndarray, weight_R: np.ndarray, mean: Curve, cumulant: Curve
) -> Curve:
    """A generalised linear model's line, with standard normal priors on its change to the input."""
    # Imported late, so that checking a config stays quick.
    from scipy.optimize import minimize

    centre = np.average(input_R, weights=weight_R)
    feature_2R = np.stack([np.ones_like(input_R), input_R - centre])

    def loss(change_2: np.ndarray) -> tuple[float, np.ndarray]:
        line_R = input_R + change_2 @ feature_2R
        value = weight_R @ (cumulant(line_R) - outcome_R * line_R) + change_2 @ change_2 / 2
        return value, feature_2R @ (weight_R * (mean(line_R) - outcome_R)) + change_2

    bounds = [(None, None), (SLOPES[0] - 1, SLOPES[1] - 1)]
    shift, tilt = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds).x
    return lambda new_R: new_R + shift + tilt * (new_R - centre)


def _logit(chance_R: np.ndarray) -> np.ndarray:
    chance_R = chance_R.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    return np.log(chance_R / (1 - chance_R))


def _sigmoid(logit_R: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logit_R / 2)) / 2


def _softplus(logit_R: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logit_R)
