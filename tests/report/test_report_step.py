import re
from dataclasses import asdict

import polars as pl
import pytest

from pair.config.schema import Data, Evaluation, ProblemSet, Study
from pair.steps import report
from pair.storage.documents import write_document
from pair.storage.tables import write_table
from pair.workflow.job import Job

SIZES = {"easy": 10, "hard": 20}
ODD_NAME = r"=1+1 <script>$\frac{$"
AUDIT = """\
estimator,unbiased,bias,noise_floor,mse,tokens,efficiency,relative_bias,relative_mse,exact_mse,format_version
pair,true,0.0021,0.002,0.202,100.0,1.5,0.01,0.5,0.2,1
marginal_only,false,0.3,0.0015,0.11,100.0,2.7,0.4,0.3,,1
"""


def write_grades(folder, steps):
    """At each step, that many problems of each benchmark are solved, and one more."""
    rows = [
        {"step": step, "benchmark": name, "id": str(index), "reward": float(index <= step)}
        for step in steps
        for name, size in SIZES.items()
        for index in range(size)
    ]
    folder.mkdir()
    grades = pl.DataFrame(rows).with_columns(
        status=pl.when(reward=1).then(pl.lit("correct")).otherwise(pl.lit("no_answer")),
        kind=pl.col("benchmark").replace({"easy": "math", "hard": "code"}),
        truncated=pl.col("id") == "9",
    )
    write_table(folder / "grades.parquet", grades)


def write_run(folder, steps, step_tokens, pretraining=0, version="v1", warnings=()):
    write_grades(folder, steps)
    write_document(folder / "manifest.json", {"code_version": version})
    checkpoints = [
        {
            "step": step,
            "path": "model",
            "fractions": [fraction],
            "matched": step == 3,
            "ledger": {"generated_tokens": pretraining + step * step_tokens},
        }
        for step, fraction in zip(steps, (0.5, 1.0), strict=True)
    ]
    record = {
        "pretraining": {"generated_tokens": pretraining},
        "warnings": warnings,
        "checkpoints": checkpoints,
    }
    write_document(folder / "checkpoints.json", record)


def make_report(folder, runs, audit=None, matched_steps=3):
    seeds = sorted({seed for _, seed in runs})
    inputs = {}
    for seed in seeds:
        inputs[f"grade:untrained:{seed}"] = folder / f"untrained-{seed}"
        write_grades(folder / f"untrained-{seed}", [0])
    for index, ((arm, seed), run) in enumerate(runs.items()):
        inputs[f"train:{arm}:{seed}"] = inputs[f"grade:{arm}:{seed}"] = folder / str(index)
        write_run(folder / str(index), **run)
    if audit:
        (folder / "audit.csv").write_text(audit)
        inputs["audit"] = folder
    study = Study(
        seeds=seeds,
        data=Data(benchmarks={name: ProblemSet(name) for name in SIZES}),
        evaluation=Evaluation(matched_steps=matched_steps),
    )
    arms = {arm: {"method": "pair", "approximate": arm == ODD_NAME} for arm, _ in runs}
    report.run(Job("report", folder, {"study": asdict(study), "arms": arms}, inputs))
    return pl.read_csv(folder / "summary.csv"), (folder / "index.html").read_text("utf-8")


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    runs = {
        ("grpo", 0): {"steps": [3, 5], "step_tokens": 200},
        ("grpo", 1): {"steps": [3, 5], "step_tokens": 200},
        ("pair", 0): {"steps": [3, 7], "step_tokens": 100, "pretraining": 150},
        ("pair", 1): {"steps": [3, 9], "step_tokens": 100, "pretraining": 150, "version": "v2"},
        (ODD_NAME, 0): {"steps": [1, 3], "step_tokens": 300},
        (ODD_NAME, 1): {"steps": [1, 2], "step_tokens": 500, "warnings": ["All <b>zero</b>."]},
    }
    return make_report(tmp_path_factory.mktemp("report"), runs, AUDIT)


def row(summary, arm, matched_on, benchmark):
    return summary.filter(arm=arm, matched_on=matched_on, benchmark=benchmark).row(named=True)


def test_equal_tokens_reports_the_last_checkpoint(full):
    summary, _ = full
    assert summary.height == 4 * 2 * 4
    pair = row(summary, "pair", "tokens", "average")
    assert pair["accuracy"] == pytest.approx((9 / 10 + 9 / 20) / 2)
    assert pair["accuracy_low"] < pair["accuracy"] < pair["accuracy_high"]
    assert (pair["seeds"], pair["steps"], pair["token_ratio"]) == (2, 8, 0.95)
    assert (pair["generated_tokens"], pair["tokens_without_pretraining"]) == (950, 800)
    untrained = row(summary, "untrained", "tokens", "hard")
    assert (untrained["accuracy"], untrained["generated_tokens"]) == (0.05, 0)


def test_the_maths_average_leaves_out_code(full):
    maths, overall = (row(full[0], "grpo", "tokens", name) for name in ("maths_average", "average"))
    assert (maths["accuracy"], maths["truncated"], maths["no_answer"]) == pytest.approx(
        (0.6, 0.1, 0.4)
    )
    assert (overall["accuracy"], overall["truncated"]) == pytest.approx((0.45, 0.075))


def test_equal_steps_needs_every_seed_to_get_there(full):
    summary, page = full
    pair = row(summary, "pair", "steps", "easy")
    assert (pair["accuracy"], pair["token_ratio"]) == (0.4, 450 / 600)
    assert row(summary, f"'{ODD_NAME}", "steps", "easy")["accuracy"] is None
    assert "not reached by 1 of 2 seeds" in page


def test_names_stay_text_and_the_page_needs_no_network(full):
    summary, page = full
    assert set(summary["arm"]) == {"untrained", "grpo", "pair", f"'{ODD_NAME}"}
    assert "<script" not in page
    assert r"&lt;script&gt;$\frac{$" in page
    links = set(re.findall(r'(?:src|href)="([^#][^"]*)', page))
    assert links == {"data:,", "summary.csv", "pass_at_k.csv"}


def test_the_page_shows_warnings_figures_and_the_audit(full):
    _, page = full
    assert "v2 made pair (seed 1)" in page
    assert "(seed 1): All &lt;b&gt;zero&lt;/b&gt;." in page
    assert ">approximate<" in page
    assert page.count("</figcaption><svg") == 4 + 2
    assert "<td>1.010</td>" in page


def test_a_minimal_study(tmp_path):
    runs = {("pair", 0): {"steps": [1, 2], "step_tokens": 10}}
    summary, page = make_report(tmp_path, runs, matched_steps=None)
    assert set(summary["matched_on"]) == {"tokens"}
    assert "With one seed" in page
    assert not re.search('id="(warnings|audit|equal-steps)"|>approximate<', page)


def test_an_audit_of_zero_gradients_says_that_it_shows_nothing(tmp_path):
    audit = AUDIT.splitlines()[0] + "\npair,true,0.0,0.0,0.0,50.0,,,,0.0,1\n"
    _, page = make_report(tmp_path, {("pair", 0): {"steps": [1, 2], "step_tokens": 10}}, audit)
    assert "does not tell the estimators apart" in page
    assert not re.search(r"\bnan\b", page, re.IGNORECASE)
