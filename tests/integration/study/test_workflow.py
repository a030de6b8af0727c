"""The real workflow, on a copy of the checkout that the tests may edit."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest
import yaml
from support.jobs import job_of
from support.projects import (
    SMOKE,
    checkout,
    environment,
    finished,
    job_counts,
    kinds_since,
    pair,
    snakemake,
)

from pair.core.digests import file_digest
from pair.core.storage.trees import read_tree
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.jobs.job import Job
from pair.study.jobs.source import PACKAGE
from pair.study.local import run_here
from pair.study.planning.plan import plan_study

ONE_RUN = {"train": 1, "generate": 1, "grade": 1, "report": 1}
BROKEN = """
from pair.methods import Method
class Broken(Method):
    def step(self, sampler):
        raise ValueError("no luck")
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = checkout(tmp_path_factory.mktemp("a study"))
    (folder / "first-run.txt").write_text(snakemake(folder, *SMOKE, "--verbose"))
    return folder


def test_the_scheduler_wakes_only_when_a_job_ends(project):
    output = (project / "first-run.txt").read_text()
    assert 0 < output.count("Resources before job selection") <= output.count("Finished jobid") + 1


def test_a_study_ends_with_its_answer_even_if_nothing_was_due(project):
    verdict = json.loads((project / "results/smoke/report/verdict.json").read_text())
    last = "The report is results/smoke/report/index.html\n"
    assert last in (project / "first-run.txt").read_text()
    output = snakemake(project, *SMOKE)
    assert verdict["recommendation"] in output and output.endswith(last)


def test_fixed_paths_hold_the_results(project):
    study = project / "results/smoke"
    assert sorted(path.name for path in (study / "runs").iterdir()) == ["grpo", "pair"]
    assert (study / "runs/pair/seed-0/model/config.json").is_file()
    assert (study / "evaluations/untrained/seed-0/grades.parquet").is_file()
    assert (study / "report/index.html").is_file()
    assert "pair" in pl.read_csv(study / "audit/audit.csv")["estimator"]
    assert set(pl.read_csv(study / "report/summary.csv")["arm"]) == {"untrained", "pair", "grpo"}


@pytest.mark.parametrize("arm", ["pair", "grpo"])
def test_a_run_ends_with_the_step_that_reaches_the_budget(project, arm):
    study = yaml.safe_load((project / "config/smoke.yaml").read_text())
    steps = pl.read_parquet(project / f"results/smoke/runs/{arm}/seed-0/steps.parquet")
    *_, before, last = steps["generated_tokens"]
    assert before < study["training"]["budget_tokens"] <= last

    run = project / f"results/smoke/runs/{arm}/seed-0"
    heads = Job.read(run.resolve()).inputs.get("heads")
    pretraining = heads and read_tree(heads / "heads.safetensors")["ledger"]["generated_tokens"]
    assert bool(pretraining) == (arm == "pair")
    assert last == pl.read_parquet(run / "rollouts.parquet")["tokens"].sum() + (pretraining or 0)


def test_a_manifest_describes_its_folder(project):
    run = project / "results/smoke/runs/pair/seed-0"
    manifest = json.loads((run / "manifest.json").read_text())
    assert manifest["outputs"]["steps.parquet"] == file_digest(run / "steps.parquet")
    assert manifest["inputs"].keys() == {"model", "data", "heads"}
    assert manifest["code_version"] == (run / "code").resolve().name
    assert "finished" in (run / "log.txt").read_text()


def test_weights_have_the_mode_of_other_files(project):
    run = project / "results/smoke/runs/pair/seed-0"
    modes = {path.stat().st_mode for path in (run / "model").iterdir()}
    assert modes == {(run / "log.txt").stat().st_mode}


def test_ages_rules_and_the_machine_rerun_nothing(project):
    for manifest in project.glob("results/smoke/versions/data/*/manifest.json"):
        manifest.touch()
    assert "Nothing to be done" in snakemake(project, *SMOKE, "--workflow-profile", "none")
    rules = project / "workflow/rules/jobs.smk"
    rules.write_text(rules.read_text().replace('"{params.command}"', '"time {params.command}"'))
    machine = ("compute={threads: 2}", "cluster={hours: {train: 9}}")
    assert "Nothing to be done" in snakemake(project, *SMOKE, "--config", *machine)
    shutil.rmtree(project / ".snakemake")
    assert "Nothing to be done" in snakemake(project, *SMOKE)


