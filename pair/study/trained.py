"""A study's stored training, and which of it a newer run has replaced."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pair.errors import UserError
from pair.study.jobs.job import JOB_FILE, Job
from pair.study.jobs.manifest import first_damage, read_manifest
from pair.study.planning.versions import Versions

_START = re.compile(rb"(?m)^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+) .* starts, with code version ")


@dataclass(frozen=True)
class Trained:
    folder: Path
    job: Job | None
    """None if its record cannot be read."""

    @property
    def names(self) -> list[str]:
        """What a user may call it. The first is the one to show."""
        if self.job is None:
            return [self.folder.name]
        labels, seed = self.job.settings["labels"], self.job.settings["seed"]
        part = "search" if labels["trial"] else f"seed-{seed}"
        return [f"{labels['arm']}/{part}", labels["arm"], self.folder.name]

    @property
    def inputs(self) -> list[Path]:
        return list(self.job.inputs.values()) if self.job else []

    @property
    def place(self) -> tuple[object, ...]:
        """Equal for runs that can replace each other. A search has a trial for each rate."""
        if self.job is None:
            return (self.folder,)
        settings = self.job.settings
        rate = settings["training"]["learning_rate"] if settings["labels"]["trial"] else None
        return self.names[0], settings["seed"], rate

    @property
    def is_whole(self) -> bool:
        manifest = read_manifest(self.folder)
        return manifest is not None and not first_damage(self.folder, manifest)

    @property
    def began(self) -> float:
        """When its last attempt did. The log is asked first, since copying changes files' times."""
        log = self.folder / "log.txt"
        if log.exists() and (starts := _START.findall(log.read_bytes())):
            return datetime.fromisoformat(starts[-1].decode()).timestamp()
        record = self.folder / JOB_FILE
        return (record if record.exists() else self.folder).stat().st_mtime


def read_runs(folders: Iterable[Path], stored: Versions) -> list[Trained]:
    """Those that have finished, or have saved work."""
    return [Trained(folder, _job(folder, stored)) for folder in filter(_holds_work, folders)]


def unreplaced(runs: Iterable[Trained]) -> list[Trained]:
    """The runs whose arm and seed have no newer run that is whole."""
    places: dict[tuple[object, ...], list[Trained]] = {}
    for run in runs:
        places.setdefault(run.place, []).append(run)
    found = []
    for rivals in places.values():
        for run in sorted(rivals, key=lambda run: run.began, reverse=True):
            found.append(run)
            if len(rivals) > 1 and run.is_whole:
                break
    return found


def evaluations_of(runs: Sequence[Trained], stored: Versions) -> list[Path]:
    """The jobs that evaluate these runs, and their starting models with the same seeds."""
    folders = {run.folder for run in runs}
    starts = {(run.job.inputs["model"], run.job.settings["seed"]) for run in runs if run.job}

    def is_theirs(job: Job) -> bool:
        if "train" in job.inputs:
            return job.inputs["train"] in folders
        return (job.inputs["model"], job.settings["seed"]) in starts

    responses = {each.job.folder for each in stored.of_kind("generate") if is_theirs(each.job)}
    graders = (each.job for each in stored.of_kind("grade"))
    return [*responses, *(job.folder for job in graders if job.inputs["generate"] in responses)]


def _holds_work(folder: Path) -> bool:
    work = (*folder.glob("resume/step-*"), *folder.glob("snapshots/*"), *folder.glob("model/*"))
    return bool(work) or any(folder.glob("*manifest.json"))


def _job(folder: Path, stored: Versions) -> Job | None:
    if version := stored.named("train", folder.name):
        return version.job
    try:
        return Job.read(folder)
    except UserError:
        return None
