"""What each release made, left half finished or shipped, under the present package."""

import io
import json
import runpy
import shutil
import subprocess
import tarfile
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest
from support import missing
from support.models import Toy
from support.projects import finished, job_counts, kinds_since, pair, python, snakemake

from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.settings import Training
from pair.study.jobs.source import PACKAGE
from pair.study.planning.plan import open_study, plan_study

# Each release, with the modules that plan, stage and run its jobs.
RELEASES = {
    "50bb0e0": """
from pair.config.load import load_study
from pair.workflow.deadline import DEADLINE, OutOfTime
from pair.workflow.manifest import write_manifest
from pair.workflow.plan import plan_study
from pair.workflow.stage import stage
STEPS = "pair.steps"
prepare = lambda plan: stage(plan, plan.jobs)
seal = lambda plan, job: write_manifest(job, plan.source.version, 0)
""",
    "61bc486": """
from pair.study.config.load import load_study
from pair.study.jobs.deadline import DEADLINE, OutOfTime
from pair.study.jobs.manifest import write_manifest
from pair.study.jobs import used_code
from pair.study.links import update_links
from pair.study.planning.plan import plan_study
from pair.study import staging
STEPS = "pair.study.steps"
prepare = lambda plan: (
    staging.stage(plan, plan.jobs.values()), update_links(plan.root, plan.links)
)
def seal(plan, job):
    source = plan.planner.source
    write_manifest(job, source.version, 0, used_code.used_code(job, source))
""",
}
FIRST, LAST = RELEASES
# It has no name, and leaves unset every default that has changed since.
STUDY = """
arms:
  pair: {prefix_tokens: 2, learning_rate: 0.01}
  pair_plus: {learning_rate: 0.01}
  constant: {method: "config/reference/constant.py:Constant", baseline: 0.3}
model: {name: model}
data:
  train: {source: train.jsonl}
  benchmarks: {test: {source: test.jsonl}}
  chat_template: false
grading: {reward: "reward.py:reward"}
generation: {max_tokens: 6}
training: {budget_tokens: 160, prompts: 2, group_size: 4}
heads: {budget_share: 0.25}
search: {learning_rates: [0.001, 0.01], problems: {source: validation.jsonl}}
evaluation: {fractions: [1.0]}
audit: {prompts: 8, group_size: 4, prefix_tokens: 2, head_tokens: 60, sweep: false, draws: 50}
compute: {device: cpu}
"""
SECRET = "sk-not-a-real-key"
# Plans, stages and runs as the release's Snakefile did, in one process to save its start-ups. The
# folder `whole` gets every job. In `half`, one run stops after its first step, as at a time limit.
MAKE = """
import os, shutil, yaml
from importlib import import_module

plan = plan_study(load_study(yaml.safe_load(open("mine.yaml"))))
prepare(plan)
stopped = plan.links[plan.root / "runs/pair/seed-0"]
waiting = {stopped}
for folder, job in plan.jobs.items():
    waiting |= {folder} if waiting & set(job.inputs.values()) else set()

def run(job):
    (job.folder / "log.txt").touch()
    import_module(f"{STEPS}.{job.kind}").run(job)
    seal(plan, job)
    shutil.rmtree(job.folder / "resume", ignore_errors=True)

for folder, job in plan.jobs.items():
    if folder not in waiting:
        run(job)
os.environ[DEADLINE] = "0"
try:
    run(plan.jobs[stopped])
except OutOfTime:
    del os.environ[DEADLINE]
shutil.copytree(".", "../half", symlinks=True)
for folder, job in plan.jobs.items():
    if folder in waiting:
        run(job)
prepare(plan)
"""
OLD = ("--configfile", "mine.yaml")
ROOT = Path("results/quickstart")


