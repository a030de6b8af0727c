"""Whether the seconds of a study's runs may be compared."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

# Runs compare if other work took shares of their machine that differ by no more than this.
MAX_LOAD_GAP = 0.15


@dataclass(frozen=True)
class Conditions:
    machine: str
    """Its hardware, and how much of it the run was given."""
    other_load: float | None
    """The share of its processors that other processes used. None if it was not measured."""


def obstacle(runs: Iterable[tuple[str, Conditions | None]]) -> str | None:
    """Why the seconds of these runs, each with its arm's name, do not compare. None if they do."""
    loads, arms_on = [], defaultdict[str, dict[str, None]](dict)
    for arm, conditions in runs:
        if conditions is None or conditions.other_load is None:
            return f"A run of {arm} did not record what else its machine was doing."
        loads.append((conditions.other_load, arm))
        arms_on[conditions.machine][arm] = None
    if len(arms_on) > 1:
        places = "; ".join(f"{', '.join(arms)} on {machine}" for machine, arms in arms_on.items())
        return f"The runs had different machines: {places}."
    (least, quietest), (most, busiest) = min(loads), max(loads)
    if most - least > MAX_LOAD_GAP:
        return (
            f"Other work took {least:.0%} of the machine during a run of {quietest}, and "
            f"{most:.0%} during a run of {busiest}. To time all runs alike, run the study with "
            "--cores 1 on a quiet machine, or on nodes that no other job shares."
        )
    return None
