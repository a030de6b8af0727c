"""What every format version stored opens, whole, in this release. See docs/formats.md."""

import json
import re
import sys
import tempfile
from contextlib import chdir
from dataclasses import asdict, replace
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support.samples import samples, unpack
from write_samples import SKETCH_WIDTH, interrupt, run_step

from pair.analysis.audit.store import describe, read_audit
from pair.analysis.evaluation.responses import read_run_record
from pair.backends.models.loading import decode, load_model, load_tokenizer
from pair.backends.training import checkpoints
from pair.backends.training.run import Run
from pair.cli.settings import merged_settings
from pair.core.digests import digest, file_digest
from pair.core.settings import Compute, Generation
from pair.core.storage import documents
from pair.core.storage.documents import FORMAT_VERSION, read_document
from pair.core.storage.lines import read_lines
from pair.core.storage.spreadsheets import read_csv
from pair.core.storage.states import from_tree
from pair.core.storage.tables import read_table
from pair.core.storage.trees import read_tree
from pair.errors import UserError
from pair.methods.base import Method
from pair.methods.pair.method import restore_heads
from pair.methods.registry import METHODS, method_class
from pair.study.config.files import read_study
from pair.study.config.load import load_study
from pair.study.jobs.job import KEPT_STATE, Job
from pair.study.jobs.manifest import restore_manifest
from pair.study.kinds.train import later_stage
from pair.study.planning.plan import plan_study
from pair.study.tracking.destination import Receipts
from pair.tasks.store import load_prompts

pytestmark = pytest.mark.usefixtures("empty_pdfs")

VERSIONS = range(1, FORMAT_VERSION + 1)
STUDY = Path("results/sample")
# Words may change.
UNCOMPARED = {"note", "text", "claim", "paper", "ours", "mark", "reading"}
# An audit no longer names an arm to use.
UNCOMPARED |= {"advice"}
# The state of a monitor that no longer exists.
UNCOMPARED |= {"uniform_steps_left"}
# Format 1 did not record what else a machine was doing, so its times are no longer compared.
UNCOMPARED |= {"time_ratio"}
# Formats 1 and 2 left attention out of a replay's FLOPs.
UNCOMPARED |= {"flops_P"}


def jobs(kind="*", finished=True):
    found = (Job.read(path.parent) for path in sorted(STUDY.glob(f"versions/{kind}/*/job.json")))
    chosen = [job for job in found if job.manifest.exists() == finished]
    assert chosen
    return chosen


def run_again(job):
    """Run a stored job from its stored inputs, and give the new folder."""
    twin = replace(job, folder=Path("again", job.folder.name))
    twin.folder.mkdir(parents=True)
    run_step(twin)
    return twin.folder


def assert_holds(found, stored, place=""):
    """All that was stored is there, to within rounding. A later release may add keys."""
    if isinstance(stored, pl.DataFrame):
        found, stored = found.to_dicts(), stored.to_dicts()
    if isinstance(stored, dict):
        for key in stored.keys() - UNCOMPARED:
            assert key in found, f"{place}/{key}"
            assert_holds(found[key], stored[key], f"{place}/{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), place
        for index, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, f"{place}/{index}")
    elif isinstance(stored, float | np.ndarray):
        np.testing.assert_allclose(found, stored, rtol=1e-3, atol=1e-5, err_msg=str(place))
    else:
        assert found == stored, place


def read(path):
    readers = {
        ".csv": lambda path: read_csv(path, pl.Schema()),
        ".json": read_document,
        ".parquet": read_table,
        ".safetensors": read_tree,
    }
    return readers[path.suffix](path)


def as_stored():
    """While this holds, files are read with no migration."""
    return patch.object(documents, "migrated", lambda content, *_: content)


def assert_remade(job, *names):
    again = run_again(job)
    for name in names:
        with as_stored():
            stored = read(job.folder / name)
        assert_holds(read(again / name), stored, job.folder / name)
    return again


