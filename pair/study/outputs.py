"""Tells a command's earlier output, which it may replace, from files that it did not write."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from pair.core.digests import file_digest
from pair.core.problems import Problem
from pair.errors import UserError, require
from pair.study.jobs.job import JOB_FILE
from pair.study.links import is_our_link
from pair.tasks.loading.columns import exported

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


def export_problems(path: Path, problems: Sequence[Problem]) -> None:
    """Write JSONL. An export looks like any problem file, so a hidden file records its hash."""
    lines = [f"{json.dumps(exported(problem))}\n".encode() for problem in problems]
    receipt = path.parent / f".{path.name}.exported"
    try:
        if path.is_file() and not is_own_file(receipt, file_digest(path)):
            with path.open("rb") as earlier:
                if not set(lines).issuperset(earlier):
                    raise not_ours(path)
        with path.open("wb") as file:
            file.writelines(lines)
        # /dev/stdout is a link, and may lead to a file.
        if path.is_file() and not path.is_symlink():
            receipt.write_text(file_digest(path))
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}") from error
