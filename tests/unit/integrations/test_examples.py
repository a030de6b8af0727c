"""The manual's own-loop example. Its method example runs with the contract and workflow tests."""

import runpy

import numpy as np
import pytest
from peft import LoraConfig, get_peft_model
from support import ROOT
from support.models import BUILTIN, builtin_actor, flat_gradient, make_method, reference_logprobs
from transformers import AutoModelForCausalLM, AutoTokenizer

from pair.backends.training.learner import Learner
from pair.core.problems import Problem
from pair.core.settings import Training
from pair.errors import UserError
from pair.standalone import Collector
from pair.tasks.chains.problems import generate

DOCS = ROOT / "docs"


def test_a_plain_loop_gives_our_loops_gradient():
    # A budget of one token is one step, whose gradient the model still holds afterwards.
    theirs = flat_gradient(runpy.run_path(DOCS / "examples/own_loop.py")["main"](budget=1))
    actor, sampler, context = builtin_actor()
    sampler.begin_step()
    (minibatch,) = make_method("pair", context).step(sampler)
    Learner(actor.policy, Training()).backward(minibatch)
    ours = flat_gradient(actor.policy)
    assert (theirs - ours).norm() < 1e-4 * ours.norm()


def test_the_collector_samples_from_a_model_wrapped_by_peft():
    config = LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(BUILTIN), config).eval()
    inputs = model, AutoTokenizer.from_pretrained(BUILTIN), generate("train", 1)
    collector = Collector("rloo", *inputs, max_tokens=9, budget_tokens=1, prompts=1, group_size=2)
    sample = collector.step()[0].samples[0]
    expected = reference_logprobs(model, *sample.exchange).detach()
    np.testing.assert_allclose(sample.logprob_T, expected, atol=1e-4)


def test_the_manual_shows_the_method_that_the_tests_run():
    assert (DOCS / "examples/retry.py").read_text() in (DOCS / "extending.md").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"budget_tokens": 0}, "budget_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"concurrency": 0}, "^concurrency must"),
        ({"problems": []}, "empty"),
        ({"problems": [Problem("1", "Hello", "", "text")]}, "no grader"),
    ],
)
def test_a_collector_refuses_what_could_not_run(change, message):
    usual = {"problems": [Problem("1", "1+1?", "2")], "max_tokens": 4, "budget_tokens": 9}
    with pytest.raises(UserError, match=message):
        Collector("grpo", None, None, **usual | change)
