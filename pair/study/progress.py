"""Writes the page of the runs that have begun and are not yet in a report."""

from pathlib import Path

from pair.analysis.report.progress import UnfinishedRun, progress_page
from pair.core.storage.documents import replacing
from pair.study.jobs import lease
from pair.study.jobs.job import Job
from pair.study.kinds.train import TrainJob
from pair.study.outputs import is_own_file, require_own_file
from pair.study.planning.plan import Plan

_TITLE_END = "· unfinished runs</title>"


def write_progress(plan: Plan, report: Job, command: str) -> Path | None:
    """Write the page and return its path, or None if there is no such run.

    This is not a job, since every training step would outdate it.
    """
    page, reported = plan.root / "progress.html", set(report.inputs.values())
    runs = [
        UnfinishedRun(job.title, _state(job), job.folder)
        for job in plan.of_kind(TrainJob)
        if job.folder not in reported
        and not (job.labels.trial and job.manifest.exists())
        and (job.folder / "steps.jsonl").exists()
    ]
    if not runs:
        if is_own_file(page, _TITLE_END):
            page.unlink()
        return None
    require_own_file(page, _TITLE_END)
    with replacing(page) as scratch:
        scratch.write_text(progress_page(plan.study.study, runs, command), encoding="utf-8")
    return page


def _state(job: Job) -> str:
    if job.manifest.exists():
        return "It had been trained, and not yet evaluated."
    if lease.is_held(job.folder):
        return "It was still training at that time."
    cause = job.shareable_failure()
    return f"It failed: {cause}" if cause else "It was interrupted."
