"""PAIR's efficiency with heads of every quality, from ones that know nothing to an oracle.

A simulated head sees the truth through Gaussian noise and predicts its posterior mean, so it is
calibrated. It first learns each group's pass rate, and then which of the group's rollouts succeed.

The efficiency is that of `efficiency.py`. PAIR's gradient is the full group's plus the noise of
selection, whose variance is known exactly, so nothing is replayed.

Axes: P prompts, R rollouts, N the values that a head must tell apart, S samples of the prompts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pair.analysis.audit.efficiency import Measure, resampled
from pair.analysis.audit.selection import Population, full_squared_norms
from pair.core.rollouts import success_of
from pair.estimator.design import Design, solve
from pair.estimator.variance import exact_variance

RELIABILITIES = (0.25, 0.5, 0.75)
# Each noisy head is simulated this many times.
REPEATS = 4

Predictions = tuple[np.ndarray, np.ndarray]
"""Each rollout's predicted success and suffix tokens."""


def head_quality_rows(
    groups: Population, reference: Measure, *, batch: int, fraction: float, floor: float, seed: int
) -> list[dict[str, Any]]:
    """A row for each budget and head. `batch` is the number of prompts in a step."""
    success_PR = success_of(groups.reward_PR, groups.correct_PR)
    open_PR = groups.predicted_cost_PR > 0
    if len(np.unique(success_PR[open_PR])) < 2:
        return []
    # ‖g‖² as a share of a prompt's mean ‖ĝ‖², since the reference's gradients have another scale.
    signal = reference.signal(reference.everyone_1P).item() / reference.own_PP.diagonal().mean()
    full_noise_P = (1 - signal) * full_squared_norms(groups)
    full_tokens_P = (groups.prefix_tokens_PR + groups.suffix_tokens_PR).sum(axis=1)
    count_SP = np.concatenate([reference.everyone_1P, resampled(reference.everyone_1P[0])])
    full_work_S = (count_SP @ full_noise_P) * (count_SP @ full_tokens_P)

    rows = []
    for name, reliability, repeats in _heads(groups, success_PR, seed):
        brier = np.mean([(correct_PR - success_PR)[open_PR] ** 2 for correct_PR, _ in repeats])
        for budget, sharing in (("prompt", None), ("batch", batch)):
            designs = [_probabilities(*each, sharing, fraction, floor) for each in repeats]
            noise_P, tokens_P = np.mean([_noise_and_tokens(groups, each) for each in designs], 0)
            work_S = (count_SP @ (full_noise_P + noise_P)) * (count_SP @ tokens_P)
            with np.errstate(invalid="ignore"):  # A resample may hold no mixed group.
                efficiency_S = full_work_S / work_S
            low, high = np.nanquantile(efficiency_S[1:], [0.025, 0.975])
            rows.append(
                {"heads": name, "reliability": reliability, "budget": budget}
                | {"skill": 1 - brier / success_PR[open_PR].var(), "tokens": tokens_P.mean()}
                | {"efficiency": efficiency_S[0], "efficiency_low": low, "efficiency_high": high}
            )
    return rows


def posterior_mean(value_N: np.ndarray, reliability: float, noise_N: np.ndarray) -> np.ndarray:
    """The best guess at each value, from a reading whose squared correlation with it is given.

    The prior is the set of values on the last axis. `noise_N` is standard normal.
    """
    if reliability == 1:
        return value_N
    spread = value_N.std(axis=-1, keepdims=True)
    signal_N = value_N / np.where(spread > 0, spread, 1) * (reliability / (1 - reliability)) ** 0.5
    distance_NN = ((signal_N + noise_N)[..., :, None] - signal_N[..., None, :]) ** 2
    likelihood_NN = np.exp(-distance_NN / 2)
    return (likelihood_NN @ value_N[..., None])[..., 0] / likelihood_NN.sum(axis=-1)


def _heads(
    groups: Population, success_PR: np.ndarray, seed: int
) -> Iterator[tuple[str, float | None, list[Predictions]]]:
    """Every head but the oracle predicts lengths as the fitted heads do."""
    cost_PR, rate_P = groups.predicted_cost_PR.astype(float), success_PR.mean(axis=1)
    draws = np.random.default_rng(seed)

    def with_costs(correct_PR: np.ndarray) -> Predictions:
        return np.where(cost_PR > 0, correct_PR, success_PR), cost_PR

    yield "fitted", None, [(groups.predicted_correct_PR, cost_PR)]
    yield "pass_rates", 0.0, [with_costs(rate_P.mean())]
    for name, truth in (("pass_rates", rate_P), ("outcomes", success_PR)):
        # Every reliability gets the same noise, which keeps the curve smooth.
        noises = draws.normal(size=(REPEATS, *truth.shape))
        for reliability in (*RELIABILITIES, 1.0):
            guesses = [posterior_mean(truth, reliability, noise) for noise in noises]
            guesses = guesses if reliability < 1 else guesses[:1]
            yield name, reliability, [with_costs(each.reshape(len(rate_P), -1)) for each in guesses]
    yield "oracle", None, [(success_PR, groups.suffix_tokens_PR.astype(float))]


def _probabilities(
    correct_PR: np.ndarray, cost_PR: np.ndarray, sharing: int | None, fraction: float, floor: float
) -> np.ndarray:
    """Each run of `sharing` prompts has one budget. With None, each prompt has its own."""
    budget_P, size = fraction * cost_PR.sum(axis=1), sharing or len(cost_PR)
    batches = [slice(start, start + size) for start in range(0, len(cost_PR), size)]
    designs = [
        Design(correct_PR[each], cost_PR[each], budget_P[each], floor, shared_budget=bool(sharing))
        for each in batches
    ]
    return np.concatenate([solve(design) for design in designs])


def _noise_and_tokens(groups: Population, probability_PR: np.ndarray) -> np.ndarray:
    noise_P = list(map(exact_variance, groups.reward_PR, probability_PR, groups.gram_PRR))
    tokens_PR = groups.prefix_tokens_PR + probability_PR * groups.suffix_tokens_PR
    return np.stack([np.array(noise_P), tokens_PR.sum(axis=1)])
