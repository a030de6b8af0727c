"""The audit's tables and figures, for its own page and for its part of a report."""

from itertools import cycle
from typing import Any

import polars as pl
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from pair.analysis.audit.store import AuditResult
from pair.analysis.drawing import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    calibration_figure,
    label_rows,
    new_figure,
    new_rows,
    shortened,
    styled,
)
from pair.analysis.pages import file_name, render
from pair.analysis.statistics import Estimate
from pair.analysis.tables import Column, Table, TableRow
from pair.methods.descriptions import batch_in_words, describe_arm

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

# Wider intervals are cut off here, so that they leave room for the rest.
LEAST_SHOWN, MOST_SHOWN = 0.05, 50
EFFICIENCIES = {"token": "efficiency", "flop": "flop_efficiency"}


def audit_page(result: AuditResult) -> str:
    return render(
        "audit_page.html",
        audit=result,
        audited_arms=audited_arms(result),
        tables=audit_tables(result),
        figures=audit_figures(result),
        has_files=False,
    )


def audit_tables(result: AuditResult) -> dict[str, Table]:
    names, tables = [checkpoint["name"] for checkpoint in result.record["checkpoints"]], {}
    for number, name in enumerate(names):
        twins, columns = result.twins(name), [*INTERVALS, *PLAIN]
        rows = [_audited_row(row, twins) for row in result.audit.filter(checkpoint=name).to_dicts()]
        tables[f"audit-{number}"] = Table(Column("estimator", "Arm"), columns, rows, is_ranked=True)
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
            [
                own["skill"],
                Estimate.in_row(own, "efficiency"),
                Estimate.in_row(shared, "efficiency"),
            ],
        )
        for own, shared in zip(*by_budget, strict=True)
    ]
    return Table(Column("heads", "What the heads know"), HEAD_QUALITY, rows)


def _knowledge(heads: str, reliability: float | None) -> str:
    if reliability is None:
        return {"fitted": "The fitted heads", "oracle": "Outcomes and lengths"}[heads]
    known = heads.replace("_", " ").capitalize()
    return {0.0: "Nothing", 1.0: known}.get(reliability, f"{known}, {reliability:.0%} reliable")


def audited_arms(result: AuditResult) -> dict[str, str]:
    """What each arm does, without the points of sweeps. Some are in no study."""
    names = result.audit.filter(pl.col("sweep").is_null())["estimator"]
    told = {
        name: describe_arm({"method": arm["method"], "settings": arm})
        for name, arm in result.record["arms"].items()
        if name in names
    }
    return {name: f"{batch_in_words(each.batch)}. {each.summary}" for name, each in told.items()}


def _audited_row(found: dict[str, Any], twins: dict[str, str]) -> TableRow:
    if found["efficiency"] is None:
        return TableRow(found["estimator"], note=found["note"])
    intervals = [Estimate.in_row(found, column.key) for column in INTERVALS]
    cells = [*intervals, *(found[column.key] for column in PLAIN)]
    name, tags = found["estimator"], ["aims elsewhere"] * found["biased"]
    aliases = [each for each, first in twins.items() if first == name]
    return TableRow(name, cells, tags, found["note"], name not in twins, aliases)


def audit_figures(result: AuditResult) -> dict[str, Figure]:
    measured, figures = result.audit.drop_nulls("efficiency"), {}
    names = [checkpoint["name"] for checkpoint in result.record["checkpoints"]]
    for checkpoint in result.record["checkpoints"]:
        arms = measured.filter(pl.col("sweep").is_null(), checkpoint=checkpoint["name"])
        for cost, column in EFFICIENCIES.items() if arms.height else ():
            name = f"audit-efficiency-per-{cost}-{file_name(checkpoint['name'])}"
            figures[name] = efficiency_figure(arms.drop_nulls(column), column, cost)
        if (curve := result.head_quality.filter(checkpoint=checkpoint["name"])).height:
            plain = measured.filter(sweep="rloo.group_size", checkpoint=checkpoint["name"])
            name = f"audit-heads-{file_name(checkpoint['name'])}"
            figures[name] = head_quality_figure(curve, plain)
    for (sweep,), rows in measured.drop_nulls("sweep").group_by("sweep", maintain_order=True):
        figures[f"audit-sweep-{sweep}"] = sweep_figure(rows, names)
    for (head,), rows in result.calibration.group_by("head", maintain_order=True):
        lines = {
            str(name): each for (name,), each in rows.group_by("checkpoint", maintain_order=True)
        }
        figures[f"audit-calibration-{head}"] = calibration_figure(lines, str(head))
    return figures