# Each check returns the files that it opened and that have no format version of ours.


def check_study_file():
    study = load_study(merged_settings([Path("study.yaml")], None, None))
    (report,) = jobs("report")
    stored = report.study
    assert list(study.arms) == list(stored.pop("arms"))
    for key in study.unset:
        *sections, name = key.split(".")
        reduce(getitem, sections, stored).pop(name, None)
    assert_holds(asdict(study), stored)
    plan = plan_study(study)
    assert {job.kind for job in plan.jobs.values()} >= {"tune", "train", "grade", "audit", "report"}
    assert {plan.jobs[folder].kind for folder in plan.due} <= {"report"}
    return [Path("study.yaml"), Path("reward.py")]


def check_manifests():
    assert not any(job.state().failure for job in (*jobs(), *jobs(finished=False)))
    for job in jobs():
        manifest = read_document(job.manifest)
        assert (manifest["kind"], manifest["identity"]) == (job.kind, job.folder.name)
        outputs = {name: file_digest(job.folder / name) for name in manifest["outputs"]}
        assert outputs and (outputs, digest(outputs)) == (manifest["outputs"], manifest["hash"])
        assert manifest["inputs"] == {
            name: {"identity": folder.name, "hash": read_document(folder / "manifest.json")["hash"]}
            for name, folder in job.inputs.items()
        }
        job.manifest.unlink()
        assert restore_manifest(job)
        assert read_document(job.manifest) == manifest


def check_problems():
    for job in jobs("data"):
        assert load_prompts(assert_remade(job, "summary.json")) == load_prompts(job.folder)
    assert_remade(*jobs("overlap"), "overlap.json")
    return [Path(job.set.source) for job in jobs("data")]


def check_models():
    (start,) = jobs("model")
    folders = [Path(start.model.name), start.folder / "model"]
    for job in jobs("train"):
        folders += [each.model for each in read_run_record(job.folder).checkpoints]
    for folder in folders:
        weights = load_model(folder, Generation(), Compute(device="cpu")).state_dict()
        stored = load_file(folder / "model.safetensors")
        assert stored.keys() == weights.keys()
        assert_holds(weights, stored, folder)
        assert decode(load_tokenizer(folder), [[3, 4, 7, 1]]) == ["014"]
    return [path for folder in folders for path in folder.iterdir()]


def check_runs():
    for job in jobs("train"):
        record = read_run_record(job.folder)
        steps, rollouts = (read(job.folder / f"{name}.parquet") for name in ("steps", "rollouts"))
        spent = record.pretraining_tokens + rollouts["tokens"].sum()
        assert spent == steps["generated_tokens"][-1] == record.checkpoints[-1].generated_tokens
        if (job.folder / KEPT_STATE).exists():
            later = later_stage(job, job.folder, [spent, spent + 1])
            assert_holds(read(run_again(later) / "steps.parquet")[:-1], steps)
    (job,) = jobs("heads")
    stored = read_tree(job.folder / "heads.safetensors")["heads"]
    assert_holds(restore_heads(stored).state_dict(), stored)


def check_live_files():
    """Release 0.1 wrote none."""
    for job in jobs("train"):
        steps, rollouts = (read(job.folder / f"{name}.parquet") for name in ("steps", "rollouts"))
        if (job.folder / "steps.jsonl").exists():
            # A line lacks the columns that only other steps logged.
            lines = read_lines(job.folder / "steps.jsonl")
            filled = [dict.fromkeys(steps.columns) | line for line in lines]
            assert_holds(filled, steps.fill_nan(None).to_dicts())
        logged = rollouts.select("step", "id", "tokens", "status", "reward")
        for row in read_lines(job.folder / "responses.jsonl"):
            assert tuple(row[name] for name in logged.columns) in logged.rows()
            assert row["reward"] == ("0" in row["response"])
    for job in jobs("train", finished=False):
        for name in ("steps.jsonl", "responses.jsonl"):
            assert {row["step"] for row in read_lines(job.folder / name)} <= {1}


