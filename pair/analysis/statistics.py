"""Intervals and paired tests that allow for other seeds and other problems.

Axes: S seeds, P problems.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose, sqrt
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

LEVEL = 0.05
TAIL = LEVEL / 2
# With two seeds, their spread is one number, and a chance agreement would pass for a result.
MIN_SEEDS = 3
# More than anybody would run.
COUNTLESS_SEEDS = 1000
POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def in_row(cls, row: Mapping[str, Any], name: str) -> "Estimate":
        return cls(row[name], row[f"{name}_low"], row[f"{name}_high"])

    def as_row(self, name: str) -> dict[str, float | None]:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}


def estimate_accuracy(benchmarks: Sequence[np.ndarray]) -> Estimate:
    """The mean over benchmarks, each a table of scores by seed and problem, with a 95% interval.

    Seeds and problems are crossed random effects. Their variance sets the effective sample size of
    a Wilson interval, which stays within [0, 1]. With one seed, only the problems' part is known.
    """
    mean = float(np.mean([score_SP.mean() for score_SP in benchmarks]))
    # A sample this size can wholly miss a kind of problem with this share, however alike its scores
    # are. At zero accuracy this is the Clopper-Pearson bound.
    problems = len(benchmarks) ** 2 / sum(1 / score_SP.shape[1] for score_SP in benchmarks)
    missed = 1 - TAIL ** (1 / problems)
    low, high = mean * (1 - missed), mean + (1 - mean) * missed

    variance, freedom = variance_of_mean(benchmarks)
    if variance > 0:
        pull = float(stdtrit(freedom, 1 - TAIL)) ** 2 * variance / (mean * (1 - mean))
        centre = (mean + pull / 2) / (1 + pull)
        radius = sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
        low, high = min(low, centre - radius), max(high, centre + radius)
    return Estimate(mean, low, high)


def variance_of_mean(benchmarks: Sequence[np.ndarray]) -> tuple[float, float]:
    """The variance of the overall mean, and its degrees of freedom by Satterthwaite's rule."""
    seeds, weight = len(benchmarks[0]), 1 / len(benchmarks) ** 2
    variance = noise = instability = 0.0
    for score_SP in benchmarks:
        problems = score_SP.shape[1]
        if problems == 1:
            continue
        score_P = score_SP.mean(axis=0)
        from_problems = weight * score_P.var(ddof=1) / problems
        variance += from_problems
        instability += from_problems**2 / (problems - 1)
        if seeds > 1:
            residual_square = (score_SP - score_P).var(axis=1, ddof=1).sum() / (seeds - 1)
            noise += weight * residual_square / score_SP.size
    if seeds > 1:
        score_S = np.mean([score_SP.mean(axis=1) for score_SP in benchmarks], axis=0)
        # Sampling noise moves the seeds' means too, and the problems' part already holds it.
        from_seeds = score_S.var(ddof=1) / seeds
        if from_seeds > noise:
            variance += from_seeds - noise
            instability += from_seeds**2 / (seeds - 1)
    return variance, max(1.0, variance**2 / instability) if instability else 1.0


@dataclass(frozen=True)
class Signal:
    """What a test's outcome on more seeds would depend on."""

    distance: float
    """From the estimate to the null."""
    seed_variance: float
    """Of one seed's difference."""
    problem_variance: float
    """The part of the estimate's variance that no number of seeds removes."""

    def would_show(self, seeds: int, level: float) -> bool:
        from_seeds = self.seed_variance / seeds
        radius = -stdtrit(seeds - 1, level / 2) * sqrt(from_seeds + self.problem_variance)
        return bool(self.distance > radius + ndtri(POWER) * sqrt(from_seeds))


@dataclass(frozen=True)
class Difference:
    estimate: Estimate
    """The interval is 95% for this difference alone. With too little data there is none."""
    seeds: int
    p: float | None
    """Corrected for the other comparisons, once it has been through `corrected`."""
    is_withheld: bool = False
    """Different code made the runs, so there is neither a test nor an interval."""
    seeds_to_decide: int | None = None
    """Roughly how many in all would make it clear, if its estimate is true. None if none would."""
    signal: Signal | None = None

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < LEVEL


def paired_test(
    benchmarks: Sequence[np.ndarray],
    null: float = 0.0,
    ungraded: Sequence[float] = (0, 0),
    level: float = LEVEL,
    trimmed: int = 0,
) -> Difference:
    """Each table holds differences by seed and problem. A result must pass two t-tests.

    One treats seeds and problems as crossed random effects. It can mistake a few seeds that happen
    to agree for no spread at all, so the other is a plain paired test on the seeds' means.
    Both are two-sided, against a true difference of `null`.

    `ungraded` has each side's share of responses on which the grader failed. The result holds
    whether those were right or wrong. The interval misses with chance `level`. `trimmed` seeds add
    no degree of freedom.
    """
    mean_S = np.mean([each_SP.mean(axis=1) for each_SP in benchmarks], axis=0)
    mean, seeds = float(mean_S.mean()), len(mean_S)
    if seeds < MIN_SEEDS or max(each_SP.shape[1] for each_SP in benchmarks) < 2:
        return Difference(Estimate(mean), seeds, None)
    least, most = mean - ungraded[1], mean + ungraded[0]
    nearest = min(max(null, least), most)
    crossed, seed_variance = variance_of_mean(benchmarks), float(mean_S.var(ddof=1))
    by_seed = seed_variance / seeds, seeds - trimmed - 1
    tests = [(sqrt(each), freedom) for each, freedom in (crossed, by_seed) if each > 1e-18]
    if not tests:
        # Every seed and problem moved alike, so only the signs are evidence.
        is_null = isclose(nearest, null)
        return Difference(Estimate(mean), seeds, 1.0 if is_null else 0.5 ** (seeds - 1))
    radius = float(max(-stdtrit(freedom, level / 2) * error for error, freedom in tests))
    p = float(max(2 * stdtr(freedom, -abs(nearest - null) / error) for error, freedom in tests))
    estimate = Estimate(mean, max(-1, least - radius), min(1, most + radius))
    signal = Signal(abs(nearest - null), seed_variance, max(0, crossed[0] - by_seed[0]))
    return Difference(estimate, seeds, p, signal=signal)


def corrected(
    differences: Mapping[str, Difference | None], main: str | None = None
) -> dict[str, Difference]:
    """Holm's correction. A `main` comparison, declared in advance, has half of the level alone."""
    found = {name: each for name, each in differences.items() if each}
    raw = {name: each.p for name, each in found.items() if each.p is not None}
    shares = 2 if main in raw and len(raw) > 1 else 1
    others = sorted((name for name in raw if name != main), key=raw.__getitem__)
    factors = dict.fromkeys(raw, shares) | {
        name: shares * (len(others) - rank) for rank, name in enumerate(others)
    }
    adjusted = {name: factors[name] * p for name, p in raw.items()}
    stepped = np.maximum.accumulate([adjusted[name] for name in others]).tolist()
    adjusted |= dict(zip(others, stepped, strict=True))
    return found | {
        name: _with_outlook(replace(found[name], p=min(1, p)), LEVEL / factors[name])
        for name, p in adjusted.items()
    }


def _with_outlook(found: Difference, level: float) -> Difference:
    signal, more = found.signal, range(found.seeds + 1, COUNTLESS_SEEDS)
    if found.is_clear or signal is None:
        return found
    index = bisect_left(more, True, key=lambda seeds: signal.would_show(seeds, level))
    return replace(found, seeds_to_decide=more[index] if index < len(more) else None)
