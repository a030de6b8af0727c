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
    # An unfinished evaluation holds its responses in parts.
    name = "responses.parquet" if path.match("resume/step-*-responses-*") else path.name
    for step in range(version, present):
        if migration := _MIGRATIONS.get((name, step)):
            content = migration(content, path)
    return content


def _from(version: int, *names: str) -> Callable[[Migration], Migration]:
    """Register the migration of the files with these names, from this version to the next."""

    def register(migration: Migration) -> Migration:
        _MIGRATIONS.update({(name, version): migration for name in names})
        return migration

    return register


# polars is imported late below, since planning a study reads only documents.


@_from(1, "checkpoints.json")
def _run_record(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """It counted FLOPs from the engine's work, and did not measure the machine's other load."""
    checkpoints = [
        each | {"ledger": each["ledger"] | {"contended_seconds": 0.0}}
        for each in record["checkpoints"]
    ]
    return record | {"flops_from": "engine", "checkpoints": checkpoints}


@_from(1, "search.json")
def _search(search: dict[str, Any], path: Path) -> dict[str, Any]:
    """It called the mean reward accuracy. It recorded no ties, but its means show exact ones."""
    means = {each["learning_rate"]: each["accuracy"] for each in search["trials"]}
    best = means.pop(search["learning_rate"])
    return search | {
        "tied": [rate for rate, mean in means.items() if mean == best],
        "trials": [
            each | {"mean_reward": each["accuracy"], "collapsed": None} for each in search["trials"]
        ],
    }


@_from(1, "responses.parquet")
def _responses(table: Any, path: Path) -> Any:
    import polars as pl

    return table.with_columns(
        after_thought=pl.lit(None, pl.String), token_ids=pl.lit(None, pl.List(pl.Int32))
    )


@_from(2, "grades.parquet")
def _grades(table: Any, path: Path) -> Any:
    """Except for a program, `timeout` meant that the grader had given up by the wall clock."""
    import polars as pl

    gave_up = (pl.col("status") == "timeout") & (pl.col("kind") != "code")
    return table.with_columns(status=pl.when(gave_up).then(pl.lit("error")).otherwise("status"))


@_from(1, "groups.safetensors")
def _frozen_groups(groups: dict[str, Any], path: Path) -> dict[str, Any]:
    return groups | {"correct_PR": groups["reward_PR"] == 1}


@_from(1, "audit.json")
def _audit_from_1(audit: dict[str, Any], path: Path) -> dict[str, Any]:
    plain = {"pair_plus": {"history": False, "candidates": 1}}
    return audit | {
        "arms": {name: plain.get(arm["method"], {}) | arm for name, arm in audit["arms"].items()},
        "checkpoints": [each | {"mean_reward": each["accuracy"]} for each in audit["checkpoints"]],
    }


@_from(2, "audit.json")
def _audit_from_2(audit: dict[str, Any], path: Path) -> dict[str, Any]:
    """It named an arm to use, which training did not bear out."""
    for checkpoint in audit["checkpoints"]:
        del checkpoint["advice"]
    return audit


@_from(1, "selection.csv")
def _selection_from_1(table: Any, path: Path) -> Any:
    counts = ("effective_pairs", "finished_rollouts", "finished_pairs", "suffix_tokens")
    return _with_unmeasured(table, "cosine_error", *counts, "seconds")


@_from(2, "selection.csv")
def _selection_from_2(table: Any, path: Path) -> Any:
    return _with_unmeasured(table, "pair_ratio_low", "pair_ratio_high")


def _with_unmeasured(table: Any, *columns: str) -> Any:
    import polars as pl

    return table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in columns)


@_from(1, "verdict.json")
def _verdict(verdict: dict[str, Any], path: Path) -> dict[str, Any]:
    return {"arms": {}, "flags": [], "code_notes": []} | verdict
