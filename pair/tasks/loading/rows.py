"""One row of a table, whatever the format of its file, and the values in its cells."""

import ast
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from pair.errors import UserError

PROMPT_COLUMNS = (
    *("problem", "question", "prompt", "messages", "query"),
    *("conversations", "conversation"),
)
MAX_TEXT_CHARACTERS = 1_000_000
MAX_NESTING = 64
Numbered = Iterator[tuple[int, dict[str, Any]]]
"""The rows of a table, each with its number."""

LIST_AS_TEXT = re.compile(r"""\s*(\[\s*+[\[{(]?|\{)\s*['"]""")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+(?:'|\Z)|"(?:[^"\\]|\\.)*+(?:"|\Z)""")


class Number(str):
    """A number as the file spells it, so that no digit is lost."""


EXACT = json.JSONDecoder(parse_int=Number, parse_float=Number)


@dataclass(frozen=True)
class SourceRow:
    path: Path
    number: int
    """Counted from 1. In JSONL and CSV it is the line on which the row starts."""
    cells: dict[str, Any]
    """By `column_name`. In text formats numbers are text, exactly as the file spells them."""
    written: Mapping[str, Any] = field(default_factory=dict)
    """The same cells, by the file's own column names."""

    def error(self, cause: str) -> UserError:
        return row_error(self.path, self.number, cause)

    def has_suffix(self, *suffixes: str) -> bool:
        return self.path.name.lower().removesuffix(".gz").endswith(suffixes)

    def has(self, column: str) -> bool:
        return column in self.cells or column.partition(".")[0] in self.cells

    def value(self, column: str) -> Any:
        """A dot reaches into a nested cell, as in `reward_model.ground_truth`."""
        if column in self.cells or "." not in column:
            return self.cells.get(column)
        value: Any = self.cells
        for key in column.split("."):
            if not isinstance(value, dict):
                return None
            value = next((item for name, item in value.items() if column_name(name) == key), None)
        return value

    def first(self, columns: Sequence[str]) -> str | None:
        """The first of these columns that has a value."""
        for column in columns:
            if self.value(column) not in (None, "", []):
                return column
        return None

    def text(self, *columns: str) -> str:
        """The first value in these columns, or nothing. A list of one stands for its item."""
        column = self.first(columns)
        return self.as_text(self.value(column), column) if column else ""

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, list | dict | bytes):
            raise self.error(f"column {column!r} must hold text or a number")
        text = str(value).replace("inf", "\\infty") if isinstance(value, float) else str(value)
        if len(text) > MAX_TEXT_CHARACTERS:
            raise self.error(f"column {column!r} has over {MAX_TEXT_CHARACTERS:,} characters")
        try:
            # Half a surrogate pair is valid JSON, but no tokenizer takes it.
            text.encode()
        except UnicodeError:
            raise self.error(f"column {column!r} is not UTF-8 text") from None
        return text

    def missing(self, what: str, columns: Sequence[str], key: str) -> UserError:
        return self.error(
            f"no {what} in any of the columns {', '.join(columns)}; the row has "
            f"{str(list(self.cells))[:300]}. A study names another with {key}"
        )


@lru_cache(maxsize=1024)
def column_name(written: str) -> str:
    return re.sub(r"[\s-]+", "_", written.strip().lower())


def by_column_name(path: Path, number: int, written: Mapping[str, Any]) -> dict[str, Any]:
    cells = {column_name(column): value for column, value in written.items()}
    if len(cells) < len(written):
        raise row_error(path, number, "two columns have the same name")
    return cells


def make_row(path: Path, number: int, written: Mapping[str, Any]) -> SourceRow:
    return SourceRow(path, number, by_column_name(path, number, written), written)


def row_error(path: Path, number: int, cause: str) -> UserError:
    return UserError(f"{path}, row {number}: {cause}")


def unpacked(value: Any, any_list: bool = False) -> Any:
    """The list or object that a text spells in JSON or Python. Any other value is left as it is.

    Unless `any_list` is set, a list must start with a text, since `[1, 2]` may be an interval.
    """
    if not isinstance(value, str) or len(value) > MAX_TEXT_CHARACTERS:
        return value
    if not (LIST_AS_TEXT.match(value) or (any_list and value.lstrip().startswith("["))):
        return value
    for parse in (EXACT.decode, _from_python):
        try:
            parsed = parse(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(parsed, list | dict) and is_shallow(parsed):
            return parsed
    return value


def _from_python(text: str) -> Any:
    if not re.search("[,:]", QUOTED.sub("", text)):
        # NumPy prints no commas, and Python would join the neighbouring texts into one.
        text = QUOTED.sub(r"\g<0>,", text)
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.replace("}\n {", "}, {"))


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


def is_shallow(value: list[Any] | dict[str, Any]) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return True
    return False
