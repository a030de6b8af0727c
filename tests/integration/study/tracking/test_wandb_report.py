"""The W&B Report, as the real client leaves it on a server."""

import json
import shutil

from support.wandb_runs import finish, make_plan, no_account, reported_sample  # noqa: F401
from support.wandb_server import HISTORY, on_loopback  # noqa: F401

from pair.core.digests import digest
from pair.core.storage.documents import read_document
from pair.core.storage.spreadsheets import read_csv
from pair.study.config.schema import Tracking
from pair.study.tracking.destination import Receipts
from pair.study.tracking.finished import NAMES
from pair.study.tracking.publish import publish


def words(node):
    if "text" in node:
        return node["text"]
    return node.get("content") or "".join(map(words, node.get("children", [])))


def test_it_stands_alone(server, tmp_path, monkeypatch):
    plan = reported_sample(2, tmp_path / "study", monkeypatch)
    publish(plan, Tracking())
    (view,) = server.views.values()
    folder = plan.root / "report"
    text = " ".join(map(words, json.loads(view["spec"])["blocks"]))

    assert read_document(folder / "verdict.json")["recommendation"].replace("`", "") in text
    assert "What each arm saves" in text
    (difference,) = read_csv(folder / "tables/differences.csv", NAMES)["difference"]
    assert f"| pair | {100 * difference:+z.1f} |".replace("-", "−") in text
    for claim in read_csv(folder / "tables/claims.csv", NAMES)["claim"]:
        assert f"| {claim}" in text
    for efficiency in read_csv(folder / "tables/audit-0.csv", NAMES)["efficiency"]:
        assert f"| {efficiency:.2f}" in text
    (report,) = server.names("report")
    page = server.uploaded[f"/files/{report}/{server.history(report)[0]['page']['path']}"]
    assert page == (folder / "index.html").read_bytes()
    heard = b"".join(server.heard)
    assert b"def reward(problem" not in heard and bytes(tmp_path) not in heard

    curves = read_csv(folder / "curves.csv", NAMES).filter(benchmark="average")
    accuracy, *_ = server.panels(view)
    config, names, grouping = accuracy
    assert (config["metrics"], grouping) == (["accuracy/average"], [])
    assert [server.config(name)["arm"] for name in names] == ["pair", "grpo"]
    for name in names:
        points = [(row[config["xAxis"]], row["accuracy/average"]) for row in server.history(name)]
        wanted = curves.filter(arm=server.config(name)["arm"])["generated_tokens", "accuracy"]
        assert points == wanted.rows() and points[0][0] == 0
    # W&B takes a mean only where the seeds have the same x.
    axes = {each["xAxis"] for each, _, grouping in server.panels(view) if grouping}
    assert axes == {"train/step"}

    for job_type in ("train", "evaluation", "mean"):
        configs = {each["arm"]: each for each in map(server.config, server.names(job_type))}
        assert (configs["pair"]["method"], configs["grpo"]["method"]) == ("pair", "grpo")
        assert configs["pair"]["method_settings"]["prefix_tokens"] == 2
        assert configs["pair"]["training"]["learning_rate"] == 0.01

    assert not server.blank_panels(view)
    assert server.blank_panels(view | {"spec": view["spec"].replace("train/reward", "reward")})
    server.lines[names[0], HISTORY].clear()
    assert {name for name, _ in server.blank_panels(view)} == {names[0]}


def trained(folder):
    plan = make_plan(folder)
    finish(plan, "generate", "grade", "report")
    return plan


def test_a_teammate_overwrites_nothing_and_another_machine_updates_in_place(server, tmp_path):
    publish(trained(tmp_path / "cluster"), Tracking())
    runs, (first,) = set(server.runs), server.views.values()

    server.username, server.heard = "second", []
    publish(trained(tmp_path / "teammate"), Tracking())
    assert len(server.runs) == 2 * len(runs) and len(server.views) == 2
    assert server.views[first["id"]] == first
    assert not any(name.encode() in each for each in server.heard for name in runs)
    aliases = [each["alias"] for artifact in server.artifacts for each in artifact["aliases"]]
    assert aliases.count("by-first") == aliases.count("by-second") > 0

    server.username, second = "first", server.views["view1"]
    without_receipts = shutil.ignore_patterns("wandb", "code")
    shutil.copytree(tmp_path / "cluster", tmp_path / "laptop", ignore=without_receipts)
    publish(make_plan(tmp_path / "laptop"), Tracking())
    assert len(server.runs) == 2 * len(runs) and len(server.views) == 2
    assert server.views["view1"] == second and server.views["view0"] != first


def test_a_folder_that_the_last_release_published_keeps_its_runs_and_report(server, tmp_path):
    plan = trained(tmp_path)
    Receipts(plan.root / "wandb/sent/destination").write("artifact-0", {"files": []})
    earlier = {"id": "earlier", "displayName": "PAIR study toy", "description": "", "spec": "{}"}
    server.views["earlier"] = earlier | {"user": {"username": server.username}}
    publish(plan, Tracking())
    names = server.names("files")
    assert names == [digest(["toy", server.runs[name]["displayName"]]) for name in names]
    (view,) = server.views.values()
    assert server.names("train")[0] in view["spec"]
