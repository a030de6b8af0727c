"""Dense, mixture-of-experts, hybrid and multimodal models train, with and without LoRA."""

import json
from itertools import islice

import pytest
import torch
from safetensors.torch import load_file
from support.families import PLAIN, WRAPPED, prepared, save_checkpoint
from support.jobs import job_of
from support.models import VOCABULARY, RuleGrader, make_method, reference_logprobs, toy_prompts
from support.references import SEQUENCES, assert_matches_reference
from transformers import AutoModelForCausalLM

from pair.backends.engines.vllm.engine import as_in_checkpoint, skeleton
from pair.backends.models import policy as policy_module
from pair.backends.models.lm_head import backbone
from pair.backends.models.loading import load_model, load_tokenizer
from pair.backends.models.policy import Policy
from pair.backends.training.actor import Actor
from pair.backends.training.loop import train
from pair.core.digests import file_digest
from pair.core.settings import Compute, Generation, Training
from pair.errors import UserError
from pair.methods.base import Context
from pair.study.input_files import model_files

MAX_TOKENS = 8


@torch.no_grad()
def plain_logprobs(model, sequences):
    return torch.cat([reference_logprobs(model, *sequence) for sequence in sequences])


@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("family", [*PLAIN, *WRAPPED])
def test_a_family_trains_and_sampler_and_trainer_agree(family, lora_rank, tmp_path, monkeypatch):
    monkeypatch.setattr(policy_module, "LOGITS_PER_CHUNK", 200)
    original = save_checkpoint(family, tmp_path / "origin")
    actor = Actor(
        prepared(tmp_path / "origin", tmp_path / "job"),
        Generation(max_tokens=MAX_TOKENS),
        Compute(device="cpu"),
        Training(lora_rank=lora_rank, learning_rate=3e-3),
    )
    prompts = toy_prompts()
    sampler = actor.sampler(
        prompts, RuleGrader(lambda text: sum(map(ord, text)) % 2), 10**6, seed=0
    )
    sequences = [(prompt.tokens, [3, 11, 4, 7, 7, 2]) for prompt in prompts[2:5]]
    before_T = plain_logprobs(original, sequences)
    torch.testing.assert_close(actor.policy(sequences), before_T, atol=1e-4, rtol=0)

    context = Context(0, MAX_TOKENS, prompts)
    method = make_method("pair", context, prompts=4, group_size=6, prefix_tokens=3)
    rows = list(islice(train(method, sampler, actor.engine, actor.learner()), 2))
    assert all(row["gradient_norm"] > 0 for row in rows)
    # The second step sampled from updated weights, and some rollouts resumed after their prefix.
    assert max(row["logprob_gap"] for row in rows) < 1e-4
    assert any(
        len(each.exchange.response) > 3 for group in sampler.groups for each in group.rollouts
    )

    actor.save(tmp_path / "trained")
    after_T = plain_logprobs(AutoModelForCausalLM.from_pretrained(tmp_path / "trained"), sequences)
    torch.testing.assert_close(actor.policy(sequences), after_T, atol=1e-4, rtol=0)
    assert (after_T - before_T).abs().mean() > 0.01


@pytest.mark.parametrize("family", ["gemma2", "granite", "phi", "falcon_h1"])
def test_chunked_logits_keep_caps_scales_and_biases(family, tmp_path, monkeypatch):
    monkeypatch.setattr(policy_module, "LOGITS_PER_CHUNK", 3 * VOCABULARY)
    model, sizes = save_checkpoint(family, tmp_path), []
    model.get_output_embeddings().register_forward_hook(lambda *call: sizes.append(call[2].numel()))
    assert_matches_reference(Policy(model, 0.7), SEQUENCES)
    Policy(model).read(SEQUENCES)
    assert max(sizes) == 3 * VOCABULARY


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_experts_are_adapted_and_reach_vllm_as_a_checkpoint_holds_them(family, tmp_path):
    save_checkpoint(family, tmp_path / "origin")
    actor = Actor(tmp_path / "origin", Generation(), Compute(device="cpu"), Training(lora_rank=2))
    for weight in actor.learner().weights:
        torch.nn.init.normal_(weight, std=0.05)
    actor.save(tmp_path / "trained")
    before, after = (
        load_file(tmp_path / each / "model.safetensors") for each in ("origin", "trained")
    )
    experts = [name for name in before if ".experts." in name]
    assert len(experts) == 2 * 4 * 3
    assert not any(torch.equal(before[name], after[name]) for name in experts)
    pushed = as_in_checkpoint(skeleton(tmp_path / "origin"), actor.policy.weights())
    torch.testing.assert_close(dict(pushed), after, atol=0, rtol=0)


@pytest.mark.parametrize("family", WRAPPED)
def test_a_multimodal_checkpoint_loads_its_own_text_weights(family, tmp_path):
    original = save_checkpoint(family, tmp_path / "origin", dtype="bfloat16").float()
    plain = prepared(tmp_path / "origin", tmp_path / "job")
    assert "text_config" not in json.loads((plain / "config.json").read_text())
    assert {each.dtype for each in load_file(plain / "model.safetensors").values()} == {
        torch.bfloat16
    }
    expected = original.model.language_model.state_dict()
    for folder in (tmp_path / "origin", plain):
        model = load_model(folder, Generation(), Compute(device="cpu"))
        torch.testing.assert_close(backbone(model).state_dict(), expected, atol=0, rtol=0)
        assert torch.equal(model.lm_head.weight, original.lm_head.weight)


def test_a_multimodal_checkpoint_must_be_the_one_that_was_planned(tmp_path):
    save_checkpoint("mistral3", origin := tmp_path / "origin")
    (origin / "chat_template.json").write_text('{"chat_template": "b"}')
    planned = {name: file_digest(path) for name, path in model_files(origin).items()}
    job = job_of("model", tmp_path, {"model": {"name": str(origin)}, "files": planned}, {})
    job.run()
    assert load_tokenizer(tmp_path / "model").chat_template == "b"
    save_checkpoint("gemma3", origin)
    with pytest.raises(UserError, match="has changed since the study was planned"):
        job.run()
