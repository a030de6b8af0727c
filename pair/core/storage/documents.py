"""JSON documents that carry a format version, and atomic writes."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pair.core.storage.integrity import read_json, reading
from pair.core.storage.migrations import migrated
from pair.errors import require

FORMAT_VERSION = 3
MANIFEST = "manifest.json"


def check_version(version: int, path: Path) -> None:
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
        "upgrade PAIR",
    )


def in_present_format(content: Any, version: int, path: Path) -> Any:
    check_version(version, path)
    return migrated(content, path, version)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` once it is fully written."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        # safetensors swaps in a file that only its owner can read, whatever the umask.
        scratch.touch()
        mode = scratch.stat().st_mode
        yield scratch
        if scratch.stat().st_mode != mode:
            scratch.chmod(mode)
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_document(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as scratch:
        text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
        scratch.write_text(text + "\n", encoding="utf-8")


def read_document(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if content.get("format_version") == FORMAT_VERSION:
        # Nothing can go wrong with it, so it need not be opened again to name a cause.
        return in_present_format(content, content.pop("format_version"), path)
    with reading(path):
        return in_present_format(content, content.pop("format_version"), path)