def unpacked(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=PACKAGE.parent, capture_output=True)
    if archive.returncode:
        missing(f"the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=RELEASES)
def made(request, tmp_path_factory):
    top = tmp_path_factory.mktemp("released")
    release, whole = unpacked(request.param, top / "release"), top / "whole"
    pair(top, "init", whole, package=release)
    ignored = shutil.ignore_patterns("results", "study.yaml")
    shutil.copytree(release / "tests/formats/version-1", whole, ignore=ignored, dirs_exist_ok=True)
    (whole / "mine.yaml").write_text(STUDY)
    with (whole / "reward.py").open("a") as reward:
        reward.write(f"KEY = '{SECRET}'\n")
    python(whole, "-c", RELEASES[request.param] + MAKE, package=release)
    assert "Nothing to be done" in snakemake(whole, *OLD, "--dry-run", package=release)
    if request.param == FIRST:
        for folder in (whole, top / "half"):
            old_rules = (folder / "Snakefile").read_text()
            pair(folder, "init", "--upgrade")
            assert (folder / "before-upgrade-1/Snakefile").read_text() == old_rules
            assert not (folder / "workflow").exists()
            method = folder / "config/reference/constant.py"
            method.write_text(method.read_text().replace("pair.sampling.", "pair.core."))
    return top


@pytest.fixture
def whole(made, tmp_path):
    return shutil.copytree(made / "whole", tmp_path / "whole", symlinks=True)


def scores(folder):
    table = pl.read_csv(folder / ROOT / "report/summary.csv")
    return table.select("arm", "benchmark", "accuracy", "steps", "generated_tokens").rows()


def runs_due(folder, *overrides):
    with chdir(folder):
        plan = plan_study(open_study([Path("mine.yaml")], overrides))
    return sum(plan.jobs[each].kind == "train" for each in plan.due)


def test_a_half_finished_study_is_finished_and_nothing_is_retrained(made):
    half = made / "half"
    before = finished(half)
    assert "outdated" in snakemake(half, *OLD)
    # One version of the code grades all four.
    assert kinds_since(before, half) == {"train": 1, "generate": 1, "grade": 4, "report": 1}
    assert "resumed from step 1" in (half / ROOT / "runs/pair/seed-0/log.txt").read_text()
    assert scores(half) == scores(made / "whole")
    assert "Nothing to be done" in snakemake(half, *OLD)


def test_a_finished_study_gets_a_new_report_and_names_the_defaults_that_have_changed(whole):
    before, expected = finished(whole), scores(whole)
    output = snakemake(whole, *OLD)
    assert kinds_since(before, whole) == {"report": 1}
    assert scores(whole) == expected
    notes = json.loads((whole / ROOT / "report/verdict.json").read_text())["code_notes"]
    for default in (
        "pair's monitor: thresholds",
        "'s history: false",
        "search.rule: best",
    ):
        assert default in output and default in " ".join(notes)
    shared = [path for path in (whole / ROOT / "report").iterdir() if path.is_file()]
    assert not [path for path in shared if SECRET.encode() in path.read_bytes()]

    pair(whole, "clean", "--delete", *OLD)
    assert "Nothing to be done" in snakemake(whole, *OLD)
    assert job_counts(snakemake(whole, *OLD, "-n", "--config", "rerun=outdated"))["train"] == 3 + 4


def test_a_users_own_edit_still_reruns(whole):
    assert runs_due(whole) == 0
    assert runs_due(whole, "arms={pair: {monitor: evidence}}") == 1
    assert runs_due(whole, "search={rule: stable, seeds: [1000]}") == 1
    assert runs_due(whole, "seeds=[0,1]") == 3


def test_another_file_with_no_name_gets_a_folder_of_its_own(whole):
    (whole / "other.yaml").write_text(STUDY.replace("160", "200"))
    with chdir(whole):
        assert open_study([Path("other.yaml")], []).study == "other"
        (whole / "results/mine/versions").mkdir(parents=True)
        assert open_study([Path("mine.yaml")], []).study == "quickstart"


@pytest.mark.parametrize(
    ("file", "added", "due"),
    [
        ("reward.py", "# A remark.\n", False),
        ("reward.py", "LIMIT = 1\n", True),
        ("train.jsonl", '{"id": "new", "prompt": "44"}\n', True),
        ("model/config.json", "\n", True),
    ],
)
def test_a_change_to_the_users_files_is_still_seen(whole, file, added, due):
    (whole / file).write_text((whole / file).read_text() + added)
    assert runs_due(whole, "study=quickstart") == (3 + 4 if due else 0)


@pytest.mark.parametrize(("prompt", "trained"), [("444444", 0), ("0004", 1)])
def test_a_new_benchmark_retrains_only_if_it_overlaps(whole, prompt, trained):
    (whole / "more.jsonl").write_text(json.dumps({"prompt": prompt}))
    before = finished(whole)
    more = ("data={benchmarks: {more: {source: more.jsonl}}}", "audit={enabled: false}")
    snakemake(whole, ROOT / "runs/pair_plus/seed-0", *OLD, "--config", *more)
    assert kinds_since(before, whole)["train"] == trained
    assert (whole / ROOT / "runs/pair_plus/seed-0/steps.parquet").exists()


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return unpacked(LAST, tmp_path_factory.mktemp("shipped"))


def test_every_study_file_of_the_last_release_can_be_planned(shipped, monkeypatch):
    monkeypatch.chdir(shipped)
    monkeypatch.setattr("pair.study.config.model_config._from_hub", lambda *_: None)
    files = sorted(Path("config").glob("*.yaml"))
    assert len(files) == 10
    for file in files:
        plan = plan_study(open_study([file], ["seeds=[5]"]))
        assert {"train", "report"} <= {plan.jobs[folder].kind for folder in plan.due}, file


@pytest.mark.parametrize(
    ("method", "loss"),
    [
        ("docs/examples/retry.py:Retry", None),
        ("docs/examples/forecasting.py:Forecasting", None),
        ("config/reference/constant.py:Constant", "docs/examples/cispo.py:cispo"),
    ],
)
def test_its_methods_and_its_loss_train(shipped, monkeypatch, method, loss):
    monkeypatch.chdir(shipped)
    toy = Toy()
    learner = Learner(toy.policy, Training(loss_function=loss))
    assert next(train(toy.method(method), toy.sampler, toy.engine, learner))["gradient_norm"] > 0


def test_its_scripts_train(shipped, tmp_path, monkeypatch):
    model = runpy.run_path(f"{shipped}/docs/examples/own_loop.py")["main"](budget=1)
    assert any(weight.grad.any() for weight in model.parameters())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["trl_script.py", "--steps", "1"])
    script = runpy.run_path(f"{shipped}/docs/examples/trl_script.py")
    assert script["main"]().state.global_step == 1
