"""The preflight passes a sound study, and names each fault in one line."""

import json
import shutil
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.backends.models.policy import Policy
from pair.backends.training.learner import Learner
from pair.core.problems import Problem, Prompt
from pair.core.storage.trees import read_tree
from pair.errors import UserError
from pair.methods.registry import METHODS
from pair.study.config.load import load_study
from pair.study.jobs import node
from pair.study.jobs.source import PACKAGE
from pair.study.planning.plan import plan_study
from pair.tasks.chains.problems import generate
from pair.tasks.prompts import prompt_tokenizer
from pair.tasks.store import save_prompts

MODEL = PACKAGE / "tasks/chains/model"
OWN_METHOD = """
from pair.methods.grpo import Grpo

class Own(Grpo):
    seen = None

    def step(self, sampler):
        self.seen = object()
        return super().step(sampler)

    def state_dict(self):
        return {"seen": self.seen}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(text=""):
    raw = {"arms": {"grpo": None}, "seeds": [0], "audit": {"enabled": False}}
    raw |= {"compute": {"device": "cpu", "micro_batch_tokens": 400}}
    return plan_study(load_study(raw | (yaml.safe_load(text) or {}))).preflight


def prepared(text=""):
    job, encode = planned(text), prompt_tokenizer(MODEL)
    shutil.copytree(MODEL, job.inputs["model"] / "model")
    prompts = [Prompt(each, tuple(encode(each.prompt).input_ids)) for each in generate("train", 8)]
    for folder in {job.folder, *job.inputs.values()} - {job.inputs["model"]}:
        folder.mkdir(parents=True)
        if folder != job.folder:
            save_prompts(folder, prompts)
    return job


@pytest.fixture
def job():
    return prepared()


def refused(job, message):
    with pytest.raises(UserError, match=f"^on the node .*{message}") as error:
        job.run()
    assert "\n" not in str(error.value)


def test_every_method_takes_a_step_and_the_largest_update_is_made(monkeypatch):
    job, passes, states, learners = prepared(f"arms: {{{', '.join(METHODS)}}}"), [], [], []
    forward, update = Policy.forward, Learner.update

    def watched_forward(policy, sequences):
        tokens = len(sequences[0].prompt) + sum(len(each.response) for each in sequences)
        longest = max(len(each.response) for each in sequences)
        passes.append((tokens, longest, bool(learners and learners[0].optimizer.state)))
        return forward(policy, sequences)

    def watched_update(learner, minibatch):
        learners.append(learner)
        return update(learner, minibatch)

    def watched_read(path):
        states.append(read_tree(path))
        return states[-1]

    monkeypatch.setattr(Policy, "forward", watched_forward)
    monkeypatch.setattr(Learner, "update", watched_update)
    monkeypatch.setattr("pair.backends.training.preflight.read_tree", watched_read)
    job.run()

    assert passes.count((400, 128, True)) == 2
    stored = dict(zip(METHODS, states, strict=True))
    assert stored["pair"]["heads"]["moments"] and stored["headroom_drift"]["buffer"]
    assert stored["knapsack"]["outcomes"] and stored["vip"]["logits"].any()
    assert {path.name for path in job.folder.iterdir()} == {"preflight.json", "summary.txt"}
    (rank,) = json.loads((job.folder / "preflight.json").read_text())["ranks"]
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    assert rank["host_bytes"] >= 0.9 * 1024 * int(status["VmHWM"].split()[0])
    assert f"{rank['host_bytes'] / 2**30:.1f} GiB" in (job.folder / "summary.txt").read_text()


def test_a_state_that_fills_with_something_unsavable_is_refused():
    Path("own.py").write_text(OWN_METHOD)
    refused(prepared("arms: {mine: {method: 'own.py:Own'}}"), r"the arm mine.*\['seen'\]")


def test_an_engine_that_keeps_its_old_weights_is_refused(monkeypatch):
    # With adapters, the engine has a model of its own.
    job = prepared("training: {lora_rank: 2}")
    monkeypatch.setattr(TransformersEngine, "load_weights", lambda *_: None)
    refused(job, "did not take new weights")


def test_running_out_of_gpu_memory_names_the_stage_and_the_keys(job, monkeypatch):
    def update(*_):
        raise torch.OutOfMemoryError("Tried to allocate 2 GiB\nand more")

    monkeypatch.setattr(Learner, "update", update)
    refused(job, "longest responses.*compute.micro_batch_tokens.*2 GiB")


@pytest.mark.parametrize(
    "change",
    [
        "compute: {device: cpu, micro_batch_tokens: 400, ranks: 2}",
        f"model: {{name: {MODEL}}}",
        "generation: {max_tokens: 64}",
        "data: {max_prompt_tokens: 99}",
        "generation: {engine: vllm}",
        "arms: {grpo: {method: rloo}}",
    ],
)
def test_another_study_gets_another_preflight(change):
    assert planned().folder == planned().folder != planned(change).folder


def test_vllm_is_needed_by_a_study_that_uses_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.setattr("os.environ", node.os.environ.copy())
    refused(prepared("generation: {engine: vllm}"), "vLLM does not import")


def test_the_sandbox_is_needed_only_for_code(job, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    node.check_node(job, job.generation.engine == "vllm")
    benchmark, *_ = set(job.inputs.values()) - {job.inputs["model"], job.inputs["data"]}
    save_prompts(benchmark, [Prompt(Problem("1", "Sort", "{}", "code"), (1,))])
    refused(job, "bubblewrap")


def test_what_triton_lacks_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setenv("CC", "true")
    with pytest.raises(UserError, match="headers are missing"):
        node.check_compiler()
    (tmp_path / "Python.h").touch()
    node.check_compiler()
    monkeypatch.setenv("CC", "false")
    with pytest.raises(UserError, match="false cannot compile"):
        node.check_compiler()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="no C compiler"):
        node.check_compiler()


@pytest.mark.parametrize(
    ("driver", "cuda", "message"),
    [
        ("570.86.15", "13.0", "driver is 570.86.15.* 580 or later"),
        ("580.65.06", "13.0", "sees 0 GPUs"),
        ("570.86.15", "12.8", "sees 0 GPUs"),
    ],
)
def test_a_driver_is_blamed_only_if_it_is_too_old(monkeypatch, tmp_path, driver, cuda, message):
    line = f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Thu Jan 23 23:23:10 UTC 2025"
    (tmp_path / "version").write_text(f"{line}\nGCC version:  gcc version 12.2.0\n")
    monkeypatch.setattr(node, "DRIVER_FILE", tmp_path / "version")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    refused(prepared("compute: {device: cuda}"), message)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "cut short", "model.safetensors cannot be read"),
        ("model.safetensors", None, "has no weights"),
        ("config.json", None, "config.json cannot be read"),
    ],
)
def test_a_damaged_model_file_is_named(job, name, content, message):
    path = job.inputs["model"] / "model" / name
    path.unlink() if content is None else path.write_text(content)
    refused(job, message)


def test_the_disk_must_hold_more_than_the_weights(job, monkeypatch):
    size = (job.inputs["model"] / "model/model.safetensors").stat().st_size
    usage = SimpleNamespace(total=2**40, free=2 * size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused(job, "MiB free")
