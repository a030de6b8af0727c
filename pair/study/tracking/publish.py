"""Sends the finished jobs that a destination does not have yet, and the study's W&B Report."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as wr
from tqdm import tqdm

from pair.analysis.evaluation.responses import benchmark_folders
from pair.core.digests import digest
from pair.core.storage.documents import read_document
from pair.study.config.schema import Tracking
from pair.study.jobs import lease
from pair.study.planning.plan import Plan
from pair.study.tracking.destination import Destination, Row, shortfall, summary_of
from pair.study.tracking.finished import (
    SUMMARY,
    FinishedJob,
    build_artifact,
    files_to_send,
    finished_jobs,
    history,
    receipt_key,
)
from pair.study.tracking.runs import TOKENS

UPLOAD_SECONDS = 3600
FINISH_SECONDS = 300
# A server counts rows a little after it has taken them.
CONFIRM_SECONDS = 30

# In an artifact's metadata.
_SOURCE = re.compile(rb'"user_code": ?\{"')
# A run's file is in blocks, and a record that spans two has a header in between.
_BLOCK_BYTES, _HEADER_BYTES = 2**15, 7

_TRAINING_CURVES = ("train/reward", "train/response_tokens")
NO_VERDICT = "The study's report has not finished, so there is no verdict yet."


def publish(plan: Plan, tracking: Tracking) -> list[str]:
    """Return the lines that say what was done."""
    with lease.alone(plan.root / "wandb", f"publishing the study {plan.root.name}"):
        return _publish(plan, tracking)


def _publish(plan: Plan, tracking: Tracking) -> list[str]:
    destination = Destination(plan.root, tracking)
    held_back = hold_back_source(destination.scratch)
    finished = finished_jobs(plan)
    sender = _Sender(destination, tracking.weights)
    waiting = {folder: each for folder, each in finished.items() if sender.is_due(each)}
    lines = [f"{len(finished)} of {len(plan.jobs)} jobs have finished; {len(waiting)} were new."]
    if held_back:
        lines.append(f"Offline runs that hold your Python files were moved to {held_back}.")
    with tqdm(total=len(waiting), desc="publish", unit=" jobs", delay=2, disable=None) as bar:
        while waiting:
            batch = _take_batch(waiting)
            sender.send(batch)
            bar.update(len(batch))

    charted = [each for each in finished.values() if each.charted]
    if destination.offline:
        folders = f"{shlex.quote(str(plan.root / 'wandb'))}/offline-run-*"
        lines.append(f"Offline, so the W&B Report was skipped. To upload: wandb sync {folders}")
    elif charted:
        lines.append(f"The W&B Report is {save_report(destination, plan.root.name, charted)}")
    return lines


def _take_batch(waiting: dict[Path, FinishedJob]) -> list[FinishedJob]:
    """The first job, and the others of its run whose inputs will have gone before them."""
    run, batch = next(iter(waiting.values())).run, []
    for folder, each in list(waiting.items()):
        if each.run.id == run.id and waiting.keys().isdisjoint(each.job.inputs.values()):
            batch.append(waiting.pop(folder))
    return batch


class _Sender:
    def __init__(self, destination: Destination, weights: bool) -> None:
        self._destination, self._receipts = destination, destination.receipts
        self._weights = weights
        # As it was before this command sent anything.
        self._held = cache(destination.held)

    def is_due(self, each: FinishedJob) -> bool:
        return self._lacks_files(each) or self._lacks_history(each)

    def _lacks_files(self, each: FinishedJob) -> bool:
        receipt = self._receipts.read(receipt_key(each))
        if "run" not in receipt or self._held(receipt["run"]) is None:
            return True
        return not set(files_to_send(each, self._weights)) <= set(receipt["files"])

    def _lacks_history(self, each: FinishedJob) -> bool:
        if not each.charted:
            return False
        is_described = self._receipts.read(f"run-{each.run.id}").get("whole") == _digest(each)
        return not is_described or bool(shortfall(self._held(each.run.id), history(each)))

    def send(self, batch: list[FinishedJob]) -> None:
        """The jobs share a run. Receipts wait for its end, since W&B buffers until then."""
        spec = batch[0].run
        files = [each for each in batch if self._lacks_files(each)]
        charted = next((each for each in batch if self._lacks_history(each)), None)
        rows = history(charted) if charted else []
        run = self._destination.open(spec, FINISH_SECONDS)
        earned: dict[str, dict[str, Any]] = {}
        used: set[str] = set()
        exit_code = 1
        try:
            for each in files:
                self._use_inputs(run, each, used)
                earned[receipt_key(each)] = self._log_artifact(run, each)
            if charted:
                receipt = earned.setdefault(f"run-{spec.id}", {})
                self._log_history(run, rows, receipt)
                receipt["whole"] = _digest(charted)
            exit_code = 0
        finally:
            run.finish(exit_code)
            for key, receipt in earned.items():
                self._receipts.write(key, receipt)
        self._destination.confirm(spec, rows, CONFIRM_SECONDS)

    def _use_inputs(self, run: wandb.Run, each: FinishedJob, used: set[str]) -> None:
        # An input that this batch has logged has no receipt yet, and would make a loop.
        for source in each.inputs.values():
            version = self._receipts.read(receipt_key(source)).get("version")
            if version and version not in used:
                run.use_artifact(version)
                used.add(version)

    def _log_artifact(self, run: wandb.Run, each: FinishedJob) -> dict[str, Any]:
        files = files_to_send(each, self._weights)
        artifact = run.log_artifact(build_artifact(each, files), aliases=[each.job.folder.name])
        receipt = {"run": run.id, "files": files}
        if self._destination.offline:
            # Only a server numbers versions, or records their use.
            return receipt
        return receipt | {"version": artifact.wait(UPLOAD_SECONDS).qualified_name}

    def _log_history(self, run: wandb.Run, rows: list[Row], receipt: dict[str, Any]) -> None:
        held = receipt["rows"] = self._destination.rows_held(run.id)
        if held:
            run.summary.update(summary_of(rows))
        for index in range(held, len(rows)):
            self._destination.log_row(run, index, rows[index])
            receipt["rows"] += 1


def _digest(each: FinishedJob) -> str:
    return digest(asdict(each.run))


def hold_back_source(scratch: Path) -> Path | None:
    """Keep offline runs that hold the user's source from `wandb sync`, by moving them aside.

    Their receipts are dropped. Returns the place, if any was moved.
    """
    place = scratch / "held-back"
    files = list(scratch.glob("offline-run-*/run-*.wandb"))
    runs = {file.stem for file in files if _holds_source(file)}
    for run in runs:
        for receipt in scratch.glob(f"sent/*/{run}.json"):
            receipt.unlink()
    for file in files:
        if file.stem in runs:
            place.mkdir(exist_ok=True)
            file.parent.rename(place / file.parent.name)
    return place if runs else None


def _holds_source(file: Path) -> bool:
    data = file.read_bytes()
    starts = range(0, len(data), _BLOCK_BYTES)
    joined = b"".join(data[at + _HEADER_BYTES : at + _BLOCK_BYTES] for at in starts)
    return _SOURCE.search(joined) is not None


def save_report(destination: Destination, study: str, charted: Sequence[FinishedJob]) -> str:
    """Create or update the Report, unless it is current. Return its address."""
    content = digest([each.run.id for each in charted])
    receipt = destination.receipts.read("report")
    entity, project, title = destination.entity, destination.project, f"PAIR study {study}"
    # Asking the server also finds one that was saved from another machine.
    saved = destination.api.reports(f"{entity}/{project}")
    earlier = next((each.id for each in saved if each.display_name == title), "")
    if earlier and receipt.get("content") == content:
        return receipt["url"]
    report = wr.Report(project=project, entity=entity, title=title, blocks=_blocks(charted))
    report.id = earlier
    report.save()
    destination.receipts.write("report", {"content": content, "url": report.url})
    return report.url


def _blocks(charted: Sequence[FinishedJob]) -> list[object]:
    """The verdict, the summary table, the arms, and their curves."""
    runs, grades, reports = (
        [each for each in charted if each.job.kind == kind] for kind in ("train", "grade", "report")
    )
    blocks = [wr.H1("Verdict")]
    if reports:
        verdict = read_document(reports[0].job.folder / "verdict.json")
        sentences = [verdict["recommendation"], *verdict.get("code_notes", [])]
        sentences += [each for each in verdict["sentences"] if each not in sentences[0]]
        sentences += verdict["flags"]
        # A paragraph holds plain text, which a Markdown block would not.
        blocks += [wr.P(sentence) for sentence in sentences]
        table = wr.WeavePanelSummaryTable(table_name=SUMMARY, layout=wr.Layout(w=24, h=12))
        blocks.append(wr.PanelGrid(runsets=[_runset(reports, [])], panels=[table]))
        if arms := verdict["arms"]:
            blocks += [wr.H1("Arms"), *(wr.P(f"{name}: {text}") for name, text in arms.items())]
    else:
        blocks.append(wr.P(NO_VERDICT))
    if grades:
        names = benchmark_folders(grades[0].job.inputs)
        metrics = [f"accuracy/{name}" for name in ("average", *names)]
        grading = grades[0].job.stored_settings["grading"]
        if grading["reward"] or grading.get("rewards"):
            metrics.append("mean_reward/average")
        blocks += [wr.H1("Evaluation"), _curves(grades, metrics)]
    if runs:
        blocks += [wr.H1("Training"), _curves(runs, _TRAINING_CURVES)]
    return blocks


def _curves(jobs: Sequence[FinishedJob], metrics: Sequence[str]) -> wr.PanelGrid:
    panels = [
        wr.LinePlot(
            title=metric,
            x=TOKENS,
            y=[metric],
            title_x="Generated tokens",
            groupby_aggfunc="mean",
            groupby_rangefunc="minmax",
            max_runs_to_show=len(jobs),
            layout=wr.Layout(x=12 * (index % 2), y=8 * (index // 2), w=12, h=8),
        )
        for index, metric in enumerate(metrics)
    ]
    return wr.PanelGrid(runsets=[_runset(jobs, ["config.arm"])], panels=panels)


def _runset(jobs: Sequence[FinishedJob], groupby: list[str]) -> wr.Runset:
    """By id, so that trials and the runs of earlier versions stay out of the curves."""
    return wr.Runset(filters=f"Metric('ID') in {[each.run.id for each in jobs]}", groupby=groupby)
