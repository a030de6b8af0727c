"""The contract on real vLLM, and what is particular to it."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.engine_contract import (
    ENDS,
    PROMPTS,
    TEMPERATURE,
    EngineContract,
    assert_sampled_from,
    contract_model,
    requests,
)
from support.models import BUILTIN, reference_logprobs
from transformers import AutoModelForCausalLM, AutoTokenizer

from pair.backends.engines.truncation import Truncation
from pair.backends.engines.vllm.engine import VllmEngine
from pair.core.engine import Ending, Request
from pair.core.problems import Problem
from pair.core.settings import Compute, Generation
from pair.errors import UserError
from pair.standalone import Collector

GENERATION = Generation(max_tokens=16, temperature=TEMPERATURE, engine="vllm")
COMPUTE = Compute(device="cpu", micro_batch_tokens=200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A checkpoint whose own sampling settings must be ignored."""
    folder, model = tmp_path_factory.mktemp("model"), contract_model()
    model.generation_config.update(
        do_sample=True, top_k=2, top_p=0.5, repetition_penalty=1.5, eos_token_id=[3, 4]
    )
    model.save_pretrained(folder)
    return folder


class TestVllm(EngineContract):
    @pytest.fixture(scope="class")
    @classmethod
    def shared_engine(cls, folder):
        return VllmEngine(folder, [*ENDS, 10**6], GENERATION, COMPUTE, 130, contract_model())

    def test_nothing_is_generated_past_a_stop(self, engine, monkeypatch):
        executor, sampled = engine.llm.llm_engine.model_executor, []
        execute = executor.execute_model

        def counted(scheduled, *args, **options):
            sampled.append(len(scheduled.num_scheduled_tokens))
            return execute(scheduled, *args, **options)

        def rule(tokens, top, second):
            return Ending.ABORTED if len(tokens) == 3 else None

        monkeypatch.setattr(executor, "execute_model", counted)
        results = engine.extend(requests(9, stop_rule=rule))
        engine.llm.llm_engine.step()
        assert Ending.ABORTED in [result.ending for result in results]
        assert sum(sampled) == sum(len(result.tokens) for result in results)

    def test_no_object_is_built_for_a_tokens_logprob(self, engine, model, monkeypatch):
        monkeypatch.setattr("vllm.logprobs.Logprob", None)
        asked = requests(5, count=5) + requests(5, count=5, stop_rule=lambda *_: None)
        assert_sampled_from(model, asked, engine.extend(asked))

    def test_prefill_counts_what_the_cache_missed(self, engine):
        before = engine.prefill_tokens
        engine.extend([Request(key, PROMPTS[2], 1) for key in range(3)])
        # Two whole blocks of 32 are shared.
        assert engine.prefill_tokens - before == 70 + 6 + 6

    def test_it_sleeps_once_and_wakes_with_weights_that_sleep_destroyed(self, engine, model):
        asked = requests(4, count=5)
        engine.extend(asked)
        engine.release()
        assert engine.llm.llm_engine.is_sleeping()
        # On a GPU sleep discards them; on a CPU we must spoil them ourselves.
        engine.push(contract_model(seed=2).state_dict())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(engine.llm, "sleep", lambda **_: pytest.fail("slept twice"))
            engine.release()
        assert_sampled_from(model, asked, engine.extend(asked))

    def test_a_request_that_is_too_long_is_refused_and_not_cut(self, engine):
        assert engine.extend([Request(0, PROMPTS[4], 16)])[0].tokens
        with pytest.raises(UserError, match="context of 146"):
            engine.extend([Request(0, PROMPTS[4], 17)])

    # It comes last, since its second engine takes the process groups with it as it ends.
    def test_asynchronous_scheduling_changes_no_result(self, engine, folder, monkeypatch):
        from vllm.platforms.cpu import CpuPlatform

        adjust = CpuPlatform.check_and_update_config

        def as_on_a_gpu(config):
            chosen = config.scheduler_config.async_scheduling
            adjust(config)
            config.scheduler_config.async_scheduling = chosen

        def rule(tokens, top, second):
            return Ending.ABORTED if len(tokens) == 3 else None

        def outcomes(each):
            asked = requests(9) + requests(9, stop_rule=rule) + requests(4, pause=True)
            found = each.extend(asked) + each.extend(requests(9, stop_rule=rule))
            assert not each.llm.llm_engine.engine_core.engine_core.batch_queue
            each.load_weights(contract_model(seed=1).state_dict())
            found += each.extend(asked)
            each.release()
            return found + each.extend(asked)

        # The CPU build turns it off.
        monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(as_on_a_gpu))
        ahead = VllmEngine(folder, ENDS, GENERATION, COMPUTE, 130, contract_model())
        assert ahead.llm.llm_engine.engine_core.engine_core.batch_queue is not None
        results = outcomes(ahead)
        assert {result.ending for result in results} == {None, Ending.EOS, Ending.ABORTED}
        for result, expected in zip(results, outcomes(engine), strict=True):
            assert (result.tokens, result.ending) == (expected.tokens, expected.ending)
            np.testing.assert_allclose(result.logprobs, expected.logprobs, atol=1e-4)


def test_an_evaluating_engine_reads_the_folder_and_leaves_random_states_alone(folder):
    def draws():
        return random.random(), np.random.random(), torch.rand(1).item()

    def seed():
        random.seed(7), np.random.seed(7), torch.manual_seed(7)

    seed()
    expected = draws()
    seed()
    engine = VllmEngine(folder, ENDS, GENERATION, COMPUTE, 130)
    assert draws() == expected

    asked, other = requests(5, count=10), contract_model(seed=1)
    assert_sampled_from(contract_model(), asked, engine.extend(asked))
    engine.load_weights(other.state_dict())
    assert_sampled_from(other, asked, engine.extend(asked))
    engine.release()
    assert_sampled_from(other, asked, engine.extend(asked))
    with pytest.raises(ValueError, match="given a model"):
        engine.extend(requests(1, pause=True))

    plain = [replace(each, wants_logprobs=False) for each in asked]
    assert engine.stepper.parameters(plain[0]).logprobs is None
    for result, expected in zip(engine.extend(plain), engine.extend(asked), strict=True):
        assert (result.tokens, result.logprobs) == (expected.tokens, [])

    for truncation in (Truncation(top_k=1), Truncation(top_k=4, top_p=0.7)):
        kept = {"top_k": truncation.top_k, "top_p": truncation.top_p}
        engine.stepper.sampling = replace(engine.stepper.sampling, **kept)
        for request, result in zip(asked, engine.extend(asked), strict=True):
            logit_TV = other(torch.tensor([[*request.prompt, *result.tokens[:-1]]])).logits[0]
            logprob_TV = (logit_TV[len(request.prompt) - 1 :] / TEMPERATURE).log_softmax(1)
            assert truncation(logprob_TV)[range(len(result.tokens)), result.tokens].isfinite().all()


def test_the_collector_samples_from_the_weights_as_the_loop_left_them(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(BUILTIN)
    contract_model().save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    problems = [Problem("1", "0123", "", "text")]
    options = {"max_tokens": 8, "budget_tokens": 99, "prompts": 1, "group_size": 4}
    with Collector(
        "pair",
        model,
        tokenizer,
        problems,
        reward=lambda problem, response: len(response) % 2,
        engine="vllm",
        **options,
    ) as collector:
        for seed in (1, 2):
            model.load_state_dict(contract_model(seed=seed).state_dict())
            for sample in collector.step()[0].samples:
                expected = reference_logprobs(model, *sample.exchange).detach()
                np.testing.assert_allclose(sample.logprob_T, expected, atol=1e-3)
