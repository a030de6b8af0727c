"""The Collector as a guest in somebody else's program."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.models import BUILTIN, reference_logprobs, round_down, untouched_copy
from transformers import AutoModelForCausalLM, AutoTokenizer

from pair.backends.engines.transformers.engine import TransformersEngine
from pair.errors import UserError
from pair.standalone import Collector
from pair.tasks.chains.problems import generate

PROBLEMS = [
    replace(each, kind="text", columns={"answer": each.gold}) for each in generate("train", 4)
]


def ours(problem, response):
    return float(response.endswith(f"#{problem.gold}"))


def for_trl(completions, answer, **kwargs):
    return [
        float(text.endswith(f"#{gold}")) for text, gold in zip(completions, answer, strict=True)
    ]


def for_verl(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": float(solution_str.endswith(f"#{ground_truth}"))}


@pytest.fixture
def model():
    return AutoModelForCausalLM.from_pretrained(BUILTIN)


def collector(model, method="pair", **options):
    usual = {
        "max_tokens": 96,
        "budget_tokens": 10**6,
        "reward": ours,
        "prompts": 2,
        "group_size": 8,
    }
    return Collector(
        method, model, AutoTokenizer.from_pretrained(BUILTIN), PROBLEMS, **usual | options
    )


def advantages(minibatches):
    return np.concatenate([each.advantage_T for part in minibatches for each in part.samples])


def test_concurrency_reaches_the_reward_and_the_judge(model, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import asyncio\n"
        "barrier, flying = asyncio.Barrier(3), []\n"
        "async def meet():\n"
        "    flying.append(1)\n"
        "    count = len(flying)\n"
        "    await asyncio.wait_for(barrier.wait(), 60)\n"
        "    flying.pop()\n"
        "    return count\n"
        "async def judge(problem, first, second):\n"
        "    assert first.reward <= 3 and await meet() <= 3\n"
        "    return 0.5\n"
    )
    barrier, flying = asyncio.Barrier(3), set()

    async def reward(problem, response):
        flying.add(task := asyncio.current_task())
        count = len(flying)
        await asyncio.wait_for(barrier.wait(), 60)
        flying.remove(task)
        return count

    options = {"judge": f"{file}:judge", "group_size": 3, "max_tokens": 2, "correct_at": 1}
    with collector(model, "rap_walk", reward=reward, concurrency=3, **options) as collecting:
        collecting.step()
    assert collecting.ledger.judge_calls == 12


def test_it_takes_a_reward_of_any_signature(model, tmp_path):
    file = tmp_path / "reward.py"
    file.write_text(
        "def f(problem, response):\n    return float(response.endswith('#' + problem.gold))"
    )
    found = []
    for reward in (ours, for_trl, for_verl, f"{file}:f"):
        with collector(model, "rloo", reward=reward) as each:
            found.append(advantages(each.step()).tolist())
    assert any(found[0]) and found == [found[0]] * 4


def shaped(problem, response):
    return 5 * ours(problem, response) + 3


def test_pair_works_from_a_reward_of_another_scale_as_from_right_and_wrong(model):
    plain, scaled = (collector(model, reward=each, warmup_steps=1) for each in (ours, shaped))
    for _ in range(3):
        expected, found = (advantages(each.step()) for each in (plain, scaled))
        np.testing.assert_allclose(found, 5 * expected, atol=1e-5)
    assert found.any()


def test_a_method_that_reads_correctness_is_told_it_or_stops(model):
    def with_verdict(data_source, solution_str, ground_truth, extra_info=None):
        right = solution_str.endswith(f"#{ground_truth}")
        return {"score": 3 + 5 * right, "acc": right}

    with pytest.raises(UserError, match=r"hora needs to know .* pass correct_at="):
        collector(model, "hora", reward=shaped).step()
    expected = advantages(collector(model, "hora").step())
    for options in ({"reward": shaped, "correct_at": 8}, {"reward": with_verdict}):
        found = advantages(collector(model, "hora", **options).step())
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_it_samples_at_its_temperature_and_hands_an_engine_the_present_weights(model):
    engine = TransformersEngine(untouched_copy(model), [model.config.eos_token_id], 0.7)
    for choice in ("transformers", engine):
        each = collector(model, "rloo", temperature=0.7, engine=choice)
        model.model.norm.weight.data *= 0.8
        sample = each.step()[0].samples[0]
        expected = reference_logprobs(model, *sample.exchange, 0.7).detach()
        np.testing.assert_allclose(sample.logprob_T, expected, atol=1e-4)
    with pytest.raises(UserError, match="engine must be"):
        collector(model, engine="sglang")


def test_another_engines_rounding_is_corrected_by_default(model):
    engine = TransformersEngine(untouched_copy(model), [model.config.eos_token_id])
    round_down(engine, np.log(1.5))
    plain = advantages(collector(model, "rloo", engine=engine, mismatch_cap=None).step())
    assert plain.any()
    found = advantages(collector(model, "rloo", engine=engine).step())
    np.testing.assert_allclose(found, 1.5 * plain, rtol=1e-3)


def test_a_loaded_state_carries_on_exactly(model, tmp_path):
    first, second = (collector(model, warmup_steps=1, fallback=False) for _ in range(2))
    first.step()
    first.save(tmp_path / "state")
    second.load(tmp_path / "state")
    np.testing.assert_array_equal(advantages(second.step()), advantages(first.step()))
    assert second.ledger.generated_tokens == first.ledger.generated_tokens


@pytest.mark.parametrize("method", ["pair", "pair_plus", "vigor"])
def test_it_leaves_the_model_and_torch_as_they_were(model, method):
    def state():
        modules = [
            (each.training, sorted(vars(each)), len(each._forward_hooks))
            for each in model.modules()
        ]
        settings = torch.backends.cuda.cudnn_sdp_enabled(), torch.get_num_threads()
        gradients = [weight.grad.sum().item() for weight in model.parameters()]
        return (
            modules,
            model.config.to_dict(),
            model.config._attn_implementation,
            settings,
            gradients,
            torch.get_rng_state().tolist(),
        )

    torch.backends.cuda.enable_cudnn_sdp(True)
    model.train()(torch.tensor([[3, 4]])).logits.sum().backward()
    before = state()
    with collector(model, method) as each:
        each.step(), each.step()
    assert state() == before


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_does_not_change_a_step(model, mode):
    plain, wrapped = (collector(model, monitor_every=1) for _ in range(2))
    with mode():
        found = advantages(wrapped.step())
    np.testing.assert_array_equal(found, advantages(plain.step()))
