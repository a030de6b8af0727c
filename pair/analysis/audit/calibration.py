"""Compares what PAIR's heads predicted from each prefix with the actual outcome."""

from typing import Any

import numpy as np

from pair.analysis.audit.selection import Population
from pair.core.rollouts import success_of

BINS = 10


def calibration_rows(groups: Population) -> list[dict[str, Any]]:
    open_PR = groups.predicted_cost_PR > 0
    heads = {
        "correct": (
            groups.predicted_correct_PR,
            success_of(groups.reward_PR, groups.correct_PR),
        ),
        "cost": (groups.predicted_cost_PR, groups.suffix_tokens_PR),
    }
    return [
        {"head": head} | row
        for head, (predicted_PR, observed_PR) in heads.items()
        for row in binned(predicted_PR[open_PR], observed_PR[open_PR], np.ones(open_PR.sum()))
    ]


def binned(
    predicted_R: np.ndarray, observed_R: np.ndarray, weight_R: np.ndarray
) -> list[dict[str, Any]]:
    """Weighted means in bins of equally many rollouts, from the lowest predictions up."""
    return [
        {
            "predicted": np.average(predicted_R[rows], weights=weight_R[rows]),
            "observed": np.average(observed_R[rows], weights=weight_R[rows]),
            "rollouts": len(rows),
        }
        for rows in np.array_split(predicted_R.argsort(kind="stable"), BINS)
        if len(rows)
    ]
