"""The report's figures, as SVG. Each is narrow enough to read on a phone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import StringIO

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from pair.report.summary import Point

INK, GREY, RULE = "#1c2430", "#66707f", "#e3e7ec"
BLUE, ORANGE = "#0072b2", "#d55e00"
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b3f99", "#7a5230")
DASHES = ((), (4, 2), (1, 1.5))
WIDTH_INCHES = 4.4

styled = matplotlib.rc_context(
    {
        # Names are users' text, in which a dollar sign is only a dollar sign.
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "pair",
        "font.size": 10,
        "text.color": INK,
        "axes.labelcolor": GREY,
        "axes.edgecolor": GREY,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "xtick.color": GREY,
        "ytick.color": GREY,
        "grid.color": RULE,
    }
)


@dataclass(frozen=True)
class Stroke:
    colour: str
    dashes: tuple[float, ...]


def assign_strokes(arms: Sequence[str]) -> dict[str, Stroke]:
    return {
        arm: Stroke(COLOURS[place % len(COLOURS)], DASHES[place // len(COLOURS) % len(DASHES)])
        for place, arm in enumerate(arms)
    }


@styled
def accuracy_figure(
    curves: Mapping[str, Sequence[Point]], strokes: Mapping[str, Stroke], benchmark: str
) -> str:
    figure, axes = new_figure(height=3.2)
    for arm, points in curves.items():
        tokens = [point.generated_tokens for point in points]
        estimates = [point.accuracy[benchmark] for point in points]
        colour = strokes[arm].colour
        axes.fill_between(
            tokens,
            [estimate.low for estimate in estimates],
            [estimate.high for estimate in estimates],
            color=colour,
            alpha=min(0.16, 0.6 / len(curves)),
            linewidth=0,
        )
        means = [estimate.mean for estimate in estimates]
        axes.plot(tokens, means, color=colour, dashes=strokes[arm].dashes, marker="o", markersize=3)
    axes.set(xlabel="Generated tokens", ylabel="Accuracy")
    axes.xaxis.set(
        major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep="")
    )
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    axes.grid(axis="y")
    return to_svg(figure)


@styled
def audit_figure(audit: pl.DataFrame, measured: str, reference: str) -> str:
    """A dot per estimator for the column `measured`, and a mark at the column `reference`."""
    figure, axes = new_figure(height=0.7 + 0.36 * audit.height)
    places = range(audit.height)
    colours = [BLUE if unbiased else ORANGE for unbiased in audit["unbiased"]]
    values, marks = audit[measured].to_numpy(), audit[reference].to_numpy()
    axes.scatter(values, places, s=70, color=colours, clip_on=False)
    axes.plot(marks, places, "|", color=INK, markersize=17, markeredgewidth=1.5)
    axes.set_yticks(places, audit["estimator"].to_list(), color=INK)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(audit.height - 0.5, -0.5)
    # Biases span decades, and on a linear axis the noise floor would sit on zero.
    if 0 < 30 * values.min() < values.max():
        axes.set_xscale("log")
        axes.set_xlabel("Logarithmic scale")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xlim(0, 1.1 * np.nanmax([values, marks]) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.xaxis.set_major_formatter("{x:.3g}")
    axes.grid()
    return to_svg(figure)


def new_figure(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    return figure, figure.add_subplot()


def to_svg(figure: Figure) -> str:
    document = StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(document, format="svg", transparent=True, metadata=no_metadata)
    svg = document.getvalue()
    return svg[svg.index("<svg") :]
