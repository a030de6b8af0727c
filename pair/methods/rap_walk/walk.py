"""From a judge's verdicts on one group to its advantages, and to measures of the verdicts' cycles.

The paper's symbols are in brackets.
"""

from collections.abc import Sequence
from math import comb
from statistics import fmean

import numpy as np

EPSILON = 1e-8
NOISE = 1e-6

MARGINS = {"cycle_share": 0.0, "cycle_share_025": 0.025, "cycle_share_050": 0.05}
NEAR_TIE = 0.1
SLACK = 1e-9


def off_diagonal(table_RR: np.ndarray) -> np.ndarray:
    return table_RR[~np.eye(len(table_RR), dtype=bool)]


def standardise(value_R: np.ndarray) -> np.ndarray:
    """[z] Standardise, or return zeros if the spread is small enough to be rounding noise."""
    spread = value_R.std()
    if spread < NOISE:
        return np.zeros(len(value_R))
    return (value_R - value_R.mean()) / (spread + EPSILON)


def preferences(verdict_RR: np.ndarray) -> np.ndarray:
    """[W] The chance that i beats j, averaged over both orders of showing them."""
    win_RR = ((verdict_RR + 1 - verdict_RR.T) / 2).clip(NOISE, 1 - NOISE)
    np.fill_diagonal(win_RR, 0)
    return win_RR


def anchor(win_RR: np.ndarray) -> np.ndarray:
    """[A] Standardised win rates."""
    return standardise(win_RR.sum(1) / max(1, len(win_RR) - 1))


def clarity(win_RR: np.ndarray) -> np.ndarray:
    """[c] One minus each comparison's entropy in bits. The diagonal means nothing."""
    win_RR = win_RR.clip(NOISE, 1 - NOISE)
    return (1 + win_RR * np.log2(win_RR) + (1 - win_RR) * np.log2(1 - win_RR)).clip(0)


def inconsistency(win_RR: np.ndarray) -> np.ndarray:
    """[Lraw] The mean size of the log-odds summed round each triangle through a rollout."""
    size = len(win_RR)
    log_RR = np.log(win_RR + np.eye(size))
    odds_RR = log_RR - log_RR.T
    # A triple that repeats a rollout sums to zero, so it needs no mask.
    total_R = np.array([np.abs(row[:, None] + odds_RR - row).sum() for row in odds_RR])
    return total_R / max(1, (size - 1) * (size - 2))


def transitions(win_RR: np.ndarray) -> np.ndarray:
    """[T] The walk's transition matrix, which moves from loser to winner.

    It favours strong, consistent rollouts and clear verdicts.
    """
    pull_R = np.exp(anchor(win_RR) - standardise(inconsistency(win_RR)))
    move_RR = win_RR.T * pull_R * (clarity(win_RR) + EPSILON) ** 0.25
    return move_RR / move_RR.sum(1, keepdims=True)


def stationary(move_RR: np.ndarray) -> np.ndarray:
    """[π] The walk's stationary distribution.

    It is solved directly, since with one clear winner the walk nearly alternates and mixes slowly.
    """
    identity_RR = np.eye(len(move_RR))
    system_RR = move_RR.T - identity_RR
    system_RR[-1] = 1
    return np.linalg.solve(system_RR, identity_RR[-1]).clip(1e-300)


def tempered(visit_R: np.ndarray, power: float) -> np.ndarray:
    """[q] The distribution raised to `power`, and normalised."""
    return visit_R**power / (visit_R**power).sum()


def tempering_power(visit_R: np.ndarray, min_entropy: float) -> float:
    """[a] The largest power in [0, 1] that leaves enough entropy."""

    def passes(power: float) -> bool:
        share_R = tempered(visit_R, power)
        return bool(-share_R @ np.log(share_R) >= min_entropy * np.log(len(visit_R)))

    if passes(1.0):
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


def proposal(win_RR: np.ndarray, min_entropy: float) -> np.ndarray:
    """[g] The walk's advantages: the tempered stationary distribution, scaled and centred."""
    visit_R = stationary(transitions(win_RR))
    return len(win_RR) * tempered(visit_R, tempering_power(visit_R, min_entropy)) - 1


def walk_advantages(
    win_RR: np.ndarray, min_entropy: float, trust_range: tuple[float, float]
) -> np.ndarray:
    if len(win_RR) < 3:
        return anchor(win_RR)
    trust = np.clip(off_diagonal(clarity(win_RR)).mean(), *trust_range)
    return standardise((1 - trust) * anchor(win_RR) + trust * proposal(win_RR, min_entropy))


def edges(win_RR: np.ndarray, margin: float) -> np.ndarray:
    return win_RR > 0.5 + margin + SLACK


def has_cycle(win_RR: np.ndarray, margin: float) -> bool:
    """Remove unbeaten rollouts repeatedly. Some remain only if there is a cycle."""
    edge_RR = edges(win_RR, margin)
    while not (beaten_R := edge_RR.any(0)).all():
        edge_RR = edge_RR[np.ix_(beaten_R, beaten_R)]
    return len(edge_RR) > 0


def triangle_density(win_RR: np.ndarray) -> float:
    edge_RR = edges(win_RR, 0.0).astype(float)
    return float(np.trace(edge_RR @ edge_RR @ edge_RR)) / 3 / max(1, comb(len(win_RR), 3))


def audit(tables: Sequence[np.ndarray]) -> dict[str, float]:
    """Means over groups.

    `inconsistency_peak` covers only inconsistent groups, and may be absent.
    """
    columns = {
        name: fmean(has_cycle(win_RR, margin) for win_RR in tables)
        for name, margin in MARGINS.items()
    }
    columns["triangle_density"] = fmean(map(triangle_density, tables))
    columns["clarity"] = fmean(off_diagonal(clarity(win_RR)).mean() for win_RR in tables)
    columns["near_ties"] = fmean(
        np.mean(np.abs(off_diagonal(win_RR) - 0.5) <= NEAR_TIE + SLACK) for win_RR in tables
    )
    peaks = [row.max() / row.mean() for row in map(inconsistency, tables) if row.mean() >= NOISE]
    return columns | ({"inconsistency_peak": fmean(peaks)} if peaks else {})
