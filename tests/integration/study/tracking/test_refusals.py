"""The real client, against a server that refuses one part of a study after another."""

import json
import sys

from support.wandb_runs import (
    CONFIG,
    METRICS,
    PAGE,
    STEPS,
    finish,
    make_plan,
    no_account,  # noqa: F401
    of_kind,
    start,
)
from support.wandb_server import HISTORY, SUMMARY, on_loopback  # noqa: F401

from pair.study.tracking import live
from pair.tracking import main

SECRET = "not-a-real-key-5f1d"


def test_each_refusal_fails_in_one_line_and_the_repeat_sends_the_rest(server, tmp_path, capfd):
    (tmp_path / "keys.py").write_text(f"KEY = {SECRET!r}\n")
    (tmp_path / "reward.py").write_text("import keys\ndef reward(problem, response): return 1.0\n")
    changes = {"grading": {"reward": f"{tmp_path}/reward.py:reward"}}
    plan = make_plan(tmp_path, **changes)
    finish(plan)

    def run():
        status = main(json.dumps(CONFIG | changes), tmp_path / "log.txt")
        return status, capfd.readouterr().err.splitlines()

    for refused, ignored, cause in [
        ("/blobs/", None, "uploads"),
        (HISTORY, None, "1 of the 1 rows"),
        (None, SUMMARY, "the summary"),
        ("/media/html/", None, "the page"),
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
    (view,) = server.views.values()
    assert not server.blank_panels(view)
    (report,) = server.names("report")
    page = server.history(report)[-1]["page"]["path"]
    assert server.uploaded[f"/files/{report}/{page}"].decode() == PAGE
    heard = b"".join(server.heard).decode(errors="replace")
    assert "keys.py" in heard and SECRET not in heard and str(tmp_path) not in heard

    status, lines = run()
    assert status == 0 and "0 were new" in lines[0]


def test_live_steps_that_were_dropped_cost_a_warning_and_publish_sends_them(
    server, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(live, "FINISH_SECONDS", 300)
    # The relay would give the server some seconds to count the rows.
    script = "from pair.study.tracking import live; live.CONFIRM_SECONDS = 0; live.main()"
    monkeypatch.setattr(live, "RELAY", (sys.executable, "-c", script))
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

    # The job is resumed with W&B mended, and its last step goes unsent.
    server.ignored = None
    with live.live_metrics(train, True, STEPS[:1]) as track:
        track(STEPS[1])
    assert server.rows("train") == [METRICS[:2]]

    finish(plan, "report")
    assert main(json.dumps(CONFIG), tmp_path / "log.txt") == 0
    assert server.rows("train") == [METRICS]
    (view,) = server.views.values()
    assert not server.blank_panels(view)
