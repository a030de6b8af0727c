"""Reads CSV and TSV, as spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from pair.errors import UserError, require
from pair.tasks.loading.json_files import Number
from pair.tasks.loading.separators import refuse_split_numbers, set_decimal_points
from pair.tasks.loading.text_files import MAX_ROW_BYTES, Lines, cut_short, is_whole
from pair.tasks.rows import SourceRow, column_name, make_row, row_error

HEADER_LINES = 20
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
Records = Iterator[tuple[int, list[str]]]


class Table(NamedTuple):
    header: list[str]
    delimiter: str
    records: Records


def csv_table(path: Path, lines: Lines, headings: Collection[str], hint: str) -> Table:
    """The header is the first line that has one of `headings`, and it shows the delimiter."""
    csv.field_size_limit(MAX_ROW_BYTES)
    top = list(islice(lines, HEADER_LINES))
    if not top:
        return Table([], ",", iter(()))
    for index, (_, line) in enumerate(top):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            if any(column_name(cell) in headings for cell in cells):
                spaced = f"{delimiter} " in line
                records = _records(path, chain(top[index:], lines), index, delimiter, spaced)
                return Table(next(records)[1], delimiter, records)
    raise UserError(f"{path}: no header with any of the columns {', '.join(headings)}. {hint}")


def problem_rows(path: Path, table: Table, golds: Sequence[str], mark: str) -> list[SourceRow]:
    """What a gold's commas mean shows only in the whole file, so it is not streamed."""
    body = dict(table.records)
    rows = _rows(path, table.header, body)
    if table.delimiter == ",":
        refuse_split_numbers(rows, [len(cells) for cells in body.values()], golds)
    set_decimal_points(rows, golds, table.delimiter, mark)
    return rows


def _records(path: Path, lines: Lines, skipped: int, delimiter: str, spaced: bool) -> Records:
    """The header, and then the rows that are neither blank nor a repeat of it."""
    number, line = skipped + 1, ""
    texts = (line := each for _, each in lines)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        named = [column_name(name) for name in header if name]
        require(len(set(named)) == len(named), f"{path}: two columns have the same name")
        yield number, header
        heading, initial = _letters(header), header[-1][:1].lower()
        number = skipped + reader.line_num + 1
        for cells in reader:
            is_blank = not any(map(str.strip, cells))
            if not is_blank and not (
                cells[-1].lstrip()[:1].lower() == initial and _letters(cells) == heading
            ):
                if len(cells) < len(named) or any(cells[len(header) :]):
                    cause = f"{len(cells)} cells under {len(header)} headings"
                    if len(cells) < len(named) and not is_whole(line):
                        raise cut_short(path, number, cause)
                    raise row_error(path, number, f"{cause}; check its quotes")
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    # Many programs write TSV with no quoting, so a quote may be plain text.
                    raise row_error(
                        path, number, "a quote joins several rows; close it, or save as CSV"
                    )
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise row_error(path, number, f"not valid CSV ({error})") from error


def _rows(path: Path, header: list[str], body: dict[int, list[str]]) -> list[SourceRow]:
    """A column holds numbers only if all of its cells do, so that a reward meets one type."""
    named = {number: list(zip(header, cells, strict=False)) for number, cells in body.items()}
    texts = {name for name, cell in chain(*named.values()) if not JSON_NUMBER.fullmatch(cell)}
    return [
        make_row(path, number, {key: cell if key in texts else Number(cell) for key, cell in cells})
        for number, cells in named.items()
    ]


def _letters(cells: list[str]) -> list[str]:
    """Files that were joined repeat their header, not always character for character."""
    return [re.sub(r"[\W_]", "", cell[:200].lower()) for cell in cells]
