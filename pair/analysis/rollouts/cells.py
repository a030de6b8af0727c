"""What the cells of a log mean, whichever program wrote it."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pair.errors import UserError
from pair.tasks.loading.files import read_table
from pair.tasks.loading.text_files import CutShort
from pair.tasks.rows import Numbered

Row = dict[str, Any]

NEEDS_COLUMNS = (
    "It is no log of PAIR, TRL or verl, so it needs the columns problem, reward and tokens"
)
# Squares of larger numbers, summed over a log, could overflow.
LARGEST = 1e15
_RANGES = {"tokens": (0, LARGEST), "probability": (1 / LARGEST, 1)}
_WORDS = {"true": 1.0, "false": 0.0, "": math.nan}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,\s])\d{3}(\1\d{3})*")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


def log_rows(
    path: Path, columns: Collection[str] | None = None, cut: list[Path] | None = None
) -> Numbered:
    """A trainer may be in the middle of the last row. The file is then added to `cut`."""
    try:
        yield from read_table(path, ("problem", "prompt", "input"), NEEDS_COLUMNS, columns)
    except CutShort:
        if cut is not None:
            cut.append(path)


def number_in(row: Row, name: str) -> float:
    """NaN for an empty cell."""
    if (cell := row.get(name)) is None:
        return math.nan
    try:
        is_count = name == "tokens" and isinstance(cell, str) and not cell.isdecimal()
        value = _count(cell) if is_count else float(cell)
    except (TypeError, ValueError, OverflowError):
        value = _spelt(name, cell)
    low, high = _RANGES.get(name, (-LARGEST, LARGEST))
    if value < low or value > high:
        raise UserError(f"its {name!r} is {value:g}, which is not between {low:g} and {high:g}")
    return value


def _count(cell: str) -> float:
    """A count is whole, so three digits after a mark are thousands, unless they are `.000`."""
    if not _THOUSANDS.fullmatch(cell.strip()):
        return float(cell)
    if re.fullmatch(r"\d+\.000", cell.strip()):
        raise ValueError(cell)
    return float(re.sub(r"\D", "", cell))


def _spelt(name: str, cell: Any) -> float:
    text = str(cell).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    if _THOUSANDS.fullmatch(text.lstrip("-")):
        raise UserError(f"its {name!r} is {text!r}, which has two readings; write a plain number")
    if _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    raise UserError(f"its {name!r} is {cell!r:.40}, which is not a number")
