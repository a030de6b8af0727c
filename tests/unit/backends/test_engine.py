"""What the transformers engine does beyond the contract, in each of its decoders."""

import numpy as np
import pytest
import torch
import transformers
from accelerate import dispatch_model
from peft import LoraConfig, inject_adapter_in_model
from support.engine_contract import resumed
from support.models import (
    ARCHITECTURES,
    END,
    reference_logprobs,
    tiny_model,
    untouched_copy,
)
from support.references import PROMPTS, SEQUENCES, largest_gap, requests, shaken
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import LlamaConfig, LlamaForCausalLM

from pair.backends.engines.transformers import fused, room, slots
from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.engines.transformers.fused import FusedStep
from pair.backends.engines.transformers.padded import PaddedDecoder
from pair.backends.engines.truncation import Truncation
from pair.backends.models import products
from pair.backends.models.memory import add_lora
from pair.backends.models.policy import Policy
from pair.core.engine import Request
from pair.core.keys import uniforms


def make_engine(model, plain, temperature=1.0, cache_tokens=65_536):
    engine = TransformersEngine(model, [END], temperature, cache_tokens=cache_tokens)
    if plain:
        engine.decoder = PaddedDecoder(model, cache_tokens)
    return engine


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
    engine = make_engine(model, plain, cache_tokens=cache_tokens)
    first = requests(4, pause=True)
    prefixes = engine.extend(first)
    second = resumed(first, prefixes, 10)[::-1]
    for request, suffix in zip(second, engine.extend(second), strict=True):
        prefixes[request.key].tokens += suffix.tokens
    assert [prefix.tokens for prefix in prefixes] == alone
    assert len(set(map(tuple, alone))) > 10


@pytest.mark.parametrize("plain", [False, True])
def test_the_cache_survives_a_pause_but_not_new_weights(plain):
    engine = make_engine(tiny_model(), plain)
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


@pytest.mark.parametrize("seed", range(3))
def test_shared_slots_and_packed_weights_sample_what_the_plain_path_does(monkeypatch, seed):
    monkeypatch.setattr(products, "MIN_WEIGHTS", 1)
    # A low temperature keeps rollouts together for a while before they branch.
    fast = TransformersEngine(tiny_model("qwen2"), [END], 0.4)
    plain = make_engine(tiny_model("qwen2"), True, 0.4)
    batch = [Request(100 * seed + key, PROMPTS[key % 3], 4 + key % 13) for key in range(40)]
    read = []

    class Counted(slots.DecodeLayout):
        def __init__(self, cache, position_S, length):
            super().__init__(cache, position_S, length)
            read.append(len(position_S))

    monkeypatch.setattr(slots, "DecodeLayout", Counted)
    for weights in (tiny_model("qwen2", seed).state_dict(), tiny_model("qwen2", 9).state_dict()):
        read.clear()
        for engine in (fast, plain):
            engine.load_weights(weights)
        found, expected = fast.extend(batch), plain.extend(batch)
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.tokens == theirs.tokens
            np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-4)
        beginnings = {
            (request.prompt, *result.tokens[:end])
            for request, result in zip(batch, found, strict=True)
            for end in range(1, len(result.tokens))
        }
        assert sum(read) == len(beginnings) < sum(len(each.tokens) - 1 for each in found)

    fast.model(torch.tensor([PROMPTS[0]])).logits.sum().backward()
    assert all(weight.grad is not None for weight in fast.model.parameters())


YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("qwen3", {"attention_bias": True, "rope_parameters": YARN}),
        ("qwen3", {"num_key_value_heads": 1, "rms_norm_eps": 0.1}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    ],
)
@pytest.mark.parametrize(("dtype", "gap"), [(torch.float32, 1e-4), (torch.bfloat16, 0.3)])
def test_the_fused_step_computes_what_the_modules_do(architecture, changes, dtype, gap):
    model = shaken(tiny_model(architecture, **changes))
    plain = untouched_copy(model.to(dtype).float())
    engine = TransformersEngine(model.to(dtype), [END])
    assert largest_gap(engine, plain) < gap
    assert isinstance(engine.decoder.step, FusedStep)


