import numpy as np
import pytest
from support.models import RuleGrader, Toy, builtin_actor, make_method

from pair.backends.training.learner import Learner
from pair.core.settings import Training
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import UserError
from pair.methods.headroom_drift import HeadroomDriftSettings, Stored, admit, drift, headroom, scan


def logs(*rows):
    return [np.log(row) for row in rows]


def test_scores():
    signs = np.array([1, -1])
    generated = logs([0.5, 0.8], [0.9, 0.6, 0.3])
    near, far = logs([0.51, 0.8], [0.88, 0.6, 0.3]), logs([0.6, 0.8], [0.9, 0.6, 0.3])
    rooms = [headroom(each, signs) for each in (generated, near, far)]
    assert rooms == pytest.approx([0.5, 0.494, 0.48])
    assert drift(near, generated) == pytest.approx(1.7943e-4, rel=1e-4)
    assert drift(near, generated, power=1) == pytest.approx(0.008455, rel=1e-4)
    assert drift(far, generated) == pytest.approx(6.6482e-3, rel=1e-4)
    assert drift(near, generated) < HeadroomDriftSettings().max_drift < drift(far, generated)
    assert headroom(generated, np.array([1, 0])) == pytest.approx(0.7 / 5)


def test_headroom_moves_by_at_most_the_root_of_drift():
    draws = np.random.default_rng(0)
    for _ in range(300):
        signs = draws.integers(-1, 2, 3)
        then = [np.log(draws.random(length)) for length in draws.integers(1, 5, 3)]
        now = [np.minimum(0, row + draws.normal(0, 0.1, len(row))) for row in then]
        assert abs(headroom(now, signs) - headroom(then, signs)) <= drift(now, then) ** 0.5


@pytest.mark.parametrize(
    ("changes", "scanned", "replayed"),
    [
        ({}, "bcd", "cd"),
        ({"max_drift": 1e-5}, "bcda", ""),
        ({"max_drift": None}, "bc", "bc"),
        ({"rank": "newest"}, "dc", "dc"),
        ({"rank": "newest", "max_drift": None}, "", "dc"),
    ],
)
def test_scan_and_eviction(changes, scanned, replayed):
    settings = HeadroomDriftSettings(replays=2, capacity=4, **changes)
    buffer = [Stored(*each) for each in zip("abcd", [0.3, 0.9, 0.7, 0.5], strict=True)]
    drifts = {"a": 1e-4, "b": 5e-3, "c": 2e-4, "d": 9e-4}
    accepted, seen = scan(buffer, lambda stored: (0.0, drifts[stored.credit]), settings)
    assert seen == [drifts[name] for name in scanned]
    assert [stored.credit for stored in accepted] == list(replayed)
    assert {stored.credit for stored in buffer if stored.headroom == 0} == set(scanned)
    assert [stored.credit for stored in admit(buffer, [Stored("e", 0)], settings)] == list("bcde")


def test_ties_go_to_the_newest():
    buffer = [Stored(name, 0.5) for name in "ab"]
    accepted, _ = scan(buffer, lambda stored: (0.5, 0), HeadroomDriftSettings(prompts=1))
    assert accepted == [buffer[1]]


@pytest.mark.parametrize("key", ["replays", "capacity", "max_drift"])
def test_rejected_settings(key):
    with pytest.raises(UserError, match=f"^{key}"):
        HeadroomDriftSettings(**{key: 0})


@pytest.mark.parametrize("right", [False, True])
def test_equal_rewards_are_never_stored(right):
    toy = Toy(RuleGrader(lambda text: right), max_tokens=2)
    method = toy.method("headroom_drift", prompts=1, group_size=4)
    assert all(toy.step(method)[0].on_policy for _ in range(2))
    assert toy.sampler.metrics["stored_groups"] == toy.sampler.ledger.scored_tokens == 0


def test_an_engines_own_logprobs_are_not_taken_for_drift():
    toy = Toy(max_tokens=4)
    toy.policy.temperature = 2.0
    method = toy.method("headroom_drift", prompts=1, max_drift=1e-10, loss="pair")
    toy.step(method)
    sampled = np.concatenate([each.logprobs for each in toy.sampler.groups[0].rollouts])
    (batch,) = toy.step(method)
    replayed = np.concatenate([sample.logprob_T for sample in batch.samples[:16]])
    assert np.abs(replayed - sampled).max() > 0.01
    assert toy.sampler.metrics["replayed_groups"] == 1
    assert not batch.on_policy and batch.clip is None


def test_a_restored_real_run_replays_until_the_policy_moves_away(tmp_path):
    actor, sampler, context = builtin_actor(pool=8)
    first, second = (make_method("headroom_drift", context, group_size=8) for _ in range(2))
    sampler.begin_step()
    (fresh,) = first.step(sampler)
    best = max(first.buffer, key=lambda stored: stored.headroom).credit
    write_tree(tmp_path / "state", first.state_dict())
    second.load_state_dict(read_tree(tmp_path / "state"))
    np.testing.assert_equal(second.state_dict(), first.state_dict())

    sampler.begin_step()
    (batch,) = second.step(sampler)
    assert fresh.on_policy and not batch.on_policy
    assert len(batch.samples) == 8 * (4 + sampler.metrics["replayed_groups"]) > 32
    assert [each.exchange for each in batch.samples[:8]] == [r.exchange for r in best.rollouts]

    Learner(actor.policy, Training(learning_rate=1e-2)).update(batch)
    sampler.begin_step()
    (batch,) = second.step(sampler)
    assert sampler.metrics["scanned_groups"] > sampler.metrics["replayed_groups"] == 0
    assert batch.on_policy


def test_fresh_groups_keep_the_engines_logprobs_so_that_a_stale_engine_shows():
    toy = Toy(max_tokens=4)
    toy.engine.temperature = 2.0
    (batch,) = toy.step(toy.method("headroom_drift", prompts=2, group_size=8))
    assert any(group.mixed for group in toy.sampler.groups)
    sampled = [each.logprobs for group in toy.sampler.groups for each in group.rollouts]
    assert [sample.logprob_T.tolist() for sample in batch.samples] == sampled
