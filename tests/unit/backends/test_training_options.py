"""LoRA, recomputed layers, the KL penalty, the mismatch correction and stale weights."""

import math
import operator
from dataclasses import replace

import pytest
import torch
from support.models import (
    Toy,
    builtin_actor,
    flat_gradient,
    make_method,
    reference_logprobs,
    round_down,
    tiny_model,
)
from support.references import SEQUENCES, assert_matches_reference
from transformers import AutoModelForCausalLM

from pair.backends.models.memory import add_lora, recompute_layers
from pair.backends.models.policy import Policy
from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.backends.training.loss import policy_loss, rescored
from pair.core.settings import Training
from pair.errors import UserError


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "gemma2"])
def test_merged_adapters_give_the_adapted_models_logprobs(architecture):
    model, plain = tiny_model(architecture), tiny_model(architecture)
    add_lora(model, 2, seed=0)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.05)
    before = Policy(plain)(SEQUENCES)
    plain.load_state_dict(Policy(model).weights())
    torch.testing.assert_close(
        Policy(plain)(SEQUENCES), Policy(model)(SEQUENCES), atol=1e-4, rtol=0
    )
    assert (Policy(plain)(SEQUENCES) - before).abs().mean() > 0.01


def test_a_lora_run_samples_from_its_adapters_and_saves_a_plain_model(tmp_path):
    training = Training(lora_rank=4, learning_rate=3e-3)
    actor, sampler, context = builtin_actor(budget=1500, training=training)
    method = make_method("grpo", context, prompts=2, group_size=4)
    rows = list(train(method, sampler, actor.engine, actor.learner()))
    assert max(row["logprob_gap"] or 0 for row in rows) < 1e-4
    actor.save(tmp_path)
    sequences = [each.exchange for each in sampler.groups[0].rollouts]
    saved, start = (AutoModelForCausalLM.from_pretrained(each) for each in (tmp_path, actor.folder))
    torch.testing.assert_close(Policy(saved)(sequences), actor.policy(sequences), atol=1e-4, rtol=0)
    assert (Policy(start)(sequences) - actor.policy(sequences)).abs().max() > 0.01


def test_recomputed_layers_run_twice_and_change_no_gradient():
    model, calls = tiny_model(), []
    recompute_layers(model)
    model.model.layers[0].self_attn.register_forward_hook(lambda *_: calls.append(1))
    Policy(model)(SEQUENCES).sum().backward()
    assert len(calls) == 2
    model.zero_grad()
    assert_matches_reference(Policy(model, 0.7), SEQUENCES)


def gradient(toy, minibatch, reference=None, **settings):
    Learner(toy.policy, Training(**settings), reference=reference).backward(minibatch)
    return flat_gradient(toy.model)


def test_the_kl_penalty_is_grpos_and_covers_rollouts_with_no_advantage():
    toy, other = Toy(), tiny_model(seed=1)
    (minibatch,) = toy.step(toy.method("grpo", prompts=6, group_size=2))
    assert not all(group.mixed for group in toy.sampler.groups)
    for sample in minibatch.samples:
        theirs, ours = (reference_logprobs(each, *sample.exchange) for each in (other, toy.model))
        ratio_T = (theirs.detach() - ours).exp()
        (0.3 * (ratio_T - ratio_T.log() - 1).mean() / 12).backward()
    expected = flat_gradient(toy.model)
    found = gradient(toy, minibatch, Policy(other), kl_weight=0.3) - gradient(toy, minibatch)
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(("cap", "factor"), [(None, 1), (2, 1.5), (1.2, 1.2)])
def test_the_mismatch_correction_multiplies_the_methods_own_weights(cap, factor):
    toy = Toy()
    (minibatch,) = toy.step(toy.method("pair"))
    off = [replace(each, logprob_T=each.logprob_T - math.log(1.5)) for each in minibatch.samples]
    found = gradient(toy, replace(minibatch, samples=off), mismatch_cap=cap)
    torch.testing.assert_close(found, factor * gradient(toy, minibatch), atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("takes_a_ratio", [False, True])
def test_a_users_loss_is_corrected_once_whether_or_not_it_takes_a_ratio(takes_a_ratio):
    def own_loss(logprob_T, samples, minibatch):
        return policy_loss(logprob_T, samples, replace(minibatch, on_policy=not takes_a_ratio))

    toy = Toy()
    (minibatch,) = toy.step(toy.method("pair"))
    off = [replace(each, logprob_T=each.logprob_T - math.log(1.5)) for each in minibatch.samples]
    learner = Learner(toy.policy, Training(mismatch_cap=1.2))
    learner.own_loss = own_loss
    assert learner.backward(replace(minibatch, samples=off))[1] == pytest.approx(0.405, abs=1e-3)
    found = flat_gradient(toy.model)
    torch.testing.assert_close(found, 1.2 * gradient(toy, minibatch), atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("ratio", ["token", "sequence"])
def test_an_engines_rounding_is_not_clipped_as_if_the_policy_had_moved(ratio):
    def clipped(cap):
        toy = Toy()
        round_down(toy.engine, 0.01)
        method = toy.method("grpo", updates=2, clip_low=3e-4, clip_high=4e-4)
        training = Training(learning_rate=1e-12, importance_ratio=ratio, mismatch_cap=cap)
        row = next(train(method, toy.sampler, toy.engine, Learner(toy.policy, training)))
        return row["ratio_clipped"]

    assert clipped(None) > 0.05
    assert clipped(2.0) == 0


def test_a_replayed_sample_keeps_the_log_probabilities_that_drew_it():
    toy = Toy()
    method = toy.method("grpo")
    (earlier,), (now,) = toy.step(method), toy.step(method)
    old = [replace(each, logprob_T=each.logprob_T - 0.3) for each in earlier.samples]
    found = rescored(replace(now, samples=old), toy.sampler, 2.0)
    assert all(map(operator.is_, found.samples, old))


def test_stale_weights_stop_the_run_before_they_are_trained_on():
    toy = Toy()
    trainer = Policy(tiny_model(seed=1))
    learner = Learner(trainer, Training(), max_logprob_gap=0.1)
    with pytest.raises(UserError, match="stale"):
        next(train(toy.method("grpo"), toy.sampler, toy.engine, learner))
    assert all(map(torch.equal, trainer.parameters(), tiny_model(seed=1).parameters()))
