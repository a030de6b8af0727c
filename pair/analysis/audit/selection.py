"""The paper's audit: the error that the choice of rollouts adds to one frozen group's gradient.

Every estimator is a mix of its group's scores, so errors are measured through their Gram matrix.
The paper names the estimators without formulas; pair.estimator holds our readings.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from pair.core.metered import MeteredSampler
from pair.core.rollouts import Group, success_of
from pair.errors import require
from pair.estimator.advantages import (
    finished_only_advantages,
    marginal_advantages,
    pair_advantages,
    self_normalised_advantages,
    unweighted_advantages,
)
from pair.estimator.design import Design, pointwise_probabilities, solve, uniform_probabilities
from pair.estimator.variance import exact_variance
from pair.methods.pair.candidates import forecast, generate_prefixes, observe

if TYPE_CHECKING:
    from pair.methods.pair.heads import Heads

# Few enough draws for the working arrays to stay in the processor's cache.
DRAWS_AT_ONCE = 1000
# An interval needs this many prompts with an error.
LEAST_PROMPTS = 5

CALIBRATION_BINS = 10

_ESTIMATORS = {
    "pair": (solve, pair_advantages),
    "uniform_ht": (uniform_probabilities, pair_advantages),
    "pointwise_ht": (pointwise_probabilities, pair_advantages),
    "unweighted_fixed": (solve, unweighted_advantages),
    "unweighted_finished": (solve, finished_only_advantages),
    "marginal_only": (solve, marginal_advantages),
}
_EXTENDED = {"self_normalised": (solve, self_normalised_advantages)}
# An estimator gives the term (r_i − r_j) s_i the weight π_i^−a π_j^−b, times a factor that its
# whole group shares. These are a and b.
_POWERS: dict[Callable[..., NDArray], tuple[int, int]] = {
    pair_advantages: (1, 1),
    self_normalised_advantages: (1, 1),
    marginal_advantages: (1, 0),
    unweighted_advantages: (0, 0),
    finished_only_advantages: (0, 0),
}


@dataclass(frozen=True)
class Population:
    """Complete rollouts, with what the heads predicted from their prefixes.

    A rollout that ended within its prefix has predicted cost 0, and its success as its prediction.
    """

    reward_PR: NDArray
    suffix_tokens_PR: NDArray
    prefix_tokens_PR: NDArray
    predicted_correct_PR: NDArray
    predicted_cost_PR: NDArray
    gram_PRR: NDArray
    correct_PR: NDArray

    def __getitem__(self, prompts: slice) -> "Population":
        return Population(**{name: each[prompts] for name, each in vars(self).items()})


def predict_and_finish(
    sampler: MeteredSampler,
    heads: "Heads | None",
    prompts: int,
    group_size: int,
    prefix_tokens: int,
    prefix_turns: int | None = None,
) -> Population:
    """Whole groups, with what the heads predicted from their prefixes."""
    sampler.begin_step()
    groups = sampler.take(prompts)
    rollouts = sampler.start(groups, group_size)
    generate_prefixes(sampler, rollouts, prefix_tokens, prefix_turns)
    sampler.grade(rollouts)
    predicted = forecast(groups, heads, sampler.max_tokens)
    sampler.extend(rollouts)
    sampler.grade(rollouts)
    seen = observe(groups, predicted, np.ones(predicted.cost_PR.shape))
    return Population(
        seen.reward_PR,
        seen.suffix_tokens_PR,
        predicted.prefix_tokens_PR,
        predicted.correct_PR,
        predicted.cost_PR,
        np.array([gram(sampler, group) for group in groups]),
        np.array([[each.correct for each in group.rollouts] for group in groups]),
    )


def gram(sampler: MeteredSampler, group: Group) -> np.ndarray:
    """The inner products of a group's scores. With equal rewards no estimator uses them."""
    if not group.mixed:
        return np.zeros((len(group.rollouts),) * 2)
    score_RK = sampler.sketch([rollout.exchange for rollout in group.rollouts]).astype(float)
    return score_RK @ score_RK.T


