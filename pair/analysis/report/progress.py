"""The page of unfinished runs, made from the files that they write while they train."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pair.analysis.drawing import BLUE, FAINT, WIDTH_INCHES, styled
from pair.analysis.pages import render
from pair.analysis.report.loading import clipped
from pair.core.storage.lines import read_lines

PANELS = (
    {"reward": "Reward", "entropy": "Entropy", "response_length": "Length"},
    {"truncated": "Truncated", "ratio_clipped": "Ratio clipped", "gradient_norm": "Gradient norm"},
)
SHARES = ("truncated", "ratio_clipped")
SMOOTHED_STEPS = 10
RECENT_RESPONSES = 6

Row = Mapping[str, Any]


@dataclass(frozen=True)
class UnfinishedRun:
    name: str
    state: str
    folder: Path


def progress_page(study: str, runs: Sequence[UnfinishedRun], command: str) -> str:
    """`command` writes the page again."""
    now = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    described = [_described(run) for run in runs]
    return render("progress.html", study=study, runs=described, now=now, command=command)


def _described(run: UnfinishedRun) -> dict[str, Any]:
    steps = list(read_lines(run.folder / "steps.jsonl"))
    recent = list(read_lines(run.folder / "responses.jsonl"))[-RECENT_RESPONSES:]
    return vars(run) | {
        "last": steps[-1] if steps else None,
        "warnings": [warning for row in steps for warning in row["warnings"]],
        "figures": [training_figure(steps, panels) for panels in PANELS],
        "responses": [
            row | {part: clipped(row[part]) for part in ("prompt", "response")}
            for row in reversed(recent)
        ],
    }


@styled
def training_figure(steps: Sequence[Row], panels: Mapping[str, str]) -> Figure:
    figure = Figure(figsize=(WIDTH_INCHES, 1.7), layout="constrained")
    numbers = [row["step"] for row in steps]
    dot = "." if len(steps) < SMOOTHED_STEPS else ""
    for axes, (column, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        values = pl.Series([row.get(column) for row in steps], dtype=pl.Float64)
        smooth = values.rolling_mean(SMOOTHED_STEPS, min_samples=1)
        axes.plot(numbers, values.to_numpy(), color=FAINT, linewidth=0.7)
        axes.plot(numbers, smooth.to_numpy(), color=BLUE, linewidth=1.4, marker=dot)
        axes.set_title(title, fontsize=9)
        axes.set_xlabel("Step", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if column in SHARES:
            top = max(0.01, axes.get_ylim()[1])
            axes.set_ylim(-0.03 * top, top)
            axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
        axes.grid(axis="y")
    return figure
