"""Remembers the content hashes of large input files."""

from contextlib import suppress
from pathlib import Path

from pair.core.digests import file_digest
from pair.core.storage.documents import read_document, write_document
from pair.errors import DamagedFile

LARGE_FILE_BYTES = 2**24


class FileDigests:
    """Hashes files, and remembers the large ones for as long as they are untouched."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._known: dict[str, str] = {}
        # It only saves time, so a missing or damaged store is an empty one.
        with suppress(DamagedFile):
            self._known = read_document(store).get("digests", {})

    def of(self, path: Path) -> str:
        status = path.stat()
        if status.st_size < LARGE_FILE_BYTES:
            return file_digest(path)
        stamp = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if stamp not in self._known:
            self._known[stamp] = file_digest(path)
        return self._known[stamp]

    def save(self) -> None:
        write_document(self._store, {"digests": self._known})
