"""Training beside real vLLM. Run as a script, this file is one of two ranks."""

import json
import os
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.models import BUILTIN, make_method

from pair.backends.parallel.processes import leave, torchrun_options
from pair.backends.training.actor import Actor
from pair.backends.training.loop import train
from pair.core.engine import Request, TokenSequence
from pair.core.problems import Prompt
from pair.core.settings import Compute, Generation, Training
from pair.errors import UserError
from pair.methods.base import Context
from pair.tasks.chains.problems import ChainGrader, generate

TOLERANCE = 1e-3
# Three whole blocks of the prefix cache each.
LONG_PROMPTS = np.random.default_rng(0).integers(3, 34, (4, 100)).tolist()


def vllm_actor(folder=BUILTIN, max_tokens=128, **training):
    generation = Generation(max_tokens, temperature=0.9, engine="vllm")
    return Actor(folder, generation, Compute(device="cpu"), Training(**training))


def training(actor, name, **settings):
    """The sampler, and the real loop's rows."""
    prompts = [
        Prompt(problem, tuple(actor.tokenizer(problem.prompt)["input_ids"]))
        for problem in generate("train", 16)
    ]
    sampler = actor.sampler(prompts, ChainGrader(), 10**6, 0)
    context = Context(0, actor.generation.max_tokens, prompts)
    method = make_method(name, context, prompts=4, group_size=8, **settings)
    return sampler, train(method, sampler, actor.engine, actor.learner())


def checkpoint(folder, tied, head_stored):
    shutil.copytree(BUILTIN, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": tied}))
    weights = load_file(BUILTIN / "model.safetensors")
    if head_stored:
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def sample(actor):
    asked = [Request(key, tuple(prompt), 8) for key, prompt in enumerate(LONG_PROMPTS)]
    results = actor.engine.extend(asked)
    sequences = [
        TokenSequence(request.prompt, result.tokens)
        for request, result in zip(asked, results, strict=True)
    ]
    return sequences, torch.tensor([value for result in results for value in result.logprobs])


@torch.no_grad()
def largest_gap(actor, sequences, sampled_T):
    return (actor.policy(sequences) - sampled_T).abs().max().item()


def gap_after_a_large_update(actor, released=False):
    before = sample(actor)
    if released:
        actor.engine.release()
    with torch.no_grad():
        for weight in actor.policy.parameters():
            if weight.requires_grad:
                weight += 0.03 * torch.randn_like(weight)
    assert largest_gap(actor, *before) > 100 * TOLERANCE
    actor.engine.load_weights(actor.policy.weights())
    return largest_gap(actor, *sample(actor))


@pytest.mark.parametrize(
    ("tied", "head_stored", "lora_rank"),
    [(True, False, None), (True, True, None), (False, True, None), (True, False, 4)],
    ids=["tied", "tied and stored twice", "untied", "lora"],
)
def test_logprobs_follow_a_large_update_but_not_without_the_cache_reset(
    tmp_path, monkeypatch, tied, head_stored, lora_rank
):
    torch.manual_seed(0)
    actor = vllm_actor(checkpoint(tmp_path / "model", tied, head_stored), lora_rank=lora_rank)
    assert gap_after_a_large_update(actor) < TOLERANCE
    assert gap_after_a_large_update(actor, released=True) < TOLERANCE

    monkeypatch.setattr(actor.engine, "reset_cache", lambda: None)
    assert gap_after_a_large_update(actor) > 10 * TOLERANCE


def test_pair_trains_and_stale_weights_stop_it(monkeypatch):
    actor = vllm_actor()
    first = {name: weight.clone() for name, weight in actor.policy.weights().items()}
    sampler, steps = training(actor, "pair", warmup_steps=2, monitor_every=2)
    generated = 0
    for row in islice(steps, 4):
        rollouts = [rollout for group in sampler.groups for rollout in group.rollouts]
        generated += sum(len(rollout.tokens) for rollout in rollouts)
        assert row["generated_tokens"] == generated
        assert 0 < row["finished"] < row["rollouts"]
        assert row["logprob_gap"] < TOLERANCE / 10 < row["gradient_norm"]
    assert not any(torch.equal(first[name], each) for name, each in actor.policy.weights().items())

    monkeypatch.setattr(actor.engine, "push", lambda weights: None)
    with torch.no_grad():
        actor.policy.model.get_output_embeddings().weight.mul_(0.3)
    with pytest.raises(UserError, match="stale"):
        next(steps)


def test_pair_plus_trains_and_reads_the_chances_that_vllm_drew_with():
    actor = vllm_actor()
    sampler, steps = training(actor, "pair_plus")
    for row in islice(steps, 2):
        assert row["logprob_gap"] < TOLERANCE / 10 < row["gradient_norm"]
    assert row["baseline"] > 0

    sampler.begin_step()
    (group,) = sampler.take(1)
    sampler.sample([group], 8)
    readings = sampler.read([rollout.exchange for rollout in group.rollouts])
    for rollout, (_, chance_T, took_T) in zip(group.rollouts, readings, strict=True):
        assert took_T.any()
        drawn_T = np.exp(rollout.logprobs)
        np.testing.assert_allclose(chance_T[took_T], drawn_T[took_T], atol=TOLERANCE)


def duet_steps():
    """Two steps' rows, each with its rollouts' endings and lengths."""
    sampler, steps = training(vllm_actor(max_tokens=64), "duet")
    return [
        (row, [(each.ending, len(each.tokens)) for q in sampler.groups for each in q.rollouts])
        for row in islice(steps, 2)
    ]


@pytest.fixture(scope="module")
def duet():
    return duet_steps()


def test_duet_aborts_at_its_deadline_and_every_token_is_counted(duet):
    generated = 0
    for row, rollouts in duet:
        aborted = [length for ending, length in rollouts if ending == "aborted"]
        assert set(aborted) == {row["abort_length"]}
        generated += sum(length for _, length in rollouts)
        assert row["generated_tokens"] == generated
        assert row["logprob_gap"] < TOLERANCE / 10


def test_two_ranks_with_an_engine_each_train_as_one_does(duet, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", *torchrun_options(2)]
    paths = os.pathsep.join(str(folder) for folder in Path(__file__).parents[1:3])
    environment = os.environ | {"PYTHONPATH": paths}
    subprocess.run([*command, __file__, tmp_path], check=True, timeout=600, env=environment)
    for rank in range(2):
        steps = json.loads((tmp_path / f"{rank}.json").read_text())
        for (row, rollouts), (expected_row, expected) in zip(steps, duet, strict=True):
            assert list(map(tuple, rollouts)) == expected
            assert row["gradient_norm"] == pytest.approx(expected_row["gradient_norm"], rel=0.01)
            assert row["logprob_gap"] < TOLERANCE / 10


if __name__ == "__main__":
    Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(duet_steps()))
    leave()