def calibration_rows(groups: Population) -> list[dict[str, Any]]:
    """What the heads predicted from the prefixes, against the outcomes."""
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
        for rows in np.array_split(predicted_R.argsort(kind="stable"), CALIBRATION_BINS)
        if len(rows)
    ]


@dataclass(frozen=True)
class EstimatorRow:
    """One estimator's error against the full group's gradient g. None means undefined."""

    estimator: str
    unbiased: bool  # in theory; `bias` against `noise_floor` is the evidence
    bias: float  # ‖mean ĝ − g‖, averaged over prompts
    noise_floor: float  # √(MSE / draws), averaged over prompts: the bias that chance alone shows
    mse: float  # mean ‖ĝ − g‖², averaged over prompts
    tokens: float  # mean generated for a prompt, prefixes included
    relative_bias: float | None  # √(Σ bias² / Σ ‖g‖²), sums over prompts
    relative_mse: float | None  # Σ MSE / Σ ‖g‖²
    exact_mse: float | None  # from the variance formula, which covers the unbiased estimators
    efficiency: float | None  # mse × tokens of uniform_ht, over this row's
    cosine_error: float | None  # mean 1 − cos(ĝ, g) over prompts with g ≠ 0; it is 1 where ĝ = 0
    effective_pairs: float  # Kish's effective sample size of a group's weighted pairs
    finished_rollouts: float  # this and the next two are means for a prompt
    finished_pairs: float
    suffix_tokens: float
    pair_ratio_low: float | None  # the 95% interval of pair's mse over this row's
    pair_ratio_high: float | None
    seconds: float | None  # processor time to choose and weigh one prompt's rollouts


@dataclass(frozen=True)
class _Draws:
    """What the draws showed of one estimator."""

    squared_bias_P: NDArray
    mse_P: NDArray
    cosine_P: NDArray
    effective_pairs: float
    finished_rollouts: float
    finished_pairs: float
    suffix_tokens: float
    tokens: float


def audit_selection(
    population: Population,
    *,
    fraction: float,
    floor: float,
    draws: int,
    seed: int,
    extended: bool = False,
) -> list[EstimatorRow]:
    """Compare estimators that each expect to generate `fraction` of the true suffix tokens.

    `extended` adds the self-normalised estimator, and `seconds`, which differ from run to run.
    """
    _check(population)
    estimators = _ESTIMATORS | (_EXTENDED if extended else {})
    matched = {
        allocate: matched_probabilities(population, allocate, fraction, floor)
        for allocate in (solve, uniform_probabilities, pointwise_probabilities)
    }
    simulated = {
        name: _simulate(population, matched[allocate], weigh, draws, seed)
        for name, (allocate, weigh) in estimators.items()
    }
    signal_P = full_squared_norms(population)
    signal = float(signal_P.sum())
    uniform = simulated["uniform_ht"]
    uniform_price = float(uniform.mse_P.mean()) * uniform.tokens
    # With nothing left to chance, the measured errors are only rounding and have no ratio.
    has_noise = _exact_mse(population, matched[uniform_probabilities]) > 0

    rows = []
    for name, (allocate, weigh) in estimators.items():
        drawn = simulated[name]
        unbiased = weigh is pair_advantages
        mse = float(drawn.mse_P.mean())
        low, high = ratio_interval(simulated["pair"].mse_P, drawn.mse_P)
        rows.append(
            EstimatorRow(
                estimator=name,
                unbiased=unbiased,
                bias=float(np.sqrt(drawn.squared_bias_P).mean()),
                noise_floor=float(np.sqrt(drawn.mse_P / draws).mean()),
                mse=mse,
                tokens=drawn.tokens,
                relative_bias=_ratio(drawn.squared_bias_P.sum() ** 0.5, signal**0.5),
                relative_mse=_ratio(drawn.mse_P.sum(), signal),
                exact_mse=_exact_mse(population, matched[allocate]) if unbiased else None,
                efficiency=_ratio(uniform_price, mse * drawn.tokens) if has_noise else None,
                cosine_error=_ratio((1 - drawn.cosine_P) @ (signal_P > 0), (signal_P > 0).sum()),
                effective_pairs=drawn.effective_pairs,
                finished_rollouts=drawn.finished_rollouts,
                finished_pairs=drawn.finished_pairs,
                suffix_tokens=drawn.suffix_tokens,
                pair_ratio_low=low,
                pair_ratio_high=high,
                seconds=_seconds(population, allocate, weigh, fraction, floor)
                if extended
                else None,
            )
        )
    return rows


