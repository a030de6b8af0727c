"""Trains on a random beginning of each response, with weights that keep the gradient unbiased.

Most of a response's gradient comes from a few uncertain tokens, and after a slip its advantages are
near zero. So each response gets one uniform draw u, token t is kept if u < q_t, and its advantage
is divided by q_t. The chances q fall along a response, so what is kept is a prefix, and the trainer
need not read the rest. This is PAIR's own weighting applied to the update, and it joins dropping
whole responses with the random cut of NAT (arXiv 2603.06619).

A token adds about v_t = (advantage × (1 − probability))² to the gradient's noise, and v_t / q_t
once it is weighted. For a cost of Σ c_t q_t, that is least if q_t is proportional to the square
root of the falling isotonic regression of v_t / c_t. The factor is the one with the least noise ×
cost, the cost of sampling included, so there is no share to tune.

Axes: T a response's written tokens, B stretches of equal chance, G candidate factors.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from pair.core.transcripts import written_places
from pair.methods.base import Sample

# What training on a token costs, over sampling it. It is 3 in FLOPs and below 1 in a GPU's time.
UPDATE_COST = 1.0
# v is only an estimate, so no token's weight may exceed the inverse of this.
LEAST_CHANCE = 0.02
FACTOR_G = np.geomspace(0.25, 64, 33)


def thinned(samples: Sequence[Sample], draws: np.random.Generator) -> list[Sample]:
    """The tokens that are not kept get an advantage of zero."""
    return [
        replace(sample, advantage_T=sample.advantage_T * (draw < chance_T) / chance_T)
        for sample, chance_T, draw in zip(
            samples, chances(samples), draws.random(len(samples)), strict=True
        )
    ]


def chances(samples: Sequence[Sample]) -> list[np.ndarray]:
    """Each token's q."""
    noises = [(each.advantage_T * np.expm1(each.logprob_T)) ** 2 for each in samples]
    if not 0 < sum(noise_T.sum() for noise_T in noises) < np.inf:
        return [np.ones(len(noise_T)) for noise_T in noises]
    fits = [
        isotonic_regression(noise_T / cost_T, weights=cost_T, increasing=False)
        for noise_T, cost_T in zip(noises, map(_costs, samples), strict=True)
    ]
    density_B = np.concatenate([fit.x[fit.blocks[:-1]] for fit in fits])
    cost_B = np.concatenate([fit.weights for fit in fits])
    mean = np.average(density_B, weights=cost_B)

    def chance(density: np.ndarray, factor: np.ndarray) -> np.ndarray:
        return (factor * np.sqrt(density / mean)).clip(LEAST_CHANCE, 1)

    chance_GB = chance(density_B, FACTOR_G[:, None])
    noise_G = (density_B / chance_GB) @ cost_B
    cost_G = cost_B.sum() + UPDATE_COST * chance_GB @ cost_B
    best = FACTOR_G[np.argmin(noise_G * cost_G)]
    return [chance(fit.x, best) for fit in fits]


def _costs(sample: Sample) -> np.ndarray:
    """The tokens that must be read for each written one, beyond those for the one before."""
    prompt, response = sample.exchange
    return np.diff(written_places(response), prepend=-len(prompt)).astype(float)
