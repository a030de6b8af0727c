from itertools import count, product

import numpy as np
import pytest
from support.models import RuleGrader, Toy, second_epoch

from pair.errors import UserError
from pair.methods.knapsack import KnapsackSettings, allocate, need, remember, value

RATES = [0, 0.25, 0.5, 0.75, 1]


def test_value_and_need():
    assert value(8, 0.25) == pytest.approx(0.1265, abs=1e-4)
    assert [need(rate, 128) for rate in RATES[1:4]] == [8, 3, 8]


@pytest.mark.parametrize(
    ("rates", "changes", "expected"),
    [
        (RATES, {}, [13, 11, 7, 7, 2]),
        (RATES, {"first_gain": "official"}, [13, 11, 7, 7, 2]),
        (RATES, {"fallback": False}, [2, 15, 9, 12, 2]),
        ([np.nan, 0, 0.5], {}, [8, 11, 5]),
        ([0, 1, 0], {"fallback": False}, [11, 2, 11]),
        ([1, np.nan, 1], {}, [8, 8, 8]),
        ([0.5, 0.5], {}, [8, 8]),
        ([0.5, 1], {}, [5, 11]),
        ([0, 0.5, 1], {"max_rollouts": 10}, [10, 10, 4]),
    ],
)
def test_allocations(rates, changes, expected):
    settings = KnapsackSettings(group_size=8, **changes)
    assert allocate(np.array(rates), settings).tolist() == expected


@pytest.mark.parametrize("first_gain", ["marginal", "official"])
def test_greedy_matches_brute_force(first_gain):
    draws = np.random.default_rng(0)
    settings = KnapsackSettings(group_size=4, max_rollouts=7, first_gain=first_gain)
    options = np.array([each for each in product(range(2, 8), repeat=4) if sum(each) == 16])
    for _ in range(40):
        rates = draws.uniform(0.01, 0.99, 4)
        counts = np.vstack([allocate(rates, settings), options])
        values = (1 - rates**counts - (1 - rates) ** counts) * rates * (1 - rates) ** 2
        totals = (values * (counts > 2) if first_gain == "official" else values).sum(1)
        assert totals[0] == pytest.approx(totals[1:].max(), rel=1e-12)


@pytest.mark.parametrize("fallback", [False, True])
def test_the_budget_is_spent_exactly_and_within_bounds(fallback):
    draws = np.random.default_rng(1)
    for _ in range(400):
        low, size, limit = sorted(draws.integers(2, 20, 3).tolist())
        rates = draws.choice([np.nan, 0, 0.03, 0.2, 0.5, 0.9, 1], draws.integers(1, 8))
        bounds = {"min_rollouts": low, "max_rollouts": limit}
        counts = allocate(rates, KnapsackSettings(group_size=size, fallback=fallback, **bounds))
        assert counts.sum() == size * len(rates)
        assert low <= counts.min() <= counts.max() <= limit


def test_a_rate_rests_on_the_last_visit_or_the_last_sixteen_rewards():
    assert remember([True] * 16, [False] * 20) == [False] * 20
    assert remember([True] * 20, [False] * 2) == [True] * 14 + [False] * 2
    assert remember([True] * 4, [False] * 2) == [True] * 4 + [False] * 2


@pytest.mark.parametrize(("loss", "expected"), [("native", 5.0), ("pair", 1 / 128)])
def test_a_lone_success_is_clipped_in_the_native_loss(loss, expected):
    turns = count()
    toy = Toy(RuleGrader(lambda text: next(turns) == 0), max_tokens=1)
    (batch,) = toy.step(toy.method("knapsack", prompts=1, group_size=128, loss=loss))
    assert batch.samples[0].advantage_T[0] == pytest.approx(expected)


@pytest.mark.parametrize("bad", [{"min_rollouts": 0}, {"min_rollouts": 17}, {"max_rollouts": 15}])
def test_rejected_settings(bad):
    with pytest.raises(UserError, match=f"^{next(iter(bad))}"):
        KnapsackSettings(**bad)


def test_a_restored_real_run_moves_rollouts_to_harder_prompts(tmp_path):
    sampler, settings, rate_P = second_epoch("knapsack", tmp_path)
    counts = np.array([len(group.rollouts) for group in sampler.groups])
    assert counts.tolist() == allocate(rate_P, settings).tolist()
    assert counts @ rate_P < 8 * rate_P.sum()
    assert sampler.metrics["smallest_group"] < 8 < sampler.metrics["largest_group"]
