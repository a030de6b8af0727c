"""The rows that a finished job adds to its run's charts."""

from statistics import fmean
from typing import Any

import polars as pl
import wandb

from pair.analysis.evaluation.metrics import scores_at
from pair.analysis.evaluation.responses import read_run_record
from pair.core.storage.spreadsheets import read_csv
from pair.core.storage.tables import read_table
from pair.study.tracking.finished import Finished
from pair.study.tracking.runs import TOKENS, step_metrics

SUMMARY = "summary_table"


def history(each: Finished) -> list[dict[str, Any]]:
    folder = each.job.folder
    if each.job.kind == "train":
        return [step_metrics(row) for row in read_table(folder / "steps.parquet").to_dicts()]
    if each.job.kind == "grade":
        return _accuracies(each)
    names = pl.Schema({"arm": pl.String(), "benchmark": pl.String()})
    table = read_csv(folder / "summary.csv", names)
    return [{SUMMARY: wandb.Table(columns=table.columns, data=[*map(list, table.rows())])}]


def _accuracies(each: Finished) -> list[dict[str, Any]]:
    tokens = {0: 0}
    if trained := each.inputs["generate"].job.inputs.get("train"):
        checkpoints = read_run_record(trained).checkpoints
        tokens = {point.step: point.generated_tokens for point in checkpoints}
    grades, rows = read_table(each.job.folder / "grades.parquet"), []
    for step in grades["step"].unique().sort():
        scores = scores_at(grades, step)
        row: dict[str, Any] = {TOKENS: tokens[step]}
        for section, field in (("accuracy", "accuracy_P"), ("mean_reward", "reward_P")):
            means = {name: float(getattr(scores[name], field).mean()) for name in scores}
            means["average"] = fmean(means.values())
            row |= {f"{section}/{name}": value for name, value in means.items()}
        rows.append(row)
    return rows
