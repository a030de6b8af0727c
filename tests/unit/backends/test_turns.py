"""Rollouts with observations: their tokens, their gradient, their cost and every method on them."""

from itertools import product
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.models import END, RuleGrader, flat_gradient, reference_logprobs, tiny_model
from support.tools import TokenEnvironment, toy_with_tools

from pair.backends.models.policy import Policy
from pair.backends.models.scoring import PolicyScorer
from pair.backends.training.learner import Learner
from pair.core.engine import Continuation, Ending, TokenSequence
from pair.core.settings import Training
from pair.core.storage.states import as_tree, from_tree
from pair.core.transcripts import token_ids
from pair.methods.pair.heads import Heads, pretrain_heads
from pair.methods.registry import METHODS


def talkative(architecture="qwen3", **changes):
    """A model whose turns are short."""
    return tiny_model(architecture, vocab_size=4, **changes)


def toy(environment=None, model=None, **settings):
    settings = {"grader": RuleGrader(lambda text: "c" in text)} | settings
    made = toy_with_tools(
        environment or TokenEnvironment(4), model=model or talkative(), **settings
    )
    made.prompts[:] = [type(e)(e.problem, tuple(t % 3 + 1 for t in e.tokens)) for e in made.prompts]
    return made


def sampled(made, **pause):
    made.sampler.begin_step()
    rollouts = made.sampler.start(made.sampler.take(4), 16)
    while pause and not all(each.finished for each in rollouts):
        made.sampler.extend(rollouts, **pause)
    made.sampler.extend(rollouts)
    made.sampler.grade(rollouts)
    return rollouts


def written_logprobs(model, prompt, response):
    """By the model's own forward pass over every token, masked afterwards."""
    every_T = reference_logprobs(model, prompt, [~t if t < 0 else t for t in response])
    return every_T[torch.tensor(response) >= 0]


def test_a_rollout_is_its_turns_with_each_call_answered():
    made = toy(TokenEnvironment(4, added=(3, 3)))
    rollouts, ledger = sampled(made), made.sampler.ledger
    assert max(each.tool_calls for each in rollouts) >= 3
    for rollout in rollouts:
        assert rollout.prompt.tokens[-2:] == (3, 3)
        expected, turn = [], []
        for token in rollout.tokens:
            if turn[-1:] == [END]:
                expected += [~((turn[0] + 1) % 4), ~END]
                assert turn[0] % 2
                turn = []
            turn.append(token)
            expected.append(token)
        assert rollout.exchange.response == expected and len(expected) <= 24
        assert rollout.text == "".join("abcd"[token] for token in turn)
        assert (rollout.ending == Ending.EOS) == (turn[-1] == END and turn[0] % 2 == 0)
        truth = written_logprobs(made.model, *rollout.exchange).tolist()
        assert rollout.logprobs == pytest.approx(truth, abs=1e-4)

    lengths = [(len(each.prompt.tokens), len(each.exchange.response)) for each in rollouts]
    assert ledger.generated_tokens == sum(len(each.logprobs) for each in rollouts)
    assert ledger.generated_tokens + ledger.observation_tokens == sum(n for _, n in lengths)
    assert ledger.tool_calls == sum(each.tool_calls for each in rollouts)
    cost = made.sampler._scorer.forward_cost
    prompts = sum(cost(len(each)) for each in {each.prompt.tokens for each in rollouts})
    assert ledger.flops == prompts + sum(cost(length, after) for after, length in lengths)


@pytest.mark.parametrize("pause", [{"tokens": 1}, {"tokens": 3}, {"turns": 1}, {"turns": 2}])
def test_pausing_changes_neither_a_rollout_nor_its_cost(pause):
    whole, paused = toy(), toy()
    for one, other in zip(sampled(whole), sampled(paused, **pause), strict=True):
        assert (one.exchange, one.ending) == (other.exchange, other.ending)
    for name in ("generated_tokens", "observation_tokens", "tool_calls", "flops"):
        assert getattr(whole.sampler.ledger, name) == getattr(paused.sampler.ledger, name)


def test_a_pause_after_a_turn_has_the_state_that_has_read_the_observation():
    made = toy()
    made.sampler.begin_step()
    rollouts = made.sampler.start(made.sampler.take(2), 16)
    made.sampler.extend(rollouts, turns=1)
    paused = [each for each in rollouts if not each.finished]
    assert 0 < len(paused) < len(rollouts)
    for each in paused:
        assert each.tool_calls == 1 and each.transcript[-1] == ~END
        tokens = torch.tensor([[*each.prompt.tokens, *token_ids(each.transcript)]])
        state_H = made.model.model(tokens).last_hidden_state[0, -1]
        np.testing.assert_allclose(each.state_H, state_H.detach(), atol=1e-4)


