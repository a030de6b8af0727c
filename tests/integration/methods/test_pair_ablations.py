"""Each ablation changes the one thing that it names, on the shipped model with fitted heads."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from support.models import builtin_actor, make_method

from pair.methods.pair.heads import pretrain_heads
from pair.tasks.chains.problems import ChainGrader


@pytest.fixture(scope="module")
def first_step():
    actor, sampler, context = builtin_actor(budget=8000, seed=1)
    context = replace(context, heads=pretrain_heads(sampler, 8, seed=1).state_dict())

    def step(**settings):
        sampler = actor.sampler(context.pool, ChainGrader(), 10**6, seed=0)
        sampler.begin_step()
        (minibatch,) = make_method("pair", context, **settings).step(sampler)
        notes = {
            name: np.array([[each.notes[name] for each in g.rollouts] for g in sampler.groups])
            for name in ("probability", "predicted_cost", "predicted_correct")
        }
        return sampler.groups, minibatch, *notes.values()

    return step


def against_cost(probability_PR, cost_PR):
    centred = [each - each.mean(1, keepdims=True) for each in (probability_PR, cost_PR)]
    return np.corrcoef(*(each.ravel() for each in centred))[0, 1]


def test_the_design_prefers_cheap_suffixes_only_when_it_can_tell_them(first_step):
    assert against_cost(*first_step()[2:4]) < -0.8
    assert abs(against_cost(*first_step(shuffle=True)[2:4])) < 0.4
    _, _, probability_PR, _, _ = first_step(cost_head=False)
    np.testing.assert_allclose(probability_PR.mean(1), 0.5)
    assert (first_step(design="uniform")[2] == 0.5).all()


def test_pointwise_probabilities_follow_their_formula(first_step):
    _, _, probability_PR, cost_PR, correct_PR = first_step(design="pointwise")
    ratio_PR = probability_PR / np.sqrt(correct_PR * (1 - correct_PR) / cost_PR)
    for ratio_R, probability_R in zip(ratio_PR, probability_PR, strict=True):
        assert np.ptp(ratio_R[(probability_R > 0.1) & (probability_R < 1)]) < 1e-9


def test_self_normalised_weights_give_a_weighted_mean_of_the_finished_pairs(first_step):
    groups, minibatch, *_ = first_step(correction="self_normalised")
    expected = []
    for group in groups:
        done = [each for each in group.rollouts if each.finished]
        mix, total = dict.fromkeys(done, 0.0), 0.0
        for first, second in combinations(done, 2):
            weight = 1 / (first.inclusion_probability * second.inclusion_probability)
            mix[first] += weight * (first.reward - second.reward) / 2
            mix[second] -= weight * (first.reward - second.reward) / 2
            total += weight
        expected += [each / total for each in mix.values()]
    assert any(expected)
    np.testing.assert_allclose([each.advantage_T[0] for each in minibatch.samples], expected)


@pytest.mark.parametrize("correction", ["none", "marginal"])
def test_the_weight_ablations_follow_their_formulas(first_step, correction):
    groups, minibatch, *_ = first_step(correction=correction)
    expected = []
    for group in groups:
        done = [each for each in group.rollouts if each.finished]
        for each in done:
            contrast = each.reward - np.mean([other.reward for other in done if other is not each])
            count = len(done) if correction == "none" else 16 * each.notes["probability"]
            expected.append(contrast / count)
    np.testing.assert_allclose([each.advantage_T[0] for each in minibatch.samples], expected)
