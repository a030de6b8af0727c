"""Writes problems as JSONL, for `pair data --export`."""

import json
from collections.abc import Sequence
from pathlib import Path

from pair.core.digests import file_digest
from pair.core.problems import Problem
from pair.errors import UserError
from pair.study.outputs import is_own_file, not_ours
from pair.tasks.loading.columns import exported


def export_problems(path: Path, problems: Sequence[Problem]) -> None:
    """An export looks like any problem file, so a hidden file beside it records its hash."""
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
