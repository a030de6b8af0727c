"""The rows that a run logs for each step and each rollout, and what they say of its health."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from pair.engines.contract import Ending
from pair.methods.base import Minibatch
from pair.sampling.sampler import Sampler
from pair.training.learner import Update

Row = dict[str, Any]


def mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def step_row(sampler: Sampler, minibatches: Sequence[Minibatch], updates: Sequence[Update]) -> Row:
    """The ledger's columns are cumulative. A graded rollout that had a chance π of being finished
    counts 1/π times in `reward`, so that the column means the same for every method.
    """
    groups = [group.rollouts for group in sampler.groups if group.rollouts]
    rollouts = [rollout for group in groups for rollout in group]
    graded = [rollout for rollout in rollouts if rollout.grade]
    grades = [[each.grade for each in group if each.grade] for group in groups]
    right = [[grade.status == "correct" for grade in group] for group in grades if group]
    statuses = [grade.status for group in grades for grade in group]
    weights = [1 / rollout.notes.get("probability", 1) for rollout in graded]
    row = {
        "step": sampler.step,
        **asdict(sampler.ledger),
        "reward": fmean([rollout.reward for rollout in graded], weights) if graded else None,
        "prompts": len(groups),
        "rollouts": len(rollouts),
        "finished": len(graded),
        "trained": sum(len(update.trained) for update in updates),
        "signal": sum(
            each.advantage_T.any().item() for part in minibatches for each in part.samples
        ),
        "response_tokens": mean([len(rollout.tokens) for rollout in graded]),
        "truncated": mean([rollout.ending == Ending.LENGTH for rollout in graded]),
        "all_right": mean([all(group) for group in right]),
        "all_wrong": mean([not any(group) for group in right]),
        "no_answer": statuses.count("no_answer"),
        "grader_timeouts": statuses.count("timeout"),
        "grader_errors": statuses.count("error"),
        "gradient_norm": mean([update.gradient_norm for update in updates]),
        "skipped_updates": sum(update.gradient_norm is None for update in updates),
        "logprob_gap": mean([update.logprob_gap for update in updates]),
    }
    return row | {name: value for name, value in sampler.metrics.items() if name not in row}


def rollout_rows(sampler: Sampler) -> list[Row]:
    """An unfinished rollout has no ending, status or reward."""
    return [
        rollout.notes
        | {
            "step": sampler.step,
            "group": index,
            "id": group.prompt.id,
            "tokens": len(rollout.tokens),
            "finished": rollout.finished,
            "ending": rollout.ending and rollout.ending.value,
            "status": rollout.grade and rollout.grade.status,
            "reward": rollout.grade and float(rollout.grade.reward),
        }
        for index, group in enumerate(sampler.groups)
        for rollout in group.rollouts
    ]


def health_warnings(steps: Sequence[Row]) -> list[str]:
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
    if (failed := total("grader_timeouts") + total("grader_errors")) > 0.01 * total("finished"):
        warnings.append(f"The grader timed out or failed on {failed} rollouts, which scored zero.")
    if uniform := sum(bool(row.get("fallback") or row.get("design_failed")) for row in steps):
        warnings.append(f"{uniform} of {len(steps)} steps fell back to uniform probabilities.")
    if len(steps) < 20:
        warnings.append(
            f"The budget lasted only {len(steps)} steps, so overshooting it by a step matters."
        )
    return warnings
