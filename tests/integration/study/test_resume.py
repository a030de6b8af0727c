"""Real training jobs that are killed, stopped and contested."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from support import ROOT

from pair.analysis.evaluation.responses import read_run_record
from pair.core.digests import file_digest
from pair.core.retries import GradingError
from pair.core.storage.trees import read_tree
from pair.methods.registry import METHODS
from pair.study.config.load import load_study
from pair.study.jobs import lease
from pair.study.jobs.deadline import DEADLINE, LIMIT, OutOfTime
from pair.study.jobs.manifest import write_manifest
from pair.study.planning.plan import plan_study

STUDY = {
    "arms": {"pair": {"monitor_every": 2}},
    "data": {"train": {"limit": 4}},
    "training": {"budget_tokens": 3200, "prompts": 2, "group_size": 8, "learning_rate": 3e-4},
    "heads": {"budget_share": 0.1},
    "evaluation": {"fractions": [0.5]},
    "audit": {"prompts": 2, "group_size": 4, "head_tokens": 300},
    "compute": {"device": "cpu", "checkpoint_minutes": 1e-9},
}
# The job's own entry point, but the process kills itself at the nth call of a function.
DYING = """
import os, pkgutil, signal, sys
from pathlib import Path
from pair.study.jobs.runner import main
folder, owner, name, calls = sys.argv[1:]
owner, left = pkgutil.resolve_name(owner), [int(calls)]
original = getattr(owner, name)
def dying(*arguments):
    left[0] -= 1
    return original(*arguments) if left[0] else os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, dying)
main(Path(folder))
"""


def run_here(job):
    job.folder.mkdir(parents=True, exist_ok=True)
    job.resolved().run()
    write_manifest(job, "test", 0)


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    """Run a job and all that it needs in this process, and give it with an unstarted twin."""
    results = tmp_path_factory.mktemp("results")

    def prepare(kind="train", **changes):
        jobs = plan_study(load_study(STUDY | changes), results).jobs

        def finish(job):
            for folder in job.inputs.values():
                finish(jobs[folder])
            if not job.manifest.exists():
                run_here(job)

        (job,) = (each for each in jobs.values() if each.kind == kind)
        finish(job)
        twin = replace(job, folder=job.folder.with_name(f"twin-{time.monotonic_ns()}"))
        twin.folder.mkdir()
        twin.write()
        return job, twin

    return prepare


def assert_same_run(first, second):
    steps = [
        pl.read_parquet(job.folder / "steps.parquet").drop("^.*seconds$") for job in (first, second)
    ]
    assert steps[0].height > 2
    assert steps[0].equals(steps[1])
    rollouts = [pl.read_parquet(job.folder / "rollouts.parquet") for job in (first, second)]
    assert rollouts[0].equals(rollouts[1])
    live = [
        pl.read_ndjson(job.folder / "steps.jsonl").drop("^.*seconds$") for job in (first, second)
    ]
    assert live[0].equals(live[1])
    assert live[1]["step"].equals(steps[1]["step"])
    assert len({file_digest(job.folder / "responses.jsonl") for job in (first, second)}) == 1
    weights = [path.relative_to(first.folder) for path in first.folder.rglob("model.safetensors")]
    assert len(weights) == 2
    for path in weights:
        assert file_digest(first.folder / path) == file_digest(second.folder / path)


def start(job, *arguments, **environment):
    program = ["-c", DYING] if arguments else ["-m", "pair.steps"]
    command = [sys.executable, *program, job.folder, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True).returncode


def test_a_run_killed_mid_step_and_in_a_save_ends_like_an_unbroken_one(prepare):
    unbroken, job = prepare()
    assert start(job, "pair.backends.training.learner:Learner", "update", "3") == -signal.SIGKILL
    assert [path.name for path in job.folder.glob("resume/*")] == ["step-2"]
    assert start(job, "pair.backends.training.run", "write_tree", "2") == -signal.SIGKILL
    assert {path.name for path in job.folder.glob("resume/*")} == {"step-3", "draft"}
    assert start(job) == 0
    assert "resumed from step 3" in (job.folder / "log.txt").read_text()
    assert not (job.folder / "resume").exists()
    assert_same_run(unbroken, job)

    # Snakemake deletes the manifest before it retries a job, even one that had finished.
    manifest = job.manifest.read_bytes()
    job.manifest.unlink()
    assert start(job) == 0
    assert job.manifest.read_bytes() == manifest


def test_a_job_saves_and_stops_before_its_time_limit(prepare):
    _, job = prepare()
    job = replace(job, compute=replace(job.compute, checkpoint_minutes=20))
    job.write()
    assert start(job, **{LIMIT: "0.01"}) == 75
    assert [path.name for path in job.folder.glob("resume/*")] == ["step-1"]
    assert not job.manifest.exists()


@pytest.mark.parametrize("name", [*METHODS, "lora"])
def test_every_method_resumes_exactly_after_every_step(prepare, monkeypatch, name):
    training = STUDY["training"] | {"budget_tokens": 2200}
    if name == "lora":
        name, training = "grpo", training | {"lora_rank": 2, "kl_weight": 0.1}
    unbroken, job = prepare(arms={name: {}}, training=training, data={"train": {"limit": 2}})
    monkeypatch.setenv(DEADLINE, "0")
    stops = 0
    while not job.manifest.exists():
        try:
            run_here(job)
        except OutOfTime:
            stops += 1
    assert stops >= 2
    assert_same_run(unbroken, job)


OUTAGE = """
import os
from pathlib import Path

