"""CSV tables with a format version.

Text is escaped so that spreadsheets never run it as a formula.
"""

from pathlib import Path

import polars as pl

from pair.core.storage.documents import FORMAT_VERSION, check_version, in_present_format, replacing
from pair.core.storage.integrity import reading
from pair.errors import DamagedFile

FORMULA_START = r"\s*[=+\-@]|[\t\r]"


def write_csv(path: Path, table: pl.DataFrame) -> None:
    # A leading apostrophe makes a spreadsheet keep a cell as text.
    as_text = pl.col(pl.String).str.replace(f"^({FORMULA_START})", "'${1}")
    with replacing(path) as scratch:
        table.with_columns(as_text, format_version=FORMAT_VERSION).write_csv(scratch)


def read_csv(path: Path, schema: pl.Schema) -> pl.DataFrame:
    """Read a table. Truncation exactly between two rows goes unnoticed; only a hash can show it."""
    with reading(path, pl.exceptions.PolarsError):
        content = path.read_bytes()
        if not content.endswith(b"\n"):
            raise DamagedFile(path, "is cut short")
        versions = pl.read_csv(content, columns=["format_version"]).to_series()
        version = max(versions, default=FORMAT_VERSION)
        check_version(version, path)
        table = pl.read_csv(content, schema_overrides=schema)
    as_written = pl.col(pl.String).str.replace(f"^'({FORMULA_START})", "${1}")
    return in_present_format(table.drop("format_version").with_columns(as_written), version, path)
