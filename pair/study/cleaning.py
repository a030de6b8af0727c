"""Finds what a study's folder holds under `versions/` and no longer uses."""

import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pair.errors import UserError, require
from pair.study.jobs import lease
from pair.study.jobs.job import BEGUN_WITH, JOB_FILE, Job, read_state
from pair.study.jobs.manifest import first_damage, read_manifest
from pair.study.kinds.train import TrainJob
from pair.study.links import links_on_disk
from pair.study.planning.plan import Plan
from pair.study.planning.stored import StoredJobs

# Any other folder was put there by the user.
_OUR_NAME = re.compile(r"(.*-)?[0-9a-f]{16}(\.reused|-earlier-\d+)?")


@dataclass(frozen=True)
class Trained:
    """A stored training job that holds work."""

    folder: Path
    job: TrainJob | None
    """None if its record cannot be read."""

    @property
    def names(self) -> list[str]:
        """What a user may call it. The first is the one to show."""
        if self.job is None:
            return [self.folder.name]
        labels = self.job.labels
        part = "search" if labels.trial else f"seed-{self.job.seed}"
        return [f"{labels.arm}/{part}", labels.arm, self.folder.name]

    @property
    def inputs(self) -> list[Path]:
        return list(self.job.inputs.values()) if self.job else []

    @property
    def place(self) -> tuple[object, ...]:
        """Equal for runs that can replace each other. A search has a trial for each rate."""
        if self.job is None:
            return (self.folder,)
        rate = self.job.training.learning_rate if self.job.labels.trial else None
        return self.names[0], self.job.seed, rate, self.job.labels.stage

    @property
    def is_whole(self) -> bool:
        manifest = read_manifest(self.folder)
        return manifest is not None and not first_damage(self.folder, manifest)

    @property
    def began(self) -> float:
        """When its last attempt did. Files' times are a last resort, since copying changes them."""
        if began := read_state(self.folder).began:
            return began
        record = self.folder / JOB_FILE
        return (record if record.exists() else self.folder).stat().st_mtime


def unused(plan: Plan, named: Collection[str] = ()) -> list[Path]:
    """The folders that may be deleted. Training that nothing replaces must be among the `named`."""
    versions, stored = plan.root / "versions", plan.disk.own
    kept = spared(plan, named)
    needed = [each for run in kept for each in (run.folder, *run.inputs)]
    used = stored.with_inputs([*_in_use(plan), *needed, *evaluations_of(kept, stored)])

    snapshots = {plan.disk.source.version}
    for folder in used:
        snapshots |= {path.resolve().name for path in (folder / "code", folder / BEGUN_WITH)}
        if manifest := read_manifest(folder):
            snapshots.add(manifest["code_version"])
    code = [path for path in _folders(versions, "code") if path.name not in snapshots]
    half_deleted = sorted(versions.glob("*/.*.deleted"))
    return [folder for folder in _jobs(plan) if folder not in used] + code + half_deleted


def spared(plan: Plan, named: Collection[str] = ()) -> list[Trained]:
    """The training that is not in use, and is kept because nothing replaces or names it."""
    used, runs = _in_use(plan), read_runs(_folders(plan.root / "versions", "train"), plan.disk.own)
    known = {name for run in runs if run.folder not in used for name in run.names}
    for name in named:
        require(
            name in known,
            f"the study has no unused training named {name}, so nothing was deleted; "
            "`pair clean` lists the names",
        )
    idle = (run for run in unreplaced(runs) if run.folder not in used)
    return [run for run in idle if set(run.names).isdisjoint(named)]


def _in_use(plan: Plan) -> set[Path]:
    """The jobs that the plan or a link leads to, those that are running, and all their inputs.

    Links count because the last command may have had other overrides.
    """
    versions, jobs = plan.root / "versions", _jobs(plan)
    active = [folder for folder in jobs if lease.is_held(folder)]
    # A job in the queue has no lease yet.
    if lease.is_held(plan.root / lease.CONTROLLER):
        active += [folder for folder in jobs if not read_manifest(folder)]
    if plan.due:
        active += versions.glob("preflight/*")
    partial = plan.root / "partial-report"
    linked = [*links_on_disk(plan.root).values(), versions / "report" / partial.resolve().name]
    return plan.disk.own.with_inputs([*plan.jobs, *linked, *active])


def _jobs(plan: Plan) -> list[Path]:
    folders = _folders(plan.root / "versions", "[!.]*")
    return [folder for folder in folders if folder.parent.name != "code"]


def _folders(versions: Path, kind: str) -> list[Path]:
    paths = sorted(versions.glob(f"{kind}/[!.]*"))
    return [path for path in paths if path.is_dir() and _OUR_NAME.fullmatch(path.name)]


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def delete(folder: Path) -> None:
    # Renamed first, so that an interrupted deletion leaves nothing that looks like a result.
    doomed = folder.rename(folder.with_name(f".{folder.name[:200]}.deleted"))
    shutil.rmtree(doomed)
    (folder.parents[1] / "logs" / f"{folder.parent.name}-{folder.name}.txt").unlink(missing_ok=True)


def read_runs(folders: Iterable[Path], stored: StoredJobs) -> list[Trained]:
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


def evaluations_of(runs: Sequence[Trained], stored: StoredJobs) -> list[Path]:
    """The jobs that evaluate these runs, and their starting models with the same seeds."""
    folders = {run.folder for run in runs}
    starts = {(run.job.inputs["model"], run.job.seed) for run in runs if run.job}

    def is_theirs(job: Job) -> bool:
        if "train" in job.inputs:
            return job.inputs["train"] in folders
        return (job.inputs["model"], job.cache_key["seed"]) in starts

    responses = {each.job.folder for each in stored.of_kind("generate") if is_theirs(each.job)}
    graders = (each.job for each in stored.of_kind("grade"))
    return [*responses, *(job.folder for job in graders if job.inputs["generate"] in responses)]


def _holds_work(folder: Path) -> bool:
    work = (*folder.glob("resume/step-*"), *folder.glob("snapshots/*"), *folder.glob("model/*"))
    return bool(work) or any(folder.glob("*manifest.json"))


def _job(folder: Path, stored: StoredJobs) -> TrainJob | None:
    found = stored.named("train", folder.name)
    if found and isinstance(found.job, TrainJob):
        return found.job
    try:
        return TrainJob.read(folder)
    except UserError:
        return None
