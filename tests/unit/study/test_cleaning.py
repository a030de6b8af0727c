"""`pair clean` deletes training only if it is named, or a newer finished run replaces it."""

import os
from itertools import count
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from pair.cli import app
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.jobs import lease
from pair.study.jobs.manifest import write_manifest
from pair.study.links import update_links
from pair.study.planning.plan import plan_study

STUDY = {"study": "s", "seeds": [0], "arms": {"grpo": {}}, "audit": {"enabled": False}}
YEARS = count(2001)


@pytest.fixture(autouse=True)
def study_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(yaml.safe_dump(STUDY))


def plan(**changes):
    return plan_study(load_study(STUDY | changes))


def run(unfinished=(), **changes):
    """Make up the due jobs' results. Each call is later than the last, by its logs alone."""
    planned, year = plan(**changes), next(YEARS)
    for job in (planned.jobs[folder] for folder in planned.due):
        job.folder.mkdir(parents=True, exist_ok=True)
        job.write()
        os.utime(job.folder / "job.json", (-year, -year))
        job.log.write_text(f"{year}-01-01 00:00:00,000 INFO x starts, with code version v\n")
        if job.kind not in unfinished:
            (job.folder / "result.txt").write_text(job.folder.name)
            write_manifest(job, "v", 0)
    update_links(planned.root, planned.links)
    return planned


def trained(planned, seed=0):
    return planned.links[planned.root / f"runs/grpo/seed-{seed}"]


def half_finished(**changes):
    folder = trained(run(("train", "generate", "grade", "report"), **changes))
    (folder / "resume/step-1").mkdir(parents=True)
    (folder / "resume/step-1/state.txt").touch()
    return folder


def clean(*words):
    command = ["clean", "--delete", "--configfile", "s.yaml", *words]
    return CliRunner().invoke(app, command, catch_exceptions=False).output


def size(group_size):
    return {"arms": {"grpo": {"group_size": group_size}}}


@pytest.mark.parametrize("name", ["grpo/seed-1", "grpo"])
def test_a_dropped_seed_stays_whole_until_it_is_named(name):
    both = run(seeds=[0, 1])
    run()
    assert "pair clean --delete grpo/seed-1 --configfile s.yaml" in clean()
    again = plan(seeds=[0, 1])
    assert [again.jobs[folder].kind for folder in again.due] == ["report"]

    with pytest.raises(UserError, match="no unused training named grpo/seed-0"):
        clean(name, "grpo/seed-0")
    assert trained(both, 1).exists()
    clean("--config", "seeds=[0]", "effect_points=2", name)
    assert not list(both.root.glob("versions/*/*seed-1*"))
    assert not plan().due


def test_only_a_newer_finished_run_replaces_one():
    older, older_half = trained(run(**size(2))), half_finished(**size(3))
    run()
    newer, newer_half = trained(run(**size(4))), half_finished(**size(5))
    queued = trained(run(("train", "generate", "grade", "report"), **size(6)))
    run()
    clean()
    assert newer.exists() and newer_half.exists()
    assert not (older.exists() or older_half.exists() or queued.exists())


def test_a_damaged_run_replaces_nothing():
    older = trained(run(**size(2)))
    (trained(run()) / "result.txt").unlink()
    clean()
    assert older.exists()


def test_the_trials_of_a_dropped_search_are_training():
    search = {"learning_rates": [1e-4, 1e-3], "problems": {"source": "chains/validation"}}
    root = run(search=search).root
    trials = set(root.glob("versions/*/*trial*"))
    run()
    assert "grpo/search" in clean()
    assert trials and trials == set(root.glob("versions/*/*trial*"))
    clean("grpo/search")
    assert not list(root.glob("versions/*/*trial*"))


def test_it_keeps_what_it_cannot_read_and_what_the_user_put_there():
    versions = run().root / "versions"
    unread = versions / "train/lost-0123456789abcdef"
    folders = [unread / "model/part", versions / "train/my-copy", versions / "notes/mine"]
    for folder in folders:
        folder.mkdir(parents=True)
    clean()
    assert all(folder.exists() for folder in folders)
    clean(unread.name)
    assert not unread.exists()


def test_it_keeps_the_queued_jobs_of_a_running_snakemake():
    queued = run(("train", "generate", "grade", "report"), **size(2))
    run()
    with lease.alone(queued.root / lease.CONTROLLER, "running"):
        clean()
    assert all(folder.exists() for folder in queued.jobs)
