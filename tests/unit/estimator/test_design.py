"""The design program's fast solver against worked values, its theorems and cvxpy."""

from dataclasses import replace
from itertools import combinations

import cvxpy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pair.errors import UserError
from pair.estimator import continuation_probabilities
from pair.estimator.convex import solve_with_cvxpy
from pair.estimator.design import (
    Design,
    DesignFailure,
    coefficients,
    pointwise_probabilities,
    solve,
    uniform_probabilities,
)
from pair.estimator.variance import exact_variance

CORRECT, COST = [0.9, 0.6, 0.3, 0.1], [400, 800, 1200, 1600]
V2 = Design(np.array([CORRECT]), np.array([COST]), np.array([2000]))
ALLOCATORS = [solve, uniform_probabilities, pointwise_probabilities]

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def objective(design, probability_PR):
    """The program's objective, summed over prompts."""
    edge_PRR, vertex_PR = coefficients(design)
    weight_PR = 1 / probability_PR
    pairs = np.einsum("pi,pij,pj->", weight_PR, edge_PRR, weight_PR) / 2
    tokens = np.sum(design.cost_PR * probability_PR)
    return float(pairs + np.sum(vertex_PR * weight_PR) + design.cost_weight * tokens)


def random_design(seed, spread=0.8, **changes):
    rng = np.random.default_rng(seed)
    shape = (3, rng.integers(2, 17))
    ended = rng.random(shape) < 0.2
    correct = rng.beta(0.5, 0.5, shape)
    cost = np.where(ended, 0, rng.lognormal(6, spread, shape))
    floor = rng.choice([0.02, 0.1, 0.4])
    budget = rng.uniform(floor, 1, 3) * cost.sum(axis=1)
    return Design(np.where(ended, correct.round(), correct), cost, budget, floor, **changes)


def spent(design, pi):
    """Expected cost and budget of each constraint."""
    cost = (design.cost_PR * pi).sum(axis=1)
    return (cost.sum(), design.budget_P.sum()) if design.shared_budget else (cost, design.budget_P)


@pytest.mark.parametrize("solver", [solve, solve_with_cvxpy])
@pytest.mark.parametrize(
    ("change", "pi"),
    [
        ({}, [0.9227, 0.5747, 0.4427, 0.3999]),
        ({"covariance_weight": 0}, [0.9924, 0.5994, 0.4286, 0.3807]),
        ({"floor": 0.45}, [0.8237, 0.5131, 0.45, 0.45]),
        ({"cost_weight": 0.1}, [0.5315, 0.3282, 0.2484, 0.2236]),
    ],
)
def test_v2_probabilities(solver, change, pi):
    assert_allclose(solver(replace(V2, **change)), [pi], atol=1e-4)


def test_v2_coefficients_objective_and_cost():
    edge, vertex = coefficients(V2)
    assert_allclose(edge[0][np.triu_indices(4, 1)], [0.42, 0.66, 0.82, 0.54, 0.58, 0.34])
    assert_allclose(vertex, [[3.698034, 3.058873, 2.998374, 3.323450]], atol=1e-6)
    assert objective(V2, solve(V2)) == pytest.approx(35.6089, abs=1e-4)
    assert objective(V2, uniform_probabilities(V2)) == pytest.approx(39.5975, abs=1e-4)
    assert solve(replace(V2, cost_weight=0.1))[0] @ COST == pytest.approx(1131.1, abs=0.05)
    assert_array_equal(continuation_probabilities(CORRECT, COST, 2000), solve(V2)[0])


def test_length_scales_each_pair_by_its_mean_relative_length():
    edge, _ = coefficients(replace(V2, length_PR=np.array([[100, 200, 300, 400]])))
    assert_allclose([edge[0, 0, 1], edge[0, 3, 2]], [0.42 * 150 / 250, 0.34 * 350 / 250])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("variant", ["plain", "length", "pairs_only", "priced"])
def test_fast_solver_matches_cvxpy(seed, shared, variant):
    design = random_design(seed, shared_budget=shared)
    changes = {
        "plain": {},
        "length": {"length_PR": 64 + design.cost_PR},
        "pairs_only": {"covariance_weight": 0},
        "priced": {"cost_weight": 0.3},
    }
    design = replace(design, **changes[variant])
    fast, slow = solve(design), solve_with_cvxpy(design)
    assert_allclose(fast, slow, atol=1e-4)
    assert objective(design, fast) == pytest.approx(objective(design, slow), rel=1e-6)


def test_p5_objective_is_convex_in_log_pi_and_the_solution_beats_other_designs():
    rng = np.random.default_rng(0)
    for seed in range(50):
        design = random_design(seed, shared_budget=seed % 2 == 0, cost_weight=seed % 3 * 0.01)
        one, other = rng.uniform(0.01, 1, (2, *design.cost_PR.shape))
        chord = (objective(design, one) + objective(design, other)) / 2
        assert objective(design, np.sqrt(one * other)) <= chord
        best, *rivals = (objective(design, allocate(design)) for allocate in ALLOCATORS)
        assert best <= min(rivals) * (1 + 1e-12)