def check_evaluations():
    for job in jobs("grade"):
        assert_remade(job, "grades.parquet")
    for job in jobs("tune"):
        assert_remade(job, "search.json")


def check_unfinished_evaluation():
    (job,) = jobs("generate", finished=False)
    (part,) = map(read_table, job.folder.glob("resume/*"))
    run_step(job)
    responses = read_table(job.folder / "responses.parquet")
    assert responses.height > part.height
    assert_holds(responses.head(part.height), part)


def check_unfinished_runs():
    """Saving straight after a resume shows whatever the resume left out."""
    resume, resumed = Run.resume, []

    def resume_and_save(run):
        resumed.append(resume(run))
        kept, run.folder = run.folder, Path("again", run.folder.name)
        run.save()
        stored, again = (checkpoints.latest(each / "resume") for each in (kept, run.folder))
        run.folder = kept
        assert again.name == stored.name
        assert read(stored / "state.safetensors")["method"]
        for name in ("state.safetensors", "rollouts.json"):
            found, expected = (from_tree(read(each / name)) for each in (again, stored))
            assert_holds(found, expected, stored / name)
        assert_holds(*(load_file(each / "rank-000.safetensors") for each in (again, stored)))
        return resumed[-1]

    unfinished = jobs("train", finished=False)
    with patch.object(Run, "resume", resume_and_save):
        for job in unfinished:
            interrupt(job)
            assert checkpoints.latest(job.folder / "resume").name == "step-2"
    assert resumed == [True] * len(unfinished)


def check_audit():
    (job,) = jobs("audit")
    opened, again = read_audit(job.folder), read_audit(run_again(job))
    with as_stored():
        stored = read_audit(job.folder)
    assert stored.audit["efficiency"].null_count() == 0
    assert_holds(vars(again), vars(stored))
    assert_holds(vars(opened), vars(stored))
    assert opened.selection.schema == again.selection.schema
    assert opened.record["checkpoints"][0].keys() == again.record["checkpoints"][0].keys()
    assert "full-group RLOO." not in describe(opened)


def check_frozen_population():
    """The reference's tally follows from the stored rollouts and their stored scores."""
    (job,) = (each for each in jobs("replay") if each.method == "rloo")
    with patch("pair.analysis.audit.frozen.SKETCH_WIDTH", SKETCH_WIDTH):
        assert_remade(job, "tallies.safetensors")


def check_report():
    (job,) = jobs("report")
    tables = [path.relative_to(job.folder) for path in job.folder.rglob("*.csv")]
    # The table of arms lists the settings that differ from today's defaults.
    again = assert_remade(job, *(each for each in tables if each.name != "arms.csv"))
    if Path("tables/arms.csv") in tables:
        assert_holds(
            *(read(each / "tables/arms.csv").drop("settings") for each in (again, job.folder))
        )
    found, stored = (read(folder / "verdict.json") for folder in (again, job.folder))
    assert stored.keys() == found.keys()
    assert "Per generated token," not in (again / "index.html").read_text()
    assert stored["sentences"] and found["missing"] == stored["missing"]
    if (job.folder / "rollouts.json").exists():
        assert_holds(*(read(folder / "rollouts.json") for folder in (again, job.folder)))
    assert 0 <= read(again / "rollouts.json")["accuracy"] <= 1
    latex = list(job.folder.glob("tables/*.tex"))
    for path in latex:
        if ".part" in path.name or "goes on in" in path.read_text():
            continue
        # A wide table has several panels, each with a heading and all the rows.
        lines = read(path.with_suffix(".csv")).height + 1
        assert path.read_text().count(r"\\") == lines * path.read_text().count(r"\begin")
    if (job.folder / "study.yaml").exists():
        assert read_study([job.folder / "study.yaml"], []).seeds == job.study["seeds"]
        latex.append(job.folder / "study.yaml")
    return latex


