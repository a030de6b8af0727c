"""Nothing that is made for sharing holds a user's source, whichever release stored the study."""

import hashlib
import json
from pathlib import Path

import pytest
import wandb
from support.wandb_runs import (
    finish,
    make_plan,
    no_account,  # noqa: F401
    of_kind,
    offline_runs,
    reported_sample,
)

from pair.errors import UserError
from pair.study.config.schema import Tracking
from pair.study.links import update_links
from pair.study.recording import record
from pair.study.tracking.publish import publish

# Part of the samples' reward, which neither JSON nor HTML escapes.
SOURCE = b"def reward(problem"
OLD_PAGE = '<details><summary>reward.py</summary><pre class="code">def reward(problem</pre>'


def leaks(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if SOURCE in path.read_bytes()]


def test_a_stored_study_is_reported_recorded_and_published_without_it(tmp_path, monkeypatch):
    plan = reported_sample(1, tmp_path / "study", monkeypatch)
    assert leaks(plan.root / "versions/train")

    record(plan.root)
    publish(plan, Tracking())
    assert not leaks(plan.root / "recorded", plan.root / "wandb")
    digest = hashlib.sha256(Path("reward.py").read_bytes()).hexdigest()
    assert f"{digest}  reward.py" in (plan.root / "recorded/index.html").read_text()
    artifacts = [each for run in offline_runs(plan.root).values() for each in run.artifacts]
    sent = {(each.type, file.path) for each in artifacts for file in each.manifest.contents}
    assert {("report", "index.html"), ("train", "manifest.json")} <= sent
    assert any(digest in each.metadata for each in artifacts)


def test_a_stored_page_or_offline_run_that_holds_it_is_kept_back(tmp_path):
    plan = make_plan(tmp_path)
    (report,) = of_kind(plan, "report")
    report.folder.mkdir(parents=True)
    (report.folder / "index.html").write_text(OLD_PAGE)
    finish(plan)
    update_links(plan.root, plan.links)
    with pytest.raises(UserError, match="shows your Python files"):
        record(plan.root)

    with wandb.init(dir=plan.root, settings={"x_disable_meta": True}) as run:
        metadata = {"settings": {"user_code": {"reward.py": SOURCE.decode()}}}
        run.log_artifact(wandb.Artifact("train", "train", metadata=metadata))
    assert "held-back" in json.dumps(publish(plan, Tracking()))
    assert not leaks(*plan.root.glob("wandb/offline-run-*"), plan.root / "wandb/data")
    assert leaks(plan.root / "wandb/held-back")
