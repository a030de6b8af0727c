from collections import Counter

import numpy as np
import pytest
import torch
from support.models import RuleGrader, Toy, reference_logprobs
from support.scripted import LENGTH, Scripted

from pair.errors import UserError
from pair.methods.spo import SpoSettings

ONE = {"prompts": 1, "group_size": 1}
FIXED = {"max_discount": 0.875}


def state_of(*values, extremes=(0.0, 1.0)):
    pairs = {str(place): [value, 8.0] for place, value in enumerate(values)}
    return {"values": pairs, "last": {}, "extremes": extremes}


def trained(policy):
    rollouts = (each for group in policy.sampler.groups for each in group.rollouts)
    return [each for each in rollouts if "baseline" in each.notes]


@pytest.mark.parametrize(
    ("probes", "alpha", "beta"), [(8, 8 * 8.5 / 9, 8 * 0.5 / 9), (0, 0.5, 0.5)]
)
def test_the_baseline_is_the_discounted_beta_posterior_of_earlier_rewards(probes, alpha, beta):
    policy = Scripted([1.0])
    method = policy.method("spo", probes=probes, **ONE, **FIXED)
    for reward in (1, 0, 0, 1, 0):
        policy.rates[0] = reward
        policy.step(method)
        (rollout,) = trained(policy)
        assert rollout.notes["baseline"] == pytest.approx(alpha / (alpha + beta))
        alpha, beta = 0.875 * alpha + reward, 0.875 * beta + 1 - reward


def test_advantages_are_standardised_over_the_batch_and_averaged_over_its_tokens():
    policy = Scripted([1.0, 1.0, 0.0])
    method = policy.method("spo", prompts=3, group_size=1, explore=1e9, **FIXED)
    method.load_state_dict(state_of(0.25, 0.75, 0.25))
    (batch,) = policy.step(method)
    found = {each.exchange.prompt[0]: each.advantage_T for each in batch.samples}
    # The rewards exceed the values by 0.75, 0.25 and −0.25: a mean of 0.25, a deviation of 0.5.
    expected = np.repeat([[1], [0], [-1]], LENGTH, axis=1)
    np.testing.assert_allclose([found[place] for place in range(3)], expected, atol=1e-5)
    assert (batch.denominator, batch.clip) == (3 * LENGTH, pytest.approx((0.8, 1.28)))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-4, 6)])
def test_prompts_are_drawn_by_the_spread_of_their_outcomes(low, high):
    policy, drawn = Scripted([0.5] * 4), Counter()
    method = policy.method("spo", prompts=250, group_size=16, **FIXED)
    values = low + (high - low) * np.array([0.5, 0.9, 0.2, 0])
    method.load_state_dict(state_of(*values, extremes=(low, high)))
    policy.step(method)
    drawn.update(each.prompt.id for each in trained(policy))
    shares = [drawn[name] / 4000 for name in "0123"]
    assert shares == pytest.approx(np.array([0.55, 0.35, 0.45, 0.05]) / 1.4, abs=0.015)


def test_a_prompt_is_probed_once_and_its_probes_are_counted_but_not_trained_on():
    policy, probed = Scripted([0.5] * 3), []
    method = policy.method("spo", prompts=2, group_size=4, **FIXED)
    for _ in range(2):
        (batch,) = policy.step(method)
        assert len(batch.samples) == 8
        probed.append(policy.sampler.metrics["probe_tokens"])
    assert probed == [3 * 8 * LENGTH, 0]
    assert policy.sampler.ledger.generated_tokens == (3 * 8 + 2 * 8) * LENGTH


def test_a_prompt_that_the_run_never_reaches_is_not_probed():
    policy = Scripted([0.5] * 1000)
    policy.step(policy.method("spo", prompts=1, group_size=4))
    assert policy.sampler.metrics["probe_tokens"] == len(policy.sampler.groups) * 8 * LENGTH < 1000


@pytest.mark.parametrize(("drift", "discount"), [(0, 0.96), (0.006, 0.933033), (0.06, 0.875)])
def test_the_discount_halves_with_the_drift_within_its_bounds(drift, discount):
    assert SpoSettings().discount(drift) == pytest.approx(discount)


@torch.no_grad()
def test_the_drift_is_that_of_the_last_response_since_it_was_sampled():
    toy = Toy(pool=1)
    method = toy.method("spo", probes=0, min_discount=0, half_life=0.5, **ONE)
    toy.step(method)
    (first,) = trained(toy)
    assert (first.notes["discount"], toy.sampler.ledger.scored_tokens) == (0.96, 0)

    before_T = reference_logprobs(toy.model, *first.exchange)
    toy.model.get_output_embeddings().weight.mul_(0.5)
    drift = (reference_logprobs(toy.model, *first.exchange) - before_T).abs().mean().item()
    toy.step(method)
    assert toy.sampler.metrics["discount"] == pytest.approx(0.25**drift, abs=1e-4)
    assert toy.sampler.metrics["discount"] < 0.95
    assert toy.sampler.ledger.scored_tokens == len(first.tokens)


def test_a_constant_reward_beyond_the_unit_range_gives_no_advantage():
    toy = Toy(RuleGrader(lambda text: 5), max_tokens=2)
    (batch,) = toy.step(toy.method("spo", prompts=1, group_size=4))
    assert not any(each.advantage_T.any() for each in batch.samples)


@pytest.mark.parametrize(("tokens", "warns"), [(150, True), (250, False)])
def test_it_warns_if_most_tokens_went_to_probes(tokens, warns):
    steps = [{"probe_tokens": 100}, {"probe_tokens": 0, "generated_tokens": tokens}]
    assert bool(Scripted([0.5]).method("spo").health_warnings(steps)) == warns


@pytest.mark.parametrize(
    ("key", "value"),
    [("probes", -1), ("min_discount", 1), ("max_discount", 0.5), ("half_life", 0), ("explore", 0)],
)
def test_bad_settings_are_refused(key, value):
    with pytest.raises(UserError, match=key):
        SpoSettings(**{key: value})
