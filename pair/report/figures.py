"""Learning curves."""

from collections.abc import Mapping, Sequence

from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from pair.report.drawing import Stroke, new_figure, styled, to_svg
from pair.report.summary import Point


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
