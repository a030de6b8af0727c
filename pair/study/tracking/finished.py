"""A study's finished jobs as W&B sees them: their runs, artifacts and rows in the charts.

A reported training job has a run, and so has its evaluation. A learning-rate search shares one,
and other jobs share one for each kind.
"""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl
import wandb

from pair.analysis.evaluation.metrics import metrics_at
from pair.analysis.evaluation.responses import read_run_record
from pair.analysis.report.loading import shows_source
from pair.core.digests import digest
from pair.core.storage.documents import FORMAT_VERSION, MANIFEST, read_document
from pair.core.storage.spreadsheets import read_csv
from pair.core.storage.tables import read_table
from pair.study.jobs.job import Job
from pair.study.planning.plan import Plan
from pair.study.tracking.paths import hide_folders, without_folders
from pair.study.tracking.runs import (
    LONGEST_NAME,
    TOKENS,
    RunSpec,
    arm_run,
    run_id,
    shared_run,
    step_metrics,
)

_WEIGHT_FOLDERS = ("model/", "snapshots/")
# Their outputs are bulky, and only the next job reads them.
_WORKING_KINDS = ("embed", "freeze", "replay")

# The files that may quote a setting or an error.
_QUOTING = (".csv", ".html", ".json", ".tex", ".txt", ".yaml")

NAMES = pl.Schema({"arm": pl.String(), "benchmark": pl.String()})
SUMMARY, PAGE = "summary_table", "page"


@dataclass(frozen=True)
class FinishedJob:
    job: Job
    manifest: dict[str, Any]
    inputs: dict[str, "FinishedJob"]
    """The inputs that still hold what the job read."""
    run: RunSpec
    title: str
    """A name that stays the same from one version of the job to the next."""
    charted: bool = False
    """Whether the run's history comes from this job."""


def finished_jobs(plan: Plan, origin: str | None) -> dict[Path, FinishedJob]:
    """By folder, each after its inputs. `origin` tells this study from a teammate's."""
    study, searches = plan.root.name, _searches(plan, origin)
    found: dict[Path, FinishedJob] = {}
    for folder, job in plan.jobs.items():
        if job.manifest.exists():
            manifest = read_document(job.manifest)
            inputs = {
                name: found[path]
                for name, path in job.inputs.items()
                if path in found
                and found[path].manifest["hash"] == manifest["inputs"][name]["hash"]
            }
            run = searches.get(folder) or shared_run(study, "files", job.kind, origin)
            found[folder] = FinishedJob(job, manifest, inputs, run, study)

    # Arms with equal settings share their jobs, and the first names them.
    for link, folder in reversed(plan.links.items()):
        if each := found.get(folder):
            found |= _reported(each, study, link, found)
    return found


def receipt_key(each: FinishedJob) -> str:
    """Keyed by the manifest, since a remade job has the same identity but a new manifest."""
    return f"artifact-{digest(each.manifest)}"


def files_to_send(each: FinishedJob, weights: bool) -> list[str]:
    """The manifest is one of them, so that W&B, which compares files, tells any two jobs apart."""
    outputs = [] if each.job.kind in _WORKING_KINDS else each.manifest["outputs"]
    kept = [name for name in outputs if weights or not name.startswith(_WEIGHT_FOLDERS)]
    return [MANIFEST, *(name for name in kept if not shows_source(each.job.folder / name))]


def build_artifact(each: FinishedJob, files: list[str]) -> wandb.Artifact:
    kind = each.job.kind
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"{kind}-{each.title}")[:LONGEST_NAME]
    manifest = without_folders(each.manifest)
    artifact = wandb.Artifact(name, type=kind, metadata=manifest)
    # The stored manifest may hold the user's source, which the one that was read does not.
    texts = {MANIFEST: json.dumps({"format_version": FORMAT_VERSION} | manifest, indent=2)}
    for file in files:
        path = each.job.folder / file
        if file == MANIFEST:
            continue
        if path.suffix in _QUOTING and not file.startswith(_WEIGHT_FOLDERS):
            texts[file] = _shared_text(each, path)
        else:
            artifact.add_file(str(path), name=file, skip_cache=True)
    for file, text in texts.items():
        with artifact.new_file(file, mode="wb") as copy:
            copy.write(text.encode())
    return artifact