@styled
def efficiency_figure(arms: pl.DataFrame, column: str, cost: str) -> Figure:
    arms = arms.sort(column, descending=True)
    figure, axes = new_rows(arms.height)
    value, low, high = (
        arms[column + end].clip(LEAST_SHOWN, MOST_SHOWN) for end in ("", "_low", "_high")
    )
    colours = [ORANGE if biased else BLUE for biased in arms["biased"]]
    axes.axvline(1, color=GREY, linewidth=1)
    axes.hlines(range(arms.height), low, high, colors=colours, linewidth=1.5)
    axes.scatter(value, range(arms.height), s=26, color=colours, zorder=3)
    label_rows(axes, arms["estimator"].to_list())
    axes.set(xscale="log", xlabel=f"Efficiency per {cost.replace('flop', 'FLOP')}")
    mark_ratios(axes.xaxis)
    return figure


@styled
def sweep_figure(rows: pl.DataFrame, checkpoints: list[str]) -> Figure:
    figure, axes = new_figure(height=2.6)
    values = sorted(set(rows["value"]))
    for name, colour in zip(checkpoints, cycle(COLOURS)):
        line = rows.filter(checkpoint=name).sort("value")
        places = [values.index(value) for value in line["value"]]
        middle, low, high = (
            line[f"efficiency{end}"].clip(LEAST_SHOWN, MOST_SHOWN) for end in ("", "_low", "_high")
        )
        axes.fill_between(places, low, high, color=colour, alpha=0.1, linewidth=0)
        axes.plot(places, middle, "o-", color=colour, markersize=4, label=shortened(name))
    axes.axhline(1, color=GREY, linewidth=1)
    axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
    axes.set(yscale="log", xlabel=rows["sweep"][0].partition(".")[2], ylabel="Efficiency per token")
    mark_ratios(axes.yaxis)
    if len(checkpoints) > 1:
        figure.legend(loc="outside upper center", ncols=3)
    return figure


@styled
def head_quality_figure(curve: pl.DataFrame, plain_groups: pl.DataFrame) -> Figure:
    """`plain_groups` is the sweep of RLOO's group size, whose best point is the one to beat."""
    figure, axes = new_figure(height=3.6)
    budgets = {"prompt": ("Budget for each prompt", BLUE), "batch": ("Batch budget", ORANGE)}
    markers = {"fitted": ("Fitted heads", "D", 30), "oracle": ("Lengths known too", "*", 90)}
    for budget, (label, colour) in budgets.items():
        line = curve.filter(budget=budget).drop_nulls("reliability")
        skill, low, high = line["skill"], line["efficiency_low"], line["efficiency_high"]
        axes.fill_between(skill, low, high, color=colour, alpha=0.1, linewidth=0)
        axes.plot(skill, line["efficiency"], "o-", color=colour, markersize=3, label=label)
        for heads, (_, marker, size) in markers.items():
            x, y = curve.filter(budget=budget, heads=heads).select("skill", "efficiency").row(0)
            axes.scatter(x, y, size, marker=marker, color="white", edgecolors=colour, zorder=3)
    for label, marker, size in markers.values():
        axes.scatter([], [], size, marker=marker, color="white", edgecolors=INK, label=label)
    axes.axhline(1, color=GREY, linewidth=1, label="Full groups")
    if (better := plain_groups.filter(pl.col("efficiency") > 1 + 1e-6)).height:
        size, efficiency = better.sort("efficiency").select("value", "efficiency").row(-1)
        axes.axhline(
            efficiency, color=GREY, linewidth=1, dashes=(3, 2), label=f"Groups of {size:g}"
        )
    axes.set(xlabel="Variance of success that the head explains", ylabel="Efficiency per token")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    low_edge, high_edge = axes.dataLim.intervaly
    room = 0.08 * (high_edge - low_edge) + 0.01
    axes.set_ylim(low_edge - room, high_edge + room)
    axes.grid(axis="y")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def mark_ratios(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high > 5 * low else (1, 1.2, 1.5, 2, 3, 4, 6, 8)
    axis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
    axis.set_major_formatter("{x:g}")
    axis.set_tick_params(which="minor", length=0)
    axis.grid()
