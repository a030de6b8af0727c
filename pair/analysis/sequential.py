"""When a contrast is looked at, and the level of each look.

The design is Lan and DeMets's error spending (Biometrika 70, 1983), with Jennison and Turnbull's
repeated confidence intervals (JRSS B 51, 1989). The levels are worked out for a known variance and
carried over to t-tests, as Pocock proposed (Biometrika 64, 1977).

Axes: N and M are nodes of the quadrature, before and after a look.
"""

from collections.abc import Sequence
from functools import cache
from math import ceil, pi, sqrt

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, roots_legendre

from pair.analysis.statistics import LEVEL, MIN_SEEDS

GROWTH = 1.5
# The rest is kept for what the theory leaves out: few and skewed seeds, and a look at an old cap.
SPENDABLE = 0.8
NODES = 256


def looks(first: int, most: int) -> list[int]:
    """The numbers of seeds after which a contrast is tested, as in 3, 5, 8, 12, up to `most`."""
    found = [min(most, max(first, MIN_SEEDS))]
    while found[-1] < most:
        found.append(min(most, ceil(GROWTH * found[-1])))
    return found


def spent_by(seeds: int) -> float:
    """The share of a contrast's chance of error that it may have used after so many seeds.

    It ignores the cap, which can therefore be raised. Three seeds show little and get little, and
    five get the most, so that an overwhelming effect stops there.
    """
    return SPENDABLE * (1 - (2.75 / max(seeds, MIN_SEEDS)) ** (2 / 3))


@cache
def levels(first: int, most: int, sharers: int) -> dict[int, float]:
    """The two-sided level of each look, by its seeds, if so many contrasts share the error."""
    sizes = looks(first, most)
    spent = [LEVEL / sharers * spent_by(size) for size in sizes]
    return dict(zip(sizes, nominal_levels(sizes, spent), strict=True))


def nominal_levels(sizes: Sequence[int], spent: Sequence[float]) -> list[float]:
    """The levels at which a true null has been rejected with chance `spent` by each of the `sizes`.

    It follows the sum of the observations along the paths that have not stopped (Armitage,
    McPherson and Rowe, JRSS A 132, 1969).
    """

    def excess(
        bound: float, sum_N: np.ndarray, mass_N: np.ndarray, step: float, due: float
    ) -> float:
        return float(2 * mass_N @ ndtr((sum_N - bound) / step)) - due

    node_M, weight_M = roots_legendre(NODES)
    sum_N, mass_N, found = np.zeros(1), np.ones(1), []
    steps, dues = np.sqrt(np.diff(sizes, prepend=0)), np.diff(spent, prepend=0)
    for size, step, due in zip(sizes, steps, dues, strict=True):
        bound = brentq(excess, 0, 10 * sqrt(size), (sum_N, mass_N, step, due))
        found.append(float(2 * ndtr(-bound / sqrt(size))))
        move_MN = (bound * node_M[:, None] - sum_N) / step
        density_M = np.exp(-(move_MN**2) / 2) @ mass_N / (step * sqrt(2 * pi))
        sum_N, mass_N = bound * node_M, bound * weight_M * density_M
    return found
