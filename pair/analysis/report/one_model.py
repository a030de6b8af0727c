"""The scores of one model, as `pair eval` writes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from pair.analysis.evaluation.benchmarks import count_too_long
from pair.analysis.evaluation.metrics import scores_at
from pair.analysis.report.statistics import estimate_accuracy
from pair.core.storage.tables import read_table


def score_table(
    graded: Path, benchmarks: Mapping[str, Path], protocol: Mapping[str, Any]
) -> pl.DataFrame:
    """A row for each benchmark. `protocol` has the settings by which it was sampled."""
    grades = read_table(graded / "grades.parquet")
    by_benchmark, rows = scores_at(grades, 0), []
    for name, folder in benchmarks.items():
        scores = by_benchmark[name]
        accuracy = estimate_accuracy([scores.correct_P[None] / scores.samples])
        row = {
            "benchmark": name,
            "accuracy": accuracy.mean,
            "accuracy_low": accuracy.low,
            "accuracy_high": accuracy.high,
            "mean_reward": scores.reward_P.mean(),
            "pass_at_samples": scores.pass_at(scores.samples).mean(),
            "problems": len(scores.correct_P),
            "too_long": count_too_long(folder),
            "samples": scores.samples,
            "response_tokens": grades.filter(benchmark=name)["tokens"].mean(),
            "truncated": scores.truncated,
            "no_answer": scores.no_answer,
            "grader_failures": scores.ungraded,
        }
        rows.append(row | dict(protocol))
    return pl.DataFrame(rows)
