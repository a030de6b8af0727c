"""Puts a plan on disk as a run starts: each job's file, and the code that it runs."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from pair.core.storage.documents import replacing
from pair.study.jobs.job import BEGUN_WITH, JOB_FILE, Job
from pair.study.links import link
from pair.study.planning.earlier_defaults import record
from pair.study.planning.plan import Plan
from pair.study.planning.versions import resumes_on


def stage(plan: Plan, jobs: Iterable[Job]) -> None:
    """A job that has finished, even since the plan was made, keeps the record of what it ran."""
    for job in jobs:
        if not job.manifest.exists():
            _prepare(job, snapshot(plan))
    record(plan.root, plan.planner.study, plan.disk.history)
    plan.digests.save()


def snapshot(plan: Plan) -> Path:
    return plan.planner.source.snapshot(plan.root / "versions" / "code")


def _prepare(job: Job, present_code: Path) -> None:
    code = job.folder / "code"
    if resumes_on(job) and (job.folder / JOB_FILE).exists():
        return _update_machine(job)
    if job.saved_work and code.is_symlink() and not (job.folder / BEGUN_WITH).exists():
        link(job.folder / BEGUN_WITH, code.resolve())
    job.folder.mkdir(parents=True, exist_ok=True)
    job.write()
    if code.is_dir() and not code.is_symlink():
        # A copy of the study has turned the link into a folder.
        shutil.rmtree(code)
    link(code, present_code)


def _update_machine(job: Job) -> None:
    """Update the machine settings of a job that resumes on older code, adding no new keys."""
    stored = json.loads((job.folder / JOB_FILE).read_bytes())
    for section in ("compute", "wandb"):
        known = stored["settings"][section]
        known |= {key: value for key, value in job.settings[section].items() if key in known}
    with replacing(job.folder / JOB_FILE) as scratch:
        scratch.write_text(json.dumps(stored | {"resources": job.resources}, indent=2), "utf-8")
