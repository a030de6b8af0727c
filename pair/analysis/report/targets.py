"""What each arm spends to reach the reference's accuracy.

A cost lies in the interval unless the paired test shows that the arm is still below the target
there, or was above it earlier. So the interval has an upper end only if the arm is shown to pass
the target, which an arm that merely ends level with the reference never is.

Axes: S seeds, P problems, C checkpoints from the untrained model on. A place on a curve is a
checkpoint's index, or a fraction between two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, sqrt
from statistics import fmean

import numpy as np
from scipy.optimize import brentq

from pair.analysis.report.caveats import timing_obstacle
from pair.analysis.report.comparisons import WITHHELD
from pair.analysis.report.results import COSTS, ArmResults, Measurement, Results, shared_seeds
from pair.analysis.report.tables import ARM, arm_row
from pair.analysis.statistics import LEVEL, Difference, Estimate, paired_test
from pair.analysis.tables import Cell, Column, Table

MOST_UNGRADED = 0.005
SEEDS_PER_TRIM = 6
MOST_OF_THE_GAIN = 0.75
"""A target that an arm which ends level with the reference can be shown to pass."""
ROUNDING = 1e-12


@dataclass(frozen=True)
class Reach:
    """Infinite where the arm's curve never gets there."""

    tokens: float
    tokens_without_pretraining: float
    ratios: dict[str, Estimate]
    """By kind of cost, to what the reference itself needed. It may get there before its end."""
    gained: float
    """The arm's gain at its best checkpoint, as a share of the reference's final gain."""


