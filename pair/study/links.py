"""The documented paths of a study, which are relative links into `versions/`."""

import filecmp
import logging
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from pair.core.storage.documents import MANIFEST
from pair.study.jobs.job import JOB_FILE
from pair.study.jobs.manifest import read_manifest

log = logging.getLogger(__name__)

_RUNS = [
    f"{stage}{top}/*/seed-*"
    for stage in ("", "stage-*/")
    for top in ("runs", "responses", "evaluations")
]
# The last finished audit and report stay linked until new ones replace them.
SUMMARIES = ("audit", "report")

Links = dict[str, Path]
"""From each documented path, within the study's folder, to the job that it leads to."""


def run_path(top: str, arm: str, seed: int, stage: int | None = None) -> str:
    """`stage` is None for the last."""
    return f"stage-{stage}/" * bool(stage) + f"{top}/{arm}/seed-{seed}"


def links_on_disk(root: Path) -> dict[Path, Path]:
    """Each with its folder. Links that lead anywhere but into `versions` are the user's own."""
    ours = filter(is_our_link, _paths(root))
    return {path: root.joinpath(*path.readlink().parts[-3:]) for path in ours}


def is_our_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parts[-3:-2] == ("versions",)


def update_links(root: Path, wanted: Mapping[Path, Path]) -> None:
    """Point each run's path at its current job, once that has a folder, and never at an old one."""
    if is_our_link(root / "responses"):
        # `pair eval` has used this folder, and its link would put ours inside its job.
        (root / "responses").unlink()
    for path in {*_paths(root), *wanted}:
        _make_way(root, path, is_needed=path in wanted)
    present = links_on_disk(root)
    for path in present.keys() | wanted.keys():
        folder = wanted.get(path)
        if folder and path.name in SUMMARIES and not (folder / MANIFEST).exists():
            continue
        if folder and folder.exists():
            link(path, folder)
            if present.get(path, folder) != folder:
                _renew(folder)
        elif path in present:
            path.unlink()
            if path.parent != root and not any(path.parent.iterdir()):
                path.parent.rmdir()


def link_result(path: Path, folder: Path) -> None:
    """Link a path at the top of a results folder, where the user may have put something."""
    _make_way(path.parent, path, is_needed=True)
    link(path, folder)


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    draft.unlink(missing_ok=True)
    draft.symlink_to(relative(path, target), target_is_directory=True)
    draft.replace(path)


def relative(path: Path, target: Path) -> Path:
    return Path(os.path.relpath(target, path.parent))


def _renew(folder: Path) -> None:
    """Touch a result's files, so that users' rules rerun even if the linked result is older."""
    for name in (read_manifest(folder) or {}).get("outputs", ()):
        with suppress(OSError):
            os.utime(folder / name)


def _paths(root: Path) -> list[Path]:
    return [
        *(path for each in _RUNS for path in root.glob(each)),
        *(root / each for each in SUMMARIES),
    ]


def _make_way(root: Path, path: Path, is_needed: bool) -> None:
    """`cp -L`, `scp` and zip turn a link into a folder. Anything else in its place is kept."""
    if not os.path.lexists(path) or is_our_link(path):
        return
    is_folder = path.is_dir() and not path.is_symlink()
    original = _original(root, path) if is_folder else None
    if original or (is_folder and not any(path.iterdir())):
        shutil.rmtree(path)
        if original:
            link(path, original)
    elif is_needed:
        names = (path.with_name(f"moved-{number}-{path.name}") for number in count(1))
        aside = path.rename(next(name for name in names if not os.path.lexists(name)))
        log.warning("%s stood where the study keeps a link, and is now %s", path, aside)


def _original(root: Path, copy: Path) -> Path | None:
    """The job's folder that holds every file of `copy`."""
    if not (copy / JOB_FILE).is_file():
        return None
    files = [path.relative_to(copy) for path in copy.rglob("*") if path.is_file()]
    kept = [file for file in files if file.parts[0] not in ("code", "lease")]
    for job_file in root.glob(f"versions/*/*/{JOB_FILE}"):
        if filecmp.cmp(job_file, copy / JOB_FILE, shallow=False):
            _, different, absent = filecmp.cmpfiles(job_file.parent, copy, kept, shallow=False)
            if not different and not absent:
                return job_file.parent
    return None