def test_a_deleted_model_is_fetched_again_and_nothing_else_runs(project):
    shutil.rmtree(project / "results/smoke/versions/model")
    before = finished(project)
    snakemake(project, *SMOKE)
    assert kinds_since(before, project) == {"model": 1}


def test_a_copy_without_links_carries_on(project, tmp_path):
    copy = Path(shutil.copytree(project, tmp_path / "copy", symlinks=False))
    before = finished(copy)
    assert not job_counts(snakemake(copy, *SMOKE))
    assert not kinds_since(before, copy)
    assert (copy / "results/smoke/runs/pair/seed-0").is_symlink()
    assert not list(copy.glob("results/smoke/**/moved-*"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--forcerun train", {"train": 2, "generate": 2, "grade": 2, "report": 1}),
        ("--forcerun heads --until train", {"heads": 1, "train": 1}),
        ("--forcerun heads --until heads generate", {"heads": 1, "train": 1, "generate": 1}),
        ("--forcerun grade --omit-from report", {"grade": 3}),
        ("--forcerun results/smoke/runs/grpo/seed-0", ONE_RUN | {"result_folder": 1}),
        ("--force results/smoke/runs/grpo/seed-0/steps.parquet", {"train": 1, "result_file": 1}),
        ("results/smoke/runs/grpo/seed-0/model --config seeds=[0,1]", {}),
        (
            "results/smoke/runs/grpo/seed-1/model --config seeds=[0,1]",
            {"train": 1, "result_folder": 1},
        ),
    ],
)
def test_snakemakes_options_do_what_its_manual_says(project, arguments, expected):
    assert job_counts(snakemake(project, *SMOKE, "--dry-run", *arguments.split())) == expected


def test_touch_cannot_queue_a_repeat(project):
    assert "--touch has no use" in snakemake(project, *SMOKE, "--touch", "-F", succeeds=False)


