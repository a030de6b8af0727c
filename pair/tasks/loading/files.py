"""Streams the rows of a table, in the format that its name gives: problems, or a log."""

import gzip
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pair.errors import UserError, first_line, require
from pair.tasks.loading.csv_files import csv_table, problem_rows
from pair.tasks.loading.json_files import EXACT, PLAIN, json_objects
from pair.tasks.loading.text_files import lines_of
from pair.tasks.rows import Numbered, SourceRow, by_column_name, column_name, make_row

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow")
CSV, ARROW = (".csv", ".tsv"), (".parquet", ".arrow")
BATCH_ROWS = 256
BATCH_BYTES = 2**24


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
            header, _, records = csv_table(path, lines_of(path, file), headings, hint)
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
            table = csv_table(path, lines_of(path, file), prompts, hint)
            yield from problem_rows(path, table, golds, decimal_mark)
        return
    require(decimal_mark != "comma", f"{path}: decimal_mark applies only to CSV and TSV files")
    for number, cells in _objects(path, None, exact=True):
        yield make_row(path, number, cells)


def _objects(path: Path, columns: Collection[str] | None, exact: bool) -> Numbered:
    """`exact` keeps JSON's numbers as they are spelt."""
    suffix = _suffix(path)
    with _opened(path) as file:
        if suffix in ARROW:
            yield from _read_arrow(path, file, suffix, columns)
        else:
            decoder = EXACT if exact else PLAIN
            yield from json_objects(path, lines_of(path, file), decoder, suffix != ".json")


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
