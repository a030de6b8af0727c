"""Runs tests/real_vllm in vLLM's own environment, and checks the refusals that need no vLLM."""

import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import ROOT, missing
from support.engine_contract import PROMPTS
from support.models import BUILTIN, tiny_model

from pair.backends.engines.factory import make_engine
from pair.backends.engines.vllm import startup
from pair.backends.engines.vllm.states import StateReader
from pair.core.settings import Compute, Generation
from pair.errors import UserError


def test_real_vllm():
    python = os.environ.get("PAIR_TEST_VLLM_PYTHON")
    if not python:
        missing("PAIR_TEST_VLLM_PYTHON")
    # Compiling vLLM's CPU sampler would take longer than all the sampling.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TORCH_COMPILE_DISABLE": "1"}
    # vLLM leaves gloo's threads running.
    script = (
        "import pytest; from pair.backends.parallel.processes import leave; leave(pytest.main())"
    )
    command = [python, "-c", script, "--tb=short", "-p", "no:cacheprovider", "tests/real_vllm"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=1200)


def test_a_missing_vllm_is_named_in_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    with pytest.raises(UserError, match=r"\A.*vLLM does not import.*pip install.*\Z"):
        make_engine(BUILTIN, Generation(engine="vllm"), Compute(), 64)


def test_vllm_starts_on_the_gpu_that_holds_the_model(monkeypatch):
    started = {}
    vllm = SimpleNamespace(LLM=lambda _, **options: started.update(options) or Mock())
    monkeypatch.setattr(startup, "import_vllm", lambda device: vllm)
    monkeypatch.setattr(startup, "random_states_kept", nullcontext)
    monkeypatch.setattr("pair.backends.engines.vllm.engine.StateReader", Mock())
    model = SimpleNamespace(device=torch.device("cuda", 3))
    make_engine(BUILTIN, Generation(engine="vllm", precision="float32"), Compute(), 64, model)
    assert started["device_ids"] == [3]


def test_a_temperature_that_vllm_would_change_is_refused():
    with pytest.raises(UserError, match="temperature"):
        make_engine(BUILTIN, Generation(temperature=0.001, engine="vllm"), Compute(), 64)


@pytest.mark.parametrize("architecture", ["qwen3", "gemma2", "mamba"])
def test_states_are_read_in_bounded_passes_and_counted(architecture):
    model, passes = tiny_model(architecture), []
    sequences = [(*prompt, last) for prompt in PROMPTS for last in (1, 2, 2)]
    with torch.no_grad():
        outputs = [model(torch.tensor([each]), output_hidden_states=True) for each in sequences]
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: passes.append(inputs[0].numel())
    )
    reader = StateReader(model, torch.float32, batch_tokens=140)
    states = reader.read(sequences)
    assert max(passes) <= 140
    assert reader.tokens_read == sum(passes) <= sum(map(len, set(sequences)))
    for sequence, output in zip(sequences, outputs, strict=True):
        np.testing.assert_allclose(states[sequence], output.hidden_states[-1][0, -1], atol=2e-4)
