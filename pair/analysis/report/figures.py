"""The report's figures: accuracy against cost, and charts with a row for each arm."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from pair.analysis.drawing import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    INK,
    ORANGE,
    label_rows,
    new_figure,
    new_rows,
    shortened,
    styled,
)
from pair.analysis.report.caveats import charted_costs
from pair.analysis.report.claims import PAIR
from pair.analysis.report.comparisons import Curves, Point
from pair.analysis.report.diagnostics import (
    Flags,
)
from pair.analysis.report.results import AVERAGE, COSTS, Results
from pair.analysis.statistics import Difference
from pair.analysis.tables import Table

MOST_IN_COLOUR = 6


def highlights(results: Results, curves: Curves) -> dict[str, str]:
    """The colour of the reference, the declared candidate, and the arms that end highest."""
    ranked = sorted(curves, key=lambda name: -curves[name][-1].accuracy[AVERAGE].mean)
    names = dict.fromkeys([results.reference, results.candidate or PAIR, *ranked])
    shown = [name for name in names if name in curves][:MOST_IN_COLOUR]
    return dict(zip(shown, (INK, *COLOURS), strict=False))


def curve_figures(
    results: Results, curves: Curves, colours: Mapping[str, str]
) -> dict[str, Figure]:
    figures = {
        f"accuracy-{cost}": _overview_figure(curves, shown, cost, AVERAGE)
        for cost, arms in charted_costs(results).items()
        if (shown := {name: colour for name, colour in colours.items() if name in arms})
    }
    if results.reward_differs:
        figures["mean-reward"] = _reward_figure(curves, colours)
    for name in results.benchmarks if len(results.benchmarks) > 1 else ():
        figures[f"benchmark-{name}"] = _overview_figure(curves, colours, "generated_tokens", name)
    return figures


@styled
def _overview_figure(curves: Curves, colours: Mapping[str, str], cost: str, column: str) -> Figure:
    figure, axes = new_figure(height=3.7)
    for name, colour in colours.items():
        _draw_curve(axes, curves[name], cost, column, colour, shortened(name))
    _label_overview(axes, cost, "Accuracy", colours)
    return figure


@styled
def _reward_figure(curves: Curves, colours: Mapping[str, str]) -> Figure:
    figure, axes = new_figure(height=3.7)
    for name, colour in colours.items():
        tokens = [point.generated_tokens for point in curves[name]]
        rewards = [point.mean_reward[AVERAGE] for point in curves[name]]
        axes.plot(tokens, rewards, color=colour, linewidth=1.6, label=shortened(name))
    _label_overview(axes, "generated_tokens", "Mean reward", colours)
    axes.yaxis.set_major_formatter("{x:.4g}")
    return figure


def _label_overview(axes: Axes, cost: str, measure: str, names: Iterable[str]) -> None:
    axes.set(xlabel=COSTS[cost], ylabel=measure)
    _mark_axes(axes, cost)
    axes.figure.legend(loc="outside upper center", ncols=3 if max(map(len, names)) < 16 else 2)


def _draw_curve(
    axes: Axes,
    points: Sequence[Point],
    cost: str,
    column: str,
    colour: str,
    label: str,
) -> None:
    costs = [getattr(point, cost) for point in points]
    estimates = [point.accuracy[column] for point in points]
    low, high = zip(*((each.low, each.high) for each in estimates), strict=True)
    axes.fill_between(costs, low, high, color=colour, alpha=0.08, linewidth=0)
    means = [each.mean for each in estimates]
    axes.plot(costs, means, color=colour, linewidth=1.6, label=label)


def _mark_axes(axes: Axes, cost: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.9g}" if cost == "seconds" else EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    axes.grid(axis="y")


def explorer_data(
    curves: Curves,
    shown: Sequence[str],
    costs: Mapping[str, Sequence[str]],
    benchmarks: Sequence[str],
) -> dict[str, Any]:
    """The data of the chart in which a reader overlays arms. Those in `shown` start ticked.

    `costs` has the arms that may be drawn against each.
    """
    labels = {cost: COSTS[cost] for cost in costs} | {"steps": "Training steps"}
    arms = [
        {
            "name": name,
            "costs": [
                [getattr(point, cost) for point in points if name in costs.get(cost, curves)]
                for cost in labels
            ],
            "accuracies": [
                [vars(point.accuracy[benchmark]) for point in points] for benchmark in benchmarks
            ],
        }
        for name, points in curves.items()
    ]
    return {
        "costs": list(labels.values()),
        "benchmarks": list(benchmarks),
        "arms": arms,
        "shown": list(shown),
        "colours": [INK, *COLOURS],
    }


@styled
def difference_figure(differences: Mapping[str, Difference], reference: str) -> Figure:
    figure, axes = new_rows(len(differences))
    axes.axvline(0, color=GREY, linewidth=1)
    for row, found in enumerate(differences.values()):
        estimate = found.estimate
        colour = (BLUE if estimate.mean > 0 else ORANGE) if found.is_clear else GREY
        if estimate.low is not None and estimate.high is not None:
            axes.hlines(row, 100 * estimate.low, 100 * estimate.high, color=colour, linewidth=1.5)
        face = colour if found.is_clear else "white"
        axes.scatter(100 * estimate.mean, row, s=28, color=face, edgecolor=colour, zorder=3)
    label_rows(axes, list(differences))
    axes.set_xlabel(f"Points above {shortened(reference)}")
    axes.grid(axis="x")
    return figure


@styled
def spending_figure(table: Table) -> Figure:
    figure, axes = new_rows(len(table.rows) + 2)
    share_AU = np.array([row.cells for row in table.rows], dtype=float)
    left_AU = share_AU.cumsum(axis=1) - share_AU
    for use, colour in enumerate((BLUE, FAINT, ORANGE, "#009e73")):
        label = table.columns[use].heading
        axes.barh(
            range(len(share_AU)), share_AU[:, use], 0.7, left_AU[:, use], color=colour, label=label
        )
    label_rows(axes, [row.name for row in table.rows])
    axes.set(xlim=(0, 1), xlabel="Share of generated tokens")
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


@styled
def seeds_figure(results: Results, flags: Flags, order: list[str]) -> Figure:
    figure, axes = new_rows(len(order) + 1)
    dots: dict[bool, list[tuple[float, int]]] = {False: [], True: []}
    for arm in results.everyone:
        for run in arm.runs:
            place = (run.final.accuracy(results.benchmarks), order.index(arm.name))
            dots[bool(flags.get((arm.name, run.seed)))].append(place)
    for is_flagged, marker, colour, label in (
        (False, "o", BLUE, "A run"),
        (True, "x", ORANGE, "A flagged run"),
    ):
        if dots[is_flagged]:
            accuracies, rows = zip(*dots[is_flagged], strict=True)
            axes.scatter(
                accuracies, rows, s=20, marker=marker, color=colour, alpha=0.7, label=label
            )
    label_rows(axes, order)
    axes.set_xlabel("Final accuracy", color=GREY)
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    axes.grid()
    figure.legend(loc="outside upper center", ncols=2)
    return figure
