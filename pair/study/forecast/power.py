"""How often the report's test finds a true difference, and the cheapest design that finds it."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy import optimize, special

from pair.analysis.sequential import levels
from pair.analysis.statistics import LEVEL, MIN_SEEDS, POWER
from pair.study.planning.plan import Plan

SEED_SPREAD = 0.01
"""The standard deviation, over seeds, of the true difference between two arms."""
PROBLEM_SPREAD = 0.1
"""The standard deviation of that difference over problems."""
RESPONSE_VARIANCE = 0.125
"""The mean of p(1 − p) over problems: half of the most that it can be."""

MOST_SEEDS = 100
MOST_SAMPLES = 256
MOST_PROBLEMS = 1_000_000

_QUANTILE_Q = (np.arange(200) + 0.5) / 200


def level_of(plan: Plan) -> float:
    """The significance level left after the report's correction for multiple comparisons.

    It is that of the contrast if there is one. Otherwise it is that of the clearest of the declared
    contrasts, or of the largest difference.
    """
    if contrasts := plan.study.contrasts:
        return LEVEL / len(contrasts)
    report = plan.jobs[plan.links[plan.root / "report"]]
    reported = {name.split(":")[1] for name in report.inputs if name.startswith("train:")}
    comparisons = len(reported) - 1
    return LEVEL / max(1, min(2, comparisons) if plan.study.contrast else comparisons)


def last_look(plan: Plan) -> tuple[int, float]:
    """The seeds and the level of the study's last test. Earlier looks can only add to its power."""
    study = plan.study
    if not (most := study.max_seeds):
        return len(study.seeds), level_of(plan)
    return most, levels(len(study.seeds), most, len(study.contrasts) or 1)[most]


def power(
    difference: float, seeds: int, problems: Sequence[int], samples: Sequence[int], level: float
) -> float:
    """`problems` and `samples` are by benchmark.

    With one seed, the power holds for that seed alone.
    """
    return _share_found(difference, *_error_and_bars(seeds, problems, samples, level))


def detectable_difference(
    seeds: int, problems: Sequence[int], samples: Sequence[int], level: float
) -> float:
    error, bar_Q = _error_and_bars(seeds, problems, samples, level)
    return optimize.brentq(
        lambda difference: _share_found(difference, error, bar_Q) - POWER, 0, bar_Q.max() + error
    )


def _share_found(difference: float, error: float, bar_Q: np.ndarray) -> float:
    return float(special.ndtr((difference - bar_Q) / error).mean())


def _error_and_bars(
    seeds: int, problems: Sequence[int], samples: Sequence[int], level: float
) -> tuple[float, np.ndarray]:
    """The standard error of the mean difference, and the thresholds for significance.

    The report applies two t-tests. Both use the spread of a few seeds, which varies widely by
    chance, so there is a threshold for each quantile Q of that spread. Axis B is the benchmarks.
    """
    problems_B = np.array(problems, float)
    weight_B = 1 / (problems_B * len(problems) ** 2)
    noise_B = weight_B * 2 * RESPONSE_VARIANCE / (np.array(samples) * seeds)
    from_problems_B = weight_B * PROBLEM_SPREAD**2 + noise_B
    variance, noise = from_problems_B.sum(), noise_B.sum()
    instability = (from_problems_B**2 / np.maximum(1, problems_B - 1)).sum()

    def bar(variance_Q: np.ndarray, freedom: np.ndarray | int) -> np.ndarray:
        return special.stdtrit(np.maximum(1, freedom), 1 - level / 2) * np.sqrt(variance_Q)

    if seeds == 1:
        return sqrt(variance), bar(np.array([variance]), variance**2 / instability)
    from_seeds, freedom = SEED_SPREAD**2 / seeds, seeds - 1
    seen_Q = (from_seeds + noise) * special.chdtri(freedom, _QUANTILE_Q) / freedom
    crossed_Q = variance + np.maximum(0, seen_Q - noise)
    instability_Q = instability + (seen_Q > noise) * seen_Q**2 / freedom
    bar_Q = np.maximum(bar(crossed_Q, crossed_Q**2 / instability_Q), bar(seen_Q, freedom))
    return sqrt(variance + from_seeds), bar_Q


@dataclass(frozen=True)
class Design:
    seeds: int
    problems: Mapping[str, int]
    samples: Mapping[str, int]

    @property
    def responses(self) -> int:
        """The number of responses needed to evaluate one checkpoint."""
        return sum(count * self.samples[name] for name, count in self.problems.items())


@dataclass(frozen=True)
class Target:
    difference: float
    level: float
    most_samples: int = MOST_SAMPLES

    def is_met_by(self, design: Design) -> bool:
        problems = list(design.problems.values())
        samples = [design.samples[name] for name in design.problems]
        return power(self.difference, design.seeds, problems, samples, self.level) >= POWER

    def largest(self, problems: Mapping[str, int]) -> Design:
        return Design(MOST_SEEDS, problems, dict.fromkeys(problems, self.most_samples))


def cheapest(
    target: Target, problems: Mapping[str, int], cost: Callable[[Design], float]
) -> Design | None:
    ladder, found = _ladder(problems, target.most_samples), None
    for seeds in range(MIN_SEEDS, MOST_SEEDS + 1):
        designs = [Design(seeds, problems, samples) for samples in ladder]
        if found and cost(designs[0]) >= cost(found):
            break
        if target.is_met_by(designs[-1]):
            least = designs[bisect_left(designs, True, key=target.is_met_by)]
            found = min(found or least, least, key=cost)
    return found


def fewest_problems(target: Target, problems: Mapping[str, int]) -> int | None:
    """The size to which smaller benchmarks must grow before any design meets the target."""

    def suffices(least: int) -> bool:
        return target.is_met_by(target.largest(grown(problems, least)))

    least = bisect_left(range(MOST_PROBLEMS + 1), True, key=suffices)
    return least if least <= MOST_PROBLEMS else None


def grown(problems: Mapping[str, int], least: int) -> dict[str, int]:
    return {name: max(count, least) for name, count in problems.items()}


def _ladder(problems: Mapping[str, int], most_samples: int) -> list[dict[str, int]]:
    """Sample counts by rising cost. Each adds the sample that removes the most noise for its cost.

    Benchmarks weigh alike, so sample k + 1 of P problems removes 1 / (P k (k + 1)) and costs P.
    """
    additions = sorted(
        (count**2 * samples * (samples + 1), name, samples + 1)
        for name, count in problems.items()
        for samples in range(1, most_samples)
    )
    ladder = [dict.fromkeys(problems, 1)]
    for _, name, samples in additions:
        ladder.append(ladder[-1] | {name: samples})
    return ladder
