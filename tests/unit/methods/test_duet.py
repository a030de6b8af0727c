from itertools import product

import numpy as np
import pytest
from support.models import RuleGrader, Toy

from pair.core.engine import Ending
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import UserError
from pair.methods.duet import (
    DuetSettings,
    EarlyStop,
    advantages,
    allocate,
    confidence_gaps,
    inclusion_weights,
)
from pair.methods.losses import Loss

SPREAD_P, LENGTH_P = np.array([0.8, 1.2, 0.5, 1.5]), np.array([300.0, 400, 250, 600])


def test_vector_for_allocation():
    count_P, weight_P = allocate(SPREAD_P, LENGTH_P, 6200)
    assert count_P.tolist() == [3, 5, 2, 4] and count_P @ LENGTH_P == 5800
    assert weight_P == pytest.approx([1.25, 1, 1.875, 1])
    gap_P = confidence_gaps(SPREAD_P, LENGTH_P, np.arange(len(SPREAD_P)))
    assert gap_P == pytest.approx([0.6633, 0.8267, 0.5, 0.99], abs=1e-4)
    assert confidence_gaps(SPREAD_P[:1], LENGTH_P[:1], np.arange(1)).tolist() == [0.745]


def test_vector_for_advantages():
    spared_R, aborted_R = np.array([[0, 1, 0], [0, 0, 1]], bool)
    weight_R = inclusion_weights(1.25, spared_R, aborted_R, 0.05)
    weighted_R = weight_R * advantages(np.array([1.0, 0, 0]), Loss("standardised"))
    assert weighted_R == pytest.approx([1.4434, -14.4337, 0], abs=1e-4)
    assert inclusion_weights(20, spared_R, aborted_R, 0.001).tolist() == [20, 1000, 0]
    assert advantages(np.array([1.0]), Loss("standardised")).tolist() == [1]


@pytest.mark.parametrize("least", [1, 2])
def test_only_the_least_allocation_may_overrun(least):
    random = np.random.default_rng(0)
    for _ in range(100):
        spread_P, length_P = random.lognormal(0, 2, 5), random.uniform(5, 500, 5)
        budget = random.uniform(0.5, 12) * length_P.sum()
        count_P, _ = allocate(spread_P, length_P, budget, least)
        assert least <= count_P.min() <= count_P.max() <= 32
        assert count_P @ length_P <= budget or count_P.max() == least


@pytest.mark.parametrize(
    ("marker", "changes", "unsure", "expected"),
    [
        (None, {}, (), (30, Ending.ABORTED, False)),
        (31, {"spare": True}, (), (60, None, True)),
        (3, {}, (), (15, Ending.STOPPED, False)),
        (11, {}, (), (23, Ending.STOPPED, False)),
        (29, {"spare": True}, (), (35, Ending.STOPPED, False)),
        (3, {"chances": 3}, (), (17, Ending.STOPPED, False)),
        (3, {}, (14,), (19, Ending.STOPPED, False)),
        (3, {}, range(99), (60, None, False)),
    ],
)
def test_stop_rule(marker, changes, unsure, expected):
    draws = {"spare": False, "chances": 1} | changes
    rule = EarlyStop(lambda tokens: marker in tokens, first_look=10, deadline=30, gap=0.6, **draws)
    for length in range(1, 61):
        if ending := rule(range(1, length + 1), 0.7 if length in unsure else 0.9, 0.2):
            break
    assert (length, ending, rule.spared) == expected


def test_pairs_loss_weights_only_the_spared():
    toy = Toy(max_tokens=16)
    method = toy.method("duet", loss="pair", spare_rate=0.5)
    seen = set()
    for _ in range(5):
        (minibatch,) = toy.step(method)
        expected = []
        for group in toy.sampler.groups:
            size = len(group.rollouts)
            assert size >= 2
            for each in group.rollouts:
                seen.add((each.ending == Ending.ABORTED, each.notes["weight"]))
                others = (group.reward_R.sum() - each.reward) / (size - 1)
                if each.ending != Ending.ABORTED:
                    expected.append((1 + each.notes["spared"]) * (each.reward - others) / size)
        assert [sample.advantage_T[0] for sample in minibatch.samples] == pytest.approx(expected)
    assert seen == {(True, 0), (False, 1), (False, 2)}


def test_a_restored_method_goes_on_alike(tmp_path):
    toy, twin = Toy(pool=3, max_tokens=24), Toy(pool=3, max_tokens=24)
    method, restored = toy.method("duet"), twin.method("duet")
    for _ in range(11):
        toy.step(method)
    write_tree(tmp_path / "state", method.state_dict())
    restored.load_state_dict(read_tree(tmp_path / "state"))
    twin.sampler.load_state_dict(toy.sampler.state_dict())
    toy.step(method)
    twin.step(restored)
    assert toy.sampler.metrics == twin.sampler.metrics
    assert method.state_dict() == restored.state_dict()


@pytest.mark.parametrize(("prompts", "reward"), list(product([1, 4], [False, True])))
def test_prompts_with_no_spread_fall_to_one_rollout(prompts, reward):
    toy = Toy(RuleGrader(lambda text: reward), pool=2)
    method = toy.method("duet", prompts=prompts, group_size=4, spare_rate=1)
    for _ in range(3):
        (minibatch,) = toy.step(method)
    assert [sample.advantage_T[0] for sample in minibatch.samples] == [reward] * prompts


@pytest.mark.parametrize(("key", "value"), list(product(["fraction", "spare_rate"], [0, 1.5])))
def test_rejected_settings(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        DuetSettings(**{key: value})
