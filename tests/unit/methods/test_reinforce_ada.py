from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import binom
from support.models import Toy, builtin_actor, make_method
from support.scripted import LENGTH, Scripted

from pair.errors import UserError
from pair.methods.reinforce_ada import ReinforceAdaSettings, balanced_subset


def pool_sizes(policy):
    return [len(group.rollouts) for group in policy.sampler.groups]


@pytest.mark.parametrize("size", [2, 3, 4, 8])
def test_the_subset_is_as_balanced_as_any(size):
    for outcomes in product([False, True], repeat=6):
        correct_R = np.array(outcomes)
        places = balanced_subset(correct_R, size)
        assert len(set(places)) == len(places) == min(size, 6)
        best = min(abs(sum(each) - size // 2) for each in combinations(outcomes, min(size, 6)))
        assert abs(correct_R[places].sum() - size // 2) == best


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(
    ("settings", "right", "wrong"),
    [({}, 2, 2), ({"exit_rule": "positive"}, 1, 0), ({"quota": 1}, 1, 1)],
)
def test_the_mean_pool_is_that_of_the_stopping_rule(rate, settings, right, wrong):
    def unresolved(count):
        return 1 - binom.pmf(range(right, count - wrong + 1), count, rate).sum()

    policy = Scripted([rate] * 600)
    policy.step(policy.method("reinforce_ada", prompts=600, **settings))
    expected = 4 * (1 + unresolved(4) + unresolved(8) + unresolved(12))
    assert np.mean(pool_sizes(policy)) == pytest.approx(expected, abs=0.6)
    assert policy.sampler.metrics["unresolved_prompts"] / 600 == pytest.approx(
        unresolved(16), abs=0.06
    )


@pytest.mark.parametrize("reweight", [False, True])
def test_the_baseline_comes_from_the_whole_pool(reweight):
    policy = Scripted([0.0, 0.15, 0.3, 0.5, 0.85, 1.0])
    (batch,) = policy.step(
        policy.method("reinforce_ada", prompts=6, group_size=32, reweight=reweight)
    )
    expected = []
    for group in policy.sampler.groups:
        rate = group.reward_R.mean()
        weight = 1 / rate if reweight and rate else 1
        expected += [weight * (each.reward - rate) for each in group.rollouts if each.notes["kept"]]
    assert [sample.advantage_T[0] for sample in batch.samples] == pytest.approx(expected)
    assert batch.denominator == 6 * 4 * LENGTH
    assert batch.clip == pytest.approx((0.8, 1.28))


def test_one_round_that_keeps_everything_is_plain_groups():
    def advantages(name, **settings):
        toy = Toy()
        (batch,) = toy.step(toy.method(name, group_size=8, loss="pair", **settings))
        return [list(sample.advantage_T / batch.denominator) for sample in batch.samples]

    assert advantages("reinforce_ada", round_size=8, subset_size=8) == advantages("grpo")


@pytest.mark.parametrize(("fraction", "total"), [(None, 80), (0.49, 39), (0.3, 24)])
def test_hopeless_prompts_share_the_budget_and_keep_to_the_largest_pool(fraction, total):
    policy = Scripted([0.0] * 8)
    settings = {"prompts": 8, "group_size": 10, "round_size": 3, "fraction": fraction}
    policy.step(policy.method("reinforce_ada", **settings))
    assert sum(pool_sizes(policy)) == total
    assert np.ptp(pool_sizes(policy)) <= 1


def test_real_prompts_get_different_pools_and_every_token_is_counted():
    _, sampler, context = builtin_actor(pool=8)
    sampler.begin_step()
    (batch,) = make_method("reinforce_ada", context, prompts=8).step(sampler)
    assert sampler.metrics["smallest_group"] < sampler.metrics["largest_group"]
    for group in sampler.groups:
        outcomes = [each.correct for each in group.rollouts]
        assert min(outcomes[:-4].count(True), outcomes[:-4].count(False)) < 2
        kept = [each.correct for each in group.rollouts if each.notes["kept"]]
        assert len(outcomes) == 16 or sorted(kept) == [False, False, True, True]
    assert len(batch.samples) == 32
    assert sampler.ledger.generated_tokens == sum(
        len(each.tokens) for group in sampler.groups for each in group.rollouts
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("round_size", 0),
        ("round_size", 17),
        ("subset_size", 1),
        ("quota", 0),
        ("fraction", 0.2),
        ("fraction", 1.1),
    ],
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        ReinforceAdaSettings(**{key: value})