def reward(completions, trainer_state, **kwargs):
    step = str(trainer_state.global_step)
    if os.environ.get("RANK", "1") == "1" and os.environ.get("OUTAGE_AT") == step:
        raise ConnectionError("the judge is down")
    return [len(each) % 2 for each in completions]
"""


@pytest.fixture
def judged(prepare, tmp_path):
    """A run whose reward can be made to fail, and that saves no checkpoint of its own accord."""
    (path := tmp_path / "judge.py").write_text(OUTAGE)
    return partial(prepare, grading={"reward": f"{path}:reward"}, compute={"device": "cpu"})


@pytest.mark.parametrize("name", ["pair", "greso"])
def test_a_failed_reward_loses_no_step_and_changes_nothing(judged, monkeypatch, name):
    unbroken, job = judged(arms={name: {}}, training=STUDY["training"] | {"budget_steps": 4})
    monkeypatch.setattr("pair.core.retries.PATIENCE_SECONDS", 0)
    for step, saved in ((0, []), (2, ["step-2"]), (2, ["step-2"])):
        monkeypatch.setenv("OUTAGE_AT", str(step))
        with pytest.raises(GradingError, match="ConnectionError: the judge is down"):
            run_here(job)
        assert [path.name for path in job.folder.glob("resume/*")] == saved
    monkeypatch.delenv("OUTAGE_AT")
    run_here(job)
    assert_same_run(unbroken, job)


def test_a_reward_that_fails_on_one_rank_is_saved_by_both(judged):
    _, job = judged(arms={"grpo": {}})
    job = replace(job, compute=replace(job.compute, ranks=2))
    job.write()
    assert start(job, OUTAGE_AT="1") != 0
    assert len(list(job.folder.glob("resume/step-1/rank-*"))) == 2
    assert "the judge is down" in job.failure()


JUDGE = """
import os, random
def judge(problem, first, second):
    with open(__file__ + ".log", "a") as log:
        print(os.environ.get("RANK"), first.key, second.key, file=log)
    return random.random()
