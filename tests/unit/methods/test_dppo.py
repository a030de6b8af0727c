from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from support.models import RuleGrader, Toy, builtin_actor, make_method, toy_prompts

from pair.core.problems import Grade
from pair.core.rollouts import Group, Rollout
from pair.errors import UserError
from pair.methods.base import Context
from pair.methods.dppo import DppoSettings, prompt_chances, prune, rollout_chances
from pair.methods.losses import Credit, Loss

REWARDS = [(1, 0, 0), (1, 1, 0)]


def test_vector_for_rollouts():
    advantage_R = Loss("standardised").advantages(np.array([1.0, 0, 0, 0]))
    chance_R = rollout_chances(advantage_R, 0.5)
    assert chance_R.tolist() == [1, 0.5, 0.5, 0.5]
    credit = prune(Credit("abcd", advantage_R, 4), np.array([1, 1, 0, 0]) / chance_R)
    assert credit.rollouts == ["a", "b"] and credit.group_size == 4
    assert credit.advantage_R == pytest.approx([1.5, -1], abs=1e-5)
    assert credit.weight_R.tolist() == [1, 2]


def test_vector_for_prompts():
    assert (1 / prompt_chances(np.array([0.75, 0, 0.87, 0.5]), 0.5)).tolist() == [1, 2, 1, 2]


def test_unseen_prompts_are_never_skipped():
    assert prompt_chances(np.array([np.nan, 0.9, np.nan, 0.1]), 0.5).tolist() == [1, 1, 1, 0.5]
    assert prompt_chances(np.array([np.nan, 0.0]), 0.5).tolist() == [1, 1]


class Scripted:
    """A sampler with fixed rewards, whose random draws are given."""

    max_tokens = 8

    def __init__(self, **draws):
        self.draws = draws

    def take(self, count):
        return [Group(prompt) for prompt in toy_prompts(count)]

    def random(self, purpose):
        return SimpleNamespace(
            permutation=np.arange, random=lambda shape: np.reshape(self.draws[purpose], shape)
        )

    def sample(self, groups, counts):
        for q, (group, count) in enumerate(zip(groups, np.broadcast_to(counts, 2), strict=True)):
            for i, reward in enumerate(REWARDS[q][:count]):
                tokens, grade = [3 * q + i] * (i + 1), Grade(reward, "correct", reward)
                group.rollouts.append(Rollout(group.prompt, 0, tokens, grade=grade))

    def log(self, **metrics):
        pass


def coefficients(minibatches):
    """What multiplies each rollout's score, and each rollout's KL term."""
    (minibatch,) = minibatches
    result = np.zeros((6, 2))
    for sample in minibatch.samples:
        result[sample.exchange.response[0]] = sample.advantage_T[0], sample.weight
    return result / minibatch.denominator


@pytest.mark.parametrize("loss", ["native", "pair"])
def test_the_mean_over_all_draws_is_the_full_update(loss):
    context, sizes = Context(0, 8, toy_prompts(2)), {"prompts": 2, "group_size": 3, "loss": loss}
    full = coefficients(make_method("grpo", context, **sizes).step(Scripted()))
    method = make_method("dppo", context, skip_rate=0.7, drop_rate=0.4, **sizes)
    rates = np.array([0.7] * 2 + [0.4] * 6)
    mean, outcomes = np.zeros_like(full), set()
    for high in map(np.array, product([False, True], repeat=8)):
        method.load_state_dict({"scores": {"toy-0": 0.1, "toy-1": 0.9}})
        draws = 0.999 * high
        update = coefficients(method.step(Scripted(skip=draws[:2], drop=draws[2:])))
        mean += np.where(high, rates, 1 - rates).prod() * update
        outcomes.add(update.tobytes())
    assert len(outcomes) == 5 * 4
    assert mean == pytest.approx(full, abs=1e-12)


def test_a_step_with_no_survivor_still_counts_its_prompts():
    toy = Toy(RuleGrader(lambda text: False), pool=2)
    method = toy.method("dppo", prompts=4, group_size=4, skip_rate=0.9999, drop_rate=0.9999)
    for skipped in 0, 2:
        (minibatch,) = toy.step(method)
        assert not minibatch.samples and minibatch.denominator == 4
        assert toy.sampler.metrics["skipped_prompts"] == skipped


@pytest.mark.parametrize("key", ["skip_rate", "drop_rate"])
@pytest.mark.parametrize("rate", [-0.1, 1.0, float("nan")])
def test_rejected_rates(key, rate):
    with pytest.raises(UserError, match=f"^{key} "):
        DppoSettings(**{key: rate})


def test_a_real_run_skips_weak_prompts_and_drops_weak_rollouts():
    _, sampler, context = builtin_actor(pool=4)
    method = make_method("dppo", context, group_size=8)
    skipped = dropped = 0
    for _ in range(5):
        scores = method.state_dict()["scores"]
        sampler.begin_step()
        (minibatch,) = method.step(sampler)
        for group in sampler.groups:
            if not group.rollouts:
                skipped += 1
                assert scores[group.prompt.id] <= np.median(list(scores.values())) + 1e-9
                continue
            left_out = [each for each in group.rollouts if not each.notes["weight"]]
            dropped += len(left_out)
            assert all((group.reward_R == each.reward).sum() >= 4 for each in left_out)
        generated = sum(len(group.rollouts) for group in sampler.groups)
        assert len(minibatch.samples) == generated - sampler.metrics["dropped_rollouts"]
    assert skipped and dropped
