"""Streams the rows of a table, in the format that its name gives: problems, or a trainer's log.

It reads JSON and JSONL, CSV and TSV as spreadsheets save them, Parquet and Arrow, plain or gzipped.
"""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from pair.errors import UserError, first_line, require
from pair.tasks.loading.rows import (
    EXACT,
    MAX_NESTING,
    Number,
    Numbered,
    SourceRow,
    by_column_name,
    column_name,
    is_shallow,
    make_row,
    row_error,
)
from pair.tasks.loading.separators import refuse_split_numbers, set_decimal_points

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow")
CSV, ARROW = (".csv", ".tsv"), (".parquet", ".arrow")
BATCH_ROWS = 256
BATCH_BYTES = 2**24

MAX_ROW_BYTES = 2**29
Lines = Iterator[tuple[int, str]]

TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"

PLAIN = json.JSONDecoder()

DELIMITERS = ",;\t|"
HEADER_LINES = 20
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
Records = Iterator[tuple[int, list[str]]]


class CutShort(UserError):
    """The file ends in the middle of a row, as a log does while it is written."""


class _CsvTable(NamedTuple):
    header: list[str]
    delimiter: str
    records: Records


def read_table(
    path: Path,
    headings: Collection[str],
    hint: str,
    columns: Collection[str] | None = None,
) -> Numbered:
    """Each row by `column_name`, with at least those of `columns` that the file has.

    A CSV's header is the first line with one of `headings`, and `hint` is said if there is none.
    """
    if _suffix(path) in CSV:
        with _opened(path) as file:
            header, _, records = _csv_table(path, _lines_of(path, file), headings, hint)
            names = list(map(column_name, header))
            for number, texts in records:
                yield number, dict(zip(names, texts, strict=False))
        return
    for number, cells in _objects(path, columns, exact=False):
        yield number, by_column_name(path, number, cells)


def read_rows(
    path: Path, prompts: Collection[str], golds: Sequence[str], decimal_mark: str = "auto"
) -> Iterator[SourceRow]:
    """The rows of a problem file. `prompts` and `golds` are the columns that will be looked for."""
    require(path.is_file(), f"{path}: no such problem file")
    hint = "A study names another with prompt_column"
    if _suffix(path) in CSV:
        with _opened(path) as file:
            table = _csv_table(path, _lines_of(path, file), prompts, hint)
            yield from _problem_rows(path, table, golds, decimal_mark)
        return
    require(decimal_mark != "comma", f"{path}: decimal_mark applies only to CSV and TSV files")
    for number, cells in _objects(path, None, exact=True):
        yield make_row(path, number, cells)


def objects_by_line(path: Path, file: IO[bytes]) -> Numbered:
    return _json_objects(path, _lines_of(path, file), EXACT, by_line=True)


def _objects(path: Path, columns: Collection[str] | None, exact: bool) -> Numbered:
    """`exact` keeps JSON's numbers as they are spelt."""
    suffix = _suffix(path)
    with _opened(path) as file:
        if suffix in ARROW:
            yield from _read_arrow(path, file, suffix, columns)
        else:
            decoder = EXACT if exact else PLAIN
            yield from _json_objects(path, _lines_of(path, file), decoder, suffix != ".json")


def _suffix(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    require(suffix in SUFFIXES, f"{path}: a table's name ends in {', '.join(SUFFIXES)}")
    return suffix


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        with opener(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {first_line(error)}") from error


def _read_arrow(path: Path, file: Any, suffix: str, columns: Collection[str] | None) -> Numbered:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        if suffix == ".parquet":
            table = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
            groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
            row_bytes = max(
                (each.total_byte_size / (each.num_rows or 1) for each in groups), default=0
            )
            names = columns and [n for n in table.schema_arrow.names if column_name(n) in columns]
            batches = table.iter_batches(_batch_rows(row_bytes), columns=names, use_threads=False)
        else:
            batches = pa.ipc.open_stream(file)
        for batch in batches:
            # Widened to a Python float, a 32-bit 0.1 would read 0.10000000149.
            for index, field in enumerate(batch.schema):
                if field.type == pa.float32():
                    widened = batch[index].cast(pa.string()).cast(pa.float64())
                    batch = batch.set_column(index, field.name, widened)
            rows = _batch_rows(batch.nbytes / (len(batch) or 1))
            for start in range(0, len(batch), rows):
                for cells in batch.slice(start, rows).to_pylist():
                    number += 1
                    yield number, cells
    except (pa.ArrowException, UnicodeError) as error:
        raise UserError(f"{path} cannot be read after row {number}: {first_line(error)}") from error


def _batch_rows(row_bytes: float) -> int:
    """Fewer rows at a time if they are large, as those with tests can be."""
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / (row_bytes or 1))))


def _cut_short(path: Path, number: int, cause: str) -> CutShort:
    return CutShort(f"{row_error(path, number, cause)}; the file seems cut short")


def _lines_of(path: Path, file: IO[bytes]) -> Lines:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    for number in count(1):
        try:
            line = text.readline(MAX_ROW_BYTES + 1)
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start)
            if error.reason == "unexpected end of data":
                raise _cut_short(path, number, "not UTF-8 text") from error
            raise row_error(path, number, "not UTF-8 text; save the file as UTF-8") from error
        if not line:
            return
        if len(line) > MAX_ROW_BYTES:
            raise row_error(path, number, f"longer than {MAX_ROW_BYTES >> 20} MiB")
        yield number, line


def _is_whole(line: str) -> bool:
    return line.endswith(("\n", "\r"))


def _json_objects(path: Path, lines: Lines, decoder: json.JSONDecoder, by_line: bool) -> Numbered:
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
        elif not _is_whole(text):
            raise _cut_short(path, number, cause) from error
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


def _csv_table(path: Path, lines: Lines, headings: Collection[str], hint: str) -> _CsvTable:
    """The header is the first line that has one of `headings`, and it shows the delimiter.

    With no `headings` it is the first line, and its commonest delimiter counts.
    """
    csv.field_size_limit(MAX_ROW_BYTES)
    top = list(islice(lines, HEADER_LINES))
    if not top:
        return _CsvTable([], ",", iter(()))
    for index, (_, line) in enumerate(top):
        for delimiter in DELIMITERS if headings else max(DELIMITERS, key=line.count):
            cells = next(csv.reader([line], delimiter=delimiter), [])
            if any(column_name(cell) in headings if headings else cell.strip() for cell in cells):
                spaced = f"{delimiter} " in line
                records = _records(path, chain(top[index:], lines), index, delimiter, spaced)
                return _CsvTable(next(records)[1], delimiter, records)
    raise UserError(f"{path}: no header with any of the columns {', '.join(headings)}. {hint}")


def _problem_rows(path: Path, table: _CsvTable, golds: Sequence[str], mark: str) -> list[SourceRow]:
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
                    if len(cells) < len(named) and not _is_whole(line):
                        raise _cut_short(path, number, cause)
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
