"""The estimator against its definition, by enumerating every selection."""

import doctest
import subprocess
import sys
from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pair.estimator
from pair.errors import UserError
from pair.estimator import _checked, pair_advantages
from pair.estimator.advantages import (
    capped_pair_advantages,
    finished_only_advantages,
    marginal_advantages,
    unweighted_advantages,
)
from pair.estimator.variance import estimated_variance, exact_variance

V1_REWARD = np.array([1.0, 0, 1, 0])
V1_SCORE = np.array([[1.0, 0], [0, 1], [1, 1], [-1, 2]])
V1_PI = np.array([0.8, 0.5, 0.4, 1])
ESTIMATORS = [
    pair_advantages,
    unweighted_advantages,
    finished_only_advantages,
    marginal_advantages,
    lambda *group: capped_pair_advantages(*group, max_weight=3.0),
]


@pytest.fixture(params=[2, 3, 5, 8])
def group(request):
    size = request.param
    rng = np.random.default_rng(size)
    return rng.normal(size=size), rng.normal(size=(size, 3)), rng.uniform(0.1, 1, size)


def selections(pi):
    finished = np.array(list(product([False, True], repeat=len(pi))))
    return finished, np.where(finished, pi, 1 - pi).prod(axis=1)


def edge_mean(reward, score, weight=lambda i, j: 1):
    terms = [
        weight(i, j) * (reward[i] - reward[j]) * (score[i] - score[j]) / 2
        for i, j in combinations(range(len(reward)), 2)
    ]
    return np.mean(terms, axis=0)


def gradients(estimator, reward, score, pi):
    finished, chance = selections(pi)
    advantages = estimator(*np.broadcast_arrays(reward, pi, finished))
    return advantages @ score / len(pi), chance


def moments(estimator, reward, score, pi):
    gradient, chance = gradients(estimator, reward, score, pi)
    return chance @ gradient, chance @ ((gradient - edge_mean(reward, score)) ** 2).sum(axis=1)


def close(actual, expected, tolerance=1e-10):
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_p1_a_full_group_gives_rloo_which_is_the_mean_over_pairs(group):
    reward, score, _ = group
    rloo = np.array([own - np.delete(reward, i).mean() for i, own in enumerate(reward)])
    close(rloo @ score / len(reward), edge_mean(reward, score))
    ones = np.ones(len(reward))
    for estimator in ESTIMATORS:
        close(estimator(reward, ones, ones > 0), rloo)


def test_p2_the_estimate_is_unbiased(group):
    close(moments(pair_advantages, *group)[0], edge_mean(*group[:2]))


@pytest.mark.parametrize("cap", [None, 1, 4, np.inf])
def test_p2_advantages_equal_the_edge_form_for_every_selection(group, cap):
    reward, score, pi = group
    for z in selections(pi)[0]:
        weight = np.minimum(np.outer(z / pi, z / pi), cap or np.inf)
        if cap is None:
            advantage = pair_advantages(reward, pi, z)
        else:
            advantage = capped_pair_advantages(reward, pi, z, cap)
        close(advantage @ score / len(pi), edge_mean(reward, score, weight.item))


def test_p3_bias_of_the_unweighted_sum(group):
    reward, score, pi = group
    bias = moments(unweighted_advantages, *group)[0] - edge_mean(reward, score)
    close(bias, edge_mean(reward, score, lambda i, j: pi[i] * pi[j] - 1))


def test_p4_exact_variance(group):
    reward, score, pi = group
    close(exact_variance(reward, pi, score @ score.T), moments(pair_advantages, *group)[1])


def test_variance_estimate_is_unbiased_and_reads_only_finished_rollouts(group):
    reward, score, pi = group
    finished, chance = selections(pi)
    estimates = [
        estimated_variance(
            np.where(z, reward, np.nan), pi, z, np.where(np.outer(z, z), score @ score.T, np.nan)
        )
        for z in finished
    ]
    close(chance @ estimates, moments(pair_advantages, *group)[1])


def test_p8_mean_over_rollouts_and_selections_is_the_policy_gradient():
    """Two binary tokens. The first is the prefix, and π depends on the whole group's prefixes."""
    responses = list(product([0, 1], repeat=2))
    reward = np.array([0.0, 1.0, 0.3, -0.5])
    logits = np.array([0.3, -0.8, 0.5])

    def chances(theta):
        first, *second = 1 / (1 + np.exp(-theta))
        return np.array(
            [(1 - first, first)[a] * (1 - second[a], second[a])[b] for a, b in responses]
        )

    # A complex step differentiates to machine precision.
    jacobian = np.array([chances(logits + 1e-30j * axis).imag / 1e-30 for axis in np.eye(3)]).T
    chance = chances(logits)
    score = jacobian / chance[:, None]
    mean = np.zeros(3)
    for drawn in map(np.array, product(range(4), repeat=3)):
        prefix = drawn // 2
        pi = pair.estimator.continuation_probabilities(0.2 + 0.6 * prefix, 1 + 3 * prefix, 2.0)
        estimate, _ = moments(pair_advantages, reward[drawn], score[drawn], pi)
        mean += chance[drawn].prod() * estimate
    close(mean, reward @ jacobian)


