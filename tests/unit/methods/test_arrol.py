import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from support.models import Toy, builtin_actor, make_method
from support.scripted import LENGTH, Scripted

from pair.core.storage.trees import read_tree, write_tree
from pair.errors import UserError
from pair.methods.arrol import ArrolSettings, QualityHead, calibrate, survival_chances
from pair.study.config.load import load_study


def rollouts_of(sampler):
    return [rollout for group in sampler.groups for rollout in group.rollouts]


def test_the_head_trains_as_torch_would_train_it():
    draws = np.random.default_rng(0)
    head = QualityHead.untrained(6, draws)
    weights = [torch.tensor(each, requires_grad=True) for each in head.weights]
    optimizer = torch.optim.Adam(weights, 1e-3)
    for _ in range(20):
        state_RH, success_R = draws.normal(size=(10, 6)), draws.random(10)
        head.descend(state_RH, success_R)
        logit_R = (torch.tensor(state_RH) @ weights[0] + weights[1]).relu() @ weights[2]
        optimizer.zero_grad()
        torch.nn.BCEWithLogitsLoss()(logit_R + weights[3], torch.tensor(success_R)).backward()
        optimizer.step()
    for own, expected in zip(head.weights, weights, strict=True):
        np.testing.assert_allclose(own, expected.detach(), atol=1e-9)


def test_calibration_is_bayes_rule_on_smoothed_counts():
    # The right rollouts have the likelihoods (1/4, 3/4), the wrong ones (3/5, 2/5).
    past_R, success_R = np.array([0.1, 0.4, 0.6, 0.7, 1.0]), np.array([0.0, 0, 0, 1, 1])
    found_R = calibrate(np.array([0.0, 1.0]), past_R, success_R, 2)
    assert found_R == pytest.approx([0.1 / (0.1 + 0.36), 0.3 / (0.3 + 0.24)])


def test_calibration_recovers_the_true_chance_of_a_distorted_score():
    draws = np.random.default_rng(0)
    past_R, score_R = draws.random(200_000), np.linspace(0.05, 0.95, 10)
    success_R = (draws.random(len(past_R)) < past_R**3).astype(float)
    assert calibrate(score_R, past_R, success_R, 128) == pytest.approx(score_R**3, abs=0.04)


@pytest.mark.parametrize("fraction", [0.15, 0.5, 0.85])
@pytest.mark.parametrize("weight", [0.5, 5])
def test_survival_chances_are_the_formulas(fraction, weight):
    tilt_R = weight * (0.5 - np.random.default_rng(0).beta(0.5, 1, 50))
    shift = brentq(lambda x: (fraction + x + tilt_R).clip(0.1, 0.9).mean() - fraction, -9, 9)
    expected_R = (fraction + shift + tilt_R).clip(0.1, 0.9)
    assert survival_chances(tilt_R, fraction) == pytest.approx(expected_R)


@pytest.mark.parametrize("settings", [{}, {"warmup_steps": 0, "fraction": 1.0}])
def test_without_pruning_it_is_grpo(settings):
    def advantages(name, **settings):
        toy = Toy()
        (batch,) = toy.step(toy.method(name, group_size=8, **settings))
        return [list(sample.advantage_T / batch.denominator) for sample in batch.samples]

    assert advantages("arrol", **settings) == advantages("grpo")


def balance(rate, **settings):
    """The mean of p(1 − p) over the groups of survivors, once the head has learnt."""
    policy = Scripted([rate] * 8)
    method = policy.method("arrol", prompts=8, warmup_steps=10, **settings)
    assert policy.mean_metric(method, "pruned", 10) == 0
    return policy.mean_metric(method, "balance", 25)


def test_the_papers_rule_balances_easy_groups_and_the_group_rule_balances_both():
    uniform = 0.8 * 0.2 * 7 / 8
    assert balance(0.8, balance_weight=0) == pytest.approx(uniform, abs=0.015)
    assert balance(0.8) > uniform + 0.02
    assert balance(0.2) < uniform - 0.02
    assert min(balance(rate, steer="group") for rate in (0.2, 0.8)) > uniform + 0.02


def test_the_cost_is_the_manuals_and_weights_recover_the_pass_rate():
    policy, right = Scripted([0.7] * 8), []
    method = policy.method("arrol", prompts=8, warmup_steps=4, fraction=0.4)
    for _ in range(40):
        policy.step(method)
        right += [each.correct / each.inclusion_probability for each in rollouts_of(policy.sampler)]
    share = policy.sampler.ledger.generated_tokens / (40 * 8 * 16 * LENGTH)
    assert share == pytest.approx(0.1 + 0.9 * (1 / 8 + 0.4 * 7 / 8), abs=0.015)
    assert np.mean(right) == pytest.approx(0.7, abs=0.04)
    assert [len(column) for column in method.window] == [1024] * 3


def test_a_step_with_no_survivor_trains_on_nothing():
    policy = Scripted([0.5])
    (batch,) = policy.step(policy.method("arrol", warmup_steps=0, fraction=1e-9))
    assert not batch.samples
    assert policy.sampler.metrics == {"pruned": 64, "balance": 0}


def test_real_rollouts_are_pruned_unevenly_after_a_save_and_load(tmp_path):
    _, sampler, context = builtin_actor(pool=8)
    first, second = (make_method("arrol", context, group_size=8, warmup_steps=3) for _ in range(2))
    for _ in range(3):
        sampler.begin_step()
        first.step(sampler)
    assert first.health_warnings([{}] * 3) and not first.health_warnings([{}] * 4)
    write_tree(tmp_path / "state", first.state_dict())
    second.load_state_dict(read_tree(tmp_path / "state"))

    before = sampler.ledger.generated_tokens
    sampler.begin_step()
    (batch,) = second.step(sampler)
    rollouts = rollouts_of(sampler)
    pruned = [each for each in rollouts if not each.finished]
    assert 0 < len(pruned) == 32 - len(batch.samples)
    assert {(len(each.tokens), each.grade) for each in pruned} == {(second.prefix_tokens, None)}
    chance_R = np.array([each.inclusion_probability for each in rollouts])
    assert chance_R.mean() == pytest.approx(0.5) and np.ptp(chance_R) > 0.02
    assert sampler.ledger.generated_tokens - before == sum(len(each.tokens) for each in rollouts)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("prefix_tokens", 0),
        ("fraction", 0),
        ("fraction", 1.1),
        ("balance_weight", -1),
        ("warmup_steps", -1),
        ("bins", 0),
    ],
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        ArrolSettings(**{key: value})


def test_a_prefix_beyond_the_cap_is_refused_with_the_study():
    with pytest.raises(UserError, match=r"arms\.arrol\.prefix_tokens .* must be below"):
        load_study({"arms": {"arrol": {"prefix_tokens": 10**6}}})
