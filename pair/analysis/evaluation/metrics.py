"""Accuracy and pass@k from a checkpoint's graded responses."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import gammaln

from pair.analysis.evaluation.responses import count_too_long
from pair.analysis.statistics import estimate_accuracy
from pair.core.storage.tables import read_table


@dataclass(frozen=True)
class BenchmarkMetrics:
    """One benchmark, with its problems in order of id."""

    kind: str
    samples: int
    reward_P: np.ndarray
    """The mean over samples."""
    correct_P: np.ndarray
    truncated: float
    no_answer: float
    ungraded: float = 0.0
    """The share of responses on which the grader failed, so that they count as wrong."""

    @property
    def accuracy_P(self) -> np.ndarray:
        """The share of samples that are correct: avg@k."""
        return self.correct_P / self.samples

    def pass_at(self, k: int) -> np.ndarray:
        """The chance that k of the samples, drawn without replacement, hold a correct one.

        It is 1 − C(n − c, k) / C(n, k), which is unbiased (Chen et al., arXiv 2107.03374).
        """
        wrong_P, n = self.samples - self.correct_P, self.samples
        # Gamma has poles at 0, −1, …, which make the ratio 0 when fewer than k are wrong.
        log_miss_P = gammaln(wrong_P + 1) - gammaln(wrong_P - k + 1)
        return 0.0 - np.expm1(log_miss_P - (gammaln(n + 1) - gammaln(n - k + 1)))


def metrics_at(grades: pl.DataFrame, step: int) -> dict[str, BenchmarkMetrics]:
    problems = (
        grades.filter(step=step)
        .group_by("benchmark", "id")
        .agg(
            pl.first("kind"),
            pl.mean("reward", "truncated"),
            samples=pl.len(),
            correct=(pl.col("status") == "correct").sum().cast(pl.Int64),
            no_answer=(pl.col("status") == "no_answer").mean(),
            ungraded=(pl.col("status") == "error").mean(),
        )
        .sort("id")
    )
    return {
        str(name): BenchmarkMetrics(
            kind=rows["kind"][0],
            samples=rows["samples"][0],
            reward_P=rows["reward"].to_numpy(),
            correct_P=rows["correct"].to_numpy(),
            truncated=rows["truncated"].to_numpy().mean(),
            no_answer=rows["no_answer"].to_numpy().mean(),
            ungraded=rows["ungraded"].to_numpy().mean(),
        )
        for (name,), rows in problems.group_by("benchmark")
    }


def sample_counts(samples: int) -> list[int]:
    """The k at which pass@k is reported: powers of two, and all the samples."""
    return sorted({samples, *(2**power for power in range(samples.bit_length()))})


def metrics_table(
    graded: Path, benchmarks: Mapping[str, Path], protocol: Mapping[str, Any]
) -> pl.DataFrame:
    """One model's row for each benchmark, as `pair eval` writes it.

    `protocol` has the settings by which it was sampled.
    """
    grades = read_table(graded / "grades.parquet")
    by_benchmark, rows = metrics_at(grades, 0), []
    for name, folder in benchmarks.items():
        metrics = by_benchmark[name]
        accuracy = estimate_accuracy([metrics.correct_P[None] / metrics.samples])
        row = {
            "benchmark": name,
            **accuracy.as_row("accuracy"),
            "mean_reward": metrics.reward_P.mean(),
            "pass_at_samples": metrics.pass_at(metrics.samples).mean(),
            "problems": len(metrics.correct_P),
            "too_long": count_too_long(folder),
            "samples": metrics.samples,
            "response_tokens": grades.filter(benchmark=name)["tokens"].mean(),
            "truncated": metrics.truncated,
            "no_answer": metrics.no_answer,
            "grader_failures": metrics.ungraded,
        }
        rows.append(row | dict(protocol))
    return pl.DataFrame(rows)
