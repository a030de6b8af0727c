"""A run's health, from its step rows: alarms as it trains, and warnings once it has ended."""

from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean
from typing import Any

from pair.methods.base import Method

WINDOW = 10
FIRST_STEPS = 3
STANDARD_ERRORS = 5
TRUNCATION_WINDOW = 5
TOOL_WINDOW = 5
# Calls are nearly all failing if this share of them does, and they are not just a few.
FAILING_SHARE, FEW_CALLS = 0.9, 10


def calls_are_failing(calls: int, errors: int) -> bool:
    return calls >= FEW_CALLS and errors >= FAILING_SHARE * calls


class Collapse:
    """Watches one metric for a fall that is deep, lasts a whole window and is beyond its noise."""

    def __init__(self, depth: float) -> None:
        """`depth` is the share of an earlier level that must be lost."""
        self._depth = depth
        self._values: list[float] = []
        self._best: list[float] = []
        self._squared_changes = 0.0

    def see(self, value: float | None) -> tuple[float, float] | None:
        """The earlier and the present level, if the metric has collapsed."""
        if value is None:
            return None
        values = self._values
        self._squared_changes += (value - values[-1]) ** 2 if values else 0
        values.append(value)
        earlier, recent = values[-2 * WINDOW : -WINDOW], values[-WINDOW:]
        if len(earlier) < FIRST_STEPS:
            return None
        if len(self._best) < WINDOW or sum(earlier) > sum(self._best):
            self._best = earlier
        # A run that breaks at once never has a whole good window.
        for before in (self._best, values[:FIRST_STEPS]):
            if self._has_fallen(before, recent):
                return fmean(before), fmean(recent)
        return None

    def _has_fallen(self, before: Sequence[float], recent: Sequence[float]) -> bool:
        level = fmean(before)
        fall = level - fmean(recent)
        if fall <= self._depth * abs(level) or max(recent) >= level - fall / 2:
            return False
        # Half the mean squared change between steps estimates the noise, whatever the trend.
        variance = self._squared_changes / (2 * (len(self._values) - 1))
        return fall > STANDARD_ERRORS * sqrt(variance * (1 / len(before) + 1 / WINDOW))


class Alarms:
    """Notices a collapse, mass truncation, or failing or unused tools, at the step when it shows.

    Each alarm is raised once. It depends only on the step rows, so a resumed run agrees.
    """

    def __init__(self, has_tools: bool = False) -> None:
        self._has_tools = has_tools
        self._call_totals = [(0, 0)]
        self.raised: dict[str, str] = {}
        # Entropy falls in healthy training too, so it must fall much further.
        self._collapses = {"reward": Collapse(depth=0.5), "entropy": Collapse(depth=0.9)}
        self._truncated: list[float] = []

    def see(self, row: Mapping[str, Any]) -> list[str]:
        """The warnings that are new at this step."""
        found = {}
        for metric, collapse in self._collapses.items():
            if levels := collapse.see(row.get(metric)):
                found[metric] = (
                    f"By step {row['step']} the {metric} had fallen from {levels[0]:.3g} to "
                    f"{levels[1]:.3g}, and stayed down for {WINDOW} steps. Read the latest "
                    "responses, and try a lower learning rate."
                )
        if row.get("truncated") is not None:
            self._truncated = [*self._truncated, row["truncated"]][-TRUNCATION_WINDOW:]
            if (
                len(self._truncated) == TRUNCATION_WINDOW
                and (share := fmean(self._truncated)) > 0.5
            ):
                found["truncated"] = (
                    f"In the {TRUNCATION_WINDOW} steps up to step {row['step']}, {share:.0%} of "
                    "the responses were cut off at generation.max_tokens. Raise it, unless the "
                    "model is repeating itself."
                )
        if self._has_tools:
            found |= self._of_tools(row)
        new = {name: warning for name, warning in found.items() if name not in self.raised}
        self.raised |= new
        return list(new.values())

    def _of_tools(self, row: Mapping[str, Any]) -> dict[str, str]:
        totals = self._call_totals
        totals.append((row["tool_calls"], row["tool_errors"]))
        # A method may take a step without sampling.
        if len(totals) <= TOOL_WINDOW or not row["rollouts"]:
            return {}
        calls, errors = (totals[-1][at] - totals[-1 - TOOL_WINDOW][at] for at in (0, 1))
        when = f"In the {TOOL_WINDOW} steps up to step {row['step']}"
        if calls_are_failing(calls, errors):
            return {
                "failing tools": f"{when}, {errors} of {calls} tool calls failed. The latest "
                "responses show the errors."
            }
        if not calls:
            return {
                "unused tools": f"{when}, no rollout called a tool. Check that the prompts ask for "
                "the tools, and that the reward needs them."
            }
        return {}


def health_warnings(
    steps: Sequence[Mapping[str, Any]], method: Method, budget_steps: int | None = None
) -> list[str]:
    def total(column: str) -> float:
        return sum(row.get(column) or 0 for row in steps)

    warnings = []
    if not any(row["reward"] for row in steps):
        warnings.append(
            "Every reward was zero, so nothing was learnt. Check that the problems are within the "
            "model's reach and that generation.max_tokens leaves room for an answer."
        )
    elif not total("signal"):
        warnings.append("No rollout had an advantage over another, so nothing was learnt.")
    if skipped := total("skipped_updates"):
        warnings.append(f"{skipped} updates were skipped because their gradient was not finite.")
    if failed := total("grader_errors"):
        warnings.append(f"Grading failed on {failed} rollouts, which got grading.on_error.")
    if (slow := total("grader_timeouts")) > 0.01 * total("finished"):
        warnings.append(f"{slow} responses used up their time limit, and so were wrong.")
    warnings += method.health_warnings(steps)
    if len(steps) < 20 and not budget_steps:
        warnings.append(
            f"The budget lasted only {len(steps)} steps, so overshooting it by a step matters."
        )
    return warnings
