"""Two CPU ranks under FSDP2 against one process. Run as a script, this file is one rank."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import script_environment
from support.models import BUILTIN, builtin_actor, make_method

from pair.backends.models.weights import whole
from pair.backends.parallel.collective import Ranks
from pair.backends.parallel.processes import leave, torchrun_options
from pair.backends.training import checkpoints
from pair.backends.training.actor import Actor
from pair.core.engine import TokenSequence
from pair.core.settings import Compute, Generation, Training

CASES = {
    "uneven groups": ("vigor", Training(), {"micro_batch_tokens": 200}),
    "readings": ("pair_plus", Training(), {}),
    "one sample": ("grpo", Training(), {}),
    "lora": ("duet", Training(lora_rank=2, kl_weight=0.5), {"activation_checkpointing": True}),
}


def flat(tensors):
    return torch.cat([whole(tensor).detach().flatten() for tensor in tensors])


def outcomes(case, folder):
    name, training, compute = CASES[case]
    actor, sampler, context = builtin_actor(training=training, **compute)
    method, learner = make_method(name, context, prompts=3, group_size=8), actor.learner()
    # A method that learns must have had a step to learn from.
    for _ in range(2 if case == "readings" else 1):
        sampler.begin_step()
        (minibatch,) = method.step(sampler)
    if case == "one sample":
        useful = [sample for sample in minibatch.samples if sample.advantage_T.any()]
        minibatch = replace(minibatch, samples=useful[:1])
    learner.backward(minibatch)
    found = {"gradient": flat(weight.grad for weight in learner.weights)}
    learner.optimizer.zero_grad()
    learner.update(minibatch)
    with checkpoints.saving(folder / case, 1, learner):
        found["weights"] = flat(actor.policy.weights().values())
    found["sizes"] = torch.tensor([len(group.rollouts) for group in sampler.groups])
    found["flops"] = torch.tensor(sampler.ledger.flops, dtype=torch.float64)
    return found


def traffic():
    """The bytes that ranks gather, and the tokens generated, as a step's work grows."""
    actor, sampler, context = builtin_actor()
    learner, gather, sent = actor.learner(), torch.distributed.all_gather_object, []

    def counted(values, *arguments):
        gather(values, *arguments)
        # Each rank's share is padded to the largest.
        sent.append(len(values) * max(len(pickle.dumps(value)) for value in values))

    def measured(work):
        sent.clear()
        sampler.load_state_dict(fresh)
        sampler.begin_step()
        work()
        return sum(sent), sampler.ledger.generated_tokens

    def step(name, prompts, group_size):
        method = make_method(name, context, prompts=prompts, group_size=group_size)
        for minibatch in method.step(sampler):
            learner.backward(minibatch)

    def pause(times):
        rollouts = sampler.start(sampler.take(2), 4)
        for _ in range(times):
            sampler.extend(rollouts, 4)

    fresh = sampler.state_dict()
    with patch("torch.distributed.all_gather_object", counted):
        found = {
            name: [measured(partial(step, name, *shape)) for shape in ((2, 4), (4, 16))]
            for name in ("pair", "pair_plus", "vigor")
        }
        return found | {"pauses": [measured(partial(pause, times)) for times in (2, 12)]}


def chunking_error():
    """How far chunks of logits move the gradient of a tied layer that is gathered in bfloat16."""
    actor = Actor(BUILTIN, Generation(precision="bfloat16"), Compute(device="cpu"))
    layer, gradients = actor.policy.model.get_output_embeddings(), []
    response = torch.randint(3, 30, [100], generator=torch.Generator().manual_seed(0)).tolist()
    for logits in (2**26, 1):
        with patch("pair.backends.models.policy.LOGITS_PER_CHUNK", logits):
            actor.policy([TokenSequence((3, 4), response)]).sum().backward()
        gradients.append(flat([layer.weight.grad]))
        actor.policy.zero_grad()
    return ((gradients[1] - gradients[0]).norm() / gradients[0].norm()).item()


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "torch.distributed.run", *torchrun_options(2)]
    subprocess.run([*command, __file__, folder], check=True, timeout=600, env=script_environment())
    return folder


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_gradient_of_one(sharded, tmp_path, case):
    expected, found = outcomes(case, tmp_path), load_file(sharded / f"{case}.safetensors")
    assert torch.equal(found["sizes"], expected["sizes"])
    assert found["flops"] == expected["flops"] > 0
    assert case != "uneven groups" or len(found["sizes"].unique()) > 1
    assert expected["gradient"].norm() > 0
    assert (found["gradient"] - expected["gradient"]).norm() < 1e-4 * expected["gradient"].norm()

    actor = builtin_actor(training=CASES[case][1])[0]
    checkpoints.restore(sharded / case / "step-1", actor.learner())
    assert torch.equal(flat(actor.policy.weights().values()), found["weights"])


def test_traffic_between_ranks_grows_no_faster_than_the_rollouts(sharded):
    for case, sizes in json.loads((sharded / "measured.json").read_text())["traffic"].items():
        (small_bytes, small_tokens), (large_bytes, large_tokens) = sizes
        assert large_tokens > 4 * small_tokens, case
        assert 0 < large_bytes / large_tokens < 1.1 * small_bytes / small_tokens, case


def test_no_hidden_state_of_pair_plus_travels(sharded):
    traffic = json.loads((sharded / "measured.json").read_text())["traffic"]
    sent, tokens = traffic["pair_plus"][1]
    # A token with its log-probability and its advantage, where a state alone has hundreds.
    assert sent / tokens < 40


def test_chunks_of_logits_leave_a_sharded_gradient_as_it_is(sharded):
    assert json.loads((sharded / "measured.json").read_text())["chunking_error"] < 0.004


def test_ranks_get_about_as_many_tokens():
    ranks, costs = Ranks(), [9, 1, 1, 5, 4, 2, 3, 5]
    ranks.size = 3
    shares = ranks.balance(costs)
    assert sorted(index for share in shares for index in share) == list(range(8))
    assert [sum(costs[index] for index in share) for share in shares] == [10, 10, 10]


@pytest.mark.parametrize("status", [0, 3])
def test_a_process_leaves_with_its_output_and_status_and_no_teardown(status, monkeypatch):
    script = "import atexit, os; from pair.backends.parallel.processes import leave; "
    script += f"atexit.register(os.abort); print('written'); leave({status})"
    # A job script may export this for a process that is no rank.
    monkeypatch.setenv("WORLD_SIZE", "2")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "written\n")


if __name__ == "__main__":
    for each in CASES:
        results = outcomes(each, Path(sys.argv[1]))
        if os.environ["RANK"] == "0":
            save_file(results, Path(sys.argv[1], f"{each}.safetensors"))
    figures = {"traffic": traffic(), "chunking_error": chunking_error()}
    if os.environ["RANK"] == "0":
        Path(sys.argv[1], "measured.json").write_text(json.dumps(figures))
    leave()