def test_p6_surrogate_dominates_the_variance_when_proxies_dominate_the_pairs():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        design = Design(rng.random((1, 6)), np.ones((1, 6)), np.ones(1))
        edge = coefficients(design)[0][0]
        reward, score = rng.normal(size=6), rng.normal(size=(6, 2))
        score /= max(
            np.linalg.norm((reward[i] - reward[j]) * (score[i] - score[j]) / 2) / edge[i, j] ** 0.5
            for i, j in combinations(range(6), 2)
        )
        pi = rng.uniform(0.1, 1, (1, 6))
        bound = objective(design, pi) - objective(design, np.ones((1, 6)))
        assert 15**2 * exact_variance(reward, pi[0], score @ score.T) <= bound


@pytest.mark.parametrize("allocate", ALLOCATORS)
@pytest.mark.parametrize("shared", [False, True])
def test_p7_expected_cost_meets_the_budget_even_for_very_uneven_costs(allocate, shared):
    for seed in range(100):
        design = random_design(seed, spread=seed % 8, shared_budget=shared)
        pi = allocate(design)
        assert_allclose(*spent(design, pi), rtol=1e-10)
        assert ((design.floor <= pi) & (pi <= 1)).all()
        assert (pi[design.cost_PR == 0] == 1).all()


@pytest.mark.parametrize("sweeps", [0, 1, 2])
def test_p7_an_early_stop_is_feasible(monkeypatch, sweeps):
    monkeypatch.setattr("pair.estimator.design.MAX_SWEEPS", sweeps)
    for seed in range(20):
        design = random_design(seed)
        assert_allclose(*spent(design, solve(design)), rtol=1e-10)


def test_budget_that_falls_where_no_probability_is_between_its_bounds():
    pi = continuation_probabilities([0.5, 0.5], [3, 7000], 3 + 0.5 * 7000, floor=0.5)
    assert_allclose(pi, [1, 0.5])


def test_pointwise_follows_its_proportion():
    pi = pointwise_probabilities(V2)[0]
    ratio = pi / np.sqrt(np.multiply(CORRECT, np.subtract(1, CORRECT)) / COST)
    assert_allclose(ratio, ratio[0])


@pytest.mark.parametrize("allocate", [*ALLOCATORS, solve_with_cvxpy])
def test_edge_cases_in_one_batch(allocate):
    cost = np.array([[9, 9, 9], [9, 5, 0], [9, 5, 0], [9, 5, 0], [0, 0, 0]])
    correct = np.where(cost > 0, 0.3, 1.0)
    pi = allocate(Design(correct, cost, np.array([10.8, 99, 1, 0, 0])))
    assert_allclose(pi, [[0.4] * 3, [1] * 3, [0.1, 0.1, 1], [0.1, 0.1, 1], [1] * 3], atol=1e-5)


def test_bounds_are_met_exactly():
    assert continuation_probabilities(CORRECT, COST, sum(COST)).tolist() == [1] * 4
    assert continuation_probabilities(CORRECT, COST, 399).tolist() == [0.1] * 4
    assert continuation_probabilities(CORRECT, COST, 2000, floor=1).tolist() == [1] * 4


def test_predictions_are_clipped_but_known_rewards_are_not():
    edge, _ = coefficients(Design(np.array([[1, 1, 0]]), np.array([[0, 0, 5]]), np.ones(1)))
    assert_allclose(edge[0, 0], [0, 0, 0.99])


def test_groups_in_a_batch_are_solved_apart():
    design = random_design(1)
    groups = (design.correct_PR, design.cost_PR, design.budget_P)
    alone = [continuation_probabilities(*group) for group in zip(*groups, strict=True)]
    assert_allclose(continuation_probabilities(*groups), alone, atol=1e-7)


@pytest.mark.parametrize("solver", [solve, solve_with_cvxpy])
@pytest.mark.parametrize("field", ["correct_PR", "cost_PR", "length_PR"])
def test_a_prediction_that_is_not_finite_is_a_design_failure(solver, field):
    with pytest.raises(DesignFailure, match="not finite"):
        solver(replace(V2, **{field: np.array([[1, 1, np.nan, 1]])}))


def test_an_unfinished_cvxpy_solve_is_a_design_failure(monkeypatch):
    real = cvxpy.Problem.solve
    monkeypatch.setattr(cvxpy.Problem, "solve", lambda self, **kw: real(self, max_iter=1, **kw))
    with pytest.raises(DesignFailure, match="status"):
        solve_with_cvxpy(V2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"correct": [0.5], "cost": [1]}, "at least 2"),
        ({"cost": [1, 2, 3]}, "shapes differ"),
        ({"correct": [0.5, 1.2]}, r"correct\[1\]"),
        ({"correct": [np.nan, 0.5]}, r"correct\[0\]"),
        ({"cost": [1, -1]}, r"cost\[1\]"),
        ({"cost": [np.inf, 1]}, r"cost\[0\]"),
        ({"budget": -1}, "budget"),
        ({"budget": None}, "budget"),
        ({"budget": [1, 1]}, "budget"),
        ({"floor": 0}, "floor"),
        ({"floor": 1.1}, "floor"),
        ({"floor": [0.1, 0.1]}, "floor"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"correct": [0.5, 0.5], "cost": [1, 1], "budget": 1} | change
    with pytest.raises(UserError, match=message):
        continuation_probabilities(**arguments)
