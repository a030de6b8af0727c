"""The variance E‖ĝ − g‖² that random continuation adds to one group's gradient.

With h_ij = ½ (r_i − r_j)(s_i − s_j) and N pairs,

    N² Var = Σ_{i<j} ‖h_ij‖² (1/(π_i π_j) − 1)  +  2 Σ_i (1/π_i − 1) Σ_{j<k} ⟨h_ij, h_ik⟩.

Only inner products of the scores appear, so their Gram matrix ⟨s_i, s_j⟩ is enough.
"""

import numpy as np
from numpy.typing import NDArray


def exact_variance(reward_R: NDArray, probability_R: NDArray, gram_RR: NDArray) -> float:
    """The variance of PAIR's gradient, given every rollout's reward and score."""
    size = len(reward_R)
    return max(_weighted_terms(reward_R, probability_R, gram_RR, np.ones(size), size), 0.0)


def estimated_variance(
    reward_R: NDArray, probability_R: NDArray, finished_R: NDArray, gram_RR: NDArray
) -> float:
    """An unbiased estimate of `exact_variance` from finished rollouts alone. It can be negative."""
    seen = np.flatnonzero(finished_R)
    return _weighted_terms(
        reward_R[seen],
        probability_R[seen],
        gram_RR[np.ix_(seen, seen)],
        weight_R=1 / probability_R[seen],
        group_size=len(reward_R),
    )


def _weighted_terms(
    reward_R: NDArray, probability_R: NDArray, gram_RR: NDArray, weight_R: NDArray, group_size: int
) -> float:
    """The formula above, each term multiplied by the weights of the rollouts in it."""
    half_gap_RR = np.subtract.outer(reward_R, reward_R, dtype=np.float64) / 2
    norm_R = np.diagonal(gram_RR)
    edge_norm_RR = half_gap_RR**2 * (np.add.outer(norm_R, norm_R) - 2 * gram_RR)
    excess_RR = 1 / np.outer(probability_R, probability_R) - 1
    pairs = weight_R @ (edge_norm_RR * excess_RR) @ weight_R / 2

    # Row i writes Σ_j w_j h_ij as a mix of scores. Its square, less the j = k terms, is 2 Σ_{j<k}.
    mix_RR = np.diag(half_gap_RR @ weight_R) - half_gap_RR * weight_R
    cross_R = ((mix_RR @ gram_RR) * mix_RR).sum(axis=1) - edge_norm_RR @ weight_R**2
    triples = (weight_R * (1 / probability_R - 1)) @ cross_R
    return float(pairs + triples) / (group_size * (group_size - 1) / 2) ** 2
