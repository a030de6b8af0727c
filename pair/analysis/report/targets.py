"""What each arm spends to reach the reference's final accuracy.

Axes: S seeds, P problems, C checkpoints from the untrained model on, B bootstrap samples.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import inf, sqrt
from statistics import fmean

import numpy as np
from scipy.special import ndtri, stdtrit

from pair.analysis.report.caveats import timing_obstacle
from pair.analysis.report.comparisons import WITHHELD
from pair.analysis.report.results import COSTS, ArmResults, Measurement, Results
from pair.analysis.report.tables import ARM, arm_row
from pair.analysis.statistics import MIN_SEEDS, TAIL, Estimate
from pair.analysis.tables import Column, Table

RESAMPLES = 2000
MOST_UNGRADED = 0.005

SeedCurves = list[list[Measurement]]
"""By seed and checkpoint."""


@dataclass(frozen=True)
class Reach:
    """Infinite where the mean curve never gets there."""

    tokens: float
    tokens_without_pretraining: float
    ratios: dict[str, Estimate]
    """By kind of cost, to what the reference itself needed. It may get there before its end."""


def shared_seeds(results: Results, *arms: ArmResults) -> set[int]:
    """Those on which these arms and the untrained model have all been evaluated."""
    if results.untrained is None:
        return set()
    return set.intersection(*({run.seed for run in arm.runs} for arm in (results.untrained, *arms)))


def reach(results: Results, arm: ArmResults, reference: ArmResults) -> Reach | None:
    """None if different code made the runs, or the reference gained no accuracy to reach."""
    seeds = shared_seeds(results, arm, reference)
    if not seeds or arm.is_mixed_with(reference):
        return None
    own, usual = (
        [results.curve_of(run) for run in each.runs if run.seed in seeds]
        for each in (arm, reference)
    )
    weight_BS = _seed_weights(len(seeds))
    own_BC, usual_BC = (_accuracy(each, weight_BS, results.benchmarks) for each in (own, usual))
    target_B = usual_BC[:, -1]
    if target_B[0] <= usual_BC[0, 0]:
        return None

    def needed(curves: SeedCurves, accuracy_BC: np.ndarray, cost: str) -> np.ndarray:
        cost_BC = weight_BS @ [[getattr(each, cost) for each in curve] for curve in curves]
        return first_crossing(cost_BC.clip(min=0), accuracy_BC, target_B)

    # Runs that fail may be the worst ones, and responses that were not graded may be right.
    is_whole = not any(each.has_failures for each in (arm, reference)) and all(
        each.ungraded(results.benchmarks) <= MOST_UNGRADED
        for curve in (*own, *usual)
        for each in curve
    )
    has_interval = len(seeds) >= MIN_SEEDS and arm is not reference and is_whole
    is_timed_alike = not timing_obstacle([arm, reference])
    is_counted_alike = len({run.flop_basis for run in (*arm.runs, *reference.runs)}) == 1
    compares = {"generated_tokens": True, "flops": is_counted_alike, "seconds": is_timed_alike}
    costs = [cost for cost in COSTS if compares[cost]]
    spent, ratios = {cost: needed(own, own_BC, cost) for cost in costs}, {}
    for cost, spent_B in spent.items():
        usual_B = needed(usual, usual_BC, cost)
        # In a sample where the reference learns nothing, no saving can be claimed.
        ratio_B = np.divide(spent_B, usual_B, out=np.full(len(usual_B), inf), where=usual_B > 0)
        bounds = np.quantile(ratio_B[1:], [TAIL, 1 - TAIL], method="nearest").tolist()
        ratios[cost] = Estimate(float(ratio_B[0]), *(bounds if has_interval else ()))
    tokens = float(spent["generated_tokens"][0])
    pretraining = fmean(run.final.pretraining_tokens for run in arm.runs)
    return Reach(tokens, max(0, tokens - pretraining), ratios)


def _accuracy(curves: SeedCurves, weight_BS: np.ndarray, benchmarks: list[str]) -> np.ndarray:
    """The mean curve of each sample. All arms share a sample's seeds and problems."""
    by_benchmark = []
    for stream, name in enumerate(benchmarks, start=1):
        score_SCP = np.array(
            [[each.metrics[name].accuracy_P for each in curve] for curve in curves]
        )
        score_SCB = score_SCP @ _resampled(score_SCP.shape[-1], stream).T
        by_benchmark.append(np.einsum("bs,scb->bc", weight_BS, score_SCB))
    return np.mean(by_benchmark, axis=0)


def _seed_weights(count: int) -> np.ndarray:
    """A bootstrap of few seeds spreads too little, so it is widened to match Student's t."""
    if count < MIN_SEEDS:
        return _resampled(count, 0)
    widening = sqrt(count / (count - 1)) * stdtrit(count - 1, TAIL) / ndtri(TAIL)
    return 1 / count + widening * (_resampled(count, 0) - 1 / count)


@lru_cache(maxsize=16)
def _resampled(count: int, stream: int) -> np.ndarray:
    """Weights for each sample. The first sample is the data as they are."""
    drawn = np.random.default_rng(stream).multinomial(count, [1 / count] * count, RESAMPLES)
    return np.vstack([np.ones(count), drawn]) / count


def first_crossing(
    cost_BC: np.ndarray, accuracy_BC: np.ndarray, target_B: np.ndarray
) -> np.ndarray:
    """On straight lines between the checkpoints."""
    is_above_BC = accuracy_BC >= target_B[:, None] - 1e-12
    samples, after_B = np.arange(len(target_B)), is_above_BC.argmax(axis=1)
    before, after = (samples, np.maximum(after_B - 1, 0)), (samples, after_B)
    rise_B = accuracy_BC[after] - accuracy_BC[before]
    share_B = ((target_B - accuracy_BC[before]) / np.where(rise_B > 0, rise_B, 1)).clip(0, 1)
    cost_B = cost_BC[before] + share_B * (cost_BC[after] - cost_BC[before])
    return np.where(is_above_BC.any(axis=1), cost_B, inf)


def target_table(results: Results) -> Table:
    reference = results.arms.get(results.reference)
    reached = [
        (arm, found)
        for arm in results.arms.values()
        if reference and (found := reach(results, arm, reference))
    ]
    columns = [
        Column("token_ratio", f"Tokens needed, × {results.reference}", ".2f", has_interval=True),
        Column("flop_ratio", f"FLOPs needed, × {results.reference}", ".2f", has_interval=True),
        Column("time_ratio", f"Time needed, × {results.reference}", ".2f", has_interval=True),
        Column("generated_tokens", "Generated tokens", ",.0f"),
        Column("tokens_without_pretraining", "Without head pretraining", ",.0f"),
    ]
    rows = [
        arm_row(
            arm, [*map(found.ratios.get, COSTS), found.tokens, found.tokens_without_pretraining]
        )
        for arm, found in sorted(reached, key=lambda each: each[1].tokens)
    ]
    rows += [
        arm_row(arm, note=WITHHELD)
        for arm in results.arms.values()
        if reference and arm is not reference and arm.is_mixed_with(reference)
    ]
    return Table(ARM, columns, rows)