def ratio_interval(own_P: NDArray, other_P: NDArray) -> tuple[float, float] | tuple[None, None]:
    """A 95% interval for Σ own / Σ other, by a jackknife of its logarithm over the prompts.

    A few prompts may hold most of the error, so the degrees of freedom count prompts by weight.
    """
    # A flat group has no error, but for rounding.
    if min((each_P > 1e-12 * each_P.sum()).sum() for each_P in (own_P, other_P)) < LEAST_PROMPTS:
        return None, None
    own, other, prompts = own_P.sum(), other_P.sum(), len(own_P)
    error = np.sqrt((prompts - 1) * np.log((own - own_P) / (other - other_P)).var())
    weight_P = own_P / own + other_P / other
    freedom = max(1.0, weight_P.sum() ** 2 / (weight_P**2).sum() - 1)
    factor = np.exp(stdtrit(freedom, 0.975) * error)
    return float(own / other / factor), float(own / other * factor)


def full_squared_norms(population: Population) -> NDArray:
    """‖g‖² for each prompt."""
    return _squared_norms(population, _full_advantages(population))


def matched_probabilities(
    population: Population, allocate: Callable[[Design], NDArray], fraction: float, floor: float
) -> NDArray:
    """Scale a design's budget until it expects to spend `fraction` of the true suffix tokens.

    One scale serves all prompts, as in training, so no design learns a prompt's true cost.
    """
    cost_PR = population.predicted_cost_PR.astype(np.float64)

    def probabilities(share: float) -> NDArray:
        budget_P = share * cost_PR.sum(axis=1)
        return allocate(Design(population.predicted_correct_PR, cost_PR, budget_P, floor))

    def overspend(share: float) -> float:
        return float(np.sum(population.suffix_tokens_PR * (probabilities(share) - fraction)))

    return probabilities(1.0 if overspend(1.0) <= 0 else brentq(overspend, 0.0, 1.0))


def _check(population: Population) -> None:
    shape = population.reward_PR.shape
    require(
        len(shape) == 2 and shape[0] >= 1 and shape[1] >= 2,
        f"the audit needs at least 1 prompt with at least 2 rollouts, not shape {shape}",
    )
    for name, values in vars(population).items():
        expected = (*shape, shape[1]) if name == "gram_PRR" else shape
        require(values.shape == expected, f"{name} has shape {values.shape}, not {expected}")
        require(bool(np.isfinite(values).all()), f"{name} holds a value that is not finite")
    require(
        not population.suffix_tokens_PR[population.predicted_cost_PR <= 0].any(),
        "predicted_cost_PR must be above 0 for a rollout that has suffix tokens",
    )


