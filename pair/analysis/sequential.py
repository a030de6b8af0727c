"""When a contrast is looked at, and the level of each look."""

from math import ceil

from pair.analysis.statistics import MIN_SEEDS

GROWTH = 1.5


def looks(first: int, most: int) -> list[int]:
    """The numbers of seeds after which a contrast is tested, as in 3, 5, 8, 12, up to `most`."""
    found = [min(most, max(first, MIN_SEEDS))]
    while found[-1] < most:
        found.append(min(most, ceil(GROWTH * found[-1])))
    return found
