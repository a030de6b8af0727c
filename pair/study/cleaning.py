"""Finds what a study's folder holds under `versions/` and no longer uses."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from pair.errors import require
from pair.study.jobs import lease
from pair.study.jobs.job import BEGUN_WITH
from pair.study.jobs.manifest import read_manifest
from pair.study.links import links_on_disk
from pair.study.planning.plan import Plan
from pair.study.trained import Trained, evaluations_of, read_runs, unreplaced

# Any other folder was put there by the user.
_OUR_NAME = re.compile(r"(.*-)?[0-9a-f]{16}(\.reused|-earlier-\d+)?")


def unused(plan: Plan, named: Collection[str] = ()) -> list[Path]:
    """The folders that may be deleted. Training that nothing replaces must be among the `named`."""
    versions, stored = plan.root / "versions", plan.stored
    kept = spared(plan, named)
    needed = [each for run in kept for each in (run.folder, *run.inputs)]
    used = stored.with_inputs([*_in_use(plan), *needed, *evaluations_of(kept, stored)])

    snapshots = {plan.planner.source.version}
    for folder in used:
        snapshots |= {path.resolve().name for path in (folder / "code", folder / BEGUN_WITH)}
        if manifest := read_manifest(folder):
            snapshots.add(manifest["code_version"])
    code = [path for path in _folders(versions, "code") if path.name not in snapshots]
    half_deleted = sorted(versions.glob("*/.*.deleted"))
    return [folder for folder in _jobs(plan) if folder not in used] + code + half_deleted


def spared(plan: Plan, named: Collection[str] = ()) -> list[Trained]:
    """The training that is not in use, and is kept because nothing replaces or names it."""
    used, runs = _in_use(plan), read_runs(_folders(plan.root / "versions", "train"), plan.stored)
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
    return plan.stored.with_inputs([*plan.jobs, *linked, *active])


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
