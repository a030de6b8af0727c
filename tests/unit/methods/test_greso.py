from collections import Counter

import numpy as np
import pytest
from support.models import builtin_actor, make_method
from support.scripted import LENGTH, Scripted

from pair.core.storage.trees import read_tree, write_tree
from pair.errors import UserError
from pair.methods.greso import GresoSettings

ONE_ROUND = {"oversample": 1, "max_rounds": 1}


def sampled(policy):
    return [group for group in policy.sampler.groups if group.rollouts]


def test_a_prompts_chance_follows_its_run_of_flat_groups():
    policy = Scripted([1.0])
    method = policy.method("greso", prompts=1, group_size=32, explore_step=0, **ONE_ROUND)
    method.explore = {"easy": 0.5, "hard": 0.2}
    chances = [method.chance("0")]
    for rate in (1, 1, 1, 0, 0, 0, 0.5, 1):
        policy.rates[0] = rate
        policy.step(method)
        chances.append(method.chance("0"))
    assert chances == pytest.approx([1, 0.5, 0.25, 0.125, 0.2, 0.04, 0.01, 1, 0.5])


def test_prompts_are_sampled_at_their_chances():
    policy, offered, taken = Scripted([0.5] * 4), Counter(), Counter()
    method = policy.method("greso", prompts=1, group_size=2, **ONE_ROUND)
    state = {
        "streaks": {"0": ["easy", 1], "1": ["easy", 2], "2": ["hard", 2], "3": ["mixed", 5]},
        "explore": {"easy": 0.5, "hard": 0.8},
    }
    for _ in range(2000):
        method.load_state_dict(state)
        policy.step(method)
        offered.update(group.prompt.id for group in policy.sampler.groups)
        taken.update(group.prompt.id for group in sampled(policy))
        assert policy.sampler.metrics["skipped_prompts"] == len(policy.sampler.groups) - 1
    shares = [taken[name] / offered[name] for name in "0123"]
    assert shares == pytest.approx([0.5, 0.25, 0.64, 1], abs=0.05)


def test_later_rounds_are_sized_by_the_missing_groups():
    sizes_seen = set()
    for seed in range(30):
        policy = Scripted([0.5, 0.0, 1.0] * 100, seed)
        (batch,) = policy.step(policy.method("greso", prompts=16, group_size=4))
        rounds = [[] for _ in range(int(policy.sampler.metrics["rounds"]))]
        for group in sampled(policy):
            rounds[int(group.rollouts[0].notes["round"])].append(group.mixed)
        expected, missing = [24], 16
        for mixed in rounds:
            missing -= sum(mixed)
            if missing <= 0:
                break
            wanted = 5 * missing * len(mixed) // (4 * sum(mixed)) if any(mixed) else 25
            expected.append(min(24, max(4, wanted)))
            if wanted <= 24:
                break
        assert list(map(len, rounds)) == expected
        assert len(batch.samples) == 4 * min(16, sum(map(sum, rounds)))
        assert all(sample.advantage_T.all() for sample in batch.samples)
        sizes_seen.update(expected)
    assert len(sizes_seen) > 5


def test_each_kind_of_prompt_steers_its_own_chance_from_the_second_epoch():
    policy = Scripted([1.0] * 8)
    method, seen = policy.method("greso", explore_step=0.2, **ONE_ROUND), []
    for _ in range(5):
        assert policy.step(method) == []
        seen.append([policy.sampler.metrics[f"explore_{kind}"] for kind in ("easy", "hard")])
    expected = [[0.5, 0.5], [0.5, 0.5], [0.3, 0.7], [0.1, 0.9], [0.05, 0.95]]
    np.testing.assert_allclose(seen, expected)


def test_it_brings_flat_groups_down_to_the_target_at_a_fixed_cost():
    policy = Scripted(np.random.default_rng(0).beta(0.2, 0.2, 200))
    method = policy.method("greso", prompts=20, group_size=8, **ONE_ROUND)
    assert policy.mean_metric(method, "flat_share", 10) > 0.55
    policy.mean_metric(method, "flat_share", 60)
    assert policy.mean_metric(method, "flat_share", 60) == pytest.approx(0.25, abs=0.06)
    assert policy.sampler.ledger.generated_tokens == 130 * 20 * 8 * LENGTH


def test_it_fills_dapos_batch_with_fewer_tokens():
    spent = {}
    for name in ("dapo", "greso"):
        policy = Scripted(np.random.default_rng(0).beta(0.2, 0.2, 200))
        method = policy.method(name, prompts=16, group_size=8)
        assert policy.mean_metric(method, "kept_groups", 60) > 15
        spent[name] = policy.sampler.ledger.generated_tokens
    assert spent["greso"] < 0.7 * spent["dapo"]


def test_a_real_second_epoch_skips_only_flat_prompts_after_a_save_and_load(tmp_path):
    _, sampler, context = builtin_actor(pool=16)
    settings = {"prompts": 16, "group_size": 2} | ONE_ROUND
    first, second = (make_method("greso", context, **settings) for _ in range(2))
    sampler.begin_step()
    first.step(sampler)
    assert first.health_warnings([sampler.metrics])
    flat = {group.prompt.id for group in sampler.groups if not group.mixed}
    write_tree(tmp_path / "state", first.state_dict())
    second.load_state_dict(read_tree(tmp_path / "state"))

    sampler.begin_step()
    second.step(sampler)
    skipped = {group.prompt.id for group in sampler.groups if not group.rollouts}
    assert skipped and skipped <= flat
    assert not second.health_warnings([sampler.metrics])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("oversample", 0.5),
        ("oversample", float("inf")),
        ("max_rounds", 0),
        ("explore", 1.5),
        ("explore_step", -0.1),
        ("flat_target", 2),
    ],
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        GresoSettings(**{key: value})
