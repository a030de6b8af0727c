"""Parquet tables that carry a format version."""

from pathlib import Path

import polars as pl

from pair.core.storage.documents import FORMAT_VERSION, in_present_format, replacing
from pair.core.storage.integrity import check_parquet, reading


def write_table(path: Path, table: pl.DataFrame) -> None:
    with replacing(path) as scratch:
        table.write_parquet(scratch, metadata={"format_version": str(FORMAT_VERSION)})


def read_table(path: Path) -> pl.DataFrame:
    check_parquet(path)
    with reading(path, pl.exceptions.PolarsError):
        version = int(pl.read_parquet_metadata(path)["format_version"])
        return in_present_format(pl.read_parquet(path, glob=False), version, path)
