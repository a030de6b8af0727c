"""The selection audit against exact variances and a case small enough to enumerate."""

from dataclasses import astuple, replace
from itertools import permutations, product

import numpy as np
import pytest

from pair.analysis.audit.selection import Population, audit_selection, matched_probabilities
from pair.errors import UserError
from pair.estimator.design import pointwise_probabilities, solve, uniform_probabilities

UNBIASED = ["pair", "uniform_ht", "pointwise_ht"]
BIASED = ["unweighted_fixed", "unweighted_finished", "marginal_only"]


def audit(population, **changes):
    settings = {"fraction": 0.5, "floor": 0.1, "draws": 200, "seed": 0} | changes
    return {row.estimator: row for row in audit_selection(population, **settings)}


@pytest.fixture(scope="module")
def population():
    """Costs are predicted too low, so matching on predicted cost would miss the true budget."""
    rng = np.random.default_rng(0)
    shape = (12, 8)
    correct = rng.beta(1, 1, shape)
    reward = (rng.random(shape) < correct).astype(float)
    suffix = np.where(rng.random(shape) < 0.1, 0, rng.integers(5, 400, shape))
    score = rng.normal(size=(*shape, 20))
    return Population(
        reward_PR=reward,
        suffix_tokens_PR=suffix,
        prefix_tokens_PR=np.full(shape, 16),
        predicted_correct_PR=np.where(suffix > 0, correct, reward),
        predicted_cost_PR=suffix * rng.lognormal(-0.5, 0.5, shape),
        gram_PRR=score @ score.transpose(0, 2, 1),
        correct_PR=reward == 1,
    )


@pytest.fixture(scope="module")
def rows(population):
    return audit(population, draws=20_500)


def test_six_estimators_in_order(rows):
    assert list(rows) == UNBIASED + BIASED
    assert [row.unbiased for row in rows.values()] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("name", UNBIASED)
def test_unbiased_estimators_sit_at_the_noise_floor_and_match_the_exact_variance(rows, name):
    assert 0.6 < rows[name].bias / rows[name].noise_floor < 1.4
    assert rows[name].mse == pytest.approx(rows[name].exact_mse, rel=0.03)


@pytest.mark.parametrize("name", UNBIASED[1:] + BIASED)
def test_pairs_error_over_anothers_has_an_interval(rows, name):
    row = rows[name]
    assert row.pair_ratio_low < rows["pair"].mse / row.mse < row.pair_ratio_high


@pytest.mark.parametrize("name", BIASED)
def test_biased_estimators_stand_above_the_noise_floor(rows, name):
    assert rows[name].bias > 5 * rows[name].noise_floor
    assert rows[name].exact_mse is None


@pytest.mark.parametrize("allocate", [solve, uniform_probabilities, pointwise_probabilities])
@pytest.mark.parametrize("fraction", [0.1, 0.37, 1])
def test_designs_are_matched_on_true_cost(population, allocate, fraction):
    pi = matched_probabilities(population, allocate, fraction, floor=0.1)
    assert np.average(pi, weights=population.suffix_tokens_PR) == pytest.approx(fraction)


def test_tokens_include_prefixes_and_set_the_efficiency(population, rows):
    expected = 8 * 16 + population.suffix_tokens_PR.sum(axis=1).mean() / 2
    uniform = rows["uniform_ht"]
    for row in rows.values():
        assert row.tokens == pytest.approx(expected, rel=0.005)
        assert row.efficiency == pytest.approx(uniform.mse * uniform.tokens / row.mse / row.tokens)


def test_v1_at_equal_predictions():
    """Every π is ½, so the unweighted mean is g/4."""
    score, ones = np.array([[1.0, 0], [0, 1], [1, 1], [-1, 2]]), np.ones((1, 4))
    gram = (score @ score.T)[None]
    rows = audit(
        Population(
            reward := np.array([[1, 0, 1, 0]]), ones, ones, ones / 2, ones, gram, reward == 1
        ),
        draws=50_000,
    )
    norm = np.hypot(0.5, 1 / 3)
    assert rows["pair"].exact_mse == pytest.approx(0.5138889)
    assert rows["pair"].relative_mse == pytest.approx(0.5138889 / norm**2, rel=0.02)
    assert rows["unweighted_fixed"].bias == pytest.approx(0.75 * norm, rel=0.01)
    assert rows["unweighted_fixed"].relative_bias == pytest.approx(0.75, rel=0.01)
    # Equal designs can agree this closely only by sharing their random numbers.
    assert rows["pair"].mse == pytest.approx(rows["uniform_ht"].mse, rel=1e-9)


