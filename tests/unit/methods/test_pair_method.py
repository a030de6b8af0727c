"""PAIR as it runs: its draws, heads, monitor and switches."""

import numpy as np
import pytest
import torch
from support.models import RuleGrader, Toy
from support.pair_method import logged, pretrained

from pair.core.rollouts import Group, Rollout
from pair.estimator import pair_advantages
from pair.methods.pair.candidates import CandidateOutcome, Forecast
from pair.methods.pair.heads import Examples, Heads, head_loss, pretrain_heads
from pair.methods.pair.method import Pair
from pair.methods.pair.monitor import Monitor, inspect_scores
from pair.methods.pair.settings import PairSettings


def test_v3_head_loss():
    done = np.array([True, True, False, True])
    examples = Examples(
        np.zeros((4, 1)),
        np.array([1, 0, 1, 0]),
        np.array([500, 700, np.nan, 1600]),
        1 / np.array([0.8, 0.5, 0.4, 1]),
        np.zeros(4, bool),
    )[done]
    correct, cost = torch.tensor([[0.9, 0.6, 0.3, 0.1], [400, 800, 1200, 1600]])[:, done]
    terms = [term.item() for term in head_loss(correct, cost.log(), examples, 4)]
    assert terms == pytest.approx([0.185625, 0.0244756], abs=1e-6)


def test_the_update_uses_the_logged_probabilities_and_counts_every_candidate():
    toy = Toy()
    (minibatch,) = toy.step(pretrained(toy, prompts=3, group_size=8))
    probability_PR, expected = logged(toy, "probability"), []
    assert len(np.unique(probability_PR.round(3))) > 5
    for group, probability_R in zip(toy.sampler.groups, probability_PR, strict=True):
        done = [each.finished for each in group.rollouts]
        rewards = [each.grade and each.reward for each in group.rollouts]
        expected += list(pair_advantages(rewards, probability_R, done)[done] / 8)
    assert 0 < len(expected) < 24
    assert [sample.advantage_T[0] for sample in minibatch.samples] == pytest.approx(expected)
    assert minibatch.denominator == 3 * 12
    cost_PR = logged(toy, "predicted_cost")
    np.testing.assert_allclose((cost_PR * probability_PR).sum(1), 0.5 * cost_PR.sum(1))


def test_rollouts_are_finished_at_their_logged_rate():
    toy = Toy()
    toy.step(pretrained(toy, prompts=150))
    probability = logged(toy, "probability").ravel()
    done = np.array([each.finished for group in toy.sampler.groups for each in group.rollouts])
    for part in np.array_split(probability.argsort(), 3):
        spread = np.sqrt((probability[part] * (1 - probability[part])).sum())
        assert abs(done[part].sum() - probability[part].sum()) < 4 * spread


def test_pretraining_keeps_within_its_budget_and_learns_from_both_kinds_of_state():
    sampler = Toy(budget=6000).sampler
    heads = pretrain_heads(sampler, 1, seed=0)
    assert 5900 < sampler.ledger.generated_tokens <= 6000

    fresh = Toy(seed=5).sampler
    groups = fresh.take(8)
    rollouts = fresh.start(groups, 40)
    fresh.extend(rollouts, 1)
    paused = [each for each in rollouts if not each.finished]
    correct_R, cost_R = heads.predict(np.array([each.state_H for each in paused]))
    fresh.extend(rollouts)
    fresh.grade(rollouts)
    reward_R = np.array([each.reward for each in paused])
    assert np.mean((correct_R - reward_R) ** 2) < 0.5 * reward_R.var()
    assert cost_R.mean() == pytest.approx(
        np.mean([len(each.tokens) - 1 for each in paused]), rel=0.1
    )
    correct_P, _ = heads.predict(fresh.prompt_states(groups), prompt_only=True)
    assert np.corrcoef(correct_P, [group.reward_R.mean() for group in groups])[0, 1] > 0.7
    assert pretrain_heads(Toy(budget=11).sampler, 1, seed=0) is None


def test_a_non_finite_prediction_gives_uniform_probabilities():
    toy = Toy()
    method = pretrained(toy)
    method.heads.output.bias.data[:] = torch.nan
    toy.step(method)
    assert toy.sampler.metrics["design_failed"]
    assert set(logged(toy, "probability").flat) <= {0.5, 1.0}


def test_the_head_is_measured_against_the_running_mean_of_earlier_rewards():
    def watch(reward):
        ones, reward = np.ones((1, 4)), np.array([reward])
        predicted = Forecast(ones > 0, np.zeros((4, 1)), ones, 0.1 + 0.8 * reward, 10 * ones)
        seen = CandidateOutcome(ones, ones > 0, reward, 10 * ones, reward)
        return monitor.watch(predicted, seen, 20)

    monitor = Monitor()
    assert "head_skill" not in watch([1.0, 0, 1, 0])
    assert watch([1.0, 1, 1, 1])["head_skill"] == pytest.approx(1 - 0.1**2 / 0.5**2)
    assert watch([0.0, 0, 0, 0])["constant_brier"] == pytest.approx(0.55**2)


def test_the_monitors_bias_and_drift_on_v1():
    class Scores:
        def sketch(self, exchanges):
            return np.array([[1.0, 0], [0, 1], [-1, 2]])

    prompt, done = Toy().prompts[0], [True, True, False, True]
    group = Group(prompt, [Rollout(prompt, 0, ending="eos" if each else None) for each in done])
    probability, reward = np.array([[0.8, 0.5, 0.4, 1]]), np.array([[1, 0, np.nan, 0]])
    metrics = inspect_scores(
        Scores(), [group], CandidateOutcome(probability, np.array([done]), reward, None, reward)
    )
    # The unweighted sum is (h_12 + h_14) / 6 = (1/4, -1/4), and ĝ is (5/12, -5/12).
    assert metrics["bias_estimate"] == pytest.approx(np.sqrt(2) / 6)
    assert metrics["direction_drift"] == pytest.approx(0, abs=1e-12)


def test_the_switches_act_and_mark_a_run_approximate():
    def advantages(**settings):
        toy = Toy(RuleGrader())
        minibatches = toy.step(toy.method("pair", **settings))
        assert Pair.is_approximate(PairSettings(**settings)) == bool(settings)
        return minibatches, np.array([s.advantage_T[0] for m in minibatches for s in m.samples])

    _, exact = advantages()
    _, capped = advantages(max_pair_weight=2.0)
    _, standardised = advantages(standardise=True)
    assert np.abs(capped).sum() < 0.7 * np.abs(exact).sum()
    assert np.abs(standardised).sum() > 1.5 * np.abs(exact).sum()
    (first, second), _ = advantages(clip_low=0.2, clip_high=0.3, updates=2)
    assert (first.on_policy, second.on_policy, second.clip) == (True, False, (0.8, 1.3))


def test_the_heads_state_is_a_copy():
    heads = Heads(3, seed=0)
    state = heads.state_dict()
    heads.update(Examples(np.eye(3), np.ones(3), np.ones(3) * 4, np.ones(3), np.zeros(3, bool)), 3)
    assert Heads.from_state(state).predict(np.eye(3))[0] == pytest.approx(0.5)
