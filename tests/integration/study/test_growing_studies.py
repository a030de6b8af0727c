"""Studies whose plan grows as they run: seeds for open contrasts, and rounds of a search."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from support.projects import checkout, environment, finished, job_server, snakemake
from support.small_studies import SMALL, run_jobs, small_plan

from pair.core.storage.documents import read_document
from pair.errors import UserError
from pair.study import cleaning
from pair.study.forecast.text import describe
from pair.study.kinds.train import TrainJob
from pair.study.planning.plan import plan_study

# One step at this rate destroys the model, whereas the two others hardly differ.
STUDY = {
    "seeds": [0, 1, 2],
    "max_seeds": 6,
    "arms": {
        "grpo": {"learning_rate": 1e-4},
        "rloo": {},
        "broken": {"method": "grpo", "learning_rate": 1.0},
    },
    "contrasts": {
        "clear": {"arm": "broken", "against": "grpo"},
        "close": {"arm": "rloo", "against": "grpo"},
    },
    "data": SMALL["data"] | {"benchmarks": {"test": {"source": "chains/test", "limit": 64}}},
    "training": {"budget_steps": 1, "prompts": 2, "group_size": 8},
    "generation": {"max_tokens": 80},
    "search": {
        "learning_rates": [1e-6, 2e-6],
        "seeds": [3],
        "extra_trials": 2,
        "problems": {"source": "chains/validation", "limit": 8},
    },
}


def runs_by_arm(root):
    return Counter(path.parent.name for path in root.glob("runs/*/seed-*"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_jobs(small_plan(**STUDY))
    return folder


def test_only_the_arms_of_an_open_contrast_get_more_seeds(unbroken, monkeypatch):
    monkeypatch.chdir(unbroken)
    root, plan = Path("results/small"), small_plan(**STUDY)
    runs = runs_by_arm(root)
    assert runs["grpo"] == runs["rloo"] == 6 > runs["broken"]
    # The search has the seed 3.
    assert sorted(path.name[5:] for path in root.glob("runs/grpo/*")) == list("012456")
    answers = pl.read_csv(root / "report/tables/contrasts.csv")
    assert answers.select("seeds", "mark").rows() == [
        (runs["broken"], "refuted"),
        (6, "inconclusive"),
    ]
    assert not read_document(root / "report/verdict.json")["missing"]
    assert not plan.due and not plan.waits and not cleaning.unused(plan)


def test_a_higher_cap_adds_runs_to_the_open_contrast_alone(unbroken, monkeypatch):
    monkeypatch.chdir(unbroken)
    plan = small_plan(**STUDY | {"max_seeds": 7})
    added = [job.title for job in plan.of_kind(TrainJob) if job.folder in plan.due]
    assert sorted(added) == ["grpo, seed 7", "rloo, seed 7"]
    only = small_plan(**STUDY | {"max_seeds": 7, "only": ["grpo"]})
    assert [job.title for job in only.of_kind(TrainJob) if job.folder in only.due] == added[:1]


def test_a_search_spends_no_more_than_its_extra_trials(unbroken, monkeypatch):
    monkeypatch.chdir(unbroken)
    trials = [job for job in small_plan(**STUDY).of_kind(TrainJob) if job.labels.trial]
    assert {job.labels.arm for job in trials} == {"rloo"}
    assert 2 < len(trials) <= 4


def test_a_killed_study_resumes_to_the_same_verdict(unbroken, tmp_path):
    project, output = checkout(tmp_path), tmp_path / "output.txt"
    (project / "small.json").write_text(json.dumps(SMALL | STUDY))
    command, root = ("--configfile", "small.json"), project / "results/small"
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "snakemake", "--cores", "2", *command],
            cwd=project,
            env=environment(project) | job_server(),
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    while not any(root.glob("runs/*/seed-4/manifest.json")):
        assert process.poll() is None, output.read_text()
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    before = finished(project)
    assert not (root / "report").exists()

    snakemake(project, *command)
    assert before.items() <= finished(project).items()
    assert runs_by_arm(root) == runs_by_arm(unbroken / "results/small")
    for table in ("contrasts", "differences"):
        path = f"results/small/report/tables/{table}.csv"
        assert (project / path).read_text() == (unbroken / path).read_text()
    # Nothing ran, or was even given a folder, that the last plan does not use.
    kinds = Counter(path.parent.name for path in root.glob("versions/*/*-*") if path.is_dir())
    assert (kinds["report"], kinds["train"]) == (1, len(list(unbroken.glob("*/*/*/train/*"))))


def test_the_forecast_gives_the_least_and_the_most(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = small_plan(**STUDY)
    text = " ".join(describe(plan.study, plan).split())
    assert "least 9 runs and 2 trials" in text and "most 18 runs and 4 trials" in text
    chosen = small_plan(**STUDY | {"only": ["grpo", "broken"]})
    assert len(chosen.at_most().of_kind(TrainJob)) == 12
    fixed = plan_study(plan.study.__class__(**vars(plan.study) | {"max_seeds": None}))
    assert len(fixed.at_most().of_kind(TrainJob)) == 9 + 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contrasts": {}}, "max_seeds adds seeds to undecided contrasts, and the study declares"),
        ({"max_seeds": 2, "seeds": [0]}, "max_seeds must be at least 3"),
        ({"max_seeds": 3, "seeds": [5, 6, 7, 8]}, "max_seeds must be at least 4"),
    ],
)
def test_a_cap_that_cannot_work_is_refused_in_one_line(settings, message):
    with pytest.raises(UserError, match=f"^{message}[^\n]*$"):
        small_plan(**STUDY | settings)
