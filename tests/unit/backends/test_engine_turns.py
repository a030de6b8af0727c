"""A later turn in the transformers engine reads only its new tokens."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.models import END, reference_logprobs, tiny_model, untouched_copy
from support.references import shaken

from pair.backends.engines.transformers import slots
from pair.backends.engines.transformers.engine import TransformersEngine
from pair.core.engine import Ending, Request

PROMPT = (1, 2, 3, 1, 2)


def opening(keys, prompt=PROMPT):
    return [Request(key, prompt, 60, resumes=True) for key in keys]


def answered(asked, turns):
    """Observations differ in length, and rollouts that agree so far may get different ones."""
    assert all(each.ending == Ending.EOS for each in turns)
    return [
        replace(each, response=(*each.response, *turn.tokens, *(3, 1, 2)[: 1 + each.key % 3]))
        for each, turn in zip(asked, turns, strict=True)
    ]


def tokens_of(asked):
    return sum(len(each.sequence) for each in asked)


def short_turns():
    return tiny_model(vocab_size=4, initializer_range=0.02)


@pytest.mark.parametrize(
    ("architecture", "cache_tokens", "dtype"),
    [
        ("qwen3", 65_536, torch.float32),
        ("qwen3", 100, torch.float32),
        ("qwen3", 65_536, torch.bfloat16),
        ("gpt2", 65_536, torch.float32),
    ],
)
def test_later_turns_have_the_models_logprobs_and_states(
    architecture, cache_tokens, dtype, monkeypatch
):
    monkeypatch.setattr(slots, "SHORTEST_STRIDE", 3)
    model = shaken(tiny_model(architecture, vocab_size=4))
    plain, gap = untouched_copy(model), 2e-4 if dtype == torch.float32 else 0.3
    engine = TransformersEngine(model, [END, 1], cache_tokens=cache_tokens, dtype=dtype)
    asked = opening(range(4)) + opening(range(4, 7), (2, 2))
    for number in range(4):
        if number % 2:
            paused = engine.extend([replace(each, new_tokens=0, pause=True) for each in asked])
            for request, found in zip(asked, paused, strict=True):
                state_H = plain.base_model(torch.tensor([request.sequence]))[0][0, -1].detach()
                np.testing.assert_allclose(found.state_H, state_H, atol=gap)
        turns = engine.extend(asked)
        for request, turn in zip(asked, turns, strict=True):
            expected = reference_logprobs(plain, request.sequence, turn.tokens).detach()
            np.testing.assert_allclose(turn.logprobs, expected, atol=gap)
        kept = engine.decoder.memories.caches.values()
        assert 0 < sum(each.cache.shape[3] for each in kept) <= cache_tokens
        asked = answered(asked, turns)


@pytest.mark.parametrize("pauses", [False, True])
def test_each_turn_reads_an_end_token_and_an_observation_in_one_pass(pauses):
    model, passes = short_turns(), []
    engine = TransformersEngine(model, [END])
    asked = answered(opening(range(3)), engine.extend(opening(range(3))))
    assert engine.prefill_tokens == len(PROMPT)
    model.model.register_forward_hook(lambda *_: passes.append(1))
    for number in range(1, 7):
        if pauses:
            engine.extend([replace(each, new_tokens=0, pause=True) for each in asked])
        asked = answered(asked, engine.extend(asked))
        assert (engine.prefill_tokens, len(passes)) == (len(PROMPT) + (2 + 3 + 4) * number, number)
        assert len(engine.decoder.memories.caches) == 3


def test_finished_rollouts_give_way_to_live_and_paused_ones():
    engine = TransformersEngine(short_turns(), [END], cache_tokens=200)
    paused = Request(99, (3,) * 30, 0, pause=True, resumes=True)
    engine.extend([paused])
    engine.extend([Request(key, (key - 100,) * 50, 60, resumes=True) for key in (101, 102, 103)])
    assert sum(map(len, engine.decoder.memories.caches)) > 180
    asked, before = opening(range(3)), engine.prefill_tokens
    for _ in range(4):
        asked = answered(asked, engine.extend(asked))
    engine.extend([replace(paused, new_tokens=1)])
    assert engine.prefill_tokens - before == len(PROMPT) + (2 + 3 + 4) * 3


def test_a_cache_with_room_for_some_rollouts_keeps_serving_them():
    engine = TransformersEngine(short_turns(), [END], cache_tokens=400)
    asked = [Request(key, (1 + key % 3,) * (60 + key), 60, resumes=True) for key in range(8)]
    for _ in range(3):
        asked = answered(asked, engine.extend(asked))
    before = engine.prefill_tokens
    engine.extend(asked)
    assert 0.2 * tokens_of(asked) < engine.prefill_tokens - before < 0.7 * tokens_of(asked)


def test_a_rollout_that_comes_back_with_other_tokens_is_read_afresh():
    model = shaken(tiny_model(vocab_size=4))
    engine = TransformersEngine(model, [END, 1])
    (request,) = answered(opening([0]), engine.extend(opening([0])))
    request = replace(request, prompt=PROMPT[::-1])
    (turn,) = engine.extend([request])
    expected = reference_logprobs(model, request.sequence, turn.tokens).detach()
    np.testing.assert_allclose(turn.logprobs, expected, atol=2e-4)
