"""Brings what an earlier release stored to the present format, as it is read.

The stored files never change, since manifests hold their hashes. No other module knows an earlier
format.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pair.core.storage import job_migrations

Migration = Callable[[Any, Path], Any]
"""Takes a file's content in one format and the file's path, and gives the content in the next."""

_MIGRATIONS: dict[tuple[str, int], Migration] = {
    ("job.json", 1): job_migrations.job_from_1,
    ("job.json", 2): job_migrations.job_from_2,
    ("manifest.json", 1): job_migrations.manifest_from_1,
    ("manifest.json", 2): job_migrations.manifest_from_2,
    (".manifest.json", 1): job_migrations.manifest_from_1,
    (".manifest.json", 2): job_migrations.manifest_from_2,
    ("tallies.safetensors", 2): job_migrations.tallies_from_2,
}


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
