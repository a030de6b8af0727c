"""`pair report` on runs that have not finished."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from pair.analysis.report.progress import training_figure
from pair.cli.report import report
from pair.cli.settings import chosen_study
from pair.core.storage.lines import encode_lines
from pair.errors import UserError
from pair.study.jobs import lease
from pair.study.planning.plan import plan_study

MARKUP = "<script>alert('$x$')</script>"
STUDY = """
study: watched
seeds: [0]
arms: {grpo: {learning_rate: 0.001}, rloo: {learning_rate: 0.001}, pair: {learning_rate: 0.001}}
audit: {enabled: false}
"""
FILES = [Path("study.yaml")]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FILES[0].write_text(STUDY)
    jobs = plan_study(chosen_study(FILES, None, None)).jobs.values()
    return {job.method: job for job in jobs if job.kind == "train"}


def begin(job, steps, warnings=()):
    job.folder.mkdir(parents=True)
    job.write()
    rows = [
        {"step": step, "generated_tokens": 1000 * step, "reward": 0.5, "warnings": []}
        for step in range(1, steps + 1)
    ]
    rows[0]["warnings"] = list(warnings)
    (job.folder / "steps.jsonl").write_bytes(encode_lines(rows) + b'{"step": ')
    response = {"pick": "best", "reward": 1.0, "status": "correct", "tokens": 3, "prompt": MARKUP}
    responses = [
        response | {"step": step, "response": f"[answer {step}] {MARKUP}"}
        for step in range(1, steps + 1)
    ]
    (job.folder / "responses.jsonl").write_bytes(encode_lines(responses))


def test_unfinished_runs_are_drawn_before_any_has_finished(runs, capsys):
    begin(runs["grpo"], 30, warnings=[f"It fell. {MARKUP}"])
    begin(runs["pair"], 1)
    runs["pair"].log.write_text("now ERROR pair.steps: out of memory\n")
    with lease.holding(runs["grpo"].folder):
        report(FILES, ["seeds=[0]"], ["audit={enabled: false}"])
    path = Path("results/watched/progress.html")
    assert str(path) in capsys.readouterr().out
    page = path.read_text("utf-8")
    assert "<script" not in page and "rloo" not in page
    assert re.search(r"Unfinished runs at \d{4}-\d\d-\d\d \d\d:\d\d", page)
    refresh = "pair report --configfile study.yaml --config 'seeds=[0]' 'audit={enabled: false}'"
    assert refresh in html.unescape(page)
    assert page.count("<svg") == 4
    _, grpo, pair = html.unescape(page).split("<section")
    assert "Step 30, 30,000 generated tokens. It was still training at that time." in grpo
    assert f"It fell. {MARKUP}" in grpo and "It fell" not in pair
    assert f"[answer 30] {MARKUP}" in grpo and "[answer 1]" not in grpo
    assert "It failed: out of memory" in pair


def test_with_no_step_yet_there_is_one_line_and_no_stale_page(runs):
    page = Path("results/watched/progress.html")
    begin(runs["grpo"], 1)
    report(FILES)
    report(FILES)
    assert page.exists()
    shutil.rmtree(runs["grpo"].folder)
    with pytest.raises(UserError, match="no run of the study watched has taken a step"):
        report(FILES)
    assert not page.exists()


def test_a_users_page_of_the_same_name_is_neither_deleted_nor_replaced(runs):
    page = Path("results/watched/progress.html")
    page.parent.mkdir(parents=True)
    page.write_text("mine")
    with pytest.raises(UserError, match="has taken a step"):
        report(FILES)
    begin(runs["grpo"], 1)
    with pytest.raises(UserError, match=r"progress\.html exists"):
        report(FILES)
    assert page.read_text() == "mine"


def test_a_curve_shows_each_step_and_their_running_mean():
    steps = [{"step": step, "reward": value} for step, value in enumerate([0, 1, None, 0.5], 1)]
    raw, smooth = training_figure(steps, {"reward": "", "entropy": ""}).axes[0].lines
    np.testing.assert_equal(raw.get_xydata().T, [[1, 2, 3, 4], [0, 1, np.nan, 0.5]])
    np.testing.assert_allclose(smooth.get_ydata(), [0, 0.5, 0.5, 0.5])
