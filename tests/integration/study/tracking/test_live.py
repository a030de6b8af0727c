"""Whatever becomes of W&B, training carries on after one warning."""

import json
import os
import sys
from dataclasses import replace

import pytest
from support.wandb_runs import STEPS, make_plan, no_account, of_kind, start  # noqa: F401

from pair.core.storage.tables import read_table
from pair.study.tracking import live


@pytest.fixture
def job(tmp_path):
    (job,) = of_kind(make_plan(tmp_path, wandb={"live": True}), "train")
    start(job)
    return job


def train(job, leads=True):
    with live.live_metrics(job, leads, []) as track:
        # Far more than a pipe holds.
        for _ in range(5000):
            track(STEPS[0])


@pytest.mark.parametrize(
    "relay, seconds, cause",
    [
        ((sys.executable, "-c", "import time; time.sleep(600)"), 0.5, "no answer"),
        ((sys.executable, "-c", "import os; os._exit(9)"), 300, "status 9"),
        (("./no-such-program",), 300, "FileNotFoundError"),
    ],
)
def test_a_hang_or_a_crash_costs_one_warning(job, monkeypatch, caplog, relay, seconds, cause):
    monkeypatch.setattr(live, "RELAY", relay)
    monkeypatch.setattr(live, "FINISH_SECONDS", seconds)
    train(job)
    (warning,) = caplog.messages
    assert cause in warning


def test_no_account_costs_one_warning(job, monkeypatch, caplog):
    monkeypatch.setattr(live, "FINISH_SECONDS", 300)
    del os.environ["WANDB_MODE"]
    train(job)
    (warning,) = caplog.messages
    assert "wandb login" in warning


def test_nothing_starts_on_other_ranks_or_unless_asked(job, monkeypatch, caplog):
    monkeypatch.setattr(live, "RELAY", ("./no-such-program",))
    train(job, leads=False)
    train(replace(job, wandb=replace(job.wandb, live=False)))
    assert not caplog.messages


@pytest.fixture
def heard(monkeypatch, tmp_path):
    """Stands in for the relay, and returns what it was told."""
    path = tmp_path / "heard"
    script = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text(sys.stdin.read())"
    monkeypatch.setattr(live, "RELAY", (sys.executable, "-c", script, str(path)))
    monkeypatch.setattr(live, "FINISH_SECONDS", 300)
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_the_jobs_own_failure_passes_through_and_marks_the_run(job, heard):
    with pytest.raises(MemoryError), live.live_metrics(job, True, []):
        raise MemoryError
    assert heard()[-1] == {"exit_code": 1}


def test_a_training_job_sends_the_steps_that_it_stores(tmp_path, heard):
    data = {
        "train": {"source": "chains/train", "limit": 4},
        "benchmarks": {"test": {"source": "chains/test", "limit": 1}},
    }
    training = {"budget_tokens": 200, "prompts": 1, "group_size": 2}
    plan = make_plan(tmp_path, data=data, training=training, wandb={"live": True})
    for job in of_kind(plan, "model", "data", "train"):
        start(job)
        job.resolved().run()
    opening, *steps, end = heard()
    assert (opening["run"]["group"], end) == ("toy/a+b", {"exit_code": 0})
    assert len(steps) > 1
    assert [each["row"] for each in steps] == read_table(job.folder / "steps.parquet").to_dicts()
