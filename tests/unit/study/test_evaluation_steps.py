from pathlib import Path
from tempfile import mkdtemp

import polars as pl
import pytest
import torch
from support.jobs import job_of
from tokenizers import Tokenizer, decoders, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from pair.core.problems import Problem, Prompt
from pair.core.storage.documents import write_document
from pair.core.storage.tables import read_table, write_table
from pair.study.jobs.deadline import DEADLINE, OutOfTime
from pair.study.kinds import generate
from pair.tasks.store import save_prompts

TOKENS = ["<eos>", "a", "b", "c"]


def save_model(folder, logits):
    """A model whose next-token logits are the same everywhere."""
    size = len(TOKENS)
    config = GPT2Config(
        vocab_size=size, n_embd=size, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config)
    with torch.no_grad():
        model.transformer.wte.weight.copy_(torch.eye(size))
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.copy_(torch.tensor(logits))
    model.save_pretrained(folder)
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, []))
    backend.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>").save_pretrained(folder)


@pytest.fixture
def benchmarks(tmp_path):
    inputs = {}
    for name, gold in (("first", "1"), ("second", "2")):
        folder = inputs[f"benchmark:{name}"] = tmp_path / name
        folder.mkdir()
        save_prompts(folder, [Prompt(Problem(key, "ab", gold), (1, 2)) for key in "xyz"])
    return inputs


@pytest.fixture
def evaluate(tmp_path, benchmarks):
    save_model(tmp_path / "start/model", [0, 1, 1, 1.5])

    def run(seed=0, temperature=1.0, folder=None, **inputs):
        settings = {
            "seed": seed,
            "evaluation": {"samples": 4, "temperature": temperature},
            "generation": {"max_tokens": 12},
            "compute": {"device": "cpu"},
        }
        inputs |= benchmarks | {"model": tmp_path / "start"}
        folder = folder or Path(mkdtemp(dir=tmp_path))
        job_of("generate", folder, settings, inputs).run()
        return read_table(folder / "responses.parquet")

    return run


def test_each_checkpoint_is_sampled_with_the_untrained_models_random_numbers(
    tmp_path, evaluate, monkeypatch
):
    untrained = evaluate()
    assert untrained["step"].to_list() == [0] * 24
    assert untrained["response"].n_unique() > 12
    assert (untrained["truncated"] == (untrained["response"].str.len_chars() == 12)).all()

    save_model(tmp_path / "run/early", [0, 99, 0, 0])
    save_model(tmp_path / "run/model", [0, 1, 1, 1.5])
    ledger = {"generated_tokens": 0, "flops": 0, "seconds": 0}
    checkpoints = [
        {"step": step, "path": path, "fractions": [], "matched": False, "ledger": ledger}
        for step, path in ((3, "early"), (9, "model"))
    ]
    record = {
        "pretraining": ledger,
        "warnings": [],
        "checkpoints": checkpoints,
        "flops_from": "attention",
    }
    write_document(tmp_path / "run/checkpoints.json", record)
    monkeypatch.setattr(generate, "RESPONSES_PER_PART", 7)
    trained = evaluate(train=tmp_path / "run")
    assert trained.filter(step=3)["response"].to_list() == ["a" * 12] * 24
    assert trained.filter(step=9).drop("step").equals(untrained.drop("step"))


def test_an_evaluation_that_runs_out_of_time_carries_on(tmp_path, evaluate, monkeypatch):
    unbroken = evaluate()
    monkeypatch.setattr(generate, "RESPONSES_PER_PART", 8)
    monkeypatch.setenv(DEADLINE, "0")
    for parts in (1, 2):
        with pytest.raises(OutOfTime):
            evaluate(folder=tmp_path)
        assert len(list(tmp_path.glob("resume/*"))) == parts
    assert evaluate(folder=tmp_path).equals(unbroken)


def test_the_seed_and_evaluation_temperature_reach_the_engine(evaluate):
    assert not evaluate(seed=0).equals(evaluate(seed=1))
    assert set(evaluate(temperature=0.01)["response"]) == {"c" * 12}


def test_responses_meet_the_gold_of_their_own_benchmark(tmp_path, benchmarks):
    stored = pl.DataFrame(
        {
            "benchmark": ["second", "first", "first"],
            "id": ["x", "x", "y"],
            "response": [r"\boxed{2}", r"\boxed{2}", "1"],
            "token_ids": [None] * 3,
        }
    )
    write_table(tmp_path / "responses.parquet", stored)
    job_of("grade", tmp_path, {"grading": {}}, benchmarks | {"generate": tmp_path}).run()
    assert read_table(tmp_path / "grades.parquet").drop("kind").rows() == [
        ("second", "x", 1.0, "correct"),
        ("first", "x", 0.0, "wrong"),
        ("first", "y", 0.0, "no_answer"),
    ]