@pytest.mark.parametrize("change", ["dora", "hook", "activation"])
def test_a_model_that_is_more_than_its_weights_keeps_its_modules(change):
    model = tiny_model(hidden_act="gelu" if change == "activation" else "silu")
    if change == "dora":
        inject_adapter_in_model(LoraConfig(r=2, target_modules="all-linear", use_dora=True), model)
        for name, weight in model.named_parameters():
            weight.data += 0.1 * ("lora_B" in name)
    if change == "hook":
        model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 3 * output)
    assert largest_gap(TransformersEngine(model, [END]), model) < 1e-4


def test_lora_is_fused_afresh_after_each_update_and_the_weights_are_left_alone():
    model = shaken(tiny_model("qwen2"))
    add_lora(model, 2, seed=0)
    engine = TransformersEngine(model, [END])
    for _ in range(2):
        for name, weight in model.named_parameters():
            weight.data += 0.02 * torch.randn_like(weight) * ("lora_B" in name)
        before = {name: weight.clone() for name, weight in model.state_dict().items()}
        assert largest_gap(engine, model) < 1e-4
        assert isinstance(engine.decoder.step, FusedStep)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        engine.release()


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "gemma2"])
def test_float32_weights_decode_in_the_precision_asked_for(architecture):
    model = shaken(tiny_model(architecture))
    engine = TransformersEngine(model, [END], dtype=torch.bfloat16)
    assert 1e-3 < largest_gap(engine, model) < 0.3
    assert model.dtype == torch.float32
    if architecture != "gemma2":
        kept = engine.decoder.memories.caches.values()
        assert {each.cache.dtype for each in kept} == {torch.bfloat16}


def slots_by_pass(monkeypatch):
    """Fills with each decoding pass's slots in use, and the tokens that its cache could hold."""
    passes = []

    class Counted(slots.DecodeLayout):
        def __init__(self, cache, position_S, length):
            super().__init__(cache, position_S, length)
            passes.append((len(position_S), cache.slots * cache.capacity))

    monkeypatch.setattr(slots, "DecodeLayout", Counted)
    return passes


def test_waiting_rollouts_take_the_slots_of_finished_ones(monkeypatch):
    model, passes = tiny_model(), slots_by_pass(monkeypatch)
    asked = [Request(key, PROMPTS[0], 40) for key in range(40)]
    found = TransformersEngine(model, [END], cache_tokens=4 * 42).extend(asked)
    lengths = np.array([len(each.tokens) - 1 for each in found])
    # With no refilling, each batch of four would take the passes of its longest.
    assert len(passes) < lengths.sum() / 4 + 40 < lengths.reshape(-1, 4).max(1).sum()
    assert max(size for _, size in passes) == 4 * 42


@pytest.mark.parametrize("pause", [False, True])
def test_a_row_does_not_cost_its_cap_and_is_the_same_after_outgrowing_its_slot(monkeypatch, pause):
    model, asked = tiny_model(), requests(30, pause=pause)
    expected = TransformersEngine(model, [END]).extend(asked)
    monkeypatch.setattr(slots, "SHORTEST_STRIDE", 4)
    passes = slots_by_pass(monkeypatch)
    found = TransformersEngine(model, [END], cache_tokens=100).extend(asked)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.tokens, ours.ending) == (theirs.tokens, theirs.ending)
        np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-4)
        assert (ours.state_H is None) == (theirs.state_H is None)
        if theirs.state_H is not None:
            np.testing.assert_allclose(ours.state_H, theirs.state_H, atol=1e-4)
    assert any(each.ending is None for each in found)
    used, sizes = zip(*passes, strict=True)
    assert max(used) > 2 * (100 // 30)
    assert max(sizes) <= 100


def test_the_cache_follows_what_a_container_has_free_at_each_step(monkeypatch, tmp_path):
    monkeypatch.setattr(room, "CGROUPS", tmp_path)
    monkeypatch.setattr(room, "OWN_CGROUPS", tmp_path / "own")
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text(f"{2**21}\n")
    (tmp_path / "job/memory.stat").write_text(f"anon 5\ninactive_file {2**19}\n")
    engine = TransformersEngine(tiny_model(), [END])
    # A token takes 512 bytes: keys and values for two layers of two heads of width 16.
    for used, tokens in [(2**19, 1024), (2**21, 256)]:
        (tmp_path / "job/memory.current").write_text(f"{used}\n")
        assert engine.decoder.room.tokens == tokens
        engine.release()


def test_truncated_sampling_is_that_of_transformers_and_reports_the_whole_policy():
    model, asked = tiny_model(), requests(8)
    truncation = Truncation(top_k=8, top_p=0.9, min_p=0.2, repetition_penalty=1.6)
    engine = TransformersEngine(model, [END], 0.7, cache_tokens=60, truncation=truncation)
    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(1.6),
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(8),
        transformers.TopPLogitsWarper(0.9),
        transformers.MinPLogitsWarper(0.2),
    ]
    for request, found in zip(asked, engine.extend(asked), strict=True):
        token_1T = torch.tensor([[*request.prompt, *found.tokens]])
        logit_TV = model(token_1T).logits[0].detach()
        for place, token in enumerate(found.tokens):
            end = len(request.prompt) + place
            left_1V = transformers.LogitsProcessorList(steps)(
                token_1T[:, :end], logit_TV[[end - 1]]
            )
            level = uniforms(np.array([request.key]), np.array([place]))[0]
            assert token == (left_1V.softmax(1).cumsum(1) <= level).sum()
        expected = reference_logprobs(model, request.prompt, found.tokens, 0.7).detach()
        np.testing.assert_allclose(found.logprobs, expected, atol=1e-4)


