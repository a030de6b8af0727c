"""What needs a server, against a stand-in that keeps whatever it is sent, duplicates included."""

import json
import os
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import wandb
from support.wandb_runs import (
    METRICS,
    VERDICT,
    finish,
    make_plan,
    no_account,  # noqa: F401
    of_kind,
)
from wandb.apis.public import BetaReport
from wandb_workspaces.reports.v2 import interface

from pair.study.config.schema import Tracking
from pair.study.tracking.destination import Destination, RemoteRun
from pair.study.tracking.finished import finished_jobs, history
from pair.study.tracking.publish import publish
from pair.study.tracking.report import NO_VERDICT


class FakeRun:
    def __init__(self, server, identifier):
        self.server, self.id = server, identifier
        self.rows, self.used, self.logged = [], [], []
        self.summary = {}
        self.config = self.define_metric = self.finish = Mock()

    def log(self, row, step, commit):
        self.server.answer()
        assert step in (None, len(self.rows))
        self.rows.append(row)
        self.summary |= row

    def use_artifact(self, name):
        self.server.answer()
        self.used.append(self.server.artifacts[name])

    def log_artifact(self, artifact, aliases):
        self.server.answer()
        name = f"team/pair/{artifact.name}:v{len(self.server.artifacts)}"
        files = set(artifact.manifest.entries)
        stored = SimpleNamespace(name=name, identity=aliases[0], files=files, run=self)
        self.server.artifacts[name] = stored
        return SimpleNamespace(wait=lambda timeout: SimpleNamespace(qualified_name=name))


class FakeServer:
    default_entity = "team"

    def __init__(self):
        self.runs, self.artifacts, self.views = {}, {}, {}
        self.calls, self.fails_at = 0, ()

    def answer(self):
        self.calls += 1
        if self.calls in self.fails_at:
            raise wandb.errors.CommError("outage")

    def init(self, id, job_type, **_):
        self.answer()
        run = self.runs.setdefault(id, FakeRun(self, id))
        run.job_type = job_type
        return run

    def held(self, api, entity, project, identifier):
        run = self.runs.get(identifier)
        return run and RemoteRun(len(run.rows), dict(run.summary))

    def projects(self, entity):
        return [SimpleNamespace(name="pair")]

    def reports(self, path):
        return [BetaReport(None, view | {"id": key}) for key, view in self.views.items()]

    def upsert_view(self, api, query, view):
        self.answer()
        key = view["id"] or f"view{len(self.views)}"
        self.views[key] = view
        return {"upsertView": {"view": {"id": key}}}

    def sent(self, job):
        return [each for each in self.artifacts.values() if each.identity == job.folder.name]

    def of_type(self, job_type):
        return [run for run in self.runs.values() if run.job_type == job_type]

    def report(self):
        (view,) = self.views.values()
        return view["spec"]


@pytest.fixture
def server(monkeypatch):
    fake = FakeServer()
    fake.settings = SimpleNamespace(
        mode="online", entity=None, base_url=os.environ["WANDB_BASE_URL"]
    )
    stand_in = SimpleNamespace(
        setup=lambda: fake,
        login=lambda **_: True,
        Api=lambda **_: fake,
        Settings=dict,
        init=fake.init,
    )
    monkeypatch.setattr("pair.study.tracking.destination.wandb", stand_in)
    monkeypatch.setattr("pair.study.tracking.destination.ask_server", fake.held)
    monkeypatch.setattr(Destination, "person", "first")
    monkeypatch.setattr(interface, "_get_api", lambda: fake)
    monkeypatch.setattr(interface, "execute_graphql", fake.upsert_view)
    monkeypatch.setattr(interface, "get_app_url", lambda api: fake.settings.base_url)
    return fake


@pytest.fixture
def plan(tmp_path):
    return make_plan(tmp_path)


def opening(spec):
    blocks = [block for block in json.loads(spec)["blocks"] if block["type"] == "paragraph"]
    return next(text for block in blocks if (text := block["children"][0]["text"]))


def test_every_kind_of_job_has_lineage_and_trials_share_a_run(server, tmp_path):
    search = {"learning_rates": [1e-4, 1e-3], "problems": {"source": "chains/validation"}}
    plan = make_plan(tmp_path, search=search | {"seeds": [1000]}, audit={"enabled": True})
    finish(plan)
    publish(plan, Tracking())
    assert len(of_kind(plan, "train")) == 3
    assert len(server.of_type("train")) == len(server.of_type("search")) == 1
    for job in plan.jobs.values():
        (artifact,) = server.sent(job)
        assert not any(name.endswith(".safetensors") or "code" in name for name in artifact.files)
        for folder in job.inputs.values():
            (source,) = server.sent(plan.jobs[folder])
            assert source.run is artifact.run or source in artifact.run.used


