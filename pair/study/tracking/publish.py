"""Sends the finished jobs that a destination does not have yet, and the study's W&B Report."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import wandb
from tqdm import tqdm

from pair.core.digests import digest
from pair.study.config.schema import Tracking
from pair.study.jobs import lease
from pair.study.planning.plan import Plan
from pair.study.tracking.curves import mean_curves
from pair.study.tracking.destination import Destination, Receipts, Row, shortfall, summary_of
from pair.study.tracking.finished import (
    FinishedJob,
    build_artifact,
    files_to_send,
    finished_jobs,
    history,
    receipt_key,
)
from pair.study.tracking.report import save_report
from pair.study.tracking.runs import RunSpec, run_id

UPLOAD_SECONDS = 3600
FINISH_SECONDS = 300
# A server counts rows a little after it has taken them.
CONFIRM_SECONDS = 30

# In an artifact's metadata.
_SOURCE = re.compile(rb'"user_code": ?\{"')
# A run's file is in blocks, and a record that spans two has a header in between.
_BLOCK_BYTES, _HEADER_BYTES = 2**15, 7


def publish(plan: Plan, tracking: Tracking) -> list[str]:
    """Return the lines that say what was done."""
    with lease.alone(plan.root / "wandb", f"publishing the study {plan.root.name}"):
        destination = Destination(plan.root, tracking)
        with destination.unnamed_staging():
            return _publish(plan, destination, tracking.weights)


def _publish(plan: Plan, destination: Destination, weights: bool) -> list[str]:
    held_back = hold_back_source(destination.scratch)
    study, origin = plan.root.name, _origin(plan, destination.scratch / "sent")
    finished = finished_jobs(plan, origin)
    sender = _Sender(destination, weights)
    waiting = {folder: each for folder, each in finished.items() if sender.is_due(each)}
    lines = [f"{len(finished)} of {len(plan.jobs)} jobs have finished; {len(waiting)} were new."]
    if held_back:
        lines.append(f"Offline runs that hold your Python files were moved to {held_back}.")
    with tqdm(total=len(waiting), desc="publish", unit=" jobs", delay=2, disable=None) as bar:
        while waiting:
            batch = _take_batch(waiting)
            sender.send_jobs(batch)
            bar.update(len(batch))

    charted = [each for each in finished.values() if each.charted]
    reports = [each for each in charted if each.job.kind == "report"]
    curves = [curve for each in reports for curve in mean_curves(each, study, origin)]
    for curve in curves:
        if sender.lacks_rows(curve.run, curve.rows):
            sender.send(curve.run, curve.rows)
    if destination.offline:
        folders = f"{shlex.quote(str(plan.root / 'wandb'))}/offline-run-*"
        lines.append(f"Offline, so the W&B Report was skipped. To upload: wandb sync {folders}")
    elif charted:
        lines.append(f"The W&B Report is {save_report(destination, study, charted, curves)}")
    return lines


def _origin(plan: Plan, sent: Path) -> str | None:
    """What tells this study from a teammate's of the same name, on whichever machine it is.

    A folder that was published without one stays without, so that it keeps its runs.
    """
    receipts = Receipts(sent)
    first = next((folder for folder, job in plan.jobs.items() if job.manifest.exists()), None)
    if first and not receipts.read("origin"):
        is_new = not any(sent.glob("*/artifact-*.json"))
        receipts.write("origin", {"origin": run_id(plan.root.name, first) if is_new else None})
    return receipts.read("origin").get("origin")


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
        return self._lacks_files(each) or self._unsent_history(each) is not None

    def _unsent_history(self, each: FinishedJob) -> list[Row] | None:
        """All its rows, if the destination lacks any or the run's config has changed."""
        if not each.charted:
            return None
        rows = history(each)
        return rows if self.lacks_rows(each.run, rows) else None

    def _lacks_files(self, each: FinishedJob) -> bool:
        receipt = self._receipts.read(receipt_key(each))
        if "run" not in receipt or self._held(receipt["run"]) is None:
            return True
        return not set(files_to_send(each, self._weights)) <= set(receipt["files"])

    def lacks_rows(self, spec: RunSpec, rows: Sequence[Row]) -> bool:
        is_described = self._receipts.read(f"run-{spec.id}").get("whole") == digest(asdict(spec))
        return not is_described or bool(shortfall(self._held(spec.id), rows))

    def send_jobs(self, batch: list[FinishedJob]) -> None:
        """The jobs share a run."""
        rows = next((self._unsent_history(each) for each in batch if each.charted), None)
        self.send(batch[0].run, rows, [each for each in batch if self._lacks_files(each)])

    def send(
        self, spec: RunSpec, rows: Sequence[Row] | None, files: Sequence[FinishedJob] = ()
    ) -> None:
        """Receipts wait for the run's end, since W&B buffers until then."""
        run = self._destination.open(spec, FINISH_SECONDS)
        earned: dict[str, dict[str, Any]] = {}
        used: set[str] = set()
        exit_code = 1
        try:
            for each in files:
                self._use_inputs(run, each, used)
                earned[receipt_key(each)] = self._log_artifact(run, each)
            if rows is not None:
                receipt = earned.setdefault(f"run-{spec.id}", {})
                self._log_history(run, rows, receipt)
                receipt["whole"] = digest(asdict(spec))
            exit_code = 0
        finally:
            run.finish(exit_code)
            for key, receipt in earned.items():
                self._receipts.write(key, receipt)
        self._destination.confirm(spec, rows or (), CONFIRM_SECONDS)

    def _use_inputs(self, run: wandb.Run, each: FinishedJob, used: set[str]) -> None:
        # An input that this batch has logged has no receipt yet, and would make a loop.
        for source in each.inputs.values():
            version = self._receipts.read(receipt_key(source)).get("version")
            if version and version not in used:
                run.use_artifact(version)
                used.add(version)

    def _log_artifact(self, run: wandb.Run, each: FinishedJob) -> dict[str, Any]:
        files = files_to_send(each, self._weights)
        aliases = [each.job.folder.name]
        if not self._destination.offline:
            # Teammates add versions to the same artifact, and so take over its other aliases.
            aliases.append(re.sub(r"[^\w.-]", "_", f"by-{self._destination.person}"))
        artifact = run.log_artifact(build_artifact(each, files), aliases=aliases)
        receipt = {"run": run.id, "files": files}
        if self._destination.offline:
            # Only a server numbers versions, or records their use.
            return receipt
        return receipt | {"version": artifact.wait(UPLOAD_SECONDS).qualified_name}

    def _log_history(self, run: wandb.Run, rows: Sequence[Row], receipt: dict[str, Any]) -> None:
        held = self._destination.held(run.id)
        # A row's files are sent only with the row. Just the report has any, in its only row.
        start = receipt["rows"] = held.rows if held and not held.lacks_media else 0
        if start:
            run.summary.update(summary_of(rows))
        for index in range(start, len(rows)):
            self._destination.log_row(run, index, rows[index])
            receipt["rows"] += 1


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
