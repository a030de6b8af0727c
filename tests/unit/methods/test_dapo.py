import pytest
from support.models import RuleGrader, Toy, builtin_actor, make_method, toy_prompts

from pair.core.problems import Grade
from pair.core.rollouts import Group, Rollout
from pair.errors import UserError
from pair.methods.dapo import DapoSettings, keep_mixed


def test_only_mixed_groups_are_kept():
    (prompt,) = toy_prompts(1)
    groups = [
        Group(prompt, [Rollout(prompt, 0, grade=Grade(each, "wrong", 0)) for each in rewards])
        for rewards in [(1, 1, 1, 1), (1, 0, 0, 0), (0, 0, 0, 0), (0, 1, 1, 0)]
    ]
    assert keep_mixed(groups, 4) == [groups[1], groups[3]]
    assert keep_mixed(groups, 1) == [groups[1]]


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize(("budget", "rounds"), [(10**6, 10), (1, 1)])
def test_a_fruitless_search_ends_at_the_round_limit_or_the_budget(right, budget, rounds):
    toy = Toy(RuleGrader(lambda text: right), budget=budget, max_tokens=2)
    assert toy.step(toy.method("dapo", prompts=1, group_size=4)) == []
    assert toy.sampler.metrics == {"rounds": rounds, "kept_groups": 0}


def test_no_rounds_is_rejected():
    with pytest.raises(UserError, match=r"^max_rounds"):
        DapoSettings(max_rounds=0)


def test_a_real_batch_is_refilled_until_every_rollout_has_signal():
    _, sampler, context = builtin_actor(pool=16)
    sampler.begin_step()
    (batch,) = make_method("dapo", context, prompts=8, group_size=2).step(sampler)
    rollouts = [rollout for group in sampler.groups for rollout in group.rollouts]
    kept = [rollout for rollout in rollouts if rollout.notes["kept"]]
    assert sampler.metrics["rounds"] > 1
    assert len(kept) == len(batch.samples) == 16
    assert all(sample.advantage_T.all() for sample in batch.samples)
    assert batch.denominator == sum(len(rollout.tokens) for rollout in kept)
    assert batch.clip == pytest.approx((0.8, 1.28))
    assert sampler.ledger.generated_tokens == sum(len(rollout.tokens) for rollout in rollouts)