def test_an_extended_audit_adds_an_estimator_and_times_and_changes_nothing_else(population):
    plain, extended = audit(population), audit(population, extended=True)
    assert list(extended) == [*plain, "self_normalised"]
    assert all(row.seconds > 0 for row in extended.values())
    assert all(replace(extended[name], seconds=None) == row for name, row in plain.items())


@pytest.mark.parametrize(
    ("name", "term_weight"),
    [
        ("pair", lambda own, other: 1 / (own * other)),
        ("self_normalised", lambda own, other: 1 / (own * other)),
        ("marginal_only", lambda own, other: 1 / own),
        ("unweighted_finished", lambda own, other: 1),
    ],
)
def test_the_papers_columns_match_an_enumeration(name, term_weight):
    score, reward = np.array([[1.0, 0], [0, 1], [1, 1], [-1, 2]]), np.array([1, 0, 1, 0])
    cost, correct = np.array([[100, 400, 1200, 2600]]), np.array([[0.9, 0.6, 0.3, 0.1]])
    group = Population(
        reward[None], cost, 0 * cost + 5, correct, cost, (score @ score.T)[None], reward[None] == 1
    )
    (pi,), target = matched_probabilities(group, solve, 0.5, 0.1), np.array([0.5, -1 / 3])
    expected = np.zeros(5)
    for done in map(np.array, product([False, True], repeat=4)):
        terms = {(i, j): term_weight(pi[i], pi[j]) for i, j in permutations(done.nonzero()[0], 2)}
        aim = sum(w * (reward[i] - reward[j]) * score[i] for (i, j), w in terms.items())
        cosine = aim @ target / np.linalg.norm(aim) / np.linalg.norm(target) if np.any(aim) else 0
        weight = np.array(list(terms.values()))
        effective = weight.sum() ** 2 / (weight @ weight) / 2 if terms else 0
        figures = np.array([1 - cosine, effective, done.sum(), len(terms) / 2, cost[0] @ done])
        expected += np.where(done, pi, 1 - pi).prod() * figures
    row = audit(group, draws=50_000, extended=True)[name]
    found = row.finished_rollouts, row.finished_pairs, row.suffix_tokens
    assert (row.cosine_error, row.effective_pairs, *found) == pytest.approx(expected, rel=0.015)


def test_the_seed_fixes_the_result(population):
    assert audit(population) == audit(population) != audit(population, seed=1)


def test_no_reward_contrast_gives_zeros_and_none(population):
    for row in audit(replace(population, reward_PR=np.full((12, 8), 0.3))).values():
        assert (row.bias, row.noise_floor, row.mse) == (0, 0, 0)
        assert (row.relative_bias, row.relative_mse, row.efficiency) == (None, None, None)
        assert row.exact_mse == (0 if row.unbiased else None)


def test_finishing_everything_leaves_no_error(population):
    nothing = np.zeros((12, 8))
    ended = replace(population, suffix_tokens_PR=nothing, predicted_cost_PR=nothing)
    for row in [*audit(ended).values(), *audit(population, fraction=1).values()]:
        assert row.mse < 1e-25 and row.efficiency is None
        assert all(np.isfinite(value) for value in astuple(row)[1:] if value is not None)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("gram_PRR", np.zeros((12, 8))),
        ("reward_PR", np.full((12, 8), np.nan)),
        ("predicted_cost_PR", np.zeros((12, 8))),
    ],
)
def test_a_bad_population_is_named(population, field, value):
    with pytest.raises(UserError, match=field):
        audit(replace(population, **{field: value}))
