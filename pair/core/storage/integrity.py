"""Finds stored files that are missing or cut short, and names them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pair.errors import DamagedFile, UserError, first_line

PARQUET_MAGIC = b"PAR1"


@contextmanager
def reading(path: Path, *parse_errors: type[Exception]) -> Iterator[None]:
    """Raise `DamagedFile` if `path` is missing or empty, or if the block cannot parse it."""
    try:
        with path.open("rb") as file:
            if not file.read(1):
                raise DamagedFile(path, "is empty")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise DamagedFile(path, "is missing") from error
    except OSError as error:
        # The file may be intact, as when permission is denied, so it must not be regenerated.
        raise UserError(f"{path} cannot be read: {error.strerror}") from error
    unparsable: tuple[type[Exception], ...] = (ValueError, TypeError, SafetensorError)
    unparsable += parse_errors
    try:
        yield
    except UserError:
        raise
    except KeyError as error:
        raise DamagedFile(path, f"is damaged: it has no {error}") from error
    except unparsable as error:
        raise DamagedFile(path, f"is damaged: {first_line(error)}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        # Only now is it worth opening the file twice, to name the cause.
        with reading(path):
            raise
    if not isinstance(content, dict):
        raise DamagedFile(path, "is damaged: it holds no JSON object")
    return content


def is_complete(path: Path) -> bool | None:
    """Whether a safetensors or Parquet file is there and not cut short; None for other kinds.

    It reads only a header or a footer, so its time does not grow with the data.
    """
    check = {".safetensors": check_safetensors, ".parquet": check_parquet}.get(path.suffix)
    if check is None:
        return None
    try:
        check(path)
    except DamagedFile:
        return False
    return True


def check_safetensors(path: Path) -> None:
    # Opening compares the file's length with the length that its header promises.
    with reading(path), safe_open(path, framework="numpy"):
        pass


def check_parquet(path: Path) -> None:
    """A Parquet file ends with its footer, the footer's length in four bytes, and the magic."""
    with reading(path), path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 8))
        footer_bytes, magic = int.from_bytes(file.read(4), "little"), file.read()
    if magic != PARQUET_MAGIC or footer_bytes + 12 > size:
        raise DamagedFile(path, "is cut short")
