"""Packed and padded log-probabilities, and score sketches, against one sequence at a time."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import (
    ARCHITECTURES,
    flat_gradient,
    reference_logprobs,
    tiny_model,
    untouched_copy,
)
from support.references import SEQUENCES, assert_matches_reference
from torch._subclasses import FakeTensorMode

from pair.backends.models import packing
from pair.backends.models import policy as policy_module
from pair.backends.models.attention import normalise
from pair.backends.models.loading import pick_dtype
from pair.backends.models.memory import add_lora
from pair.backends.models.policy import Policy
from pair.backends.models.scoring import PolicyScorer, batch_size
from pair.core.engine import TokenSequence
from pair.core.settings import Generation


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logprobs_and_gradients_match_the_models_own(architecture):
    policy = Policy(tiny_model(architecture), 0.7)
    assert policy.packs == (architecture in ("qwen3", "qwen2", "llama", "gpt2"))
    assert_matches_reference(policy, SEQUENCES)


@pytest.mark.parametrize("architecture", ["qwen3", "gemma2"])
def test_a_bfloat16_output_layer_sums_its_chunks_gradients_in_float32(monkeypatch, architecture):
    """Sharding hands the layer over in bfloat16."""
    model = tiny_model(architecture, tie_word_embeddings=True).bfloat16()
    policy, layer = Policy(model, dtype=torch.bfloat16), model.get_output_embeddings()
    draws = np.random.default_rng(0)
    sequences = [TokenSequence((1, 2), draws.integers(1, 12, 40).tolist()) for _ in range(16)]
    exact = untouched_copy(model).double()
    sum(reference_logprobs(exact, *each).sum() for each in sequences).backward()
    expected = exact.get_output_embeddings().weight.grad

    def error(places):
        monkeypatch.setattr(policy_module, "LOGITS_PER_CHUNK", 12 * places)
        model.zero_grad()
        policy(sequences).sum().backward()
        return (layer.weight.grad - expected).norm() / expected.norm()

    assert error(1) < 1.1 * error(640) < 0.03


def test_the_fast_norm_has_the_value_and_gradients_of_transformers_own():
    plain, fast = tiny_model(), tiny_model()
    for model in (plain, fast):
        model.model.norm.weight.data = torch.linspace(-2, 3, 32)
    assert Policy(fast).packs
    # The second row is small enough for the epsilon to matter.
    hidden = (torch.randn(3, 2, 32) * torch.tensor([[1.0], [1e-3]])).requires_grad_()
    upstream, results = torch.randn(3, 2, 32), []
    for norm in (plain.model.norm, fast.model.norm):
        gradients = torch.autograd.grad(norm(hidden), [hidden, norm.weight], upstream)
        with torch.no_grad():
            results.append([norm(hidden), *gradients])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_the_fast_norm_stays_in_bfloat16_under_a_gpus_autocast():
    """Fake tensors take CUDA's dispatch with no card."""
    with FakeTensorMode():
        hidden = torch.empty(3, 32, dtype=torch.bfloat16, device="cuda")
        norm = SimpleNamespace(weight=hidden.new_empty(32), variance_epsilon=1e-6)
        torch.set_autocast_enabled("cuda", True)
        try:
            assert normalise(norm, hidden).dtype == torch.bfloat16
        finally:
            torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize(("gib", "places"), [(8, 441), (40, 1104), (80, 2208)])
def test_a_larger_card_takes_larger_chunks_of_qwen3s_logits(monkeypatch, gib, places):
    card = SimpleNamespace(total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    policy = Policy(tiny_model())
    policy.model.config.vocab_size = 151_936
    assert policy.chunk == 441
    monkeypatch.setattr(type(policy.model), "device", torch.device("cuda"))
    assert policy.chunk == places


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)]
)
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert pick_dtype(Generation(), torch.device("cuda")) == dtype
    assert pick_dtype(Generation(precision="bfloat16"), torch.device("cuda")) == torch.bfloat16


def test_a_long_shared_prompt_does_not_escape_the_token_budget():
    sequences = [TokenSequence((1,) * 90, [index] * 2) for index in range(5)]
    parts = Policy(tiny_model(), micro_batch_tokens=100).micro_batches(sequences)
    assert [len(sequences[part]) for part in parts] == [2, 2, 1]


