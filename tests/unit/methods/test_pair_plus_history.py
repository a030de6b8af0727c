"""PAIR+'s forecast for each prompt, and its choice among prompts."""

import numpy as np
import pytest
from support.models import Toy, toy_prompts

from pair.core.problems import Grade
from pair.core.rollouts import Group, Rollout
from pair.methods.pair_plus.history import RewardHistory, probabilities, systematic_sample

PROMPTS = toy_prompts(128)


def visit(history, rate_P, draws):
    """One rollout of each prompt, and the forecasts that were made for them."""
    groups = [
        Group(prompt, [Rollout(prompt, 0, grade=Grade(float(draws.random() < rate), "wrong", 0))])
        for prompt, rate in zip(PROMPTS, rate_P, strict=True)
    ]
    return history.forecast_then_learn(groups)


def error_after(visits, rate_P, history, draws):
    for _ in range(visits):
        forecast_P = visit(history, rate_P, draws)
    return np.mean((forecast_P - rate_P) ** 2)


@pytest.mark.parametrize("seed", range(3))
def test_it_learns_pass_rates_and_follows_them_when_they_change(seed):
    draws, history = np.random.default_rng(seed), RewardHistory()
    rate_P = draws.beta(0.25, 0.25, len(PROMPTS))
    assert error_after(8, rate_P, history, draws) < 0.25 * rate_P.var()
    assert error_after(8, 1 - rate_P, history, draws) < 0.4 * rate_P.var()


@pytest.mark.parametrize("seed", range(3))
def test_it_does_not_trust_the_records_of_prompts_that_are_all_alike(seed):
    # The plain mean of seven earlier rewards would have a squared error of 0.034.
    rate_P = np.full(len(PROMPTS), 0.4)
    assert error_after(8, rate_P, RewardHistory(), np.random.default_rng(seed)) < 0.004


@pytest.mark.parametrize("seed", range(5))
def test_each_candidate_is_drawn_with_its_logged_probability(seed):
    draws = np.random.default_rng(seed)
    count = int(draws.integers(1, 12))
    probability_C = probabilities(draws.beta(0.3, 0.3, count * draws.integers(2, 5)), count)
    drawn_C = np.zeros(len(probability_C))
    for offset in np.arange(1000) / 1000:
        places = systematic_sample(probability_C, offset)
        assert len(set(places)) == count
        drawn_C[places] += 1 / 1000
    np.testing.assert_allclose(drawn_C, probability_C, atol=0.002)


def test_probabilities_follow_the_standard_deviation_of_the_reward():
    # The standard deviations are 0.5, 0.4, 0.3 and 0.3.
    found_C = probabilities(np.array([0.5, 0.2, 0.9, 0.1]), 2)
    np.testing.assert_allclose(found_C, np.array([0.5, 0.4, 0.3, 0.3]) * 2 / 1.5)


def test_unseen_prompts_are_forecast_at_the_mean_although_whole_groups_taught_it():
    draws, history = np.random.default_rng(0), RewardHistory()

    def group_of_eight(prompt, rate):
        grades = [Grade(float(each < rate), "wrong", 0) for each in draws.random(8)]
        return Group(prompt, [Rollout(prompt, 0, grade=grade) for grade in grades])

    for start in range(0, 112, 16):
        rates = draws.permutation(np.linspace(0, 1, 16))
        history.forecast_then_learn(list(map(group_of_eight, PROMPTS[start:], rates)))
    assert history.forecast([Group(PROMPTS[-1])]).item() == pytest.approx(0.5, abs=0.1)


def test_a_pool_smaller_than_the_candidates_is_covered_evenly():
    toy = Toy(max_tokens=2, pool=8)
    toy.step(toy.method("pair_plus", prompts=1, group_size=8, history=True, candidates=2))
    sampled = [group.prompt.id for group in toy.sampler.groups if group.rollouts]
    assert sorted(sampled) == [prompt.id for prompt in toy.prompts]


def test_a_step_spends_most_of_its_rollouts_on_the_prompts_in_doubt():
    class HalfAreHopeless:
        def grade(self, problems, texts):
            return [
                Grade(float(problem.features[0] % 2 and text[0] >= "g"), "wrong", 0)
                for problem, text in zip(problems, texts, strict=True)
            ]

    toy = Toy(HalfAreHopeless(), max_tokens=2, pool=64)
    method = toy.method("pair_plus", prompts=4, group_size=8, history=True, candidates=2)
    in_doubt = []
    for _ in range(30):
        toy.step(method)
        sampled = [group for group in toy.sampler.groups if group.rollouts]
        assert (len(sampled), len(toy.sampler.groups)) == (32, 64)
        in_doubt.append(np.mean([group.prompt.problem.features[0] % 2 for group in sampled]))
    assert np.mean(in_doubt[-10:]) > 0.6
