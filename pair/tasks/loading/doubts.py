"""What becomes of a row that could mean two things: the set's `doubtful_rows` decides."""

from collections.abc import Iterable

from pair.core.settings import ProblemSet
from pair.tasks.loading.cells import unpacked
from pair.tasks.loading.escapes import swallowed_command
from pair.tasks.rows import SourceRow

AS_WRITTEN = "as_written"
"""Marks the rows of an export that would otherwise be doubted."""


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
