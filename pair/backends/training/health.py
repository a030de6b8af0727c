"""What a run's steps say of its health."""

from collections.abc import Sequence

from pair.backends.training.records import StepRow
from pair.methods.base import Method


def health_warnings(steps: Sequence[StepRow], method: Method) -> list[str]:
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
    if len(steps) < 20:
        warnings.append(
            f"The budget lasted only {len(steps)} steps, so overshooting it by a step matters."
        )
    return warnings
