"""What becomes of a row that could mean two things: the set's `doubtful_rows` decides."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pair.core.settings import ProblemSet
from pair.tasks.loading.rows import SourceRow, unpacked

AS_WRITTEN = "as_written"
"""Marks the rows of an export that would otherwise be doubted."""

LETTERS = {"\a": "a", "\b": "b", "\f": "f", "\v": "v", "\r": "r", "\t": "t", "\n": "n"}
SWALLOWED = re.compile(
    r"[\a\x08\v][a-z]+|\f(?:rac|orall|box|lat\b|rown)"
    r"|\r(?:ight|floor|ceil|angle|brace|vert|ho(?![a-z])|m(?![a-z]))"
    r"|\t(?:imes|heta|ilde|riangle|herefore|frac(?=[{\d])|ext[a-z]*(?= ?\{))(?![a-z])"
    r"|\n(?:abla|otin)(?![a-z])"
)
# These could be a table's cell or a line of code, unless they stand within a one-line formula.
SHORT = re.compile(r"(?:\t(?:an|anh|au|o|op)|\neq)(?![a-z])")
FORMULA_START = re.compile(r"(?:\$|\\\()[^$\n\t]*\Z")
FORMULA_END = re.compile(r"[^$\n\t]*(?:\$(?!\d)|\\\))")


def policy(row: SourceRow, keys: ProblemSet) -> str:
    return "keep" if row.value(AS_WRITTEN) is True else keys.doubtful_rows


def is_kept(row: SourceRow, keys: ProblemSet, doubt: str) -> bool:
    if policy(row, keys) == "auto":
        raise row.error(
            f"{doubt}. Or set doubtful_rows to keep to read such rows as they are, or to drop"
        )
    return policy(row, keys) == "keep"


def is_intact(
    row: SourceRow, keys: ProblemSet, columns: Iterable[str], is_gold: bool = False
) -> bool:
    """Whether these cells have lost no backslash, or are to be kept even so."""
    for column in columns:
        cell = unpacked(row.value(column))
        if is_gold and isinstance(cell, str):
            # The working before a box is not used.
            cell = cell[max(cell.find("\\boxed"), 0) :]
        if command := swallowed_command(cell, is_formula=is_gold):
            return is_kept(
                row,
                keys,
                f"column {column!r} has a control character where {command} had one backslash; "
                f"write \\{command} in JSON or Python",
            )
    return True


def swallowed_command(value: Any, is_formula: bool = False) -> str | None:
    r"""The first LaTeX command in a cell whose backslash was not doubled, as it was meant.

    JSON reads `\frac` as a form feed and `rac`. Newlines and tabs are also honest text, so they
    count only before what nothing but a command would leave.
    """
    for text in _texts(value):
        if found := SWALLOWED.search(text) or next(_in_formulas(text, is_formula), None):
            return f"\\{LETTERS[found[0][0]]}{found[0][1:20]}"
    return None


def _in_formulas(text: str, is_formula: bool) -> Iterator[re.Match[str]]:
    for found in SHORT.finditer(text):
        opened = FORMULA_START.search(text, max(0, found.start() - 200), found.start())
        if (opened and FORMULA_END.match(text, found.end(), found.end() + 200)) or (
            is_formula and text.count("\n") + text.count("\t") == 1
        ):
            yield found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
