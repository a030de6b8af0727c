"""Tells a command's earlier output, which it may replace, from files that it did not write."""

import os
from pathlib import Path

from pair.errors import UserError, require
from pair.study.jobs.job import JOB_FILE
from pair.study.links import is_our_link

_OPENING_BYTES = 4096


def require_own_folder(out: Path, *links: str) -> None:
    """Check the `--out` of a command that stores jobs there, and links these names to them."""
    _require_outside_jobs(out)
    versions = out / "versions"
    require(
        not any((versions / kind).is_dir() for kind in ("train", "report")),
        f"--out: {out} holds a study; name another folder, such as {out / 'extra'}",
    )
    require_own_file(versions / "digests.json", '"digests"')
    for path in (out / name for name in links):
        # A copy of the folder may have turned the link into the job that it led to.
        if os.path.lexists(path) and not (is_our_link(path) or (path / JOB_FILE).is_file()):
            raise not_ours(path)


def require_own_file(path: Path, *marks: str) -> None:
    _require_outside_jobs(path.parent)
    if os.path.lexists(path) and not is_own_file(path, *marks):
        raise not_ours(path)


def is_own_file(path: Path, *marks: str) -> bool:
    """Whether the file opens with all the `marks`, which only that command writes."""
    try:
        with path.open("rb") as file:
            opening = file.read(_OPENING_BYTES)
    except OSError:
        return False
    return all(mark.encode() in opening for mark in marks)


def not_ours(path: Path) -> UserError:
    return UserError(
        f"{path} exists, and this command did not write it; move it or write elsewhere"
    )


def _require_outside_jobs(folder: Path) -> None:
    real = folder.resolve()
    for each in (real, *real.parents):
        is_job = each.parts[-3:-2] == ("versions",) and (each / JOB_FILE).is_file()
        require(not is_job, f"{folder} belongs to a stored job; write elsewhere")
