"""Reads CSV and TSV, as spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

from pair.errors import UserError, require
from pair.tasks.loading.json_files import MAX_ROW_BYTES, lines_of
from pair.tasks.rows import Row, column_name, row_error

HEADER_LINES = 20
DECIMAL_COMMA = re.compile(r"\s*[-−]?\d[\d. \xa0\u202f]*,\d+([eE][-+]?\d+)?\s*")


def read_csv(
    path: Path, file: IO[bytes], prompts: Collection[str], golds: Collection[str]
) -> Iterator[Row]:
    """The header is the first line that names a prompt column, and it shows the delimiter."""
    csv.field_size_limit(MAX_ROW_BYTES)
    lines = _text_lines(path, file)
    top = list(islice(lines, HEADER_LINES))
    if not top:
        return
    skipped, delimiter = _find_header(path, top, prompts)
    spaced = f"{delimiter} " in top[skipped]
    reader = csv.reader(
        chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    number = skipped + 1
    try:
        header = [column_name(cell) for cell in next(reader)]
        named = [name for name in header if name]
        require(len(set(named)) == len(named), f"{path}: two columns have the same name")
        number = skipped + reader.line_num + 1
        for cells in reader:
            repeats_header = [column_name(cell[:200]) for cell in cells] == header
            if any(cell.strip() for cell in cells) and not repeats_header:
                if len(cells) < len(named) or any(cells[len(header) :]):
                    cause = f"{len(cells)} cells under {len(header)} headings; check its quotes"
                    raise row_error(path, number, cause)
                row = Row(path, number, dict(zip(header, cells, strict=False)))
                if delimiter == ";" and DECIMAL_COMMA.fullmatch(gold := row.text(*golds)):
                    raise row.error(f"{gold!r} may have a decimal comma; use a point, or ${gold}$")
                yield row
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise row_error(path, number, f"not valid CSV ({error})") from error


def _text_lines(path: Path, file: IO[bytes]) -> Iterator[str]:
    for number, chunk in lines_of(path, file):
        try:
            yield from (line.decode("utf-8-sig") for line in chunk.splitlines(keepends=True))
        except UnicodeError as error:
            raise row_error(path, number, "not UTF-8 text; save the file as UTF-8") from error


def _find_header(path: Path, top: list[str], prompts: Collection[str]) -> tuple[int, str]:
    for index, line in enumerate(top):
        for delimiter in ",;\t|":
            if any(
                column_name(cell) in prompts
                for cell in next(csv.reader([line], delimiter=delimiter), [])
            ):
                return index, delimiter
    raise UserError(
        f"{path}: no header with any of the columns {', '.join(prompts)}. "
        "A study names another with prompt_column"
    )
