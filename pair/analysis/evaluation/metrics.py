"""Per-problem scores from one checkpoint's graded responses."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import gammaln


@dataclass(frozen=True)
class Scores:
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


def scores_at(grades: pl.DataFrame, step: int) -> dict[str, Scores]:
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
        str(name): Scores(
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
