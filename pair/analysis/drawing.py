"""The look of every figure. Each is narrow enough to read on a phone."""

from collections.abc import Mapping, Sequence
from io import StringIO
from itertools import cycle
from pathlib import Path

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, GREY, FAINT, RULE = "#1c2430", "#66707f", "#c3cad4", "#e3e7ec"
BLUE, ORANGE = "#0072b2", "#d55e00"
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b3f99", "#7a5230")
WIDTH_INCHES = 4.4
LONGEST_LABEL = 24

styled = matplotlib.rc_context(
    {
        # Names are users' text, in which a dollar sign is only a dollar sign.
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "pdf.fonttype": 42,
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
        "legend.frameon": False,
        "legend.fontsize": 9,
        "legend.columnspacing": 1,
        "legend.handlelength": 1.5,
    }
)


def new_figure(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    return figure, figure.add_subplot()


def new_rows(count: int) -> tuple[Figure, Axes]:
    """For a figure with one row for each arm, which stays legible however many there are."""
    return new_figure(height=0.65 + 0.22 * count)


def label_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), map(shortened, names), color=INK)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.spines.left.set_visible(False)


def shortened(name: str) -> str:
    """The middle goes, since the points of a grid differ at the end."""
    half = LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


@styled
def to_svg(figure: Figure) -> str:
    document = StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(document, format="svg", transparent=True, metadata=no_metadata)
    svg = document.getvalue()
    return svg[svg.index("<svg") :]


@styled
def save(figure: Figure, path: Path) -> None:
    # With no date in it, the same figure gives the same file.
    figure.savefig(path, dpi=200, metadata={"CreationDate": None} if path.suffix == ".pdf" else {})
    # The layout is most of the work, and it holds for every other format.
    figure.set_layout_engine("none")


@styled
def calibration_figure(lines: Mapping[str, pl.DataFrame], head: str) -> Figure:
    figure, axes = new_figure(height=3.2)
    for name, colour in zip(lines, cycle(COLOURS)):
        points = lines[name]["predicted"], lines[name]["observed"]
        axes.plot(*points, "o-", color=colour, markersize=3, label=shortened(name))
    low, high = zip(axes.get_xlim(), axes.get_ylim(), strict=True)
    axes.plot(*[[min(low), max(high)]] * 2, color=GREY, linewidth=1, dashes=(3, 2))
    quantity = {"correct": "success", "cost": "tokens to go"}[head]
    axes.set(xlabel=f"Predicted {quantity}", ylabel=f"Observed {quantity}")
    axes.grid()
    if len(lines) > 1:
        figure.legend(loc="outside upper center", ncols=3)
    return figure
