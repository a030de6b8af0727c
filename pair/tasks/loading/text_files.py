"""Turns a file's bytes into numbered lines."""

import io
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO

from pair.errors import UserError
from pair.tasks.rows import row_error

MAX_ROW_BYTES = 2**29
Lines = Iterator[tuple[int, str]]


class CutShort(UserError):
    """The file ends in the middle of a row, as a log does while it is written."""


def cut_short(path: Path, number: int, cause: str) -> CutShort:
    return CutShort(f"{row_error(path, number, cause)}; the file seems cut short")


def lines_of(path: Path, file: IO[bytes]) -> Lines:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    for number in count(1):
        try:
            line = text.readline(MAX_ROW_BYTES + 1)
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start)
            if error.reason == "unexpected end of data":
                raise cut_short(path, number, "not UTF-8 text") from error
            raise row_error(path, number, "not UTF-8 text; save the file as UTF-8") from error
        if not line:
            return
        if len(line) > MAX_ROW_BYTES:
            raise row_error(path, number, f"longer than {MAX_ROW_BYTES >> 20} MiB")
        yield number, line


def is_whole(line: str) -> bool:
    return line.endswith(("\n", "\r"))
