"""Brings what an earlier release stored to the present format, as it is read.

The stored files never change, since manifests hold their hashes. No other code knows an earlier
format.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pair.core.storage.migrations import jobs, results

Migration = Callable[[Any, Path], Any]
"""Takes a file's content in one format and the file's path, and gives the content in the next."""

# By the format that they start from, and a pattern for the file's path.
_MIGRATIONS: dict[int, dict[str, Migration]] = {
    1: {
        "job.json": jobs.job_from_1,
        "*manifest.json": jobs.manifest_from_1,
        "checkpoints.json": results.run_record_from_1,
        "search.json": results.search_from_1,
        "problems.parquet": results.problem_from_1,
        "responses.parquet": results.responses_from_1,
        "resume/step-*-responses-*": results.responses_from_1,
        "groups.safetensors": results.frozen_groups_from_1,
        "audit.json": results.audit_from_1,
        "selection.csv": results.selection_from_1,
        "verdict.json": results.verdict_from_1,
    },
    2: {
        "job.json": jobs.job_from_2,
        "*manifest.json": jobs.manifest_from_2,
        "search.json": results.search_from_2,
        "tallies.safetensors": jobs.tallies_from_2,
        "heads.safetensors": results.ledger_from_2,
        "resume/round-*.safetensors": results.sampler_from_2,
        "resume/step-*/state.safetensors": results.sampler_from_2,
        "problems.parquet": results.problem_from_2,
        "grades.parquet": results.grades_from_2,
        "audit.json": results.audit_from_2,
        "selection.csv": results.selection_from_2,
        "verdict.json": results.verdict_from_2,
    },
}


def migrated(content: Any, path: Path, version: int) -> Any:
    for start, migrations in _MIGRATIONS.items():
        for pattern, migration in migrations.items() if start >= version else ():
            if path.match(pattern):
                content = migration(content, path)
    return content
