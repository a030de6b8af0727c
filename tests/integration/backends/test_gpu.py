"""The CUDA paths, against each model's own forward pass.

As a script, this file runs one case in a process of its own, on the device that it is given.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from support import script_environment
from support.engine_contract import ENDS, PROMPTS, contract_model, resumed
from support.models import (
    BUILTIN,
    END,
    builtin_actor,
    flat_gradient,
    make_method,
    reference_logprobs,
    tiny_model,
)
from support.references import SEQUENCES, assert_matches_reference, largest_gap, requests, shaken

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.models.memory import recompute_layers, shard
from pair.backends.models.policy import Policy
from pair.backends.models.weights import whole
from pair.backends.training import checkpoints
from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.engine import Ending, Request
from pair.core.settings import Compute, Generation, Training
from pair.methods import Minibatch, Sample

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "gemma2"])
def test_paused_rollouts_have_the_models_logprobs(architecture):
    model = tiny_model(architecture).cuda()
    engine = TransformersEngine(model, [END], temperature=0.7)
    first = requests(3, pause=True)
    second = resumed(first, engine.extend(first), 9)
    for request, suffix in zip(second, engine.extend(second), strict=True):
        expected = reference_logprobs(model, request.sequence, suffix.tokens, 0.7)
        np.testing.assert_allclose(suffix.logprobs, expected.detach().cpu(), atol=1e-3)


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "gemma2"])
def test_logprobs_and_gradients_match_the_models_own(architecture):
    assert_matches_reference(Policy(tiny_model(architecture).cuda(), 0.7), SEQUENCES)


@pytest.mark.parametrize(("dtype", "gap"), [(torch.float32, 1e-3), (torch.bfloat16, 0.3)])
def test_cuda_graphs_give_the_models_logprobs(dtype, gap, monkeypatch):
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    model = shaken(tiny_model()).to("cuda", dtype)
    assert largest_gap(TransformersEngine(model, [END]), model) < gap
    assert replays


def test_the_bfloat16_gradient_is_near_the_float32_one():
    model, gradients = tiny_model().cuda(), []
    for dtype in (torch.float32, torch.bfloat16):
        Policy(model, dtype=dtype)(SEQUENCES).sum().backward()
        gradients.append(flat_gradient(model))
    assert 0.99 < torch.cosine_similarity(*gradients, dim=0) < 1


@pytest.mark.parametrize(
    ("name", "options"),
    [("pair", {}), ("pair_plus", {}), ("duet", {}), ("grpo", {"lora_rank": 4, "kl_weight": 0.1})],
)
def test_sampler_and_trainer_agree_as_the_weights_move(name, options):
    training = Training(learning_rate=3e-4, **options)
    actor, sampler, context = builtin_actor(budget=12_000, device="cuda", training=training)
    rows = list(train(make_method(name, context), sampler, actor.engine, actor.learner()))
    assert len(rows) > 2
    assert max(row["logprob_gap"] for row in rows) < 0.02


def test_sharded_bfloat16_training_follows_the_plain_one_and_resumes(tmp_path):
    """One GPU makes a world of one, which still takes FSDP's paths through NCCL."""
    samples = [
        Sample(each, np.ones(len(each.response)), np.zeros(len(each.response)))
        for each in SEQUENCES
    ]
    minibatch, gradients = Minibatch(samples, 1.0), []
    store = f"file://{tmp_path}/store"
    torch.distributed.init_process_group("nccl", init_method=store, rank=0, world_size=1)
    for sharded in (False, True):
        policy = Policy(tiny_model(tie_word_embeddings=True).cuda(), dtype=torch.bfloat16)
        if sharded:
            recompute_layers(policy.model)
            shard(policy, torch.bfloat16, policy.model.device)
        learner = Learner(policy, Training(learning_rate=0.01))
        learner.backward(minibatch)
        gradients.append(torch.cat([whole(each.grad).flatten() for each in learner.weights]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99

    learner.update(minibatch)
    expected = policy.weights()
    with checkpoints.saving(tmp_path, 1, learner):
        learner.update(minibatch)
    checkpoints.restore(tmp_path / "step-1", learner)
    torch.testing.assert_close(policy.weights(), expected)
    assert learner.update(minibatch).gradient_norm > 0
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("case", "needs"), [("vllm_follows_the_weights", "vllm"), ("trainer_is_trls", "trl")]
)
def test_alone(case, needs, tmp_path):
    """vLLM and accelerate each keep state for as long as the process lives."""
    if not find_spec(needs):
        pytest.skip(f"no {needs}")
    environment = script_environment()
    environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    command = [sys.executable, __file__, case, tmp_path, "cuda"]
    subprocess.run(command, check=True, timeout=900, env=environment)


@torch.no_grad()
def vllm_follows_the_weights(folder, device):
    """Through a pause, a stop rule and a sleep, which on a GPU discards vLLM's weights."""
    from pair.backends.engines.vllm.engine import VllmEngine

    def weighed(seed):
        return contract_model(seed, tie_word_embeddings=True).to(device)

    def stop_at_six(tokens, top, second):
        seen[tuple(tokens)] = top, second
        return Ending.ABORTED if len(tokens) == 6 else None

    weighed(0).save_pretrained(folder)
    compute = Compute(device, engine_memory=0.1)
    engine = VllmEngine(folder, ENDS, Generation(16, engine="vllm"), compute, 130, weighed(0))
    for seed in (1, 2):
        model, seen, gaps = weighed(seed), {}, []
        engine.load_weights(model.state_dict())
        first = [Request(key, PROMPTS[key % 5], 3, pause=True) for key in range(30)]
        second = resumed(first, engine.extend(first), 9)
        for request, made in zip(second, engine.extend(second), strict=True):
            expected = reference_logprobs(model, request.sequence, made.tokens).cpu()
            gaps += (expected - torch.tensor(made.logprobs)).abs().tolist()
        assert np.mean(gaps) < 0.05

        ruled = [Request(key, PROMPTS[1], 9, stop_rule=stop_at_six) for key in range(30)]
        assert max(len(made.tokens) for made in engine.extend(ruled)) == 6
        for tokens, top_two in seen.items():
            logit_V = model(torch.tensor([[*PROMPTS[1], *tokens[:-1]]], device=device)).logits[
                0, -1
            ]
            np.testing.assert_allclose(top_two, logit_V.softmax(0).topk(2).values.cpu(), atol=0.1)
        engine.release()
        assert engine.llm.llm_engine.is_sleeping()


def trainer_is_trls(out, device):
    """With no vLLM. Then PAIR, whose monitor runs too, trains adapters in bfloat16."""
    from accelerate.state import AcceleratorState
    from peft import LoraConfig
    from support.trl_runs import PAIR_CONFIG, PAIR_SETTINGS, distance, grpo_updates, make, update

    config = {"use_cpu": device == "cpu"}
    assert distance(*grpo_updates(BUILTIN, out, config)) < 1e-2

    AcceleratorState._reset_state(reset_partial_state=True)
    config |= PAIR_CONFIG | {"bf16": True, "gradient_checkpointing": True}
    adapters = LoraConfig(r=8, target_modules="all-linear")
    moved = update(make(BUILTIN, out, config, peft_config=adapters, **PAIR_SETTINGS))
    assert moved.isfinite().all() and moved.any()


if __name__ == "__main__":
    from pair.backends.parallel.processes import leave

    globals()[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
    leave()
