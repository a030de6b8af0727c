"""Reads JSON and JSONL."""

import json
import sys
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from pair.errors import UserError, require
from pair.tasks.loading.text_files import MAX_ROW_BYTES, Lines, cut_short, is_whole, lines_of
from pair.tasks.rows import Numbered, row_error

MAX_NESTING = 64
TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"


class Number(str):
    """A number as the file spells it, so that no digit is lost."""


EXACT = json.JSONDecoder(parse_int=Number, parse_float=Number)
PLAIN = json.JSONDecoder()


def plain(value: Any) -> Any:
    """A cell as a JSON value, with its numbers as numbers again."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Number | Decimal):
        # Python refuses to convert an integer of more digits.
        too_long = len(text := str(value)) > sys.int_info.default_max_str_digits
        return text if too_long else json.loads(text)
    if isinstance(value, bytes):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def objects_by_line(path: Path, file: IO[bytes]) -> Numbered:
    return json_objects(path, lines_of(path, file), EXACT, by_line=True)


def json_objects(path: Path, lines: Lines, decoder: json.JSONDecoder, by_line: bool) -> Numbered:
    """An object to a line, or one list of them, whatever the file's name promises in `by_line`."""
    lines = (each for each in lines if not each[1].isspace())
    top = list(islice(lines, 2))
    if not top:
        return
    first = top[0][1].strip()
    # `datasets` saves JSONL as .json.
    if first.startswith("[") or not (by_line or (top[1:] and first.endswith("}"))):
        for number, cells in enumerate(_document(path, chain(top, lines), decoder), start=1):
            yield number, _checked(path, number, cells)
        return
    for number, line in chain(top, lines):
        cells = _parse(path, number, line, decoder)
        if not isinstance(cells, dict) or line.count("[") + line.count("{") > MAX_NESTING:
            _checked(path, number, cells)
        yield number, cells


def _document(path: Path, lines: Lines, decoder: json.JSONDecoder) -> list[Any]:
    """A list of rows, alone or as the one list in an object."""
    parts: list[str] = []
    size = 0
    for number, line in lines:
        parts += ["\n"] * (number - 1 - len(parts)) + [line]
        if (size := size + len(line)) > MAX_ROW_BYTES:
            raise UserError(
                f"{path} is larger than {MAX_ROW_BYTES >> 20} MiB; save it as .jsonl, a row to a "
                "line"
            )
    # With a line's end, so that a broken document is never taken for a log that is growing.
    rows = _parse(path, 1, "".join([*parts, "\n"]), decoder)
    if isinstance(rows, dict):
        tables = [each for each in rows.values() if _is_table(each)]
        require(len(tables) < 2, f"{path} holds several lists of rows; save one to a file")
        rows = tables[0] if tables else [rows]
    require(isinstance(rows, list), f"{path} must hold a list of objects")
    return rows


def _is_table(value: Any) -> bool:
    rows = value if isinstance(value, list) else []
    return bool(rows) and isinstance(rows[0], dict) and "role" not in rows[0]


def _parse(path: Path, number: int, text: str, decoder: json.JSONDecoder) -> Any:
    try:
        # Files that were joined keep their byte order marks.
        return decoder.decode(text.rstrip().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg}: column {error.colno})"
        if error.msg == "Invalid \\escape":
            cause += "; write each backslash twice"
        elif not is_whole(text):
            raise cut_short(path, number, cause) from error
        raise row_error(path, number + error.lineno - 1, cause) from error
    except ValueError as error:
        raise row_error(path, number, "a number has too many digits") from error
    except RecursionError as error:
        raise row_error(path, number, TOO_DEEP) from error


def _checked(path: Path, number: int, cells: Any) -> dict[str, Any]:
    if not isinstance(cells, dict):
        raise row_error(path, number, "each row must be one JSON object")
    if not is_shallow(cells):
        raise row_error(path, number, TOO_DEEP)
    return cells


def is_shallow(value: list[Any] | dict[str, Any]) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return True
    return False
