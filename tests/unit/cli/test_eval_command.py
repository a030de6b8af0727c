"""`pair eval`, and the sampling settings that it shares with studies."""

import json
from pathlib import Path

import polars as pl
import pytest
import torch
import transformers
from support.models import BUILTIN
from typer.testing import CliRunner

from pair.backends.engines.truncation import Truncation
from pair.cli import app
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.links import update_links
from pair.study.local import run_here
from pair.study.planning.plan import plan_study
from pair.tasks.chains.problems import ChainGrader, generate

pytestmark = pytest.mark.usefixtures("jobs_in_this_process")


def evaluate(*arguments):
    words = ["eval", *map(str, arguments), "--out", "out"]
    output = CliRunner().invoke(app, words, catch_exceptions=False).output
    return output, pl.read_csv("out/summary.csv").to_dicts()


@pytest.mark.parametrize(("top_k", "top_p"), [(1, 1), (3, 1), (None, 0.7), (5, 0.6), (99, 0.01)])
def test_truncation_is_that_of_transformers(top_k, top_p):
    logit_RV = expected = torch.randn(50, 11, generator=torch.Generator().manual_seed(0))
    expected = transformers.TopKLogitsWarper(top_k or 11)(None, expected)
    expected = transformers.TopPLogitsWarper(top_p)(None, expected)
    found = Truncation(top_k, top_p)(logit_RV.log_softmax(1))
    torch.testing.assert_close(found.exp(), expected.softmax(1))


def test_at_temperature_zero_it_scores_what_transformers_generates():
    _, (row,) = evaluate(BUILTIN, "--benchmark", "chains/test", "--temperature", 0, "--limit", 12)
    model = transformers.AutoModelForCausalLM.from_pretrained(BUILTIN)
    tokenizer, problems = transformers.AutoTokenizer.from_pretrained(BUILTIN), generate("test", 12)
    texts = []
    for problem in problems:
        prompt = tokenizer(problem.prompt, return_tensors="pt")["input_ids"]
        tokens = model.generate(prompt, do_sample=False, max_new_tokens=row["max_tokens"])
        texts.append(tokenizer.decode(tokens[0, prompt.shape[1] :], skip_special_tokens=True))
    assert pl.read_parquet("out/responses/responses.parquet")["response"].to_list() == texts
    right = sum(grade.status == "correct" for grade in ChainGrader().grade(problems, texts))
    assert 0 < right < 12
    assert (row["benchmark"], row["samples"], row["max_tokens"]) == ("test", 1, 256)
    assert row["accuracy"] == pytest.approx(right / 12)


def test_a_finished_run_scores_as_in_its_study_and_the_report_counts_what_is_too_long():
    sets = {name: {"source": f"chains/{name}", "limit": 8} for name in ("test", "test_long")}
    sampling = {
        "temperature": 0.7,
        "top_k": 3,
        "max_tokens": 60,
        "samples_by_benchmark": {"test": 3},
    }
    lengths = sorted(len(problem.prompt) for problem in generate("test_long", 8))
    settings = {
        "arms": {"grpo": {}},
        "data": {"benchmarks": sets, "max_prompt_tokens": lengths[4]},
        "training": {"budget_tokens": 500},
        "evaluation": sampling | {"fractions": [1.0]},
        "audit": {"enabled": False},
    }
    plan = run_here(plan_study(load_study(settings)), lambda plan: plan.due)
    update_links(plan.root, plan.links)
    report = pl.read_csv(plan.root / "report/summary.csv").filter(arm="grpo")
    responses = pl.read_parquet(plan.root / "responses/grpo/seed-0/responses.parquet")
    assert dict(responses["benchmark"].value_counts().rows())["test"] == 24
    assert responses["tokens"].max() == 60
    assert pl.read_parquet(plan.root / "runs/grpo/seed-0/rollouts.parquet")["tokens"].max() > 60

    Path("protocol.json").write_text(json.dumps({"evaluation": sampling}))
    sources = [word for each in sets.values() for word in ("--benchmark", each["source"])]
    run = plan.root / "runs/grpo/seed-0"
    output, rows = evaluate(run, *sources, "--limit", 8, "--configfile", "protocol.json")
    for row in rows:
        (reported,) = report.filter(benchmark=row["benchmark"]).to_dicts()
        assert (row["accuracy"], row["too_long"]) == (reported["accuracy"], reported["too_long"])
    too_long = rows[1]["too_long"]
    assert too_long == sum(length > lengths[4] for length in lengths) > 0
    assert f"{too_long} more left out" in output
    assert f"test_long ({too_long} too long)" in (plan.root / "report/index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("builtin", "name a benchmark"),
        ("builtin --benchmark nowhere.jsonl", "there is no file 'nowhere.jsonl'"),
        ("builtin --benchmark chains/test --benchmark chains/test", "two benchmarks are named"),
        ("builtin --benchmark chains/test --top-p 0", "evaluation.top_p must be in"),
        ("builtin --benchmark chains/test --temperature -1", "temperature must be zero or more"),
        ("./no/model --benchmark chains/test", "there is no folder"),
    ],
)
def test_a_mistake_is_refused_before_any_job(arguments, message):
    with pytest.raises(UserError, match=message):
        evaluate(*arguments.split())
    assert not Path("out").exists()