def shared_page(report: FinishedJob) -> str:
    """Empty if it must not be shared."""
    page = report.job.folder / "index.html"
    return "" if shows_source(page) else _shared_text(report, page)


def _shared_text(each: FinishedJob, path: Path) -> str:
    return hide_folders(path.read_bytes().decode(), each.manifest)


def history(each: FinishedJob) -> list[dict[str, Any]]:
    """The rows that the job adds to its run's charts."""
    folder = each.job.folder
    if each.job.kind == "train":
        return [step_metrics(row) for row in read_table(folder / "steps.parquet").to_dicts()]
    if each.job.kind == "grade":
        return _accuracies(each)
    table = read_csv(folder / "summary.csv", NAMES)
    row: dict[str, Any] = {
        SUMMARY: wandb.Table(columns=table.columns, data=[*map(list, table.rows())])
    }
    if page := shared_page(each):
        # With `inject`, W&B would open each link within the page in a new tab.
        row[PAGE] = wandb.Html(page, inject=False, data_is_not_path=True)
    return [row]


def _reported(
    each: FinishedJob, study: str, link: Path, found: dict[Path, FinishedJob]
) -> dict[Path, FinishedJob]:
    folder, kind, arm = each.job.folder, each.job.kind, link.parent.name
    title = f"{study}-{arm}-{link.name}"
    if kind == "report":
        run = replace(shared_run(study, "report", "report", None), id=run_id(study, folder))
        return {folder: replace(each, run=run, charted=True)}
    # The last stage's log holds every step, so an earlier one's would repeat the curves.
    stage = "".join(part for part in link.parts[-4:-3] if part != study and kind != "audit")
    title += f"-{stage}" * bool(stage)
    if kind == "train" and stage:
        return {folder: replace(each, title=title)}
    if kind == "train":
        run = arm_run(study, arm, "train", folder, each.manifest["settings"])
        return {folder: replace(each, run=run, title=title, charted=True)}
    if kind == "generate":
        return {folder: replace(each, title=title)}
    if kind == "grade" and (responses := each.inputs.get("generate")):
        # Grades of a model that has since been remade belong on no curve.
        if ("train" in responses.inputs) != ("train" in responses.job.inputs):
            return {}
        trained = responses.inputs.get("train")
        settings = (trained.manifest["settings"] if trained else {}) | {
            key: responses.manifest["settings"][key] for key in ("seed", "generation")
        }
        run = arm_run(study, arm, "evaluation", folder, settings)
        return {
            responses.job.folder: replace(found[responses.job.folder], run=run),
            folder: replace(each, run=run, title=title, charted=True),
        }
    return {}


def _searches(plan: Plan, origin: str | None) -> dict[Path, RunSpec]:
    runs: dict[Path, RunSpec] = {}
    for folder, job in plan.jobs.items():
        if job.kind == "tune":
            for grades in job.inputs.values():
                responses = plan.jobs[grades].inputs["generate"]
                trial = plan.jobs[responses].inputs["train"]
                arm = plan.jobs[trial].stored_settings["labels"]["arm"]
                run = shared_run(plan.root.name, "search", f"{arm} search", origin)
                runs |= dict.fromkeys((trial, responses, grades, folder), run)
    return runs


def _accuracies(each: FinishedJob) -> list[dict[str, Any]]:
    tokens = {0: 0}
    if trained := each.inputs["generate"].job.inputs.get("train"):
        checkpoints = read_run_record(trained).checkpoints
        tokens = {point.step: point.generated_tokens for point in checkpoints}
    grades, rows = read_table(each.job.folder / "grades.parquet"), []
    for step in grades["step"].unique().sort():
        scores = metrics_at(grades, step)
        row: dict[str, Any] = {TOKENS: tokens[step]}
        for section, field in (("accuracy", "accuracy_P"), ("mean_reward", "reward_P")):
            means = {name: float(getattr(scores[name], field).mean()) for name in scores}
            means["average"] = fmean(means.values())
            row |= {f"{section}/{name}": value for name, value in means.items()}
        rows.append(row)
    return rows
