"""JSON Lines files, which may be read while they grow. Each line carries the format version."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pair.core.storage.documents import FORMAT_VERSION, in_present_format
from pair.core.storage.integrity import reading


def encode_lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """A number that is not finite becomes null, since JSON has no way to write it."""
    lines = []
    for row in rows:
        undefined = {
            name: None
            for name, value in row.items()
            if isinstance(value, float) and not math.isfinite(value)
        }
        lines.append(json.dumps({**row, **undefined, "format_version": FORMAT_VERSION}) + "\n")
    return "".join(lines).encode()


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows, ignoring an unfinished last line. A missing or empty file has none."""
    if not path.exists() or not path.stat().st_size:
        return
    with reading(path, AttributeError), path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                return
            row = json.loads(line)
            yield in_present_format(row, row.pop("format_version"), path)
