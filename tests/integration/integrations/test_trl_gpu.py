"""`PairTrainer` and `Collector` with vLLM on a GPU. As a script, this file runs one case.

A process has one allocator for vLLM's sleep, so each case has its own.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import script_environment

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not all(map(find_spec, ("trl", "vllm"))), reason="no TRL or no vLLM"),
]

COLOCATED = {"use_vllm": True, "vllm_mode": "colocate", "use_cpu": False, "bf16": True}


@pytest.mark.parametrize("case", ["grpo_is_trls", "pair_sleeps", "collector_follows_the_model"])
def test_with_vllm(case, tmp_path):
    import torch

    environment = script_environment()
    if case != "collector_follows_the_model":
        # TRL refuses a lone process that sees several.
        environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").split(
            ","
        )[0]
    elif torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    command = [sys.executable, __file__, case, tmp_path]
    subprocess.run(command, check=True, timeout=900, env=environment)


def grpo_is_trls(out):
    from support.models import BUILTIN
    from support.trl_runs import distance, grpo_updates

    config = COLOCATED | {"bf16": False, "vllm_gpu_memory_utilization": 0.1}
    assert distance(*grpo_updates(BUILTIN, out, config)) < 1e-2


def pair_sleeps(out):
    """Sleep discards vLLM's weights, and the built-in model's output layer is tied."""
    from support.models import BUILTIN, reference_logprobs
    from support.trl_runs import PAIR_SETTINGS, make

    config = COLOCATED | {"vllm_enable_sleep_mode": True, "max_steps": 3, "learning_rate": 1e-20}
    trainer = make(BUILTIN, out, config, **PAIR_SETTINGS)
    trainer.model.model.norm.weight.data.mul_(0.3)
    trainer.train()
    assert trainer.vllm_generation.llm.llm_engine.is_sleeping()
    for rollout in trainer._sampler.groups[0].rollouts:
        expected = reference_logprobs(trainer.model, *rollout.exchange).detach().float().cpu()
        np.testing.assert_allclose(rollout.logprobs, expected, atol=0.2)


def collector_follows_the_model(_):
    from support.models import BUILTIN
    from support.trl_runs import PROBLEMS
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from pair.standalone import Collector

    model = AutoModelForCausalLM.from_pretrained(BUILTIN).to("cuda:1")
    options = {"max_tokens": 16, "budget_tokens": 999, "engine": "vllm"}
    collector = Collector(
        "pair", model, AutoTokenizer.from_pretrained(BUILTIN), PROBLEMS, **options
    )
    assert collector.step()
    devices = collector._engine.llm.apply_model(lambda each: next(each.parameters()).device)
    assert devices == [model.device]


if __name__ == "__main__":
    from pair.backends.parallel.processes import leave

    globals()[sys.argv[1]](Path(sys.argv[2]))
    leave()