def steadied(value_SC: np.ndarray) -> np.ndarray:
    """Values whose mean is the trimmed mean, and whose spread gives its standard error.

    A sixth of the seeds at each end count only by their rank, so that a collapsed run does not
    swamp the rest (Yuen, Biometrika 61, 1974).
    """
    seeds, ordered_SC = len(value_SC), np.sort(value_SC, axis=0)
    if not (cut := seeds // SEEDS_PER_TRIM):
        return value_SC
    kept, pulled_SC = seeds - 2 * cut, value_SC.clip(ordered_SC[cut], ordered_SC[-cut - 1])
    widening = sqrt(seeds * (seeds - 1) / (kept * (kept - 1)))
    return ordered_SC[cut:-cut].mean(axis=0) + widening * (pulled_SC - pulled_SC.mean(axis=0))


def first_crossing(value_C: np.ndarray, target: float) -> float:
    """The place, on straight lines between the checkpoints."""
    is_above_C = value_C >= target - ROUNDING
    if not (after := int(is_above_C.argmax())):
        return 0.0 if is_above_C[0] else inf
    return after - max(
        0.0, float((value_C[after] - target) / (value_C[after] - value_C[after - 1]))
    )


def _at(value_C: np.ndarray, place: float) -> np.ndarray:
    """Along the first axis."""
    before = min(int(place), len(value_C) - 2)
    return value_C[before] + (place - before) * (value_C[before + 1] - value_C[before])


class Curve:
    """An arm's runs, each a list of checkpoints."""

    def __init__(self, runs: Sequence[Sequence[Measurement]], benchmarks: Sequence[str]) -> None:
        scores = [
            np.array([[each.metrics[name].accuracy_P for each in run] for run in runs])
            for name in benchmarks
        ]
        raw_SC = np.mean([score_SCP.mean(axis=2) for score_SCP in scores], axis=0)
        accuracy_SC = steadied(raw_SC)
        self.accuracy_C = accuracy_SC.mean(axis=0)
        self.scores_CSP = [
            (score_SCP + (accuracy_SC - raw_SC)[..., None]).swapaxes(0, 1) for score_SCP in scores
        ]
        self.costs_CS = {
            cost: steadied(np.array([[getattr(each, cost) for each in run] for run in runs])).T
            for cost in COSTS
        }
        self.ungraded = max(each.ungraded(benchmarks) for run in runs for each in run)


@dataclass(frozen=True)
class Race:
    """An arm's way to a point on the reference's curve."""

    own: Curve
    usual: Curve
    goal: float
    """The place where the reference first has the target's accuracy."""
    costs: list[str]
    """Those that were measured alike for both."""
    is_whole: bool
    """Runs that fail may be the worst ones, and responses that were not graded may be right."""

    @property
    def target(self) -> float:
        return float(_at(self.usual.accuracy_C, self.goal))

    def spent(self, cost: str, place: float) -> float:
        return inf if place == inf else float(_at(self.own.costs_CS[cost], place).mean())

    def needed(self, cost: str) -> float:
        """By the reference."""
        return float(_at(self.usual.costs_CS[cost], self.goal).mean())

    def lead(self, cost: str, place: float, level: float) -> Difference:
        """Of the arm at that place, over the target."""

        def excess(curve: Curve, at: float) -> np.ndarray:
            cost_S = _at(curve.costs_CS[cost], at)
            return cost_S / cost_S.mean() - 1 if cost_S.any() else cost_S

        # Costs vary by seed too. A run that spent 1% more than is usual is docked 1% of the gain.
        gain = self.target - self.usual.accuracy_C[0]
        docked_S = gain * (excess(self.own, place) - excess(self.usual, self.goal))
        tables = [
            _at(own_CSP, place) - _at(usual_CSP, self.goal) - docked_S[:, None]
            for own_CSP, usual_CSP in zip(self.own.scores_CSP, self.usual.scores_CSP, strict=True)
        ]
        found = paired_test(tables, level=level, trimmed=2 * (len(docked_S) // SEEDS_PER_TRIM))
        return (
            found if self.is_whole else Difference(Estimate(found.estimate.mean), found.seeds, None)
        )

    def best_lead(self, cost: str, ratio: float, level: float) -> Difference:
        """The arm's clearest lead, or least clear lag, until it has spent that ratio."""
        last = self._place_of(cost, ratio)
        leads = [self.lead(cost, place, level) for place in self._places(last) if place <= last]

        def strength(each: Difference) -> tuple[float, float]:
            p = 1.0 if each.p is None else each.p
            return 2 - p if each.estimate.mean > 0 else p, each.estimate.mean

        return max(leads, key=strength)

    def ratio(self, cost: str, level: float = LEVEL, bar: float = inf) -> Estimate:
        """Its interval agrees with `best_lead` on which side of the `bar` it lies."""
        places = self._places(self._place_of(cost, bar))

        def first(end: Callable[[Estimate], float | None]) -> float:
            def height(place: float) -> float:
                lead = self.lead(cost, place, level).estimate
                return ROUNDING + (lead.mean if (bound := end(lead)) is None else bound)

            for before, place in zip([0.0, *places], places, strict=False):
                if height(place) >= 0:
                    return place and brentq(height, before, place, xtol=1e-4)
            return inf

        found = [first_crossing(self.own.accuracy_C, self.target)]
        if self.own is not self.usual and self.lead(cost, 0, level).p is not None:
            low, high = first(lambda lead: lead.high), first(lambda lead: lead.low)
            found += [min(low, found[0]), max(high, found[0])]
        return Estimate(*(self.spent(cost, place) / self.needed(cost) for place in found))

    def _place_of(self, cost: str, ratio: float) -> float:
        spent_C = self.own.costs_CS[cost].mean(axis=1)
        return min(len(spent_C) - 1, first_crossing(spent_C, ratio * self.needed(cost)))

    def _places(self, extra: float) -> list[float]:
        return sorted({*range(len(self.own.accuracy_C)), extra})


def race(
    results: Results, arm: ArmResults, reference: ArmResults, share: float = 1, less: float = 0
) -> Race | None:
    """To that `share` of the reference's final gain, `less` so much accuracy.

    None if different code made the runs, or the target is no gain.
    """
    seeds = sorted(shared_seeds(arm, reference))
    if not seeds or results.untrained is None or arm.is_mixed_with(reference):
        return None
    starts = {run.seed: run.final for run in results.untrained.runs}
    any_start = results.untrained.runs[0].final

    def curve(each: ArmResults) -> Curve:
        trained = {run.seed: [at for _, at in sorted(run.at_fraction.items())] for run in each.runs}
        runs = [[starts.get(seed, any_start), *trained[seed]] for seed in seeds]
        return Curve(runs, results.benchmarks)

    usual = curve(reference)
    own = usual if arm is reference else curve(arm)
    start, final = usual.accuracy_C[[0, -1]]
    if (gain := share * (final - start) - less) <= ROUNDING:
        return None
    compares = {
        "flops": len({run.flop_basis for run in (*arm.runs, *reference.runs)}) == 1,
        "seconds": not timing_obstacle([arm, reference]),
    }
    has_failures = arm.has_failures or reference.has_failures
    found = Race(
        own,
        usual,
        goal=first_crossing(usual.accuracy_C, start + gain),
        costs=[cost for cost in COSTS if compares.get(cost, True)],
        is_whole=not has_failures and max(own.ungraded, usual.ungraded) <= MOST_UNGRADED,
    )
    return replace(found, costs=[cost for cost in found.costs if found.needed(cost) > 0])


def reach(
    results: Results, arm: ArmResults, reference: ArmResults, share: float = 1
) -> Reach | None:
    """Of that `share` of the reference's gain. None if there is none, or the code is mixed."""
    found = race(results, arm, reference, share)
    if found is None:
        return None
    own_C, usual_C = found.own.accuracy_C, found.usual.accuracy_C
    tokens = found.spent("generated_tokens", first_crossing(own_C, found.target))
    pretraining = fmean(run.final.pretraining_tokens for run in arm.runs)
    return Reach(
        tokens,
        max(0, tokens - pretraining),
        ratios={cost: found.ratio(cost) for cost in found.costs},
        gained=float((own_C.max() - own_C[0]) / (usual_C[-1] - usual_C[0])),
    )


def target_table(results: Results) -> Table:
    reference = results.arms.get(results.reference)
    reached = [
        (arm, whole, most)
        for arm in results.arms.values()
        if reference
        and (whole := reach(results, arm, reference))
        and (most := reach(results, arm, reference, MOST_OF_THE_GAIN))
    ]
    kinds = {"token_ratio": "Tokens", "flop_ratio": "FLOPs", "time_ratio": "Time"}
    columns = [
        *(
            Column(key, f"{kind} needed, × {results.reference}", ".2f", has_interval=True)
            for key, kind in kinds.items()
        ),
        Column("gained", "Share of the gain reached", ".0%"),
        *(
            Column(
                f"most_{key}", f"{kind} for {MOST_OF_THE_GAIN:.0%} of it", ".2f", has_interval=True
            )
            for key, kind in kinds.items()
        ),
        Column("generated_tokens", "Generated tokens", ",.0f", is_shown=False),
        Column("tokens_without_pretraining", "Without head pretraining", ",.0f", is_shown=False),
    ]

    def cells(whole: Reach, most: Reach) -> list[Cell]:
        ratios = [*map(whole.ratios.get, COSTS), whole.gained, *map(most.ratios.get, COSTS)]
        return [*ratios, whole.tokens, whole.tokens_without_pretraining]

    rows = [
        arm_row(arm, cells(whole, most))
        for arm, whole, most in sorted(reached, key=lambda each: (each[1].tokens, -each[1].gained))
    ]
    rows += [
        arm_row(arm, note=WITHHELD)
        for arm in results.arms.values()
        if reference and arm is not reference and arm.is_mixed_with(reference)
    ]
    return Table(ARM, columns, rows)