"""


def test_each_pair_is_judged_on_one_rank(prepare, tmp_path):
    (path := tmp_path / "judge.py").write_text(JUDGE)
    training = STUDY["training"] | {"budget_steps": 1}
    _, job = prepare(arms={"rap_walk": {"judge": f"{path}:judge"}}, training=training)
    job = replace(job, compute=replace(job.compute, ranks=2))
    job.write()
    (log := tmp_path / "judge.py.log").write_text("")
    assert start(job) == 0
    calls = [line.split() for line in log.read_text().splitlines()]
    assert {rank for rank, *_ in calls} == {"0", "1"}
    counted = pl.read_parquet(job.folder / "steps.parquet")["judge_calls"][-1]
    assert len(calls) == len({tuple(pair) for _, *pair in calls}) == counted


def test_an_alarm_is_logged_once_at_its_step_and_outlasts_resumes(prepare, monkeypatch, caplog):
    training = STUDY["training"] | {"budget_tokens": 7 * 32}
    _, job = prepare(arms={"grpo": {}}, training=training, generation={"max_tokens": 2})
    caplog.clear()
    monkeypatch.setenv(DEADLINE, "0")
    logged = []
    while not job.manifest.exists():
        with suppress(OutOfTime):
            run_here(job)
        logged.append(caplog.text.count("were cut off"))
        assert pl.read_ndjson(job.folder / "steps.jsonl").height == len(logged)
    assert logged == [0, 0, 0, 0, 1, 1, 1]
    (warning,) = pl.read_ndjson(job.folder / "steps.jsonl")["warnings"][4]
    assert warning in read_run_record(job.folder).warnings


def test_storing_responses_changes_neither_the_job_nor_its_training(prepare):
    stored, job = prepare()
    same, _ = prepare(compute=STUDY["compute"] | {"response_megabytes": 0})
    assert same.folder == stored.folder
    job = replace(job, compute=replace(job.compute, response_megabytes=0))
    run_here(job)
    assert (stored.folder / "responses.jsonl").exists()
    assert not (job.folder / "responses.jsonl").exists()
    assert (
        len({file_digest(each.folder / "model/model.safetensors") for each in (stored, job)}) == 1
    )


@pytest.mark.parametrize("budget", [{"budget_tokens": 2600}, {"budget_steps": 4}])
def test_a_schedule_begins_after_the_heads_and_resumes_exactly(prepare, monkeypatch, budget):
    arm = {"lr_warmup_ratio": 0.25, "lr_decay": "linear", "weight_decay": 0.1}
    unbroken, job = prepare(arms={"pair": arm}, training=STUDY["training"] | budget)
    monkeypatch.setenv(DEADLINE, "0")
    stops = 0
    while not job.manifest.exists():
        try:
            run_here(job)
        except OutOfTime:
            stops += 1
    assert_same_run(unbroken, job)
    steps = pl.read_parquet(job.folder / "steps.parquet")
    assert stops == steps.height - 1
    heads = read_run_record(job.folder).pretraining_tokens
    assert heads > 0
    elapsed = np.array([0, *(steps["generated_tokens"][:-1] - heads)]) / (2600 - heads)
    if "budget_steps" in budget:
        elapsed = np.arange(4) / 4
    expected = np.interp(elapsed, [0, 0.25, 1], [0, 3e-4, 0])
    np.testing.assert_allclose(steps["learning_rate"], expected)


def test_heads_resume_after_a_kill_and_at_each_time_limit(prepare, monkeypatch):
    def stored(job):
        tree = read_tree(job.folder / "heads.safetensors")
        assert tree["ledger"].pop("seconds") > 0
        del tree["ledger"]["contended_seconds"]
        return tree

    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("pair.methods.pair.heads.PROMPTS_PER_ROUND", 2)
    unbroken, job = prepare("heads", generation={"max_tokens": 12})
    monkeypatch.setenv(DEADLINE, "0")
    with pytest.raises(OutOfTime):
        run_here(job)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pair.core.metered.MeteredSampler.grade", killed)
        run_here(job)
    saved = [len(job.saved_work)]
    while not job.manifest.exists():
        with suppress(OutOfTime):
            run_here(job)
        saved.append(len(job.saved_work))
    assert saved == list(range(1, len(saved) + 1)) and len(saved) > 2
    np.testing.assert_equal(stored(job), stored(unbroken))


def test_the_manuals_method_with_heads_gets_them(prepare):
    example = ROOT / "docs/examples/forecasting.py"
    assert example.read_text() in (example.parents[1] / "extending.md").read_text()
    job, _ = prepare(arms={"own": {"method": f"{example}:Forecasting"}})
    success = pl.read_parquet(job.folder / "steps.parquet")["expected_success"]
    assert success.null_count() == 0
    assert success.is_between(0, 1).all()


def test_freezing_resumes_by_shard(prepare, monkeypatch):
    unbroken, job = prepare("freeze")
    monkeypatch.setenv(DEADLINE, "0")
    with pytest.raises(OutOfTime):
        run_here(job)
    run_here(job)
    first, second = (read_tree(each.folder / "population.safetensors") for each in (unbroken, job))
    np.testing.assert_equal(first, second)


@pytest.fixture
def quick_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 1.0)
    (tmp_path / "lease").mkdir()
    return tmp_path / "lease"


def test_a_lease_waits_for_a_live_writer_and_takes_over_from_a_silent_one(quick_lease):
    events = []

    def write_on_another_node():
        for beat in range(40):
            (quick_lease / "1").write_text(f"other-node 1 {beat}")
            time.sleep(0.05)
        events.append("died")

    (quick_lease / "1").touch()
    threading.Thread(target=write_on_another_node).start()
    with lease.holding(quick_lease.parent):
        events.append("took over")
    assert events == ["died", "took over"]
    assert (quick_lease / "2").read_text() == lease.RELEASED


def test_a_writer_that_was_replaced_ends_itself(quick_lease):
    script = "from pair.study.jobs.lease import confirm; confirm()"
    environment = os.environ | {lease.VARIABLE: str(quick_lease / "1")}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
    (quick_lease / "2").touch()
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 1


def test_two_ranks_train_and_resume_the_run_that_one_would(prepare):
    unbroken, job = prepare()
    job = replace(job, compute=replace(job.compute, ranks=2, activation_checkpointing=True))
    job.write()
    assert start(job, **{LIMIT: "0.01"}) != 0
    assert len(list(job.folder.glob("resume/step-1/rank-*"))) == 2
    assert start(job) == 0
    expected, found = (pl.read_parquet(each.folder / "steps.parquet") for each in (unbroken, job))
    assert found["generated_tokens"].equals(expected["generated_tokens"])
    assert found["flops"].equals(expected["flops"])
    assert pl.read_ndjson(job.folder / "steps.jsonl")["step"].equals(expected["step"])
    assert len({file_digest(each.folder / "responses.jsonl") for each in (unbroken, job)}) == 1
    assert found["prefill_tokens"][-1] > expected["prefill_tokens"][-1]
    assert read_run_record(job.folder).flops_from == "attention"
    assert (found["gradient_norm"] - expected["gradient_norm"]).abs().max() < 1e-4
