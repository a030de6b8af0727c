"""The real library, read back from the files that `wandb sync` would upload."""

import json
import os
from pathlib import Path

from support.wandb_runs import (
    CONFIG,
    METRICS,
    STEPS,
    finish,
    make_plan,
    no_account,  # noqa: F401
    of_kind,
    offline_runs,
    start,
)

from pair.core.storage.documents import read_document
from pair.study.config.schema import Tracking
from pair.study.tracking import live
from pair.study.tracking.publish import publish
from pair.tracking import main


def test_a_study_arrives_once_however_it_was_sent(tmp_path):
    plan = make_plan(tmp_path, wandb={"live": True})
    (train,) = of_kind(plan, "train")
    # The job is resumed from its first step, and its last goes unsent.
    for rows in (STEPS[:1], STEPS[:2]):
        start(train)
        messages = [live._opening(train), *({"row": row} for row in rows), {"exit_code": 0}]
        live.relay(map(json.dumps, messages))
    ((identifier, run),) = offline_runs(plan.root).items()
    assert (run.rows, run.exits) == (METRICS[:2], [0, 0])
    assert (run.start.run_group, run.start.project) == ("toy/a+b", "pair")
    assert run.axes["train/*"] == run.axes["accuracy/*"] == "generated_tokens"

    finish(plan)
    assert "Report was skipped" in publish(plan, Tracking())[-1]
    runs = offline_runs(plan.root)
    assert runs[identifier].rows == METRICS
    named = {run.start.display_name: run for run in runs.values()}
    columns = ("generated_tokens", "accuracy/near", "accuracy/far", "accuracy/average")
    expected = {
        "a+b": [(100, 0.5, 0.25, 0.375), (330, 1, 0.75, 0.875)],
        "untrained": [(0, 0, 0, 0)],
    }
    for arm, points in expected.items():
        rows = named[f"{arm} seed 0 evaluation"].rows
        assert [tuple(row[name] for name in columns) for row in rows] == points
        assert all(row["mean_reward/average"] == row["accuracy/average"] for row in rows)
    (table,) = plan.root.glob("wandb/offline-run-*/files/media/table/*.json")
    assert json.loads(table.read_text())["data"] == [
        ["007", "average", 0.5],
        ["1", "average", None],
    ]

    artifacts = [each for run in runs.values() for each in run.artifacts]
    for job in plan.jobs.values():
        (artifact,) = [each for each in artifacts if job.folder.name in each.aliases]
        manifest = read_document(job.manifest)
        assert json.loads(artifact.metadata) == manifest
        for entry in artifact.manifest.contents:
            assert Path(entry.local_path).is_relative_to(plan.root / "wandb")
            sent, stored = Path(entry.local_path), job.folder / entry.path
            if stored == job.manifest:
                assert read_document(sent) == manifest
            else:
                assert sent.read_bytes() == stored.read_bytes()

    folders = sorted(plan.root.glob("wandb/offline-run-*"))
    publish(plan, Tracking())
    assert sorted(plan.root.glob("wandb/offline-run-*")) == folders


def test_with_no_account_one_line_says_what_to_do(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    del os.environ["WANDB_MODE"]
    assert main(json.dumps(CONFIG), tmp_path / "log.txt") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert all(words in line for words in ("wandb login", "WANDB_MODE=offline", "wandb sync"))