def test_chunked_logits_and_many_blocks_change_nothing(monkeypatch):
    monkeypatch.setattr(policy_module, "LOGITS_PER_CHUNK", 40)
    monkeypatch.setattr(packing, "BLOCK_OVERHEAD_ON_CPU", 0)
    assert_matches_reference(Policy(tiny_model(), 0.7), SEQUENCES)


@pytest.mark.parametrize("overhead", [0, packing.BLOCK_OVERHEAD])
@pytest.mark.parametrize("architecture", ["qwen3", "gpt2"])
def test_the_causal_blocks_that_a_gpu_takes_change_nothing(monkeypatch, architecture, overhead):
    monkeypatch.setattr(packing, "CAUSAL_DEVICES", ("cpu",))
    monkeypatch.setattr(packing, "BLOCK_OVERHEAD", overhead)
    blocks = packing.Packing([(1, 2, 3), (1, 4)], torch.device("cpu")).blocks
    assert [block.mask_B1QL for block in blocks] == [None] * (1 if overhead else 2)
    assert_matches_reference(Policy(tiny_model(architecture), 0.7), SEQUENCES)


TOKENS = st.lists(st.integers(1, 2), min_size=1, max_size=6).map(tuple)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.builds(TokenSequence, TOKENS, TOKENS), min_size=1, max_size=6))
def test_any_overlap_of_sequences_packs_correctly(sequences):
    assert_matches_reference(Policy(tiny_model(), 0.7), sequences)


def test_sketches_keep_the_gram_matrix_of_the_scores():
    model, scores = tiny_model(), []
    for sequence in SEQUENCES:
        reference_logprobs(model, *sequence).sum().backward()
        scores.append(flat_gradient(model).numpy())
    exact = np.inner(scores, scores)
    sketch_RK = PolicyScorer(Policy(model), sketch_width=4099).sketches(SEQUENCES)
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert np.abs((sketch_RK @ sketch_RK.T - exact) / scale).max() < 4 / np.sqrt(4099)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("architecture", "tied", "lora"),
    [("qwen3", True, False), ("qwen2", False, False), ("llama", True, True)],
)
def test_sketches_of_a_batch_are_those_of_each_sequence_alone(architecture, tied, lora):
    model = tiny_model(architecture, tie_word_embeddings=tied)
    if lora:
        add_lora(model, 2, 0)
    scorer = PolicyScorer(Policy(model, 0.7), sketch_width=101)
    assert batch_size(scorer.policy, 11) > len(SEQUENCES)
    weights = [np.linspace(-1, 2, len(response)) for _, response in SEQUENCES]
    alone = [
        scorer.sketches([each], [own])[0] for each, own in zip(SEQUENCES, weights, strict=True)
    ]
    np.testing.assert_allclose(scorer.sketches(SEQUENCES, weights), alone, rtol=1e-3, atol=1e-3)
    assert np.abs(alone).max() > 0.1


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "gemma2", "mamba"])
def test_a_reading_is_of_the_place_that_its_token_was_drawn_at(architecture, monkeypatch):
    monkeypatch.setattr("pair.backends.models.policy.LOGITS_PER_CHUNK", 30)
    model = tiny_model(architecture)
    readings = PolicyScorer(Policy(model, 0.7, micro_batch_tokens=12)).token_stats(SEQUENCES)
    twin = untouched_copy(model)
    for reading, (prompt, response) in zip(readings, SEQUENCES, strict=True):
        for length, (token, state_H, chance, took) in enumerate(
            zip(response, *reading, strict=True)
        ):
            before = torch.tensor([[*prompt, *response[:length]]])
            last_H = twin.base_model(before).last_hidden_state[0, -1]
            chance_V = (twin(before).logits[0, -1] / 0.7).softmax(-1)
            assert chance == pytest.approx(chance_V.max().item(), abs=1e-4)
            assert took == (token == chance_V.argmax())
            expected_H = (last_H / last_H.square().mean().sqrt()).detach()
            np.testing.assert_allclose(state_H, expected_H, atol=1e-4)


@pytest.mark.parametrize("count", [1, 7])
def test_a_sketch_that_fails_leaves_the_model_trainable(monkeypatch, count):
    policy = Policy(tiny_model())
    scorer = PolicyScorer(policy)
    monkeypatch.setattr(scorer, "fold", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scorer.sketches(SEQUENCES[:count])
    policy(SEQUENCES).sum().backward()
    assert all(weight.grad is not None for weight in policy.parameters())
