"""The migrations of the files that jobs write.

polars is imported late, since planning a study reads only documents.
"""

from pathlib import Path
from typing import Any

from pair.core.storage.migrations.jobs import whole_settings


def run_record_from_1(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """It counted FLOPs from the engine's work, and did not measure the machine's other load."""
    checkpoints = [
        each | {"ledger": each["ledger"] | {"contended_seconds": 0.0}}
        for each in record["checkpoints"]
    ]
    return record | {"flops_from": "engine", "checkpoints": checkpoints}


def search_from_1(search: dict[str, Any], path: Path) -> dict[str, Any]:
    """It called the mean reward accuracy. It recorded no ties, but its means show exact ones."""
    means = {each["learning_rate"]: each["accuracy"] for each in search["trials"]}
    best = means.pop(search["learning_rate"])
    return search | {
        "tied": [rate for rate, mean in means.items() if mean == best],
        "trials": [
            each | {"mean_reward": each["accuracy"], "collapsed": None} for each in search["trials"]
        ],
    }


def search_from_2(search: dict[str, Any], path: Path) -> dict[str, Any]:
    """It had one round."""
    return search | {"next_trials": []}


def responses_from_1(table: Any, path: Path) -> Any:
    import polars as pl

    return table.with_columns(
        after_thought=pl.lit(None, pl.String), token_ids=pl.lit(None, pl.List(pl.Int32))
    )


def problem_from_1(row: dict[str, Any], path: Path) -> dict[str, Any]:
    return row | dict.fromkeys(("turns", "tools", "columns"))


def problem_from_2(row: dict[str, Any], path: Path) -> dict[str, Any]:
    return row | {"prefill": "", "templated": None}


def grades_from_2(table: Any, path: Path) -> Any:
    """Except for a program, `timeout` meant that the grader had given up by the wall clock."""
    import polars as pl

    gave_up = (pl.col("status") == "timeout") & (pl.col("kind") != "code")
    return table.with_columns(status=pl.when(gave_up).then(pl.lit("error")).otherwise("status"))


def frozen_groups_from_1(groups: dict[str, Any], path: Path) -> dict[str, Any]:
    return groups | {"correct_PR": groups["reward_PR"] == 1}


def audit_from_1(audit: dict[str, Any], path: Path) -> dict[str, Any]:
    checkpoints = [each | {"mean_reward": each["accuracy"]} for each in audit["checkpoints"]]
    return audit | {"checkpoints": checkpoints}


def audit_from_2(audit: dict[str, Any], path: Path) -> dict[str, Any]:
    """It named an arm to use, which training did not bear out."""
    for checkpoint in audit["checkpoints"]:
        del checkpoint["advice"]
    arms = {name: whole_settings(arm["method"], arm) for name, arm in audit["arms"].items()}
    return audit | {"arms": arms}


def selection_from_1(table: Any, path: Path) -> Any:
    counts = ("effective_pairs", "finished_rollouts", "finished_pairs", "suffix_tokens")
    return _with_unmeasured(table, "cosine_error", *counts, "seconds")


def selection_from_2(table: Any, path: Path) -> Any:
    return _with_unmeasured(table, "pair_ratio_low", "pair_ratio_high")


def _with_unmeasured(table: Any, *columns: str) -> Any:
    import polars as pl

    return table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in columns)


def verdict_from_1(verdict: dict[str, Any], path: Path) -> dict[str, Any]:
    return {"arms": {}, "flags": [], "code_notes": []} | verdict


def verdict_from_2(verdict: dict[str, Any], path: Path) -> dict[str, Any]:
    return verdict | {"recommendation": " ".join(verdict["sentences"]), "next_config": None}


def ledger_from_2(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """A ledger is read to be continued, so its count will be mixed. Format 2 left attention out.
    Format 1 lacks the flag, and counted FLOPs from the engine's work."""
    is_mixed = stored.pop("has_engine_flops", True)
    return stored | {"flops_from": "both" if is_mixed else "partly_attention"}


def sampler_from_2(state: dict[str, Any], path: Path) -> dict[str, Any]:
    return state | {"sampler": ledger_from_2(state["sampler"], path)}
