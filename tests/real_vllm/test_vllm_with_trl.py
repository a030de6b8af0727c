"""`PairTrainer` with real vLLM. Run as a script, this file is one of two ranks under FSDP2."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import requests
import torch
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType
from datasets import Dataset
from peft import LoraConfig
from safetensors.torch import save_file
from support import ROOT, script_environment
from support.adding import Adding
from support.models import BUILTIN, make_method
from support.tools import tool_caller
from support.trl_runs import (
    PAIR_CONFIG,
    PAIR_SETTINGS,
    ROWS,
    distance,
    grpo_updates,
    make,
    own_loop_update,
    tool_updates,
    uneven,
    untied_builtin,
    update,
)
from support.trl_scripts import trained_with_one_changed_line
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers import generation as processors
from trl.generation import vllm_generation
from trl.generation.vllm_client import VLLMClient
from trl.generation.vllm_generation import VLLMGeneration

from pair.backends.engines.vllm.startup import CPU_CACHE_BYTES, import_vllm, random_states_kept
from pair.backends.models.loading import end_tokens
from pair.backends.parallel.processes import leave, torchrun_options
from pair.backends.training.actor import Actor
from pair.backends.training.loop import train
from pair.core.problems import Problem
from pair.core.settings import (
    ENVIRONMENT_REWARD,
    Compute,
    EnvironmentSettings,
    Generation,
    Grading,
    Prompting,
    Reward,
    Training,
)
from pair.errors import UserError
from pair.methods import Context
from pair.methods.registry import METHODS
from pair.tasks.grading import make_grader
from pair.tasks.tools.prompting import ToolPrompter

CPU = torch.device("cpu")
COLOCATED = {"use_vllm": True, "vllm_mode": "colocate"}
SLEEPING = COLOCATED | {"vllm_enable_sleep_mode": True}
UNCORRECTED = {"vllm_importance_sampling_correction": False}
SHAPED = {"top_k": 6, "top_p": 0.95, "min_p": 0.02, "temperature": 1.3}
# FSDP cannot load an optimiser that has no state.
SAVED = {"save_strategy": "steps", "save_steps": 2, "optim_args": "momentum=1e-12"}
TOLERANCE = 5e-4


def adapters():
    return {"peft_config": LoraConfig(r=8, target_modules="all-linear", init_lora_weights=False)}


def share_one_vllm(patch):
    """Every trainer gets the `LLM` that TRL first asked for, with the options that CPUs need."""
    vllm, started = import_vllm(CPU), {}

    def llm(model, **options):
        assert not options.get("return_sampling_mask")
        if model not in started:
            options |= {"dtype": "float32", "enforce_eager": True, "enable_sleep_mode": False}
            options |= {"kv_cache_memory_bytes": CPU_CACHE_BYTES, "block_size": 32}
            with random_states_kept(CPU):
                started[model] = vllm.LLM(model, **options)
        if started[model].llm_engine.is_sleeping():
            started[model].wake_up()
        return started[model]

    patch.setattr(vllm_generation, "LLM", llm)
    patch.setattr(
        "pair.backends.engines.vllm.engine.start", lambda folder, *_, **__: llm(str(folder))
    )


@contextmanager
def mismatched():
    """vLLM gets weights that are a little off, as a GPU's rounding would make them."""
    exact = VLLMGeneration._iter_named_params

    def off(self):
        return ((name, each * 0.9 if "lm_head" in name else each) for name, each in exact(self))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VLLMGeneration, "_iter_named_params", off)
        yield


def assert_grpo_is_trls(model, out, config, **keywords):
    with mismatched():
        ours, theirs, uncorrected = grpo_updates(model, out, config, [{}, UNCORRECTED], **keywords)
    assert distance(ours, theirs) < TOLERANCE < distance(ours, uncorrected) / 10


def pair_and_its_resumption(model, out, config):
    whole, resumed = (make(model, out, PAIR_CONFIG | SAVED | config, **PAIR_SETTINGS) for _ in "ab")
    found = update(whole)
    again = update(resumed, resume_from_checkpoint=str(out / "checkpoint-2"))
    assert distance(again, found) < 1e-5
    return found