def _simulate(
    population: Population,
    probability_PR: NDArray,
    weigh: Callable[[NDArray, NDArray, NDArray], NDArray],
    draws: int,
    seed: int,
) -> _Draws:
    """Draw the selection again and again. Equal seeds share their random numbers."""
    generator = np.random.default_rng(seed)
    prompts, size = probability_PR.shape
    target_PR = _full_advantages(population)
    error_PR, finished_PR = np.zeros((2, prompts, size))
    moment_PRR = np.zeros((prompts, size, size))
    cosine_P, pairs, effective_pairs = np.zeros(prompts), 0.0, 0.0
    for prompt, probability_R in enumerate(probability_PR):
        weight_2R = np.stack([probability_R**-power for power in _POWERS[weigh]])
        for done in range(0, draws, DRAWS_AT_ONCE):
            # Draws (D) lie next to each other in memory, which makes sums over rollouts fast.
            uniform_DR = generator.random((size, min(DRAWS_AT_ONCE, draws - done))).T
            finished_DR = uniform_DR < probability_R
            advantage_DR = weigh(population.reward_PR[prompt], probability_R, finished_DR)
            error_DR = advantage_DR - target_PR[prompt]
            finished_PR[prompt] += finished_DR.sum(axis=0)
            error_PR[prompt] += error_DR.sum(axis=0)
            moment_PRR[prompt] += error_DR.T @ error_DR
            cosine_D = _cosines(advantage_DR, target_PR[prompt], population.gram_PRR[prompt])
            cosine_P[prompt] += cosine_D.sum()
            count_D = finished_DR.sum(axis=1)
            pairs += count_D @ (count_D - 1) / 2
            effective_pairs += _effective_pairs(finished_DR[count_D > 1], *weight_2R).sum()
    tokens_PR = population.prefix_tokens_PR + population.suffix_tokens_PR * finished_PR / draws
    return _Draws(
        squared_bias_P=_squared_norms(population, error_PR / draws),
        mse_P=(moment_PRR * population.gram_PRR).sum(axis=(1, 2)).clip(min=0) / (draws * size**2),
        cosine_P=cosine_P / draws,
        effective_pairs=float(effective_pairs / (draws * prompts)),
        finished_rollouts=float(finished_PR.sum() / (draws * prompts)),
        finished_pairs=float(pairs / (draws * prompts)),
        suffix_tokens=float((population.suffix_tokens_PR * finished_PR).sum() / (draws * prompts)),
        tokens=float(tokens_PR.sum() / prompts),
    )


def _cosines(advantage_DR: NDArray, target_R: NDArray, gram_RR: NDArray) -> NDArray:
    """Between each draw's gradient and the target's, and 0 if either is zero."""
    product_DR = advantage_DR @ gram_RR
    square_D = (product_DR * advantage_DR).sum(axis=1) * (target_R @ gram_RR @ target_R)
    return (product_DR @ target_R / np.sqrt(np.where(square_D > 0, square_D, np.inf))).clip(-1, 1)


def _effective_pairs(finished_DR: NDArray, own_R: NDArray, other_R: NDArray) -> NDArray:
    """(Σ w)² / Σ w² with w_ij = own_i other_j. It is halved, since a pair has two such terms."""

    def total(power: int) -> NDArray:
        factor_R3 = np.stack([own_R, other_R, own_R * other_R], axis=1) ** power
        own_D, other_D, same_D = (finished_DR @ factor_R3).T
        return own_D * other_D - same_D

    return total(1) ** 2 / total(2) / 2


def _seconds(
    population: Population,
    allocate: Callable[[Design], NDArray],
    weigh: Callable[[NDArray, NDArray, NDArray], NDArray],
    fraction: float,
    floor: float,
) -> float:
    """The processor time of one design, draw and weighting, for each prompt."""
    cost_PR, draws = population.predicted_cost_PR.astype(np.float64), np.random.default_rng(0)
    design = Design(population.predicted_correct_PR, cost_PR, fraction * cost_PR.sum(axis=1), floor)
    start = time.thread_time()
    probability_PR = allocate(design)
    weigh(population.reward_PR, probability_PR, draws.random(cost_PR.shape) < probability_PR)
    return (time.thread_time() - start) / len(cost_PR)


def _full_advantages(population: Population) -> NDArray:
    everyone_PR = np.ones(population.reward_PR.shape)
    return pair_advantages(population.reward_PR, everyone_PR, everyone_PR)


def _squared_norms(population: Population, advantage_PR: NDArray) -> NDArray:
    """‖(1/G) Σ A_i s_i‖² for each prompt."""
    mix_PR = advantage_PR / advantage_PR.shape[1]
    return np.einsum("pi,pij,pj->p", mix_PR, population.gram_PRR, mix_PR).clip(min=0)


def _exact_mse(population: Population, probability_PR: NDArray) -> float:
    variances = map(exact_variance, population.reward_PR, probability_PR, population.gram_PRR)
    return float(np.mean(list(variances)))


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None
