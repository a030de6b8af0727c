"""The line of progress, the time left and the closing words."""

import io
from pathlib import Path
from types import SimpleNamespace

import pytest

from pair.core.storage.documents import write_document
from pair.study.config.load import load_study
from pair.study.jobs import lease
from pair.study.jobs.job import JobState
from pair.study.planning.plan import plan_study
from pair.study.schedule import study_command
from pair.study.terminal import Display, Progress, closing_words, seconds_left


def planned(root, seeds):
    settings = {"arms": {"grpo": {}}, "seeds": seeds, "audit": {"enabled": False}}
    return plan_study(load_study(settings), root)


def test_the_line_follows_the_jobs_and_a_plan_that_grows(tmp_path):
    plans, grown = [planned(tmp_path, [0])], planned(tmp_path, [0, 1])
    jobs = [job for job in plans[0].jobs.values() if job.kind != "report"]
    progress = Progress(lambda: plans[-1], [job.folder for job in jobs])
    assert progress.line() == f"quickstart: 0 of {len(jobs)} jobs done"

    done, running, failed, queued = jobs[:4]
    for job in (done, running, failed, queued):
        job.folder.mkdir(parents=True)
        progress.note_start(job.folder)
    done.manifest.touch()
    failed.record(JobState(failure="no luck"))
    with lease.holding(running.folder):
        expected = f"quickstart: 1 of {len(jobs)} jobs done, 1 failed. Now: {running.name}"
        assert progress.line() == expected

    # A run, two evaluations of two jobs each, and a new report.
    plans.append(grown)
    assert f"1 of {len(jobs) + 6} jobs done" in progress.line()


def test_the_time_left_learns_from_the_finished_jobs():
    kinds = {"a": "train", "b": "train", "c": "train", "d": "generate", "e": "grade"}
    jobs = {name: SimpleNamespace(kind=kind, folder=name) for name, kind in kinds.items()}
    expected = dict.fromkeys(jobs, 1e5)
    assert seconds_left(list(jobs.values()), expected, {}, {}, 2) == 2.5e5

    # Training takes thrice its forecast, and all finished jobs together twice theirs.
    took, left = {"a": ("train", 3e5), "d": ("generate", 1e5)}, [jobs[name] for name in "bce"]
    assert seconds_left(left, expected, took, {"b": 1e5}, 1) == pytest.approx(7e5, rel=1e-3)
    assert seconds_left(left, expected, took, {"b": 1e5}, 9) == pytest.approx(3e5, rel=1e-3)
    assert seconds_left(left, {}, took, {}, 1) is None


@pytest.mark.parametrize("is_live", [True, False])
def test_a_terminal_gets_one_line_that_fits_and_a_log_gets_plain_ones(is_live, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    stream = io.StringIO()
    stream.isatty = lambda: is_live
    display = Display(lambda: "x" * 50, stream)
    for action in (display.show, display.show, display.stop, display.show):
        action()
    text = stream.getvalue()
    found = text.count("\n"), text.count("x"), "\x1b" in text
    assert found == ((0, 2 * 39, True) if is_live else (2, 2 * 50, False))


def test_the_closing_words_end_with_the_users_own_next_command(tmp_path):
    plan = planned(tmp_path, [0])
    given = "--config seeds=[0] training={prompts:2} --profile slurm"
    command, link = study_command(given.split()), plan.root / "report"
    assert not list(closing_words(plan, command))

    plan.links[link].mkdir(parents=True)
    link.symlink_to(plan.links[link])
    Path(link, "manifest.json").touch()
    words = ["seeds=[0,1]", "training={budget_steps:9}"]
    write_document(link / "verdict.json", {"recommendation": "Use grpo.", "next_config": words})
    assert [line.strip() for line in closing_words(plan, command)] == [
        "Use grpo.",
        "To do so, run: snakemake --config 'training={prompts:2}' 'seeds=[0,1]' "
        "'training={budget_steps:9}' --profile slurm",
        f"The report is {link}/index.html",
    ]
