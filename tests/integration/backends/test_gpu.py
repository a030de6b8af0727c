"""The CUDA paths, against each model's own forward pass."""

import numpy as np
import pytest
import torch
from support.engine_contract import resumed
from support.models import (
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
from pair.core.settings import Training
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