@pytest.mark.parametrize(
    ("finished", "advantage", "gradient"),
    [
        ([1, 1, 0, 1], [1.25, -0.833333, 0, -0.416667], [0.416667, -0.416667]),
        ([1, 1, 1, 1], [1.25, -2.5, 2.5, -1.25], [1.25, -0.625]),
        ([0, 1, 0, 1], [0, 0, 0, 0], [0, 0]),
    ],
)
def test_v1_advantages(finished, advantage, gradient):
    result = pair_advantages([1, 0, 1, 0], [0.8, 0.5, 0.4, 1], finished)
    close(result, advantage, 1e-6)
    close(result @ V1_SCORE / 4, gradient, 1e-6)


@pytest.mark.parametrize(
    ("estimator", "pi", "mean", "mse"),
    [
        (pair_advantages, V1_PI, [0.5, -0.333333], 0.1840278),
        (pair_advantages, np.full(4, 0.5), [0.5, -0.333333], 0.5138889),
        (unweighted_advantages, V1_PI, [0.25, -0.2], 0.1108333),
        (finished_only_advantages, V1_PI, [0.606667, -0.52], 0.2377778),
        (marginal_advantages, V1_PI, [0.546667, -0.3], 0.1092535),
    ],
)
def test_v1_mean_and_mse(estimator, pi, mean, mse):
    actual_mean, actual_mse = moments(estimator, V1_REWARD, V1_SCORE, pi)
    close(actual_mean, mean, 1e-6)
    close(actual_mse, mse, 1e-7)


def test_v1_variance_covariance_and_bias():
    gram = V1_SCORE @ V1_SCORE.T
    close(exact_variance(V1_REWARD, V1_PI, gram), 0.1840278, 1e-7)
    close(exact_variance(V1_REWARD, np.full(4, 0.5), gram), 0.5138889, 1e-7)
    gradient, chance = gradients(pair_advantages, V1_REWARD, V1_SCORE, V1_PI)
    covariance = np.cov(gradient.T, aweights=chance, bias=True)
    close(covariance, [[0.1493056, -0.0625], [-0.0625, 0.0347222]], 1e-7)
    unweighted, _ = moments(unweighted_advantages, V1_REWARD, V1_SCORE, V1_PI)
    close(unweighted - chance @ gradient, [-0.25, 0.133333], 1e-6)


def test_advantages_sum_to_zero(group):
    reward, _, pi = group
    close(pair_advantages(*np.broadcast_arrays(reward, pi, selections(pi)[0])).sum(axis=1), 0)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_invariants(estimator, group):
    reward, pi, finished = np.broadcast_arrays(group[0], group[2], selections(group[2])[0])
    advantage = estimator(reward, pi, finished)
    close(estimator(reward + 7.3, pi, finished), advantage)
    close([estimator(*row) for row in zip(reward, pi, finished, strict=True)], advantage)
    for unseen in (np.nan, np.inf):
        assert_array_equal(estimator(np.where(finished, reward, unseen), pi, finished), advantage)
    assert not advantage[~finished].any()
    assert not advantage[finished.sum(axis=1) < 2].any()
    assert not estimator(np.where(finished, 0.1, reward), pi, finished).any()


@pytest.mark.parametrize(
    ("rewards", "probabilities", "finished", "message"),
    [
        ([1], [1], [1], "at least 2"),
        ([], [], [], "at least 2"),
        (1, 1, 1, "at least 2"),
        ([1, 0], [1, 1, 1], [1, 1], r"shapes differ.*probabilities \(3,\)"),
        ([1, 0], [1, 0], [1, 0], r"probabilities\[1\]"),
        ([1, 0], [1.5, 1], [1, 1], r"probabilities\[0\]"),
        ([1, 0], [1, np.nan], [1, 1], r"probabilities\[1\]"),
        ([1, None], [1, 1], [1, 1], r"rewards\[1\]"),
        ([np.inf, 0], [1, 1], [1, 1], r"rewards\[0\]"),
        ([1, 0], [1, 1], [1, 0.5], r"finished\[1\]"),
        ([1, 0], [1, 1], [1, None], r"finished\[1\]"),
        (["right", 0], [1, 1], [1, 1], "rewards must hold numbers"),
        ([[1, 0], [1]], [1, 1], [1, 1], "rewards must hold numbers"),
    ],
)
def test_bad_input_is_named(rewards, probabilities, finished, message):
    with pytest.raises(UserError, match=message):
        pair_advantages(rewards, probabilities, finished)


def test_docstring_examples_hold():
    result = doctest.testmod(_checked)
    assert result.attempted and not result.failed


def test_package_offers_two_names_and_needs_only_numpy():
    assert pair.estimator.__all__ == ["continuation_probabilities", "pair_advantages"]
    code = "import sys, pair.estimator.convex; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "cvxpy", "scipy"} & set(loaded)
