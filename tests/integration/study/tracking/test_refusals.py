"""The real client, against a server that refuses one part of a study after another."""

import json
import os
from threading import Thread

import pytest
from support.wandb_runs import (
    CONFIG,
    METRICS,
    STEPS,
    finish,
    make_plan,
    no_account,  # noqa: F401
    of_kind,
    start,
)
from support.wandb_server import HISTORY, SUMMARY, Server

from pair.study.tracking import live, publish
from pair.tracking import main

SECRET = "not-a-real-key-5f1d"


@pytest.fixture
def server(no_account, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(publish, "CONFIRM_SECONDS", 0)
    with Server() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(WANDB_MODE="online", WANDB_BASE_URL=server.url, WANDB_API_KEY="0" * 40)
        yield server
        server.shutdown()


def test_each_refusal_fails_in_one_line_and_the_repeat_sends_the_rest(server, tmp_path, capfd):
    (tmp_path / "keys.py").write_text(f"KEY = {SECRET!r}\n")
    (tmp_path / "reward.py").write_text("import keys\ndef reward(problem, response): return 1.0\n")
    changes = {"grading": {"reward": "reward.py:reward"}}
    plan = make_plan(tmp_path, **changes)
    finish(plan)

    def run():
        status = main(json.dumps(CONFIG | changes), tmp_path / "log.txt")
        return status, capfd.readouterr().err.splitlines()

    for refused, ignored, cause in [
        ("/blobs/", None, "uploads"),
        (HISTORY, None, "1 of the 1 rows"),
        (None, SUMMARY, "the summary"),
        ("upsertView", None, "403"),
    ]:
        server.refused, server.ignored = refused, ignored
        status, (line,) = run()
        assert status == 1 and line.startswith("Error: ") and cause in line
    server.refused = None
    assert run()[0] == 0

    assert server.rows("train") == [METRICS]
    assert sorted(map(len, server.rows("evaluation"))) == [1, 2]
    for name, each in server.runs.items():
        wanted = {"train": "train/reward", "evaluation": "accuracy/far", "report": "summary_table"}
        assert wanted.get(each["jobType"], "") in server.summary(name)
    committed = [each for each in server.artifacts if each.get("committed")]
    aliases = [alias["alias"] for each in committed for alias in each["aliases"]]
    assert all(aliases.count(folder.name) == 1 for folder in plan.jobs)
    assert len(server.views) == 1
    heard = b"".join(server.heard).decode(errors="replace")
    assert "keys.py" in heard and SECRET not in heard

    status, lines = run()
    assert status == 0 and "0 were new" in lines[0]


def test_live_steps_that_were_dropped_cost_a_warning_and_publish_sends_them(
    server, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(live, "FINISH_SECONDS", 300)
    plan = make_plan(tmp_path, wandb={"live": True})
    (train,) = of_kind(plan, "train")
    start(train)
    # The summary still arrives, and tells a resumed run of steps that the server lacks.
    server.ignored = HISTORY
    with live.live_metrics(train, True, []) as track:
        for row in STEPS:
            track(row)
    (warning,) = caplog.messages
    assert "3 of the 3 rows" in warning

    server.ignored = None
    finish(plan, "generate", "grade", "report")
    assert main(json.dumps(CONFIG), tmp_path / "log.txt") == 0
    assert server.rows("train") == [METRICS]
