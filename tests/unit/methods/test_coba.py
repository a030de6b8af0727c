from itertools import product

import numpy as np
import pytest
from scipy import stats
from support.models import RuleGrader, Toy, second_epoch

from pair.errors import UserError
from pair.methods.coba import CobaSettings, adaptive_saturation, allocate, beta_shape, value_terms

RATES = np.array([0, 0.25, 0.5, 0.75, 1])


def test_shape_value_and_saturation():
    assert beta_shape(0.7, 11) == pytest.approx((7.3, 3.7))
    assert beta_shape(0.3, 11) == pytest.approx((2.0728, 8.9272), abs=1e-4)
    height, decay = value_terms(0.5, (7.3, 3.7), 4)
    assert height * (1 - np.exp(-8 * decay)) == pytest.approx(0.5259, abs=1e-4)
    assert adaptive_saturation(RATES) == pytest.approx(9.5349, abs=1e-4)
    assert adaptive_saturation(RATES[1:4]) == pytest.approx(5.2496, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "weak", "strong"),
    [
        ({"mode": "paper", "saturation": 4}, [2, 2, 11, 23, 2], [2, 32, 2, 2, 2]),
        ({"mode": "paper"}, [2, 2, 6, 28, 2], [2, 32, 2, 2, 2]),
        ({}, [8, 2, 7, 21, 2], [8, 26, 2, 2, 2]),
    ],
)
def test_allocations(changes, weak, strong):
    settings = CobaSettings(group_size=8, **changes)
    assert allocate(RATES, 0.7, settings).tolist() == weak
    assert allocate(RATES, 0.3, settings).tolist() == strong


def test_the_reserve_does_not_favour_early_prompts():
    counts = allocate(np.array([0, 0, 0, 0.5]), 0.7, CobaSettings(group_size=12))
    assert counts.tolist() == [6, 6, 6, 30]


def test_unseen_prompts():
    settings = CobaSettings(group_size=8)
    assert allocate(np.full(3, np.nan), 0.7, settings).tolist() == [8, 8, 8]
    unseen, even = (allocate(np.array([rate, 0.75, 0]), 0.7, settings) for rate in (np.nan, 0.5))
    assert unseen.tolist() == even.tolist()


def test_greedy_matches_brute_force():
    draws = np.random.default_rng(0)
    settings = CobaSettings(group_size=5, max_rollouts=8, mode="paper", saturation=0.5)
    options = np.array([each for each in product(range(2, 9), repeat=4) if sum(each) == 20])
    for _ in range(40):
        rates, failure = draws.uniform(0.01, 0.99, 4), draws.random()
        counts = np.vstack([allocate(rates, failure, settings), options])
        height = stats.beta.pdf(rates, *beta_shape(failure, 11))
        totals = (1 - np.exp(-counts * rates * (1 - rates) / 0.5)) @ height
        assert totals[0] == pytest.approx(totals[1:].max(), rel=1e-12)


@pytest.mark.parametrize("mode", ["official", "paper"])
def test_the_budget_is_spent_exactly_and_within_bounds(mode):
    draws = np.random.default_rng(1)
    for _ in range(400):
        low, size, limit = sorted(draws.integers(2, 20, 3).tolist())
        rates = draws.choice([np.nan, 0, 0.03, 0.2, 0.5, 0.9, 1], draws.integers(1, 8))
        settings = CobaSettings(group_size=size, min_rollouts=low, max_rollouts=limit, mode=mode)
        counts = allocate(rates, draws.random(), settings)
        assert counts.sum() == size * len(rates)
        assert low <= counts.min() <= counts.max() <= limit


@pytest.mark.parametrize(
    "bad", [{"min_rollouts": 17}, {"max_rollouts": 15}, {"concentration": 1}, {"saturation": 0}]
)
def test_rejected_settings(bad):
    with pytest.raises(UserError, match=f"^{next(iter(bad))}"):
        CobaSettings(**bad)


def test_a_prompt_that_is_twice_in_a_batch_makes_one_visit():
    toy = Toy(RuleGrader(), pool=1, max_tokens=2)
    method = toy.method("coba", prompts=2)
    toy.step(method)
    rate = np.mean([group.reward_R for group in toy.sampler.groups])
    assert method.rates == {"toy-0": pytest.approx(rate)}
    assert method.failure_rate == pytest.approx(1 - rate)


@pytest.mark.parametrize("mode", ["official", "paper"])
def test_a_restored_real_run_allocates_by_the_last_epoch(mode, tmp_path):
    sampler, settings, rate_P = second_epoch("coba", tmp_path, mode=mode)
    expected = allocate(rate_P, 1 - rate_P.mean(), settings)
    assert [len(group.rollouts) for group in sampler.groups] == expected.tolist()
    assert sampler.metrics["smallest_group"] < 8 < sampler.metrics["largest_group"]
