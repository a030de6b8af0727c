"""What every engine must do, against the model's own forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, chisquare

from pair.core.engine import Ending, Request
from support.models import END, VOCABULARY, reference_logprobs, tiny_model

ENDS = (END, 5)
TEMPERATURE = 1.3
# Most span several blocks of vLLM's prefix cache, which ignores anything shorter than one.
PROMPTS = [
    tuple(np.random.default_rng(length).integers(1, VOCABULARY, length).tolist())
    for length in (3, 62, 70, 97, 130)
]


def contract_model(seed=0, **changes):
    return tiny_model(seed=seed, head_dim=32, **changes)


def requests(new_tokens, count=30, **options):
    return [Request(key, PROMPTS[key % 5], new_tokens, **options) for key in range(count)]


def resumed(first, prefixes, new_tokens):
    return [
        Request(request.key, request.prompt, new_tokens, tuple(prefix.tokens))
        for request, prefix in zip(first, prefixes, strict=True)
        if prefix.ending is None
    ]


@torch.no_grad()
def next_probabilities(model, sequence):
    return (model(torch.tensor([sequence])).logits[0, -1].double() / TEMPERATURE).softmax(0).numpy()


@torch.no_grad()
def assert_sampled_from(model, asked, results):
    for request, result in zip(asked, results, strict=True):
        expected = reference_logprobs(model, request.sequence, result.tokens, TEMPERATURE)
        np.testing.assert_allclose(result.logprobs, expected, atol=2e-4)


@torch.no_grad()
def assert_states_from(model, asked, results):
    for request, result in zip(asked, results, strict=True):
        if result.ending:
            assert result.state_H is None
        else:
            tokens = torch.tensor([[*request.sequence, *result.tokens]])
            expected = model(tokens, output_hidden_states=True).hidden_states[-1][0, -1]
            np.testing.assert_allclose(result.state_H, expected, atol=2e-4)


class EngineContract:
    """A subclass gives `shared_engine`: `contract_model()`, with ENDS and TEMPERATURE."""

    @pytest.fixture
    def model(self):
        return contract_model()

    @pytest.fixture
    def engine(self, shared_engine, model):
        shared_engine.release()
        shared_engine.load_weights(model.state_dict())
        return shared_engine

    def test_paused_rollouts_have_the_models_logprobs_and_states(self, engine, model):
        first = requests(3, pause=True)
        prefixes = engine.extend(first)
        second = resumed(first, prefixes, 9)
        assert 5 < len(second) < len(first)
        assert_sampled_from(model, first + second, prefixes + engine.extend(second))
        assert_states_from(model, first, prefixes)

    def test_a_request_for_no_tokens_reads_the_state_and_is_counted(self, engine, model):
        asked, before = requests(0, count=5, pause=True), engine.prefill_tokens
        results = engine.extend(asked)
        assert [(result.tokens, result.ending) for result in results] == [([], None)] * 5
        assert_states_from(model, asked, results)
        beginnings = {prompt[: end + 1] for prompt in PROMPTS for end in range(len(prompt))}
        assert len(beginnings) <= engine.prefill_tokens - before <= sum(map(len, PROMPTS))
        assert engine.extend([]) == []

    def test_tokens_depend_on_the_key_and_not_on_the_batch(self, engine):
        asked = requests(8, count=15)
        together = [result.tokens for result in engine.extend(asked[::-1])][::-1]
        assert together == [engine.extend([request])[0].tokens for request in asked]
        assert len(set(map(tuple, together))) > 10

    def test_a_suffix_does_not_reuse_the_noise_of_its_prefix(self, engine, model):
        prompt, draws = PROMPTS[0], 200
        early = engine.extend([Request(key, prompt, 1) for key in range(draws)])
        late = engine.extend([Request(key, prompt[:-1], 1, prompt[-1:]) for key in range(draws)])
        agreed = sum(one.tokens == other.tokens for one, other in zip(early, late, strict=True))
        by_chance = (next_probabilities(model, prompt) ** 2).sum()
        assert binomtest(agreed, draws, by_chance).pvalue > 0.001

    def test_tokens_follow_the_tempered_distribution(self, engine, model):
        draws = 3000
        results = engine.extend([Request(key, PROMPTS[0], 1) for key in range(draws)])
        counts = np.bincount([result.tokens[0] for result in results], minlength=VOCABULARY)
        assert chisquare(counts, draws * next_probabilities(model, PROMPTS[0])).pvalue > 0.001

    def test_every_end_token_ends_a_response_and_stays_in_it(self, engine):
        results = engine.extend(requests(6))
        assert {result.tokens[-1] for result in results if result.ending} == set(ENDS)
        assert any(result.ending is None for result in results)
        for result in results:
            assert not set(ENDS) & set(result.tokens[:-1])
            assert (result.ending == Ending.EOS) == (result.tokens[-1] in ENDS)
            assert result.ending or len(result.tokens) == 6

    @pytest.mark.parametrize(("verdict", "quota"), [(Ending.ABORTED, 9), (Ending.STOPPED, 3)])
    def test_a_stop_rule_sees_the_top_two_probabilities_and_ends_a_response(
        self, engine, model, verdict, quota
    ):
        calls = []

        def rule(tokens, top, second):
            calls.append((list(tokens), top, second))
            return verdict if len(tokens) == 4 else None

        free = [Request(key, PROMPTS[1], quota, (3,)) for key in range(12)]
        results = engine.extend([replace(request, stop_rule=rule) for request in free] + free)
        due = []
        for ruled, unruled in zip(results[:12], results[12:], strict=True):
            assert ruled.tokens == unruled.tokens[:3]
            assert ruled.ending == (Ending.EOS if ruled.tokens[-1] in ENDS else verdict)
            watched = len(ruled.tokens) - (ruled.ending == Ending.EOS)
            due += [[3, *ruled.tokens[: index + 1]] for index in range(watched)]
        assert verdict in [result.ending for result in results]
        assert sorted(tokens for tokens, *_ in calls) == sorted(due)
        for tokens, *best in calls:
            expected = np.sort(next_probabilities(model, [*PROMPTS[1], *tokens[:-1]]))[:-3:-1]
            np.testing.assert_allclose(best, expected, atol=1e-5)

    def test_it_works_after_a_stop_rule_has_raised(self, engine, model):
        with pytest.raises(ZeroDivisionError):
            engine.extend(requests(9, stop_rule=lambda *_: 1 / 0))
        asked = requests(4, count=7)[::-1]
        assert_sampled_from(model, asked, engine.extend(asked))

    def test_a_group_shares_its_prompt_and_a_suffix_its_prefix_until_release(self, engine):
        def cost(asked):
            before = engine.prefill_tokens
            return engine.extend(asked), engine.prefill_tokens - before

        prompt = PROMPTS[4]
        first = [Request(key, prompt, 2, pause=True) for key in range(8)]
        prefixes, read = cost(first)
        assert len(prompt) <= read < 3 * len(prompt)
        second = resumed(first, prefixes, 3)
        assert cost(second)[1] < len(prompt) / 2
        engine.release()
        assert cost(second)[1] >= len(prompt)

    @pytest.mark.parametrize("released", [False, True])
    def test_new_weights_replace_the_old_everywhere(self, engine, released):
        asked, other = requests(4, count=10, pause=True), contract_model(seed=1)
        engine.extend(asked)
        if released:
            engine.release()
        engine.load_weights(other.state_dict())
        for _ in range(2):
            results = engine.extend(asked)
            assert_sampled_from(other, asked, results)
            assert_states_from(other, asked, results)
            engine.release()

    def test_the_global_generator_is_left_alone(self, engine):
        state = torch.get_rng_state()
        engine.extend(requests(3, pause=True))
        assert torch.equal(torch.get_rng_state(), state)
