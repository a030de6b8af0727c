"""Reads the rows of a problem file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pair.errors import UserError, require


@dataclass(frozen=True)
class Row:
    path: Path
    number: int
    """Counted from 1, as an editor counts lines."""
    cells: dict[str, Any]
    """By lower-case column name. Numbers are text, exactly as the file spells them."""

    def error(self, cause: str) -> UserError:
        return row_error(self.path, self.number, cause)

    def text(self, columns: Sequence[str]) -> str | None:
        """The first of these columns that has a value. A list of one stands for its item."""
        for column in columns:
            value = self.cells.get(column)
            if isinstance(value, list) and len(value) == 1:
                value = value[0]
            if isinstance(value, str):
                return value
            if value is not None:
                raise self.error(f"column {column!r} must hold text or a number")
        return None

    def missing(self, what: str, columns: Sequence[str]) -> UserError:
        return self.error(
            f"no {what} in any of the columns {', '.join(columns)}; the row has {list(self.cells)}"
        )


def row_error(path: Path, number: int, cause: str) -> UserError:
    return UserError(f"{path}, row {number}: {cause}")


def read_jsonl(path: Path) -> Iterator[Row]:
    require(path.is_file(), f"{path}: no such problem file")
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                cells = json.loads(line, parse_int=str, parse_float=str)
                # Half a surrogate pair is valid JSON, but no tokenizer takes it.
                json.dumps(cells, ensure_ascii=False).encode()
            except json.JSONDecodeError as error:
                cause = f"not valid JSON ({error.msg}: column {error.colno})"
                raise row_error(path, number, cause) from error
            except UnicodeError as error:
                raise row_error(path, number, "not UTF-8 text") from error
            except RecursionError as error:
                raise row_error(path, number, "nested too deeply") from error
            if not isinstance(cells, dict):
                raise row_error(path, number, "each line must be one JSON object")
            yield Row(path, number, {column.lower(): value for column, value in cells.items()})