def test_a_half_finished_study_is_completed_and_its_report_updated(server, plan):
    finish(plan, "grade", "report")
    publish(plan, Tracking())
    assert opening(server.report()) == NO_VERDICT
    assert not server.of_type("evaluation")
    finish(plan)
    publish(plan, Tracking())
    assert opening(server.report()) == VERDICT
    assert all(len(server.sent(job)) == 1 for job in plan.jobs.values())

    calls = server.calls
    publish(plan, Tracking())
    assert server.calls == calls


def test_an_outage_at_any_call_leaves_no_gap_and_no_duplicate(server, plan, monkeypatch):
    # Building artifacts and rows again for each outage would take most of the time.
    def named(each, files):
        return SimpleNamespace(name=each.title, manifest=SimpleNamespace(entries=files))

    monkeypatch.setattr("pair.study.tracking.publish.build_artifact", named)
    finish(plan)
    rows = {at: history(each) for at, each in finished_jobs(plan, None).items() if each.charted}
    monkeypatch.setattr("pair.study.tracking.publish.history", lambda each: rows[each.job.folder])
    monkeypatch.setattr(os, "fsync", lambda file: None)
    publish(plan, Tracking())
    for failing in range(1, server.calls + 1):
        shutil.rmtree(plan.root / "wandb")
        server.__init__()
        server.fails_at = [failing]
        with pytest.raises(wandb.errors.CommError):
            publish(plan, Tracking())
        publish(plan, Tracking())
        assert all(len(server.sent(job)) == 1 for job in plan.jobs.values())
        assert [run.rows for run in server.of_type("train")] == [METRICS]
        assert sorted(len(run.rows) for run in server.of_type("evaluation")) == [1, 2]
        assert [len(run.rows) for run in server.of_type("mean")] == [2]
        assert opening(server.report()) == VERDICT


def test_what_the_server_no_longer_has_is_sent_again(server, plan):
    finish(plan)
    publish(plan, Tracking())
    server.__init__()
    publish(plan, Tracking())
    assert all(len(server.sent(job)) == 1 for job in plan.jobs.values())
    assert [run.rows for run in server.of_type("train")] == [METRICS]
    assert opening(server.report()) == VERDICT


def test_a_remade_job_gets_a_new_run_that_takes_the_old_ones_place(server, plan):
    finish(plan)
    publish(plan, Tracking())
    (train,) = of_kind(plan, "train")
    remade = {train.folder}
    for job in plan.jobs.values():
        if job is train or remade & set(job.inputs.values()):
            remade.add(job.folder)
            job.folder.rename(f"{job.folder}-earlier-1")
    finish(plan)
    publish(plan, Tracking())
    for job in plan.jobs.values():
        assert len(server.sent(job)) == 1 + (job.folder in remade)
    old, new = server.of_type("train")
    assert old.rows == new.rows == METRICS
    assert new.id in server.report() and old.id not in server.report()


def test_grades_of_a_model_that_is_gone_are_on_no_curve(server, plan):
    finish(plan)
    shutil.rmtree(of_kind(plan, "train")[0].folder)
    finish(plan)
    publish(plan, Tracking())
    assert [len(run.rows) for run in server.of_type("evaluation")] == [1]


def test_weights_follow_when_asked_for(server, plan):
    finish(plan)
    for weights in (False, True, False):
        publish(plan, Tracking(weights=weights))
    (model,), (train,) = of_kind(plan, "model"), of_kind(plan, "train")
    for job, more in ((model, set()), (train, {"snapshots/step-1/model.safetensors"})):
        without, whole = server.sent(job)
        assert whole.files - without.files == {"model/model.safetensors"} | more
    assert len(server.artifacts) == len(plan.jobs) + 2
    assert [run.rows for run in server.of_type("train")] == [METRICS]


@pytest.mark.parametrize("mode, project", [("offline", "pair"), ("online", "other")])
def test_each_destination_gets_everything(server, plan, mode, project):
    finish(plan, "train", "generate", "grade", "report")
    server.settings.mode = mode
    publish(plan, Tracking(project=project, entity="team"))
    first = len(server.artifacts)
    server.settings.mode = "online"
    publish(plan, Tracking(entity="team"))
    assert len(server.artifacts) == 2 * first > 0
