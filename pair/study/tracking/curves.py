"""A run for each arm, which holds the report's mean curve from the untrained model on.

Each seed reaches its checkpoints at costs of its own, so a mean that W&B took would zigzag.
"""

from dataclasses import dataclass
from typing import Any

import polars as pl

from pair.analysis.report.results import COSTS
from pair.core.digests import digest
from pair.core.storage.spreadsheets import read_csv
from pair.study.tracking.finished import NAMES, FinishedJob, shared_page
from pair.study.tracking.runs import ACCURACIES, RunSpec, described_run
from pair.study.tracking.transcript import Transcript


@dataclass(frozen=True)
class Curve:
    run: RunSpec
    rows: list[dict[str, Any]]


def mean_curves(report: FinishedJob, study: str, origin: str | None) -> list[Curve]:
    """A run's rows cannot be changed, so a curve that has changed gets a new run."""
    curves, table = [], read_csv(report.job.folder / "curves.csv", NAMES)
    for arm, labels in Transcript(shared_page(report)).charted_costs().items():
        costs = ["steps", *(cost for cost, label in COSTS.items() if label in labels)]
        own = table.filter(arm=arm)
        rows = [_row(point, costs) for point in own.iter_slices(own["benchmark"].n_unique())]
        runs = [each for name, each in report.inputs.items() if name.startswith(f"train:{arm}:")]
        # An arm's last stage comes last, and has its whole budget.
        settings = runs[-1].manifest["settings"] if runs else {}
        identifier = digest([study, origin, arm, rows])
        curves.append(Curve(described_run(identifier, study, arm, "mean", settings), rows))
    return curves


def _row(point: pl.DataFrame, costs: list[str]) -> dict[str, Any]:
    return point.select(costs).row(0, named=True) | {
        f"{section}/{each['benchmark']}": each[section]
        for each in point.to_dicts()
        for section in ACCURACIES
        if each[section] is not None
    }