def test_the_rule_graph_is_the_studys(project):
    graph = snakemake(project, *SMOKE, "--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    chain = ["model", "data", "heads", "train", "generate", "grade", "report"]
    assert set(zip(chain, chain[1:], strict=False)) <= edges  # noqa: RUF007
    assert ("train", "freeze") not in edges


def test_a_report_stays_until_a_requested_one_replaces_it(project):
    (project / "helper.py").write_text("FIRST = 2")
    example = (PACKAGE.parent / "docs/examples/retry.py").read_text()
    (project / "retry.py").write_text(
        example.replace("= 4", "= FIRST").replace("\n\n\n@", "\nfrom helper import FIRST\n@")
    )
    own = ("--config", "arms={grpo: {method: 'retry.py:Retry'}}")
    run, page = project / "results/smoke/runs/grpo/seed-0", "results/smoke/report/index.html"
    original, first_page, before = run.resolve(), (project / page).read_text(), finished(project)

    snakemake(project, *SMOKE, "--until", "train", *own)
    assert kinds_since(before, project) == {"train": 1}
    assert "retries" in pl.read_parquet(run / "steps.parquet").columns
    assert (project / page).read_text() == first_page

    snakemake(project, page, *SMOKE, *own)
    assert kinds_since(before, project) == ONE_RUN | {"audit": 1, "replay": 1}
    assert (project / page).read_text() != first_page

    # With the change undone, and no help from Snakemake's records or from --configfile.
    shutil.rmtree(project / ".snakemake")
    before = finished(project)
    snakemake(project, page)
    assert not kinds_since(before, project)
    assert (run.resolve(), (project / page).read_text()) == (original, first_page)
    assert "Warning" not in pair(project, "status", *SMOKE, *own)


def test_an_edit_to_the_loss_is_told_and_a_forced_run_reaches_the_report(project, tmp_path):
    copy = Path(shutil.copytree(project, tmp_path / "copy", symlinks=True))
    loss = copy / "pair/backends/training/loss.py"
    loss.write_text(loss.read_text().replace("return -(", "return ("))
    verdict, before = copy / "results/smoke/report/verdict.json", finished(copy)
    output = snakemake(copy, *SMOKE)
    assert "outdated" in output and "--config rerun=outdated" in output
    assert kinds_since(before, copy) == {"report": 1}
    assert "training/loss.py" in json.loads(verdict.read_text())["code_notes"][0]

    run = copy / "results/smoke/runs/grpo/seed-0"
    earlier, before = run.resolve(), finished(copy)
    snakemake(copy, *SMOKE, "--forcerun", "results/smoke/runs/grpo/seed-0")
    assert kinds_since(before, copy) == ONE_RUN
    assert len({file_digest(each / "model/model.safetensors") for each in (run, earlier)}) == 2
    assert Job.read(verdict.resolve().parent).inputs["train:grpo:0"] == run.resolve()
    assert "mixes code versions" in verdict.with_name("index.html").read_text()
    assert re.search(r"pair seed-0 +outdated.*\ngrpo seed-0 +done", pair(copy, "status", *SMOKE))

    assert earlier.name in pair(copy, "clean", *SMOKE) and earlier.exists()
    pair(copy, "clean", "--delete", *SMOKE)
    assert not earlier.exists()
    assert "Nothing to be done" in snakemake(copy, *SMOKE)


def test_a_failed_job_leaves_the_last_report_and_a_partial_one_gives_the_cause(project):
    (project / "broken.py").write_text(BROKEN)
    more = ("--config", "arms={broken: {method: 'broken.py:Broken'}}", "audit={enabled: false}")
    whole = (project / "results/smoke/report").resolve()
    assert "Error: ValueError: no luck" in snakemake(project, *SMOKE, *more, succeeds=False)

    pair(project, "report", *SMOKE, *more)
    partial = project / "results/smoke/partial-report"
    assert json.loads((partial / "verdict.json").read_text())["missing"] == [
        {
            "name": "broken",
            "seed": 0,
            "failed": True,
            "state": "its train job failed: ValueError: no luck",
        }
    ]
    assert set(pl.read_csv(partial / "summary.csv")["arm"]) == {"untrained", "pair", "grpo"}
    assert (project / "results/smoke/report").resolve() == whole

    traceback = pair(project, "train", "broken", *SMOKE, *more, succeeds=False)
    assert 'broken.py", line 5, in step' in traceback


def test_a_run_in_the_foreground_is_the_studys_own_and_changes_no_result(project):
    before, study = finished(project), project / "results/smoke"
    pair(project, "train", "pair", *SMOKE)
    assert not kinds_since(before, project)
    debugged, run = (study / top / "pair/seed-0/rollouts.parquet" for top in ("debug", "runs"))
    assert pl.read_parquet(debugged)["reward"].equals(pl.read_parquet(run)["reward"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_study_carries_on_with_the_same_command(project, tmp_path, number):
    arm = ("arms={rloo: }", f"training={{budget_tokens: {8000 + number}}}")
    command = ["results/smoke/runs/rloo/seed-0", *SMOKE, "--config", *arm]
    log, output = project / command[0] / "log.txt", tmp_path / "output.txt"
    earlier = log.resolve()
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "snakemake", "--cores", "2", *command],
            cwd=project,
            env=environment(project),
            stdout=file,
            stderr=file,
            start_new_session=True,
            # A test run in the background would hand on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    while log.resolve() == earlier or not (log.exists() and "step 1:" in log.read_text()):
        assert process.poll() is None, output.read_text()
        time.sleep(0.02)
    os.killpg(process.pid, number)
    process.wait()
    assert "Traceback" not in output.read_text()
    assert not log.with_name("manifest.json").exists()
    snakemake(project, *command)
    assert log.with_name("manifest.json").exists()


def test_another_study_reuses_the_baseline(project, tmp_path):
    pair(tmp_path, "init", ".")
    assert len((tmp_path / "Snakefile").read_text().splitlines()) < 15
    reuse = ("--config", f"reuse=['{project}']")
    counts = job_counts(snakemake(tmp_path, *SMOKE, *reuse))
    assert counts.keys() == {"reuse", "report"}
    theirs, mine = (each / "results/smoke/report/summary.csv" for each in (project, tmp_path))
    assert mine.read_text() == theirs.read_text()


def test_publishing_trains_nothing_and_leaves_the_links(project):
    before, report = finished(project), (project / "results/smoke/report").resolve()
    snakemake(project, "publish", *SMOKE, "--config", "arms={rloo: {}}")
    assert list(project.glob("results/smoke/wandb/**/run-*.wandb"))
    assert finished(project) == before
    assert (project / "results/smoke/report").resolve() == report


def test_snakemakes_own_report_holds_ours(project):
    snakemake(project, *SMOKE, "--report", "workflow.zip")
    with ZipFile(project / "workflow.zip") as archive:
        held = {Path(name).name: archive.read(name) for name in archive.namelist()}
    assert held["index.html"] == (project / "results/smoke/report/index.html").read_bytes()


def test_a_queued_job_runs_its_snapshot_and_never_plans(project):
    """Repeat a job as a cluster node would, after the live package has been broken."""
    snakemake(project, *SMOKE)
    grades = (project / "results/smoke/evaluations/grpo/seed-0").resolve()
    expected = pl.read_parquet(grades / "grades.parquet")
    (grades / "grades.parquet").unlink()
    live = project / "pair/__init__.py"
    text = live.read_text()
    live.write_text("raise SystemExit('the live package was imported')")
    try:
        target = str(grades.relative_to(project.resolve()) / "manifest.json")
        remote = ("--mode", "remote", "--force", "--no-hooks", "--allowed-rules", "grade")
        snakemake(project, target, *remote)
        assert "live package" in snakemake(project, "--dry-run", *SMOKE, succeeds=False)
    finally:
        live.write_text(text)
    assert pl.read_parquet(grades / "grades.parquet").equals(expected)


def test_a_dry_run_overrides_the_default_study_and_writes_no_results(tmp_path):
    output = snakemake(
        checkout(tmp_path), "--dry-run", "--config", "seeds=[7]", "compute={device: cuda}"
    )
    for arm in yaml.safe_load((tmp_path / "config/config.yaml").read_text())["arms"]:
        assert (
            f"train {arm}, seed 7 (gpus=1, cpus=1, mem_mb=8192, runtime=60 min). Reason: it is new"
            in output
        )
    assert "preflight" not in output
    assert job_counts(output)["heads"] == 1
    assert not (tmp_path / "results").exists()


def test_a_mistake_is_one_line(tmp_path):
    output = snakemake(checkout(tmp_path), "--config", "sedes=[1]", succeeds=False)
    assert (
        output.splitlines()[-1] == "Error: sedes is not a setting; did you mean seeds? (--config)"
    )
    assert "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_a_bad_problem_file_stops_the_study_before_training(tmp_path):
    (checkout(tmp_path) / "bad.jsonl").write_text("not json")
    override = "data={benchmarks: {test: {source: bad.jsonl}}}"
    output = snakemake(tmp_path, *SMOKE, "--config", override, succeeds=False)
    assert any(line.startswith("Error: bad.jsonl") for line in output.splitlines()[-6:]), output
    assert not list(tmp_path.glob("results/smoke/versions/[ht]*/*/log.txt"))


@pytest.mark.parametrize("changed", ["own.jsonl", "own/config.json"])
def test_a_file_that_changes_after_planning_is_refused(tmp_path, monkeypatch, changed):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PACKAGE / "tasks/chains/model", "own")
    Path("own.jsonl").write_text('{"prompt": "1+1", "answer": "2"}\n')
    data = {"benchmarks": {"own": {"source": "own.jsonl"}}}
    plan = plan_study(load_study({"arms": {"grpo": {}}, "model": {"name": "own"}, "data": data}))
    Path(changed).write_text(Path(changed).read_text() + "\n")
    with pytest.raises(UserError, match="failed"):
        run_here(plan, lambda plan: [each for each in plan.due if plan.jobs[each].prepares])
    (cause,) = filter(None, (job.failure() for job in plan.jobs.values()))
    assert cause.startswith(f"{changed.split('/')[0]} has changed since the study was planned")


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("*.safetensors", None, "has no safetensors weights"),
        ("*.safetensors", "cut short", "cannot be read"),
        ("config.json", "{", "cannot be read"),
        ("config.json", '{"model_type": "t5"}', "is not a causal language model"),
        ("config.json", '{"model_type": "bert", "architectures": ["BertModel"]}', "not a causal"),
        ("tokenizer*", None, "tokenizer"),
    ],
)
def test_an_unusable_model_is_refused(tmp_path, pattern, content, message):
    folder = Path(shutil.copytree(PACKAGE / "tasks/chains/model", tmp_path / "own"))
    for path in folder.glob(pattern):
        path.unlink() if content is None else path.write_text(content)
    job = job_of("model", tmp_path, {"model": {"name": str(folder)}}, {})
    with pytest.raises(UserError, match=f"^model.name: '.*own' .*{message}"):
        job.run()
