"""The three gates that the PAIR paper declared, applied to every arm that allocates rollouts.

A method fails if it raises the gradient's error at equal tokens, if it overruns its budget by more
than 5% on average, or if it gains accuracy only by having more tokens verified.

Axes: C checkpoints, P problems.
"""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from pair.analysis.report.arms import FIXED_GROUPS
from pair.analysis.report.comparisons import ARM, arm_row
from pair.analysis.report.differences import difference, paired_test
from pair.analysis.report.results import ArmResults, Results, RunResults
from pair.analysis.report.statistics import Estimate
from pair.analysis.report.tables import Cell, Column, Table
from pair.analysis.report.words import WITHHELD

PASSES, FAILS, INCONCLUSIVE, NOT_RUN = "passes", "fails", "inconclusive", "not run"
TOLERANCE = 0.05


def gates_table(results: Results) -> Table:
    audited = {}
    if results.audit:
        first = results.audit.record["checkpoints"][0]["name"]
        found = results.audit.audit.filter(checkpoint=first).to_dicts()
        audited = {row["estimator"]: row for row in found}
    columns = [
        Column("error_gate", "Gate 1: gradient error"),
        Column("efficiency", "Efficiency per token", ".2f", has_interval=True),
        Column("budget_gate", "Gate 2: budget"),
        Column("step_overrun", "Overrun of a step", "+z.0%"),
        Column("run_overrun", f"A run's tokens over {results.reference}'s", "+z.0%"),
        Column("verified_gate", "Gate 3: verified tokens"),
        Column("verified_ratio", f"Verified tokens, × {results.reference}", ".2f"),
    ]
    cells = {
        name: [
            *_error(audited.get(name, {})),
            *_budget(results, arm, audited.get(name, {})),
            *_verified(results, arm),
        ]
        for name, arm in results.arms.items()
        if arm.method not in FIXED_GROUPS
    }
    note = f"the comparison with {results.reference} is {WITHHELD}"
    rows = [
        arm_row(arm, cells[name], note if _is_mixed(results, arm) else None)
        for name, arm in results.arms.items()
        if name in cells
    ]
    return Table(ARM, columns, rows)


def _is_mixed(results: Results, arm: ArmResults) -> bool:
    reference = results.arms.get(results.reference)
    return reference is not None and arm.is_mixed_with(reference)


def _error(audited: Mapping[str, Any]) -> list[Cell]:
    if audited.get("efficiency") is None:
        return [NOT_RUN, None]
    mean, low, high = (audited[f"efficiency{end}"] for end in ("", "_low", "_high"))
    mark = INCONCLUSIVE
    if low is not None and high is not None:
        # Efficiency counts noise alone, so it cannot clear an arm whose gradient is biased.
        mark = FAILS if high < 1 else PASSES if low >= 1 and not audited["biased"] else mark
    return [mark, Estimate(mean, low, high)]


def _budget(results: Results, arm: ArmResults, audited: Mapping[str, Any]) -> list[Cell]:
    of_step, of_run = audited.get("overrun"), None
    if results.budget_unit == "tokens" and not _is_mixed(results, arm):
        # Every run overshoots in its last step, so an arm may spend what the reference did.
        reference = results.arms.get(results.reference)
        allowed = _spent(reference) if reference else results.study["training"]["budget_tokens"]
        of_run = _spent(arm) / allowed - 1
    if any(each is not None and each > TOLERANCE for each in (of_step, of_run)):
        return [FAILS, of_step, of_run]
    return [NOT_RUN if of_step is None else PASSES, of_step, of_run]


def _spent(arm: ArmResults) -> float:
    return fmean(run.final.generated_tokens for run in arm.runs)


def _verified(results: Results, arm: ArmResults) -> list[Cell]:
    reference = results.arms.get(results.reference)
    gain = difference(arm, reference, results.benchmarks) if reference else None
    if reference is None or gain is None:
        return [NOT_RUN, None]
    if gain.is_withheld:
        return [INCONCLUSIVE, None]
    others = {run.seed: run for run in reference.runs}
    pairs = [(run, others[run.seed]) for run in arm.runs if run.seed in others]
    totals = [[_verified_C(results, run)[-1] for run in pair] for pair in pairs]
    own, usual = np.sum(totals, axis=0)
    ratio = float(own / usual) if usual else None
    if gain.estimate.mean <= 0:
        return ["no gain", ratio]
    if ratio is not None and ratio <= 1 + TOLERANCE:
        return [PASSES, ratio]
    if not gain.is_clear:
        return [INCONCLUSIVE, ratio]
    tables = [
        np.stack(
            [
                _accuracy_at(results, run, min(total), name)
                - _accuracy_at(results, other, min(total), name)
                for (run, other), total in zip(pairs, totals, strict=True)
            ]
        )
        for name in results.benchmarks
    ]
    left = paired_test(tables)
    mark = FAILS if left.estimate.mean <= 0 else PASSES if left.is_clear else INCONCLUSIVE
    return [mark, ratio]


def _verified_C(results: Results, run: RunResults) -> list[int]:
    """The tokens of all rollouts that were graded up to each checkpoint."""
    assert run.rollouts is not None
    graded = run.rollouts.filter(pl.col("reward").is_not_null())
    return [
        int(graded.filter(pl.col("step") <= each.step)["tokens"].sum())
        for each in results.curve_of(run)
    ]


def _accuracy_at(results: Results, run: RunResults, verified: int, benchmark: str) -> np.ndarray:
    """By problem, on a straight line between the checkpoints."""
    verified_C = _verified_C(results, run)
    weight_C = [np.interp(verified, verified_C, row) for row in np.eye(len(verified_C))]
    accuracy_CP = [each.scores[benchmark].accuracy_P for each in results.curve_of(run)]
    return np.array(weight_C) @ np.array(accuracy_CP)
