"""Trains one arm in this process, where a debugger can follow it."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from pair.core.storage.documents import read_document
from pair.study.config.arms import Arm
from pair.study.config.schema import Study
from pair.study.jobs.job import Job
from pair.study.local import run_here
from pair.study.planning.plan import Plan, plan_one_run

log = logging.getLogger(__name__)

# What an earlier call wrote. Anything else in its folder is the user's.
_RUN_FOLDERS = ("model", "resume", "snapshots")
_RUN_FILES = (
    *("checkpoints.json", "responses.jsonl", "rollouts.parquet"),
    *("steps.jsonl", "steps.parquet"),
)


def train_in_foreground(study: Study, arm: Arm, seed: int) -> Path:
    """The study's jobs supply the model, problems and heads. Returns the folder of the run, which
    lies apart from the study's results."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pair").setLevel(logging.INFO)
    if arm.learning_rate is None:
        arm = replace(arm, learning_rate=_searched_rate(study, arm, seed))
    plan = run_here(plan_one_run(study, arm, seed), lambda plan: _training(plan).inputs.values())

    planned = _training(plan)
    one_process = planned.settings["compute"] | {"ranks": 1, "nodes": 1}
    settings = planned.settings | {"compute": one_process, "wandb": {"live": False}}
    job = replace(
        planned, folder=plan.root / "debug" / arm.name / f"seed-{seed}", settings=settings
    )
    job.folder.mkdir(parents=True, exist_ok=True)
    for name in _RUN_FOLDERS:
        shutil.rmtree(job.folder / name, ignore_errors=True)
    for name in _RUN_FILES:
        (job.folder / name).unlink(missing_ok=True)

    import torch

    from pair.study.steps import train

    torch.set_num_threads(study.compute.threads)
    train.run(job)
    return job.folder


def _training(plan: Plan) -> Job:
    (folder,) = plan.links.values()
    return plan.jobs[folder]


def _searched_rate(study: Study, arm: Arm, seed: int) -> float:
    plan = plan_one_run(study, arm, seed)
    if search := plan.states[_training(plan).inputs["tune"]].result:
        return read_document(search.job.folder / "search.json")["learning_rate"]
    log.warning("the search has not finished, so this run takes training.learning_rate")
    return study.training.learning_rate
