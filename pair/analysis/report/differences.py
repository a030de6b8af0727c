"""Paired differences in accuracy between arms, and which of them are more than noise.

Axes: S seeds, P problems.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose, sqrt
from statistics import fmean
from typing import Literal

import numpy as np
from scipy import stats

from pair.analysis.report.results import ArmResults, Measurement
from pair.analysis.report.statistics import LEVEL, MIN_SEEDS, TAIL, Estimate, variance_of_mean

MatchedOn = Literal["tokens", "steps"]


@dataclass(frozen=True)
class Difference:
    estimate: Estimate
    """The interval is 95% for this difference alone. With too little data there is none."""
    seeds: int
    p: float | None
    """Corrected for the other comparisons, once it has been through `corrected`."""
    is_withheld: bool = False
    """Different code made the runs, so there is neither a test nor an interval."""

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < LEVEL


def measurements(arm: ArmResults, matched_on: MatchedOn) -> dict[int, Measurement]:
    """By seed, for the runs that got so far."""
    found = {
        run.seed: run.final if matched_on == "tokens" else run.at_matched_steps for run in arm.runs
    }
    return {seed: measurement for seed, measurement in found.items() if measurement}


def paired(
    arm: ArmResults, reference: ArmResults, matched_on: MatchedOn
) -> list[tuple[Measurement, Measurement]]:
    """For the seeds that both have. Empty if a run spent its budget before the matched step, since
    only the cheap ones would count.
    """
    own, other = measurements(arm, matched_on), measurements(reference, matched_on)
    if len(own) < len(arm.runs) or len(other) < len(reference.runs):
        return []
    return [(own[seed], other[seed]) for seed in sorted(own.keys() & other.keys())]


def difference(
    arm: ArmResults,
    reference: ArmResults,
    benchmarks: Sequence[str],
    matched_on: MatchedOn = "tokens",
    null: float = 0.0,
) -> Difference | None:
    """In average accuracy. None if no seeds can be paired."""
    pairs = paired(arm, reference, matched_on)
    if not pairs:
        return None
    found = paired_test(
        [
            np.stack(
                [
                    own.scores[name].accuracy_P - other.scores[name].accuracy_P
                    for own, other in pairs
                ]
            )
            for name in benchmarks
        ],
        null,
        ungraded=[fmean(pair[side].ungraded(benchmarks) for pair in pairs) for side in (0, 1)],
    )
    if arm.is_mixed_with(reference):
        return Difference(Estimate(found.estimate.mean), found.seeds, None, is_withheld=True)
    # Runs that fail may be the worst ones, so those that are left prove nothing.
    return replace(found, p=None) if arm.has_failures or reference.has_failures else found


def paired_test(
    benchmarks: Sequence[np.ndarray], null: float = 0.0, ungraded: Sequence[float] = (0, 0)
) -> Difference:
    """Each table holds differences by seed and problem. A result must pass two t-tests.

    One treats seeds and problems as crossed random effects. It can mistake a few seeds that happen
    to agree for no spread at all, so the other is a plain paired test on the seeds' means.
    Both are two-sided, against a true difference of `null`.

    `ungraded` has each side's share of responses on which the grader failed. The result holds
    whether those were right or wrong.
    """
    mean_S = np.mean([each_SP.mean(axis=1) for each_SP in benchmarks], axis=0)
    mean, seeds = float(mean_S.mean()), len(mean_S)
    if seeds < MIN_SEEDS or max(each_SP.shape[1] for each_SP in benchmarks) < 2:
        return Difference(Estimate(mean), seeds, None)
    least, most = mean - ungraded[1], mean + ungraded[0]
    nearest = min(max(null, least), most)
    tests = [
        stats.t(freedom, scale=sqrt(variance))
        for variance, freedom in (variance_of_mean(benchmarks), (stats.sem(mean_S) ** 2, seeds - 1))
        if variance > 1e-18
    ]
    if not tests:
        # Every seed and problem moved alike, so only the signs are evidence.
        is_null = isclose(nearest, null)
        return Difference(Estimate(mean), seeds, 1.0 if is_null else 0.5 ** (seeds - 1))
    radius = float(max(test.isf(TAIL) for test in tests))
    p = float(max(2 * test.sf(abs(nearest - null)) for test in tests))
    return Difference(Estimate(mean, max(-1, least - radius), min(1, most + radius)), seeds, p)


def corrected(
    differences: Mapping[str, Difference | None], main: str | None = None
) -> dict[str, Difference]:
    """Holm's correction. A `main` comparison, declared in advance, has half of the level alone."""
    found = {name: each for name, each in differences.items() if each}
    raw = {name: each.p for name, each in found.items() if each.p is not None}
    shares = 2 if main in raw and len(raw) > 1 else 1
    others = sorted((name for name in raw if name != main), key=raw.__getitem__)
    stepped = [raw[name] * (len(others) - rank) for rank, name in enumerate(others)]
    adjusted = raw | dict(zip(others, np.maximum.accumulate(stepped).tolist(), strict=True))
    return found | {
        name: replace(found[name], p=min(1, shares * p)) for name, p in adjusted.items()
    }