def test_a_model_that_is_spread_over_devices_takes_the_padded_path(tmp_path):
    plain = tiny_model()
    places = dict.fromkeys(["embed_tokens", "rotary_emb", "layers.0", "norm"], "cpu")
    places = {f"model.{name}": place for name, place in (places | {"layers.1": "disk"}).items()}
    model = dispatch_model(tiny_model(), places | {"lm_head": "cpu"}, offload_dir=tmp_path)
    engine, policy = TransformersEngine(model, [END]), Policy(model)
    assert isinstance(engine.decoder, PaddedDecoder)
    assert not policy.packs
    assert largest_gap(engine, plain) < 1e-4
    torch.testing.assert_close(policy(SEQUENCES), Policy(plain)(SEQUENCES), atol=1e-4, rtol=0)


def test_a_recorded_step_can_be_replayed_on_other_tokens(monkeypatch):
    """A trace, like a CUDA graph, keeps every shape and every Python value as it first was."""
    replays = []

    def record(function):
        trace = make_fx(function)()
        return lambda: replays.append(trace) or trace()

    model, asked = shaken(tiny_model()), requests(20)
    expected = TransformersEngine(model, [END]).extend(asked)
    monkeypatch.setattr(slots, "POSITION_BLOCK", 16)
    monkeypatch.setattr(slots, "recorder_for", lambda device: record)
    # A GPU has no use for NumPy's product, which no trace would see.
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    for ours, theirs in zip(TransformersEngine(model, [END]).extend(asked), expected, strict=True):
        assert ours.tokens == theirs.tokens
        np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-4)
    assert len(replays) > 2 * len(set(replays)) > 2


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_large_linear_layer_is_right_before_and_after_its_weights_are_laid_out(has_bias):
    torch.manual_seed(0)
    plain = torch.nn.Linear(256, 512, bias=has_bias).requires_grad_(False)
    fast = fused.linear(plain.weight, plain.bias)
    for rows in [20, *[1, 3] * fused.CALLS_WORTH_A_LAYOUT, 20]:
        input_SI = torch.randn(rows, 256)
        torch.testing.assert_close(fast(input_SI), plain(input_SI))


def test_on_a_cpu_a_batchs_cache_stays_within_a_gibibyte_for_a_small_model(monkeypatch):
    class Allocated(Exception):
        pass

    def refuse(like, shape):
        raise Allocated(np.prod(shape) * like.element_size())

    # Its keys and values take 32 KiB a token, so 65,536 of them would take 2 GiB.
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 4, "head_dim": 512}
    config = LlamaConfig(vocab_size=64, num_hidden_layers=4, num_key_value_heads=2, **shape)
    engine = TransformersEngine(LlamaForCausalLM(config), [END])
    monkeypatch.setattr(slots, "zeros", refuse)
    with pytest.raises(Allocated) as caught:
        engine.extend([Request(key, PROMPTS[0], 512) for key in range(256)])
    assert 0.95 * 2**30 < caught.value.args[0] <= 2**30
