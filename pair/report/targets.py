"""What each arm spends to reach the reference's final accuracy.

Axes: S seeds, C checkpoints from the untrained model on, B bootstrap samples.
"""

from dataclasses import dataclass
from math import inf
from statistics import fmean

import numpy as np

from pair.report.results import Arm, Measurement, Results
from pair.report.statistics import MIN_SEEDS, TAIL, Estimate

RESAMPLES = 2000
COSTS = ("generated_tokens", "flops", "seconds")


@dataclass(frozen=True)
class Reach:
    """Infinite where the mean curve never gets there."""

    tokens: float
    tokens_without_pretraining: float
    ratios: dict[str, Estimate]
    """To what the reference spent in all, by kind of cost."""


def reach(results: Results, arm: Arm, reference: Arm) -> Reach | None:
    """None unless the reference ends above the untrained model, or there is nothing to reach."""
    starts = {run.seed: run.final for run in results.untrained.runs} if results.untrained else {}
    ends = {run.seed: run.final for run in reference.runs}
    runs = [run for run in arm.runs if run.seed in starts and run.seed in ends]
    if not runs:
        return None
    curves = [
        [starts[run.seed], *(each for _, each in sorted(run.at_fraction.items()))] for run in runs
    ]

    def accuracy(each: Measurement) -> float:
        return fmean(each.scores[name].reward_P.mean() for name in results.benchmarks)

    # The first sample is the seeds as they are.
    seeds = len(runs)
    drawn_BS = np.random.default_rng(0).multinomial(seeds, [1 / seeds] * seeds, RESAMPLES)
    weight_BS = np.vstack([np.ones(seeds), drawn_BS]) / seeds
    accuracy_BC = weight_BS @ [list(map(accuracy, curve)) for curve in curves]
    target_B = weight_BS @ [accuracy(ends[run.seed]) for run in runs]
    if target_B[0] <= accuracy_BC[0, 0]:
        return None

    spent, ratios = {}, {}
    for cost in COSTS:
        cost_BC = weight_BS @ [[getattr(each, cost) for each in curve] for curve in curves]
        spent_B = np.array(list(map(first_crossing, cost_BC, accuracy_BC, target_B)))
        ratio_B = spent_B / (weight_BS @ [getattr(ends[run.seed], cost) for run in runs])
        bounds = np.quantile(ratio_B[1:], [TAIL, 1 - TAIL], method="nearest").tolist()
        spent[cost] = float(spent_B[0])
        ratios[cost] = Estimate(float(ratio_B[0]), *(bounds if seeds >= MIN_SEEDS else ()))
    tokens, pretraining = spent[COSTS[0]], fmean(run.final.pretraining_tokens for run in runs)
    return Reach(tokens, max(0, tokens - pretraining), ratios)


def first_crossing(cost_C: np.ndarray, accuracy_C: np.ndarray, target: float) -> float:
    """On straight lines between the checkpoints."""
    (above,) = np.nonzero(accuracy_C >= target - 1e-12)
    if not len(above):
        return inf
    segment = slice(max(0, above[0] - 1), above[0] + 1)
    return float(np.interp(target, accuracy_C[segment], cost_C[segment]))
