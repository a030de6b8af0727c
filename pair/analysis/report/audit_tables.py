"""The audit's tables: each checkpoint's arms, PAIR with better heads, and the paper's own audit."""

from typing import Any

import polars as pl

from pair.analysis.audit.store import AuditResult
from pair.analysis.report.arms import describe
from pair.analysis.report.statistics import Estimate
from pair.analysis.report.tables import Column, Table, TableRow

INTERVALS = [
    Column("efficiency", "Efficiency per token", ".2f"),
    Column("flop_efficiency", "Efficiency per FLOP", ".2f"),
]
PLAIN = [
    Column("cosine", "Cosine", ".2f"),
    Column("bias", "Bias", ".2f"),
    Column("noise_floor", "Noise floor", ".2f"),
    Column("mse", "MSE", ",.1f"),
    Column("tokens", "Tokens", ",.0f"),
    Column("overrun", "Mean overrun", "+z.0%"),
    Column("overrun_p95", "95th percentile of overrun", "+z.0%"),
]
SELECTION = [
    Column("bias", "Bias", "#.3g"),
    Column("noise_floor", "Noise floor", "#.3g"),
    Column("mse", "MSE, simulated", "#.4g"),
    Column("exact_mse", "MSE, exact", "#.4g"),
    Column("tokens", "Tokens", ",.0f"),
    Column("efficiency", "Efficiency against uniform", ".2f"),
    Column("cosine_error", "Cosine error", ".3f"),
    Column("finished_rollouts", "Finished rollouts", ".1f"),
    Column("finished_pairs", "Finished pairs", ".1f"),
    Column("effective_pairs", "Effective pairs", ".1f"),
    Column("suffix_tokens", "Suffix tokens", ",.0f"),
    Column("seconds", "Seconds", ".1e"),
]
HEAD_QUALITY = [
    Column("skill", "Variance explained", "z.0%"),
    Column("prompt_budget", "Efficiency, a budget for each prompt", ".2f"),
    Column("batch_budget", "Efficiency, one budget for the batch", ".2f"),
]


def audit_tables(result: AuditResult) -> dict[str, Table]:
    names, tables = [checkpoint["name"] for checkpoint in result.record["checkpoints"]], {}
    for number, name in enumerate(names):
        rows = list(map(_arm_row, result.audit.filter(checkpoint=name).to_dicts()))
        tables[f"audit-{number}"] = Table(Column("estimator", "Arm"), [*INTERVALS, *PLAIN], rows)
        if (curve := result.head_quality.filter(checkpoint=name)).height:
            tables[f"audit-heads-{number}"] = _head_quality_table(curve)
    if selection := result.first_selection:
        tables["audit-selection"] = _selection_table(selection)
    return tables


def _selection_table(selection: list[dict[str, Any]]) -> Table:
    columns = [each for each in SELECTION if any(row[each.key] is not None for row in selection)]
    rows = [
        TableRow(
            each["estimator"], [each[c.key] for c in columns], ["biased"] * (not each["unbiased"])
        )
        for each in selection
    ]
    return Table(Column("estimator", "Estimator"), columns, rows)


def _head_quality_table(curve: pl.DataFrame) -> Table:
    by_budget = (curve.filter(budget=budget).to_dicts() for budget in ("prompt", "batch"))
    rows = [
        TableRow(
            _knowledge(own["heads"], own["reliability"]),
            [own["skill"], _estimate(own, "efficiency"), _estimate(shared, "efficiency")],
        )
        for own, shared in zip(*by_budget, strict=True)
    ]
    return Table(Column("heads", "What the heads know"), HEAD_QUALITY, rows)


def _knowledge(heads: str, reliability: float | None) -> str:
    if reliability is None:
        return {"fitted": "The fitted heads", "oracle": "Outcomes and lengths"}[heads]
    known = heads.replace("_", " ").capitalize()
    return {0.0: "Nothing", 1.0: known}.get(reliability, f"{known}, {reliability:.0%} reliable")


def _estimate(found: dict[str, Any], column: str) -> Estimate:
    return Estimate(*(found[column + end] for end in ("", "_low", "_high")))


def audited_arms(result: AuditResult) -> dict[str, str]:
    """What each arm does, without the points of sweeps. Some are in no study."""
    names = result.audit.filter(pl.col("sweep").is_null())["estimator"]
    return {
        name: f"{describe({'method': arm['method'], 'settings': arm, 'summary': ''})} Its settings "
        f"include prompts: {arm['prompts']} and group_size: {arm['group_size']}."
        for name, arm in result.record["arms"].items()
        if name in names
    }


def _arm_row(found: dict[str, Any]) -> TableRow:
    if found["efficiency"] is None:
        return TableRow(found["estimator"], note=found["note"])
    intervals = [_estimate(found, column.key) for column in INTERVALS]
    cells = [*intervals, *(found[column.key] for column in PLAIN)]
    return TableRow(found["estimator"], cells, ["aims elsewhere"] * found["biased"], found["note"])