@pytest.mark.parametrize("architecture", ["qwen3", "gemma2"])
def test_no_observation_gets_a_gradient_in_the_loss_or_in_the_penalty(architecture):
    made = toy(model=talkative(architecture))
    (minibatch,) = made.step(made.method("grpo"))
    assert any(min(each.exchange.response) < 0 for each in minibatch.samples)
    start = talkative(architecture, seed=1)
    Learner(made.policy, Training(kl_weight=0.5), reference=Policy(start)).backward(minibatch)
    found = flat_gradient(made.model)
    for sample in minibatch.samples:
        logprob_T = written_logprobs(made.model, *sample.exchange)
        gap_T = written_logprobs(start, *sample.exchange).detach() - logprob_T
        gain = torch.tensor(sample.advantage_T).float() @ logprob_T
        penalty = 0.5 * sample.weight * (gap_T.exp() - gap_T - 1).sum()
        ((penalty - gain) / minibatch.denominator).backward()
    expected = flat_gradient(made.model)
    assert (found - expected).norm() < 1e-4 * expected.norm()


def test_a_sketch_is_of_the_written_tokens_alone_or_in_a_batch():
    scorer = PolicyScorer(Policy(talkative()))
    sequences = [TokenSequence((1, 2), [1, 0, ~2, ~0, token, 0]) for token in (2, 3)]
    masked = scorer.sketches(
        [TokenSequence(prompt, token_ids(response)) for prompt, response in sequences],
        [np.array([1, 1, 0, 0, 1, 1.0])] * 2,
    )
    np.testing.assert_allclose(scorer.sketches(sequences), masked, atol=1e-5)
    np.testing.assert_allclose(scorer.sketches(sequences[:1]), masked[:1], atol=1e-4)


@pytest.mark.parametrize("name", sorted(METHODS))
def test_every_method_trains_on_rollouts_with_tools_and_resumes(name):
    made = toy(TokenEnvironment(4, added=(3,)))
    method, learner = made.method(name, group_size=8), Learner(made.policy, Training())
    for _ in range(2):
        minibatches = made.step(method)
        state, method = as_tree(method.state_dict()), made.method(name, group_size=8)
        method.load_state_dict(from_tree(state))
    samples = [sample for each in minibatches for sample in each.samples]
    assert any(min(each.exchange.response) < 0 for each in samples)
    for sample in samples:
        truth = written_logprobs(made.model, *sample.exchange).tolist()
        assert sample.logprob_T.tolist() == pytest.approx(truth, abs=1e-4)
    assert learner.update(minibatches[0]).gradient_norm > 0


def test_pairs_heads_see_the_prompts_state_beside_that_after_a_turn():
    made = toy(budget=4000)
    heads = pretrain_heads(made.sampler, 1, 0, prefix_turns=1)
    assert heads.hidden_size == 2 * made.model.config.hidden_size
    made.context = type(made.context)(0, 24, made.prompts, heads.state_dict())
    made.step(made.method("pair"))
    dropped = [e for group in made.sampler.groups for e in group.rollouts if not e.finished]
    assert dropped and all(each.tool_calls == 1 for each in dropped)
    for each in dropped:
        state_H = made.model.model(torch.tensor([each.prompt.tokens])).last_hidden_state[0, -1]
        np.testing.assert_allclose(each.state_H[32:], state_H.detach(), atol=1e-4)


