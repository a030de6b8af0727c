"""The audit's figures: efficiency by arm, the sweeps, and the heads' quality and calibration."""

from itertools import cycle

import polars as pl
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from pair.analysis.audit.store import AuditResult
from pair.analysis.report.calibration import calibration_figure
from pair.analysis.report.drawing import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    label_rows,
    new_figure,
    new_rows,
    shortened,
    styled,
)
from pair.analysis.report.words import file_name

# Wider intervals are cut off here, so that they leave room for the rest.
LEAST_SHOWN, MOST_SHOWN = 0.05, 50
EFFICIENCIES = {"token": "efficiency", "flop": "flop_efficiency"}


def audit_figures(result: AuditResult) -> dict[str, Figure]:
    measured, figures = result.audit.drop_nulls("efficiency"), {}
    names = [checkpoint["name"] for checkpoint in result.record["checkpoints"]]
    for checkpoint in result.record["checkpoints"]:
        arms = measured.filter(pl.col("sweep").is_null(), checkpoint=checkpoint["name"])
        for cost, column in EFFICIENCIES.items() if arms.height else ():
            name = f"audit-efficiency-per-{cost}-{file_name(checkpoint['name'])}"
            figures[name] = efficiency_figure(arms, column, cost)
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
