"""Small pieces of the report's sentences and names."""

import re
from collections.abc import Sequence

from pair.analysis.report.statistics import Estimate

ACRONYMS = "PAIR GRPO RLOO DAPO DPPO VIP HORA VIGOR DUET GRESO HT GSM8K AIME24 AIME25 AMC23 MBPP"
DISPLAY_NAMES = {
    "pair_plus": "PAIR+",
    "dr_grpo": "Dr. GRPO",
    "rap_walk": "RAP-Walk",
    "arrol": "ARRoL",
    "reinforce_ada": "Reinforce-Ada",
    "coba": "CoBA-RL",
    "headroom_drift": "Headroom-Drift",
    "knapsack": "Knapsack-RL",
    "math500": "MATH-500",
    "olympiadbench": "OlympiadBench",
    "livecodebench": "LiveCodeBench",
    "humaneval": "HumanEval",
} | {name.lower(): name for name in ACRONYMS.split()}
_KNOWN_NAME = re.compile(rf"(?<![a-z0-9])({'|'.join(DISPLAY_NAMES)})(?![a-z0-9])")

WITHHELD = "withheld, since different code made the runs"
REMEDY = (
    "To get one, run the study again with --config rerun=outdated. If you know that the change in "
    "the code does not matter, set allow_mixed_code: true instead."
)


def display_name(name: str) -> str:
    """As a paper would print it: `pair_no_correction` becomes "PAIR no correction"."""
    text = _KNOWN_NAME.sub(lambda found: DISPLAY_NAMES[found[1]], name.replace("+", ", "))
    return text[:1].upper() + text[1:].replace("_", " ")


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-")[-120:]


def listed(items: Sequence[str], most: int | None = None) -> str:
    if most and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def points(difference: float) -> str:
    return f"{abs(100 * difference):.1f} points"


def gap(estimate: Estimate, other: str = "") -> str:
    """Such as "3.3 points above grpo (95% interval 1.0 to 5.5)", or "3.3 points higher"."""
    words = ("above", "below") if other else ("higher", "lower")
    text = f"{points(estimate.mean)} {words[estimate.mean < 0]} {other}".rstrip()
    return text + interval(estimate, *words)


def interval(estimate: Estimate, higher: str = "higher", lower: str = "lower") -> str:
    """Of the gap's size. If it spans zero, each end has its direction in words."""
    if estimate.low is None or estimate.high is None:
        return ""
    low, high = abs(100 * estimate.low), abs(100 * estimate.high)
    if estimate.low < 0 < estimate.high:
        return f" (95% interval {low:.1f} {lower} to {high:.1f} {higher})"
    return f" (95% interval {min(low, high):.1f} to {max(low, high):.1f})"