class Enumerated:
    """Stands in for the engine under the tools. It knows every rollout of a tiny policy."""

    prefill_tokens, CAP, PROMPT = 0, 4, (1, 2)

    def __init__(self):
        model = tiny_model(vocab_size=3, hidden_size=8, num_hidden_layers=1, initializer_range=0.4)
        environment = TokenEnvironment(3)
        environment.observation = lambda turn: [2] if turn[0] == 1 else None
        grader = RuleGrader(lambda text: (text.count("b") + 3 * (text[0] == "c")) / 6)
        self.toy = toy_with_tools(environment, model=model, max_tokens=4, pool=1, grader=grader)
        self.toy.prompts[0] = type(self.toy.prompts[0])(self.toy.prompts[0].problem, self.PROMPT)
        self.real, self.toy.engine.inner = self.toy.engine.inner, self
        self.logprobs, self.scores, self.rewards, self.states = {}, {}, {}, {}
        for response, last in self.grow((), ()):
            logprob_T = written_logprobs(model, self.PROMPT, response)
            rows = [(e.backward(retain_graph=True), flat_gradient(model))[1] for e in logprob_T]
            self.scores[response] = torch.stack(rows).double().numpy()
            self.logprobs[response] = logprob_T.tolist()
            self.rewards[response] = grader.rule("".join("abc"[token] for token in last))
        self.chance = {each: np.exp(sum(row)) for each, row in self.logprobs.items()}

    def grow(self, before, turn):
        whole = before + turn
        if turn[-1:] == (END,) and turn[0] == 1 and len(whole) + 1 < self.CAP:
            yield from self.grow((*whole, ~2), ())
        elif turn[-1:] == (END,) or len(whole) == self.CAP:
            yield whole, turn
        else:
            for token in range(3):
                yield from self.grow(before, (*turn, token))

    def extend(self, requests):
        keys = [each.key for group in self.toy.sampler.groups for each in group.rollouts]
        return [self.turn(each, self.script[keys.index(each.key)]) for each in requests]

    def turn(self, request, response):
        if not request.new_tokens:
            if request.sequence not in self.states:
                self.states[request.sequence] = self.real.extend([request])[0]
            return self.states[request.sequence]
        start = len(request.response)
        rest = response[start:]
        tokens = rest[: rest.index(END) + 1] if END in rest else rest
        logprobs = self.logprobs[response][sum(each >= 0 for each in response[:start]) :]
        ending = Ending.EOS if tokens[-1] == END else None
        return Continuation(list(tokens), logprobs[: len(tokens)], ending)

    def release(self):
        pass

    def step(self, method, script):
        self.script = script
        (minibatch,) = self.toy.step(method)
        terms = (e.advantage_T @ self.scores[tuple(e.exchange.response)] for e in minibatch.samples)
        return self.CAP * sum(terms) / minibatch.denominator

    def error_of(self, mean):
        truth = sum(self.chance[e] * self.rewards[e] * self.scores[e].sum(0) for e in self.chance)
        return np.linalg.norm(mean - truth) / np.linalg.norm(truth)


@pytest.fixture(scope="module")
def policy():
    found = Enumerated()
    assert sum(found.chance.values()) == pytest.approx(1)
    assert sum(min(each) < 0 for each in found.chance) == 3
    return found


def test_pair_plus_is_unbiased_with_tools(policy):
    method = policy.toy.method("pair_plus", prompts=1, group_size=1, candidates=1, thinning=False)
    for response in policy.chance:
        policy.script = [response]
        policy.toy.step(method)
    state = from_tree(as_tree(method.state_dict()))
    assert method.regressions["other"].is_fitted
    mean = 0
    for response, chance in policy.chance.items():
        method.load_state_dict(from_tree(as_tree(state)))
        mean += chance * policy.step(method, [response])
    assert policy.error_of(mean) < 1e-5


@pytest.mark.parametrize(("correction", "is_unbiased"), [("pair", True), ("none", False)])
def test_pair_is_unbiased_when_it_pauses_after_a_turn(policy, correction, is_unbiased, monkeypatch):
    settings = {"warmup_steps": 0, "monitor": "none", "monitor_every": 0, "budget": "batch"}
    method = policy.toy.method("pair", prompts=1, group_size=2, correction=correction, **settings)
    method.heads, mean = Heads(16, seed=0), 0
    torch.nn.init.normal_(method.heads.output.weight, std=0.3)
    monkeypatch.setattr(method, "train_heads", lambda *_: None)
    for script in product(policy.chance, repeat=2):
        draws = [(0.0, 0.9999) if min(each) < 0 else (0.0,) for each in script]
        for draw in product(*draws):
            uniforms = SimpleNamespace(random=lambda _, at=draw: np.array([at]))
            monkeypatch.setattr(policy.toy.sampler, "random", lambda _, fixed=uniforms: fixed)
            gradient = policy.step(method, script)
            (group,) = policy.toy.sampler.groups
            chances = [
                each.inclusion_probability if each.finished else 1 - each.inclusion_probability
                for each in group.rollouts
            ]
            mean += prod(map(policy.chance.get, script)) * prod(chances) * gradient
    assert (policy.error_of(mean) < 1e-5) == is_unbiased
