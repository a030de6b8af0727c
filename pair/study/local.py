"""Puts a plan's jobs on disk, and runs them on this machine for commands that need no Snakemake."""

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pair.core.storage.documents import read_document, replacing
from pair.errors import require
from pair.study.config.arms import Arm
from pair.study.config.schema import Study
from pair.study.jobs.job import BEGUN_WITH, JOB_FILE, TOOL_LIMITS, Job
from pair.study.kinds.train import TrainJob
from pair.study.links import link
from pair.study.planning.earlier_defaults import record
from pair.study.planning.plan import Plan, plan_one_run
from pair.study.planning.stored import resumes_on

log = logging.getLogger(__name__)

# What an earlier run in the foreground wrote. Anything else in its folder is the user's.
_RUN_FOLDERS = ("model", "resume", "snapshots")
_RUN_FILES = (
    *("checkpoints.json", "responses.jsonl", "rollouts.parquet"),
    *("steps.jsonl", "steps.parquet"),
)


def stage(plan: Plan, jobs: Iterable[Job]) -> None:
    """A job that has finished, even since the plan was made, keeps the record of what it ran."""
    for job in jobs:
        if not job.manifest.exists():
            _prepare(job, snapshot(plan))
    record(plan.root, plan.study, plan.disk.history)
    plan.disk.digests.save()


def snapshot(plan: Plan) -> Path:
    return plan.disk.source.snapshot(plan.root / "versions" / "code")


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
    cache_tokens = stored["settings"]["compute"]["cache_tokens"]
    for section in ("compute", "wandb"):
        known = stored["settings"][section]
        known |= {key: value for key, value in job.stored_settings[section].items() if key in known}
    # Its code may not know how to size a cache by itself.
    stored["settings"]["compute"]["cache_tokens"] = job.compute.cache_tokens or cache_tokens
    if environment := stored["settings"].get("environment"):
        environment |= {key: job.stored_settings["environment"][key] for key in TOOL_LIMITS}
    with replacing(job.folder / JOB_FILE) as scratch:
        scratch.write_text(json.dumps(stored | {"resources": job.resources}, indent=2), "utf-8")


def run_here(plan: Plan, wanted: Callable[[Plan], Iterable[Path]]) -> Plan:
    """Run the `wanted` jobs and all that they need. Returns the plan that was followed."""
    while plan.waits:
        _run_due(plan, plan.waits[0])
        plan = plan.remade()
    _run_due(plan, wanted(plan))
    return plan


def run_job(job: Job) -> None:
    paths = [str((job.folder / "code").resolve()), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, "-m", "pair.steps", str(job.folder)]
    status = subprocess.run(command, env=os.environ | environment, check=False).returncode
    require(status == 0, f"the job {job.name} failed; see {job.log}")


def _run_due(plan: Plan, wanted: Iterable[Path]) -> None:
    needed = set(wanted)
    for folder in reversed(plan.due):
        if folder in needed:
            needed.update(plan.jobs[folder].inputs.values())
    jobs = [plan.jobs[folder] for folder in plan.due if folder in needed]
    stage(plan, jobs)
    for job in jobs:
        run_job(job)


def train_in_foreground(study: Study, arm: Arm, seed: int) -> Path:
    """Train one arm in this process, where a debugger can follow it.

    The study's jobs supply the model, problems and heads. Returns the folder of the run, which lies
    apart from the study's results.
    """
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pair").setLevel(logging.INFO)
    if arm.learning_rate is None:
        arm = replace(arm, learning_rate=_searched_rate(study, arm, seed))
    plan = run_here(plan_one_run(study, arm, seed), lambda plan: _training(plan).inputs.values())

    planned = _training(plan)
    job = replace(
        planned.resolved(),
        folder=plan.root / "debug" / arm.name / f"seed-{seed}",
        compute=replace(planned.compute, ranks=1, nodes=1),
        wandb=replace(planned.wandb, live=False),
    )
    job = replace(job, keeps_state=False) if isinstance(job, TrainJob) else job
    job.folder.mkdir(parents=True, exist_ok=True)
    for name in _RUN_FOLDERS:
        shutil.rmtree(job.folder / name, ignore_errors=True)
    for name in _RUN_FILES:
        (job.folder / name).unlink(missing_ok=True)

    import torch

    torch.set_num_threads(study.compute.threads)
    job.run()
    return job.folder


def _training(plan: Plan) -> Job:
    (folder,) = plan.links.values()
    return plan.jobs[folder]


def _searched_rate(study: Study, arm: Arm, seed: int) -> float:
    plan = plan_one_run(study, arm, seed)
    if search := plan.planned[_training(plan).inputs["tune"]].result:
        return read_document(search.job.folder / "search.json")["learning_rate"]
    log.warning("the search has not finished, so this run takes training.learning_rate")
    return study.training.learning_rate