def assert_drawn_from(trainer):
    """The last step's rollouts have the log-probabilities of transformers' own sampling."""
    args, steps = trainer.args, processors.LogitsProcessorList()
    if args.repetition_penalty != 1:
        steps.append(processors.RepetitionPenaltyLogitsProcessor(args.repetition_penalty))
    steps.append(processors.TemperatureLogitsWarper(args.temperature))
    if args.top_k:
        steps.append(processors.MinPLogitsWarper(args.min_p))
        steps += [processors.TopKLogitsWarper(args.top_k), processors.TopPLogitsWarper(args.top_p)]
    for rollout in trainer._sampler.groups[0].rollouts:
        token_1T, start = (
            torch.tensor([[*rollout.prompt.tokens, *rollout.tokens]]),
            len(rollout.prompt.tokens),
        )
        with torch.no_grad():
            logit_1TV = trainer.model(input_ids=token_1T).logits
        expected = [
            steps(token_1T[:, :place], logit_1TV[:, place - 1]).log_softmax(1)[0, token]
            for place, token in enumerate(rollout.tokens, start)
        ]
        np.testing.assert_allclose(rollout.logprobs, expected, atol=1e-3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trl")
    if not torch.distributed.is_initialized():
        # Otherwise vLLM opens a port for its one process to meet at.
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
    with pytest.MonkeyPatch.context() as patch:
        share_one_vllm(patch)
        model = untied_builtin(folder / "model")
        # TRL chooses its options, whichever test comes first.
        make(model, folder, COLOCATED)
        yield model


@cache
def own_pair_update(model):
    return own_loop_update(model, "vllm")


@pytest.mark.parametrize(
    ("config", "keywords"),
    [(COLOCATED, dict), (SLEEPING | SHAPED | {"num_iterations": 2, "beta": 0.1}, adapters)],
)
def test_colocated_grpo_updates_as_trl_does(model, tmp_path, config, keywords):
    assert_grpo_is_trls(model, tmp_path, config, **keywords())


def test_colocated_pair_updates_as_our_own_loop_does_and_resumes(model, tmp_path):
    found = pair_and_its_resumption(model, tmp_path, SLEEPING)
    assert distance(found, own_pair_update(model)) < TOLERANCE


@pytest.mark.parametrize("method", ["pair", "pair_plus", "dapo"])
def test_a_recipe_like_open_r1s_trains_with_one_changed_line(model, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("support.models.BUILTIN", model)
    assert trained_with_one_changed_line("open_r1_recipe", method).use_vllm


def test_an_environment_trains_on_vllm_as_in_trl_and_in_a_study(model, tmp_path):
    caller = tool_caller(tmp_path / "caller")
    config = COLOCATED | {"vllm_max_model_length": 1024}
    shared = {"environment_factory": Adding, "reward": None, "rows": None}
    _, found, _, expected = tool_updates(caller, tmp_path, config, **shared)
    assert distance(found, expected) < TOLERANCE

    settings = EnvironmentSettings(factory=f"{ROOT}/tests/support/adding.py:Adding")
    prompter = ToolPrompter(caller, settings, Prompting(), end_tokens(caller))
    prompts = prompter.encode([Problem("first", "Add.", "", "text", columns={"target": 2})])
    generation, cpu = Generation(120, engine="vllm"), Compute(device="cpu")
    actor = Actor(caller, generation, cpu, Training(), 900, 0, prompter.environment(900))
    grader = make_grader(Grading(rewards={"own": Reward(ENVIRONMENT_REWARD)}))
    sampler = actor.sampler(prompts, grader, 300, seed=0)
    method = make_method("pair", Context(0, 120, prompts), prompts=1)
    rows = list(train(method, sampler, actor.engine, actor.learner()))
    assert len(rows) > 1 and rows[-1]["tool_calls"] > 0
    assert all(row["gradient_norm"] > 0 and row["logprob_gap"] < 1e-3 for row in rows)


def test_every_method_takes_a_step(model, tmp_path):
    for method in METHODS:
        settings = {"embedder": str(BUILTIN)} if method == "vip" else {}
        config = COLOCATED | {
            "max_steps": 1,
            "max_completion_length": 64 if method == "duet" else 8,
        }
        trainer = make(
            model, tmp_path, config, reward=uneven, method=method, correct_at=0.5, **settings
        )
        assert update(trainer).any(), method


def test_vllm_sleeps_in_updates_and_trl_can_evaluate_in_between(model, tmp_path):
    config = SLEEPING | {"eval_strategy": "steps", "eval_steps": 1, "max_completion_length": 8}
    trainer = make(model, tmp_path, config, eval_dataset=Dataset.from_list(ROWS[:1]))
    core, asleep = trainer.vllm_generation.llm.llm_engine, []
    trainer.model.get_input_embeddings().weight.register_hook(
        lambda _: asleep.append(core.is_sleeping())
    )
    trainer.train()
    assert asleep and all(asleep)
    assert sum("eval_reward" in row for row in trainer.state.log_history) == 2


@pytest.mark.parametrize("chosen", [{"mode": "token_mask"}, {"clip_min": 0.5}])
def test_another_kind_of_correction_is_refused_before_a_model_loads(tmp_path, chosen):
    config = {f"vllm_importance_sampling_{name}": value for name, value in chosen.items()}
    with pytest.raises(UserError, match="token_truncate"):
        make(tmp_path / "absent", tmp_path, COLOCATED | config)


def test_a_prompt_that_does_not_fit_is_refused_and_not_cut(model, tmp_path):
    trainer = make(model, tmp_path, COLOCATED | {"max_completion_length": 255}, method="grpo")
    with pytest.raises(UserError, match="context of 256: raise vllm_max_model_length"):
        trainer.train()


@pytest.fixture(scope="module")
def served(model):
    """The config for a real server."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    untied_builtin(model.with_name("sent"))
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", f"--model={model}"]
    command += ["--host=127.0.0.1", f"--port={port}", "--dtype=float32", "--enforce-eager"]
    command += ["--logprobs-mode=processed_logprobs", "--max-model-len=256", "--block-size=32"]
    command += [f"--kv-cache-memory-bytes={CPU_CACHE_BYTES}", "--disable-uvicorn-access-log"]
    command += ["--enable-lora", "--max-lora-rank=8", "--max-loras=2"]
    environment = dict(os.environ, VLLM_SERVER_DEV_MODE="1", VLLM_ALLOW_RUNTIME_LORA_UPDATING="1")

    with (
        subprocess.Popen(command, env=environment) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        send_weights_by_file(patch, model)
        try:
            while not is_listening(port):
                assert server.poll() is None, "the server did not start"
                time.sleep(0.5)
            yield at_server(f"http://127.0.0.1:{port}")
        finally:
            server.terminate()


def at_server(url):
    return {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": url}


def send_weights_by_file(patch, model):
    """TRL's own way to send whole weights needs NCCL."""
    sent = model.with_name("sent")

    def send(client, _, named):
        save_file(dict(named), sent / "model.safetensors", {"format": "pt"})
        call = {"method": "reload_weights", "kwargs": {"weights_path": str(sent)}}
        requests.post(f"{client.base_url}/collective_rpc", json=call).raise_for_status()

    patch.setattr(VLLMClient, "init_communicator", lambda *_, **__: None)
    patch.setattr(VLLMClient, "update_named_params", send)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_served_adapters_update_as_trl_does(model, served, tmp_path):
    """It comes first, while the server has the checkpoint's weights. TRL sends the adapters."""
    assert distance(*grpo_updates(model, tmp_path, served, **adapters())) < TOLERANCE
    still = {"max_steps": 1, "learning_rate": 1e-20, "max_completion_length": 16}
    trainer = make(model, tmp_path, served | still, **adapters())
    trainer.train()
    assert_drawn_from(trainer)


def test_served_grpo_updates_as_trl_does(model, served, tmp_path):
    assert_grpo_is_trls(model, tmp_path, served)


def test_served_pair_updates_as_our_own_loop_does_and_resumes(model, served, tmp_path):
    found = pair_and_its_resumption(model, tmp_path, served)
    assert distance(found, own_pair_update(model)) < TOLERANCE


def test_trls_sampling_settings_reach_vllm(model, served, tmp_path):
    for config in (COLOCATED, served):
        still = {"max_steps": 1, "learning_rate": 1e-20, "max_completion_length": 32}
        # TRL takes a penalty only with the correction off.
        penalised = UNCORRECTED | {"repetition_penalty": 1.2}
        trainer = make(model, tmp_path, config | SHAPED | penalised | still)
        trainer.train()
        assert_drawn_from(trainer)


def test_what_a_server_cannot_do_is_refused_before_it_samples(model, served, tmp_path, monkeypatch):
    monkeypatch.delattr(VLLMClient, "generate")
    with pytest.raises(UserError, match='vllm_mode="colocate"'):
        make(model, tmp_path, served, method="duet")
    raw = {"model_config": {"logprobs_mode": "raw_logprobs"}}
    monkeypatch.setattr(VLLMClient, "get_server_info", lambda _: raw)
    with pytest.raises(UserError, match="--logprobs-mode processed_logprobs"):
        make(model, tmp_path, served)


def test_two_ranks_under_fsdp2_and_with_tensor_parallelism(model, served, tmp_path):
    # Its heads divide by two.
    config = AutoConfig.from_pretrained(model, num_attention_heads=2, num_key_value_heads=2)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "even")
    AutoTokenizer.from_pretrained(model).save_pretrained(tmp_path / "even")
    launch = [sys.executable, "-m", "torch.distributed.run", *torchrun_options(2), __file__]
    launch += [model, tmp_path, served["vllm_server_base_url"]]
    subprocess.run(launch, check=True, timeout=900, env=script_environment())
    found = torch.load(tmp_path / "updates.pt")
    assert distance(found["colocated"], own_pair_update(model)) < TOLERANCE
    assert distance(found["served"], own_pair_update(model)) < TOLERANCE
    assert distance(found["transformers"], own_loop_update(BUILTIN, "transformers")) < TOLERANCE


def allow_fsdp_on_cpus(patch):
    """accelerate turns FSDP on only for accelerators, though torch shards on CPUs too."""
    start = AcceleratorState.__init__

    def started(self, *arguments, fsdp_plugin=None, **options):
        start(self, *arguments, **options)
        if fsdp_plugin is not None:
            self.fsdp_plugin = fsdp_plugin
            self.distributed_type = DistributedType.FSDP
            PartialState._shared_state["distributed_type"] = DistributedType.FSDP

    patch.setattr(AcceleratorState, "__init__", started)


def split_tensors_over_gloo(patch):
    """vLLM's shared memory has one name under torchrun, so what a run left would stop the next."""
    communicator = "vllm.distributed.device_communicators.cpu_communicator.CpuCommunicator"
    patch.setattr(f"{communicator}._all_group_ranks_share_shm_group_name", lambda _: False)


def one_rank(model, out, url):
    patch = pytest.MonkeyPatch()
    share_one_vllm(patch)
    split_tensors_over_gloo(patch)
    allow_fsdp_on_cpus(patch)
    send_weights_by_file(patch, model)
    PartialState(cpu=True)
    fsdp = {"fsdp": True, "fsdp_config": {"version": 2}}

    assert_grpo_is_trls(model, out, fsdp | COLOCATED)
    ours, theirs = grpo_updates(BUILTIN, out, fsdp | {"num_iterations": 2}, **adapters())
    assert distance(ours, theirs) < TOLERANCE
    found = {
        "colocated": pair_and_its_resumption(model, out, fsdp | SLEEPING),
        "served": update(make(model, out, fsdp | PAIR_CONFIG | at_server(url), **PAIR_SETTINGS)),
        "transformers": update(make(BUILTIN, out, fsdp | PAIR_CONFIG, **PAIR_SETTINGS)),
    }
    if torch.distributed.get_rank() == 0:
        torch.save(found, out / "updates.pt")

    for method, is_copied in (("grpo", False), ("pair_plus", True)):
        trainer = make(model, out, fsdp | COLOCATED | {"max_steps": 1}, method=method)
        assert update(trainer).any()
        assert all(hasattr(each, "full_tensor") for each in trainer.model.parameters())
        copied = trainer._generation._copy.model.parameters()
        assert {each.untyped_storage().nbytes() > 4 for each in copied} == {is_copied}

    from vllm.distributed import destroy_model_parallel

    destroy_model_parallel()
    config = COLOCATED | {"vllm_tensor_parallel_size": 2, "max_steps": 1, "learning_rate": 1e-20}
    for method in ("pair", "duet"):
        trainer = make(out / "even", out, fsdp | config, reward=uneven, method=method)
        # Only TRL's weights can give the right log-probabilities now.
        trainer.model.lm_head.weight.data.mul_(5)
        trainer.train()
        assert_drawn_from(trainer)


if __name__ == "__main__":
    one_rank(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
    leave()
