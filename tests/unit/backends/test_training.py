"""The loop, the loss and the ledger."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from support.models import (
    RuleGrader,
    Toy,
    flat_gradient,
    reference_logprobs,
)

from pair.backends.training.health import health_warnings
from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.settings import Training
from pair.errors import UserError
from pair.methods.base import Minibatch
from pair.methods.losses import Loss


def gradient(toy, minibatch):
    Learner(toy.policy, Training()).backward(minibatch)
    return flat_gradient(toy.model)


def run(toy, method, learning_rate=1e-3):
    learner = Learner(toy.policy, Training(learning_rate=learning_rate))
    return list(train(method, toy.sampler, toy.engine, learner))


def assert_same(first, second):
    assert second.norm() > 0
    assert (first - second).norm() < 1e-4 * second.norm()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("standardised", [1.5, -0.5, -0.5, -0.5]),
        ("rloo", [1, -1 / 3, -1 / 3, -1 / 3]),
        ("centred", [0.75, -0.25, -0.25, -0.25]),
    ],
)
def test_advantage_rules(rule, expected):
    loss = Loss(rule)
    np.testing.assert_allclose(loss.advantages(np.array([1.0, 0, 0, 0])), expected, atol=1e-5)
    assert not loss.advantages(np.full(3, 0.1)).any()
    assert not loss.advantages(np.ones(1)).any()


@pytest.mark.parametrize("name", ["grpo", "rloo"])
def test_the_gradient_is_the_papers_formula(name):
    toy = Toy(temperature=0.7)
    (minibatch,) = toy.step(toy.method(name, prompts=3, group_size=5))
    loss = 0
    for group in toy.sampler.groups:
        rewards = group.reward_R
        for index, rollout in enumerate(group.rollouts):
            logprob_T = reference_logprobs(toy.model, *rollout.exchange, 0.7)
            if name == "grpo":
                advantage = (rewards[index] - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)
                loss -= advantage * logprob_T.mean() / 15
            else:
                advantage = rewards[index] - np.delete(rewards, index).mean()
                loss -= advantage * logprob_T.sum() / (15 * toy.sampler.max_tokens)
    loss.backward()
    expected = flat_gradient(toy.model)
    assert_same(gradient(toy, minibatch), expected)


def test_pair_that_finishes_everything_gives_rloos_gradient():
    gradients = []
    for name, settings in (("pair", {"fraction": 1, "warmup_steps": 0}), ("rloo", {})):
        toy = Toy()
        (minibatch,) = toy.step(toy.method(name, **settings))
        gradients.append(gradient(toy, minibatch))
    assert_same(*gradients)


@pytest.mark.parametrize("aggregation", ["rollout_mean", "token_mean", "sequence_sum"])
@pytest.mark.parametrize("packs", [True, False])
def test_the_gradient_does_not_depend_on_micro_batch_size(aggregation, packs):
    toy = Toy()
    (minibatch,) = toy.step(toy.method("grpo", aggregation=aggregation, group_size=6))
    assert len({len(sample.advantage_T) for sample in minibatch.samples}) > 2
    whole = gradient(toy, minibatch)
    toy.policy.packs = packs
    for toy.policy.micro_batch_tokens in (1, 50):
        assert_same(gradient(toy, minibatch), whole)


def test_clipping_stops_the_tokens_that_moved_too_far_in_their_favoured_direction():
    toy = Toy()
    (minibatch,) = toy.step(toy.method("grpo"))
    # Every ratio becomes 1.5: gains are clipped, and losses are not.
    older = [replace(each, logprob_T=each.logprob_T - math.log(1.5)) for each in minibatch.samples]
    losses = [each for each in minibatch.samples if each.advantage_T[0] < 0]
    assert_same(
        gradient(toy, Minibatch(older, 4, clip=(0.8, 1.2), on_policy=False)),
        1.5 * gradient(toy, Minibatch(losses, 4)),
    )


@pytest.mark.parametrize("name", ["pair", "grpo"])
def test_sampler_and_trainer_agree_at_another_temperature_as_the_weights_move(name):
    toy = Toy(temperature=0.7, budget=3000)
    gaps = [row["logprob_gap"] for row in run(toy, toy.method(name))]
    assert len(gaps) > 3
    assert max(gap for gap in gaps if gap is not None) < 1e-5


@pytest.mark.parametrize("name", ["pair", "grpo"])
def test_the_ledger_counts_what_the_model_sampled_and_the_run_ends_at_its_budget(name):
    toy = Toy(budget=2500)
    sampled = []
    # The engine asks for one row of logits for each token that it samples.
    toy.model.lm_head.register_forward_hook(
        lambda _, inputs, logits: sampled.append(len(logits) * torch.is_inference_mode_enabled())
    )
    rows = run(toy, toy.method(name))
    assert rows[-1]["generated_tokens"] == sum(sampled)
    assert rows[-2]["generated_tokens"] < 2500 <= rows[-1]["generated_tokens"]


@pytest.mark.parametrize("name", ["pair", "grpo"])
def test_zero_rewards_end_at_the_budget_with_a_warning_and_no_nan(name):
    toy = Toy(RuleGrader(lambda text: 0), budget=6000)
    before = [weight.clone() for weight in toy.model.parameters()]
    method = toy.method(name)
    rows = run(toy, method)
    assert all(value is None or math.isfinite(value) for row in rows for value in row.values())
    assert "Every reward was zero" in health_warnings(rows, method)[0]
    assert all(map(torch.equal, before, toy.model.parameters()))


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("poisoned", [[0], [10, 20]])
def test_a_rare_non_finite_gradient_is_skipped_and_a_frequent_one_stops_the_run(poison, poisoned):
    toy, rows = Toy(), []
    toy.model.lm_head.weight.register_hook(
        lambda gradient: gradient * (poison if len(rows) in poisoned else 1)
    )
    method = toy.method("grpo", prompts=2)
    steps = train(method, toy.sampler, toy.engine, Learner(toy.policy, Training()))
    with pytest.raises(UserError, match="gradient is not finite"):
        for row in islice(steps, 30):
            rows.append(row)
    assert [row["skipped_updates"] for row in rows] == [n == 10 for n in range(poisoned[-1])]
    assert all(weight.isfinite().all() for weight in toy.model.parameters())
    assert not rows or "1 updates were skipped" in " ".join(health_warnings(rows, method))


def test_only_the_method_reads_warnings_from_its_own_columns():
    toy, sound = Toy(), {"reward": 0.5, "signal": 1}
    rows = [sound] * 17 + [sound | {"fallback": 1}, sound | {"design_failed": 1}]
    rows.append(sound | {"fallback": 1, "design_failed": 1})
    assert health_warnings(rows, toy.method("grpo")) == []
    assert health_warnings(rows, toy.method("pair")) == [
        "2 of 20 steps fell back to uniform probabilities."
    ]


def test_an_unfinished_rollout_has_no_reward():
    sampler = Toy().sampler
    rollouts = sampler.start(sampler.take(2), 4)
    sampler.extend(rollouts, 1)
    sampler.grade(rollouts)
    with pytest.raises(RuntimeError, match="no reward"):
        _ = next(rollout for rollout in rollouts if not rollout.finished).reward


def test_prompt_order_covers_each_epoch_and_ignores_batch_size():
    def order(seed, sizes):
        sampler = Toy(seed=seed).sampler
        return [group.prompt.id for size in sizes for group in sampler.take(size)]

    ids = order(0, [16])
    assert ids == order(0, [3, 6, 7]) != order(1, [16])
    assert len(set(ids[:8])) == len(set(ids[8:])) == 8
    assert ids[:8] != ids[8:]


def test_only_a_budget_in_tokens_can_be_overshot():
    rows, method = [{"reward": 1, "signal": 1}] * 3, Toy().method("grpo")
    assert "overshooting" in health_warnings(rows, method)[0]
    assert health_warnings(rows, method, budget_steps=3) == []
