"""The transformers engine, against each model's own forward pass."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support import ARCHITECTURES, END, VOCABULARY, reference_logprobs, tiny_model, toy_prompts

from pair.engines.contract import Ending, Request
from pair.engines.transformers.engine import TransformersEngine

PROMPTS = [prompt.tokens for prompt in toy_prompts(5)]


def requests(new_tokens=14, **options):
    return [Request(key, PROMPTS[key % 5], new_tokens, **options) for key in range(15)]


def resumed(first, prefixes, new_tokens):
    return [
        Request(request.key, request.prompt, new_tokens, tuple(prefix.tokens))
        for request, prefix in zip(first, prefixes, strict=True)
        if prefix.ending is None
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_paused_rollouts_have_the_models_logprobs_and_states(architecture):
    model = tiny_model(architecture)
    engine = TransformersEngine(model, [END], temperature=0.7)
    first = requests(3, pause=True)
    prefixes = engine.extend(first)
    second = resumed(first, prefixes, 9)
    suffixes = engine.extend(second)
    assert len(second) > 5
    with torch.no_grad():
        for request, suffix in zip(second, suffixes, strict=True):
            prefix = prefixes[request.key]
            expected = reference_logprobs(model, request.prompt, prefix.tokens + suffix.tokens, 0.7)
            np.testing.assert_allclose(prefix.logprobs + suffix.logprobs, expected, atol=2e-4)
            output = model(torch.tensor([request.sequence]), output_hidden_states=True)
            np.testing.assert_allclose(prefix.state_H, output.hidden_states[-1][0, -1], atol=2e-4)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("cache_tokens", [65_536, 40])
def test_tokens_depend_on_neither_pausing_nor_batching(plain, cache_tokens):
    model = tiny_model()
    alone = [TransformersEngine(model, [END]).extend([each])[0].tokens for each in requests()]
    engine = TransformersEngine(model, [END], plain=plain, cache_tokens=cache_tokens)
    first = requests(4, pause=True)
    prefixes = engine.extend(first)
    second = resumed(first, prefixes, 10)[::-1]
    for request, suffix in zip(second, engine.extend(second), strict=True):
        prefixes[request.key].tokens += suffix.tokens
    assert [prefix.tokens for prefix in prefixes] == alone
    assert len(set(map(tuple, alone))) > 10


@pytest.mark.parametrize("plain", [False, True])
def test_the_cache_survives_a_pause_but_not_new_weights(plain):
    engine = TransformersEngine(tiny_model(), [END], plain=plain)
    first = requests(4, pause=True)
    second = resumed(first, engine.extend(first), 5)
    read = engine.prefill_tokens
    engine.extend(second[::2])
    engine.extend(second[1::2])
    assert engine.prefill_tokens == read

    other = tiny_model(seed=1)
    engine.load_weights(other.state_dict())
    for request, suffix in zip(second, engine.extend(second), strict=True):
        expected = reference_logprobs(other, request.sequence, suffix.tokens).detach()
        np.testing.assert_allclose(suffix.logprobs, expected, atol=1e-4)


def test_a_prompt_is_read_once_for_its_whole_group():
    engine = TransformersEngine(tiny_model(), [END])
    engine.extend([Request(key, PROMPTS[4], 5) for key in range(8)])
    assert engine.prefill_tokens == len(PROMPTS[4])


def test_tokens_follow_the_tempered_distribution():
    model, draws = tiny_model(), 6000
    results = TransformersEngine(model, [END], 1.3).extend(
        [Request(key, PROMPTS[0], 1) for key in range(draws)]
    )
    counts = np.bincount([result.tokens[0] for result in results], minlength=VOCABULARY)
    logits = model(torch.tensor([PROMPTS[0]])).logits[0, -1].detach().double()
    assert chisquare(counts, draws * (logits / 1.3).softmax(0).numpy()).pvalue > 0.01


def test_every_end_token_ends_a_response_and_stays_in_it():
    results = TransformersEngine(tiny_model(), [END, 5]).extend(requests(6))
    assert {result.tokens[-1] for result in results if result.ending} == {END, 5}
    for result in results:
        assert not {END, 5} & set(result.tokens[:-1])
        assert (result.ending == Ending.EOS) == (result.tokens[-1] in (END, 5))
        assert result.ending or len(result.tokens) == 6


def test_a_stop_rule_sees_the_top_two_probabilities_and_can_abort():
    model, calls = tiny_model(), []

    def rule(tokens, top, second):
        calls.append((list(tokens), top, second))
        return Ending.ABORTED if len(tokens) == 4 else None

    engine = TransformersEngine(model, [])
    ruled, free = engine.extend(
        [Request(1, PROMPTS[1], 9, (3,), stop_rule=rule), Request(2, PROMPTS[1], 9)]
    )
    assert (len(ruled.tokens), ruled.ending, len(free.tokens)) == (3, Ending.ABORTED, 9)
    assert calls[-1][0] == [3, *ruled.tokens]
    for tokens, *best in calls:
        logits = model(torch.tensor([[*PROMPTS[1], *tokens[:-1]]])).logits[0, -1].detach()
        np.testing.assert_allclose(best, logits.softmax(0).topk(2).values, atol=1e-5)