def check_probe():
    """Only format 3 has one."""
    for path in STUDY.glob("versions/probe/*/job.json"):
        assert_remade(Job.read(path.parent), "probe.json")
    return [Path("study.yaml")]


def check_receipts():
    assert Receipts(STUDY / "wandb/sent/destination").read("run-sample") == {"rows": 3}


CHECKS = [check for name, check in globals().items() if name.startswith("check_")]


@cache
def opened_by(check, version):
    """Run a check on a copy of the samples. A file counts once a reader has checked its version."""
    opened, original = set(), documents.check_version

    def noting(found, path):
        opened.add(path)
        original(found, path)

    with tempfile.TemporaryDirectory() as copy, chdir(copy), pytest.MonkeyPatch.context() as change:
        unpack(version, copy)
        for name, module in list(sys.modules.items()):
            if name.startswith("pair.") and vars(module).get("check_version") is original:
                change.setattr(module, "check_version", noting)
        unversioned = check() or ()
    return {*opened, *unversioned}


def files_of(version):
    root = samples(version)
    return {path.relative_to(root) for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("check", CHECKS)
def test_the_samples_open(check, version):
    assert opened_by(check, version) & files_of(version)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_sample_is_opened_by_a_check(version):
    assert not files_of(version).difference(*(opened_by(check, version) for check in CHECKS))


@pytest.mark.parametrize("version", VERSIONS)
def test_no_sample_names_a_machines_folder(version):
    for name in files_of(version):
        content = (samples(version) / name).read_bytes()
        assert not re.search(rb'"/\w+/', content), name


@pytest.fixture
def newest(tmp_path, monkeypatch):
    unpack(FORMAT_VERSION, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_every_method_that_keeps_state_has_a_sample(newest):
    stateful = {name for name in METHODS if method_class(name).state_dict is not Method.state_dict}
    assert stateful == {job.method for job in jobs("train", finished=False)}


def raise_version(path):
    newer = {"format_version": str(FORMAT_VERSION + 1)}
    if path.suffix == ".json":
        content = json.loads(path.read_bytes()) | {"format_version": FORMAT_VERSION + 1}
        path.write_text(json.dumps(content))
    elif path.suffix == ".csv":
        pl.read_csv(path).with_columns(format_version=FORMAT_VERSION + 1).write_csv(path)
    elif path.suffix == ".parquet":
        pq.write_table(pq.read_table(path).replace_schema_metadata(newer), path)
    else:
        with safe_open(path, framework="numpy") as stored:
            metadata = stored.metadata() | newer
        save_file(load_file(path), path, metadata)


@pytest.mark.parametrize(
    ("kind", "finished", "pattern", "reader"),
    [
        ("train", True, "job.json", lambda job: Job.read(job.folder)),
        ("train", True, "checkpoints.json", lambda job: read_run_record(job.folder)),
        ("data", True, "problems.parquet", lambda job: load_prompts(job.folder)),
        ("audit", True, "selection.csv", lambda job: read_audit(job.folder)),
        ("train", False, "resume/*/rank-*", run_step),
        ("train", False, "resume/*/state.safetensors", run_step),
        ("generate", True, "responses.parquet", lambda job: read(job.folder / "responses.parquet")),
    ],
)
def test_a_newer_version_is_refused_in_one_line(newest, kind, finished, pattern, reader):
    job = jobs(kind, finished)[0]
    (path,) = job.folder.glob(pattern)
    raise_version(path)
    with pytest.raises(UserError) as refusal:
        reader(job)
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"{path} has format version {FORMAT_VERSION + 1}")
    assert line.endswith("upgrade PAIR")


def test_a_grader_that_gave_up_in_format_2_has_failed_but_a_slow_program_is_wrong(tmp_path):
    grades = pl.DataFrame({"kind": ["math", "text", "code"], "status": "timeout"})
    grades.write_parquet(tmp_path / "grades.parquet", metadata={"format_version": "2"})
    assert [*read_table(tmp_path / "grades.parquet")["status"]] == ["error", "error", "timeout"]
