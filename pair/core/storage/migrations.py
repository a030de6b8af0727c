"""Brings what an earlier release stored to the present format, as it is read.

The stored files never change, since manifests hold their hashes. No other module knows an earlier
format.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Migration = Callable[[Any, Path], Any]
"""Takes a file's content in one format and the file's path, and gives the content in the next."""

_MIGRATIONS: dict[tuple[str, int], Migration] = {}


def migrated(content: Any, path: Path, version: int, present: int) -> Any:
    for step in range(version, present):
        if migration := _MIGRATIONS.get((path.name, step)):
            content = migration(content, path)
    return content


def _from(version: int, *names: str) -> Callable[[Migration], Migration]:
    """Register the migration of the files with these names, from this version to the next."""

    def register(migration: Migration) -> Migration:
        _MIGRATIONS.update({(name, version): migration for name in names})
        return migration

    return register
