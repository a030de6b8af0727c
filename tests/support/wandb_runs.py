"""Hand-written job folders, and a reader of W&B's offline runs."""

import json
import os
import socket
import struct
from collections import defaultdict
from dataclasses import asdict
from html import escape
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from uuid import uuid4

import polars as pl
import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from pair.cli.settings import chosen_study
from pair.core.metered import Ledger
from pair.core.storage.documents import write_document
from pair.core.storage.spreadsheets import write_csv
from pair.core.storage.tables import write_table
from pair.study.config.load import load_study
from pair.study.jobs.manifest import write_manifest
from pair.study.links import update_links
from pair.study.local import run_here
from pair.study.planning.plan import plan_study
from support.samples import unpack

CONFIG = {
    "study": "toy",
    "seeds": [0],
    "arms": {"a+b": {"method": "grpo"}},
    "data": {"benchmarks": {"near": {"source": "chains/test"}, "far": {"source": "chains/test"}}},
    "audit": {"enabled": False},
}
STEPS = [
    {"step": 1, "generated_tokens": 100, "reward": 0.25, "response_tokens": 9.5, "novel": 7},
    {"step": 2, "generated_tokens": 210, "reward": None, "response_tokens": None, "novel": 8},
    {"step": 3, "generated_tokens": 330, "reward": 0.75, "response_tokens": 8.0, "novel": 9},
]
METRICS = [
    {"generated_tokens": 100, "train/step": 1, "train/novel": 7}
    | {"train/reward": 0.25, "train/response_tokens": 9.5},
    {"generated_tokens": 210, "train/step": 2, "train/novel": 8},
    {"generated_tokens": 330, "train/step": 3, "train/novel": 9}
    | {"train/reward": 0.75, "train/response_tokens": 8.0},
]
VERDICT = "<b>a+b</b> is [ahead](x) by $2$."
# The arm's seconds do not compare.
CHART = {
    "costs": ["Generated tokens", "Estimated FLOPs", "Wall-clock seconds"],
    "arms": [{"name": "a+b", "costs": [[0, 330], [0, 660], []]}],
}
PAGE = f"""<main><section id="verdict"><p>{escape(VERDICT)}</p></section></main>
<script id="explorer-data">{json.dumps(CHART)}</script>"""


def make_plan(folder, **changes):
    return plan_study(load_study(CONFIG | changes), folder / "results")


def reported_sample(version, folder, monkeypatch):
    """The plan of a study that a release stored, with today's report."""

    def run_job(job):
        job.resolved().run()
        write_manifest(job, "test", 0)

    monkeypatch.chdir(unpack(version, folder))
    monkeypatch.setattr("pair.study.local.run_job", run_job)
    study = chosen_study([Path("study.yaml")], None, None)
    plan = run_here(plan_study(study), lambda plan: plan.due)
    update_links(plan.root, plan.links)
    return plan_study(study)


def of_kind(plan, *kinds):
    return [job for job in plan.jobs.values() if job.kind in kinds]


def start(job):
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / "log.txt").open("a") as log:
        print(uuid4(), "starts", file=log)


def finish(plan, *skipped):
    """Make up the files of every unfinished job, but for the kinds `skipped`."""
    for job in plan.jobs.values():
        if job.kind not in skipped and not job.manifest.exists():
            start(job)
            _write_outputs(plan, job)
            write_manifest(job, uuid4().hex, 1.0)


def _write_outputs(plan, job):
    folder = job.folder
    (folder / "code").symlink_to(plan.root)
    names = {
        "model": ["model/model.safetensors"],
        "train": ["model/model.safetensors", "snapshots/step-1/model.safetensors"],
        "freeze": ["population.safetensors"],
        "replay": ["tallies.safetensors"],
    }
    for name in names.get(job.kind, ["output.txt"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(uuid4().hex)
    if job.kind == "train":
        write_table(folder / "steps.parquet", pl.DataFrame(STEPS))
        points = [
            {"step": row["step"], "path": "model", "fractions": [], "matched": False}
            | {"ledger": asdict(Ledger(row["generated_tokens"]))}
            for row in STEPS[::2]
        ]
        record = {
            "checkpoints": points,
            "pretraining": asdict(Ledger()),
            "warnings": [],
            "flops_from": "attention",
        }
        write_document(folder / "checkpoints.json", record)
    if job.kind == "grade":
        steps = [3, 1] if "train" in plan.jobs[job.inputs["generate"]].inputs else [0]
        rows = [
            {"step": step, "benchmark": name, "id": str(index), "reward": float(index < step)}
            | {"kind": "chain", "status": "correct" if index < step else "wrong"}
            | {"truncated": False}
            for step in steps
            for name, problems in (("near", 2), ("far", 4))
            for index in range(problems)
        ]
        write_table(folder / "grades.parquet", pl.DataFrame(rows))
    if job.kind == "report":
        summary = {"arm": ["007", "1"], "benchmark": "average", "accuracy": [0.5, None]}
        write_csv(folder / "summary.csv", pl.DataFrame(summary))
        curves = [
            {"arm": "a+b", "benchmark": name, "steps": step, "generated_tokens": 110 * step}
            | {"flops": 220.0 * step, "seconds": 1.0 * step, "mean_reward": step / 4}
            | {"accuracy": step / 4, "accuracy_low": 0.0, "accuracy_high": 1.0}
            for step in (0, 3)
            for name in ("average", "near", "far")
        ]
        write_csv(folder / "curves.csv", pl.DataFrame(curves))
        if not (folder / "index.html").exists():
            (folder / "index.html").write_text(PAGE)


def offline_runs(root):
    """By id, with all of a run's folders joined."""
    runs = defaultdict(lambda: SimpleNamespace(rows=[], artifacts=[], axes={}, exits=[]))
    paths = root.glob("wandb/offline-run-*/*.wandb")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        run = runs[path.stem.removeprefix("run-")]
        for record in _records(path.read_bytes()):
            if record.HasField("run"):
                run.start = record.run
            if record.HasField("history"):
                items = {
                    "/".join(each.nested_key) or each.key: each for each in record.history.item
                }
                row = {key: json.loads(each.value_json) for key, each in items.items()}
                run.rows.append({key: value for key, value in row.items() if key[0] != "_"})
            if record.HasField("artifact"):
                run.artifacts.append(record.artifact)
            if record.HasField("metric"):
                run.axes[record.metric.glob_name] = record.metric.step_metric
            if record.HasField("exit"):
                run.exits.append(record.exit.exit_code)
    return dict(runs)


def _records(data):
    """LevelDB's log format: records in pieces, within blocks of 32 KiB."""
    at, pieces = 7, b""
    while at + 7 <= len(data):
        if 0 < (padding := -at % 32768) < 7:
            at += padding
            continue
        _, size, piece = struct.unpack_from("<IHB", data, at)
        pieces += data[at + 7 : at + 7 + size]
        at += 7 + size
        if piece in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


@pytest.fixture(autouse=True)
def no_account(tmp_path):
    """Keep the developer's own W&B account and settings out of the test."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    ours = {
        "NETRC": str(tmp_path / "netrc"),
        "WANDB_CONFIG_DIR": str(tmp_path / "settings"),
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
    }
    # A port that is bound and never listens refuses whatever is sent to it by mistake.
    with socket.socket() as closed, patch.dict(os.environ, kept | ours, clear=True):
        closed.bind(("127.0.0.1", 0))
        os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield
        wandb.teardown()
