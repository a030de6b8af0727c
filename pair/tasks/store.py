"""The stored form of a tokenised problem set. Code tests are read only when they are used."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pair.core.problems import Problem, Prompt
from pair.core.storage.documents import FORMAT_VERSION, check_version, in_present_format, replacing
from pair.core.storage.integrity import check_parquet, reading
from pair.tasks.deferred import Deferred, DeferredProblem

FILE_NAME = "problems.parquet"
TEXTS = ("id", "prompt", "gold", "kind", "system", "prefill")
# Stored as JSON text, since their shape differs from row to row.
NESTED = ("turns", "tools", "columns")
SCHEMA = pa.schema(
    [
        *((name, pa.large_string()) for name in (*TEXTS, *NESTED)),
        ("templated", pa.bool_()),
        ("features", pa.list_(pa.float64())),
        ("tokens", pa.list_(pa.int32())),
    ],
    metadata={"format_version": str(FORMAT_VERSION)},
)
# A code problem leaves these on disk.
DEFERRED = ("gold", "columns")
# Reading one problem's tests reads those of its whole row group, so groups are kept small.
GROUP_CHARACTERS = 2**20


@dataclass(frozen=True)
class _StoredCell(Deferred):
    path: Path
    column: str
    group: int
    row: int
    metadata: pq.FileMetaData = field(compare=False, repr=False)

    def read(self) -> Any:
        with (
            reading(self.path),
            pq.ParquetFile(self.path, metadata=self.metadata, pre_buffer=False) as file,
        ):
            cells = file.read_row_group(self.group, [self.column], use_threads=False)[0]
        # Arrow would keep the pages that it has freed, which are as large as the suite.
        pa.default_memory_pool().release_unused()
        text = cells[self.row].as_py()
        del cells
        pa.default_memory_pool().release_unused()
        return json.loads(text or "{}") if self.column in NESTED else text


def save_prompts(folder: Path, prompts: Sequence[Prompt]) -> None:
    # A dictionary and statistics would each keep further copies of a large suite.
    with (
        replacing(folder / FILE_NAME) as scratch,
        pq.ParquetWriter(scratch, SCHEMA, use_dictionary=False, write_statistics=False) as writer,
    ):
        group: list[dict[str, Any]] = []
        size = 0
        for prompt in prompts:
            row = {name: getattr(prompt.problem, name) for name in TEXTS}
            row |= {name: _as_json(getattr(prompt.problem, name)) for name in NESTED}
            row_size = sum(len(text or "") for text in row.values())
            if group and size + row_size > GROUP_CHARACTERS:
                writer.write_table(pa.Table.from_pylist(group, SCHEMA))
                group, size = [], 0
            row |= {"templated": prompt.problem.templated, "features": prompt.problem.features}
            group.append(row | {"tokens": prompt.tokens})
            size += row_size
        if group:
            writer.write_table(pa.Table.from_pylist(group, SCHEMA))


def load_prompts(folder: Path) -> list[Prompt]:
    prompts, path = [], (folder / FILE_NAME).absolute()
    with _opened(folder) as file:
        names, metadata, version = file.schema_arrow.names, file.metadata, _version(file)
        deferred = [name for name in names if name in DEFERRED]
        for group in range(file.num_row_groups):
            read = partial(file.read_row_group, group, use_threads=False)
            is_code = set(read(["kind"])[0].to_pylist()) == {"code"}
            rows = read([name for name in names if not (is_code and name in deferred)]).to_pylist()
            for number, row in enumerate(rows):
                row = in_present_format(row, version, path)
                stored = {
                    name: _StoredCell(path, name, group, number, metadata)
                    for name in deferred
                    if row["kind"] == "code"
                }
                tokens, features = row.pop("tokens"), row.pop("features")
                nested = {
                    name: json.loads(text) for name in NESTED if (text := row.pop(name, None))
                }
                nested |= {name: tuple(each) for name, each in nested.items() if name != "columns"}
                values = row | nested | stored | {"features": tuple(features)}
                problem = (DeferredProblem if stored else Problem)(**values)
                prompts.append(Prompt(problem, tuple(tokens)))
    return prompts


def load_texts(folder: Path) -> dict[str, str]:
    """Each prompt by its id, with no gold read."""
    with _opened(folder) as file:
        columns = file.read(["id", "prompt"], use_threads=False).to_pydict()
    return dict(zip(columns["id"], columns["prompt"], strict=True))


def problem_kinds(folder: Path) -> set[str]:
    with _opened(folder) as file:
        return set(file.read(["kind"], use_threads=False)["kind"].to_pylist())


def same_problems(first: Path, second: Path) -> bool:
    """Whether two stored sets hold the same problems and tokens, in whatever format version."""
    with _opened(first) as one, _opened(second) as other:
        shared = [name for name in one.schema_arrow.names if name in other.schema_arrow.names]

        def rows(file: pq.ParquetFile) -> Iterator[dict[str, Any]]:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, shared, use_threads=False).to_pylist()

        return all(left == right for left, right in zip_longest(rows(one), rows(other)))


def _version(file: pq.ParquetFile) -> int:
    return int(file.metadata.metadata[b"format_version"])


def _as_json(value: object) -> str | None:
    return json.dumps(value, default=str) if value else None


@contextmanager
def _opened(folder: Path) -> Iterator[pq.ParquetFile]:
    path = folder / FILE_NAME
    check_parquet(path)
    with reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
        check_version(_version(file), path)
        yield file
