"""Which forward pass `PairTrainer` takes, and in what precision, on each device."""

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from support.models import BUILTIN
from transformers import AutoModelForCausalLM
from trl import GRPOConfig

from pair.backends.models.policy import Policy
from pair.integrations.trl import PairTrainer, forward
from pair.tasks.chains.problems import generate

ROWS = [{"prompt": each.prompt} for each in generate("train", 4)]


def parity(completion_ids, **_):
    return [float(sum(ids) % 2) for ids in completion_ids]


def make(folder, device, lora=False, placed=None, method="grpo", config=None, **settings):
    usual = {
        **{"max_steps": 1, "per_device_train_batch_size": 8, "num_generations": 8},
        **{"max_completion_length": 48, "optim": "sgd", "learning_rate": 0.01, "bf16": False},
        **{"use_cpu": device == "cpu", "report_to": "none", "save_strategy": "no"},
        **{"logging_steps": 1, "disable_tqdm": True, "gradient_checkpointing": True},
    }
    torch.manual_seed(0)
    adapters = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    return PairTrainer(
        AutoModelForCausalLM.from_pretrained(BUILTIN, device_map=placed),
        parity,
        GRPOConfig(str(folder), **usual | (config or {})),
        Dataset.from_list(ROWS),
        peft_config=adapters if lora else None,
        method=method,
        **settings,
    )


def update(trainer):
    def weights():
        return torch.cat([each.detach().flatten().cpu() for each in trainer.model.parameters()])

    before = weights()
    trainer.train()
    return weights() - before


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_packed_pass_gives_the_update_and_entropy_of_trls(tmp_path, monkeypatch, device, lora):
    ours = make(tmp_path, device, lora)
    with monkeypatch.context() as patch:
        patch.delattr(forward, "_by_trl")
        found = update(ours)
    assert ours.model.config._attn_implementation == "sdpa"

    monkeypatch.setattr(forward, "_may_pack", lambda *_: False)
    monkeypatch.delattr(Policy, "with_entropy")
    theirs = make(tmp_path, device, lora)
    expected = update(theirs)
    assert (found - expected).norm() < 2e-3 * expected.norm()
    entropies = [each.state.log_history[0]["entropy"] for each in (ours, theirs)]
    assert entropies[0] == pytest.approx(entropies[1], rel=1e-3)


@pytest.mark.parametrize(("bf16", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_the_engine_and_the_scorer_take_the_trainers_settings(tmp_path, bf16, dtype):
    sampling = {"top_k": 5, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.2}
    trainer = make(tmp_path, "cpu", config={"bf16": bf16} | sampling)
    engine = forward.own_engine(trainer, trainer.model)
    assert vars(engine.truncation) == sampling
    assert engine.decoder.dtype == forward.own_scorer(trainer, trainer.model).policy.dtype == dtype


@pytest.mark.gpu
@pytest.mark.parametrize("lora", [False, True])
def test_long_caps_and_the_monitor_run_in_bfloat16_on_a_gpu(tmp_path, lora):
    config = {"bf16": True, "max_steps": 2, "max_completion_length": 8192}
    trainer = make(tmp_path, "cuda", lora, method="pair", config=config, monitor_every=1)
    assert 0 < update(trainer).norm() < torch.inf
    assert forward.own_engine(trainer, trainer._layers).decoder.room.rows(8192) > 64


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_on_two_gpus_trains(tmp_path):
    first = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "lm_head"]
    placed = dict.fromkeys(first, 0) | dict.fromkeys(
        ["model.layers.1", "model.layers.2", "model.norm"], 1
    )
    trainer = make(tmp_path, "cuda", placed=placed, method="pair", monitor_every=1)
    assert 0 < update(trainer).norm() < torch.inf
