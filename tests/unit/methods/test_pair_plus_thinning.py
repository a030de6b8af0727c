"""PAIR+ reads its states from the decoder, and trains on a weighted part of its tokens."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from support.models import Toy, flat_gradient, tiny_model
from support.tools import toy_with_tools

from pair.backends.training.learner import Learner
from pair.core.engine import TokenSequence
from pair.core.settings import Training
from pair.methods.base import Minibatch, Sample, with_signal
from pair.methods.pair_plus import thinning
from pair.methods.pair_plus.regression import MOST_EXAMPLES, Regression


def random_samples(seed, count=4, longest=6):
    draws = np.random.default_rng(seed)
    return [
        Sample(
            TokenSequence((1, 2, 3), [1] * length),
            draws.normal(size=length) * draws.random(length) ** 4,
            np.log(draws.random(length).round(1).clip(0.1)),
        )
        for length in draws.integers(1, longest, count)
    ]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_the_mean_over_the_draw_is_each_tokens_own_advantage(seed):
    samples = random_samples(seed)
    edges = np.unique([0, 1, *np.concatenate(thinning.chances(samples))])
    total = 0
    for middle, width in zip((edges[1:] + edges[:-1]) / 2, np.diff(edges), strict=True):
        draws = SimpleNamespace(random=lambda count, at=middle: np.full(count, at))
        thinned = thinning.thinned(samples, draws)
        total += width * np.concatenate([each.advantage_T for each in thinned])
        for each in thinned:
            assert sorted(each.advantage_T == 0) == list(each.advantage_T == 0)
    np.testing.assert_allclose(total, np.concatenate([each.advantage_T for each in samples]))


@pytest.mark.parametrize("seed", range(3))
def test_no_other_falling_chances_give_less_noise_for_their_cost(seed):
    samples = random_samples(seed)
    noise_N = np.concatenate([(e.advantage_T * np.expm1(e.logprob_T)) ** 2 for e in samples])
    is_first_N = np.concatenate([np.arange(len(each.logprob_T)) == 0 for each in samples])
    cost_N = np.where(is_first_N, 3.0, 1.0)

    def price(chance_N):
        spent = cost_N.sum() + thinning.UPDATE_COST * cost_N @ chance_N
        return np.log((noise_N / chance_N).sum() * spent)

    best = minimize(
        price,
        np.ones(len(cost_N)),
        bounds=[(thinning.LEAST_CHANCE, 1)] * len(cost_N),
        constraints={"type": "ineq", "fun": lambda chance_N: -np.diff(chance_N)[~is_first_N[1:]]},
    )
    found = price(np.concatenate(thinning.chances(samples)))
    assert found == pytest.approx(best.fun, abs=0.005)
    assert found < price(np.ones(len(cost_N))) - 0.1


def test_tokens_after_the_last_advantage_are_not_read_and_the_gradient_is_the_same():
    toy = toy_with_tools(model=tiny_model())
    whole = TokenSequence((1, 2), [1, 0, ~2, ~0, 3, 4, 0])
    sample = Sample(whole, np.array([0, 1, 2, 0, 0.0]), np.zeros(5))
    minibatch = Minibatch([sample, replace(sample, advantage_T=np.zeros(5))], 1.0)
    trained, *_ = Learner(toy.policy, Training()).backward(minibatch)
    assert trained == [TokenSequence((1, 2), [1, 0, ~2, ~0, 3])]
    found = flat_gradient(toy.model)
    logprob_T = toy.policy([whole])
    (-logprob_T[1] - 2 * logprob_T[2]).backward()
    np.testing.assert_allclose(found, flat_gradient(toy.model), atol=1e-5)
    assert with_signal(replace(minibatch, on_policy=False))[0].exchange == whole


def test_it_thins_only_where_that_saves_a_pass():
    def dropped(context_changes=None, **given):
        toy = Toy(max_tokens=24)
        toy.context = replace(toy.context, **context_changes or {})
        method = toy.method("pair_plus", **given)
        (minibatch,) = [toy.step(method) for _ in range(2)][-1]
        return sum((each.advantage_T == 0).sum() for each in minibatch.samples)

    unthinned = dropped(thinning=False)
    assert dropped() > unthinned
    assert dropped({"trains_every_token": True}) == unthinned
    assert dropped(baseline="constant") == 0


@pytest.mark.parametrize("make", [Toy, toy_with_tools])
@pytest.mark.parametrize("architecture", ["qwen3", "gemma2"])
def test_the_decoders_statistics_are_the_scorers_and_cost_no_pass(make, architecture):
    toy = make(model=tiny_model(architecture), temperature=0.8)
    sampler = toy.sampler
    sampler.begin_step()
    groups = sampler.take(3)
    early = sampler.start(groups[:1], 1)
    sampler.extend(early, 1)
    sampler.keep_token_stats()
    rollouts = early + sampler.start(groups, 6)
    sampler.extend(rollouts, 3)
    sampler.extend(rollouts)
    exchanges = [each.exchange for each in rollouts]
    for found, expected in zip(
        sampler.read(exchanges), sampler._scorer.token_stats(exchanges), strict=True
    ):
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-4)
    assert sampler.ledger.scored_tokens == len(early[0].tokens)


def test_a_few_of_a_long_responses_tokens_give_the_fit_of_them_all():
    draws, length = np.random.default_rng(0), 20 * MOST_EXAMPLES
    feature_RTF = draws.normal(size=(100, length, 2))
    weight_RT = draws.random((100, length)) ** 8 * np.exp(feature_RTF[..., 0])
    # No line fits this, so the best one depends on the weights.
    target_RT = feature_RTF[..., 0] ** 2 - feature_RTF[..., 1]
    regression = Regression()
    regression.add(zip(feature_RTF, weight_RT, target_RT, strict=True))
    root_N1 = np.sqrt(weight_RT).reshape(-1, 1)
    design = np.column_stack([np.ones(weight_RT.size), feature_RTF.reshape(-1, 2)])
    expected, *_ = np.linalg.lstsq(root_N1 * design, root_N1[:, 0] * target_RT.ravel())
    intercept, slope_F = regression.coefficients(2, ridge=0)
    np.testing.assert_allclose([intercept, *slope_F], expected, atol=0.06)
    assert regression.moments[0, 0] == pytest.approx(weight_RT.sum())
