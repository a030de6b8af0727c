"""The figures of a study's starting model, for its report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pair.analysis.audit.selection import Population
from pair.analysis.rollouts.figures import Rollouts, measure
from pair.core.settings import UNTRAINED
from pair.core.storage.tables import read_table
from pair.core.storage.trees import read_tree


def starting_figures(inputs: Mapping[str, Path]) -> dict[str, Any]:
    """`inputs` are the report's."""
    if "freeze" in inputs:
        return measure(_audited(inputs["freeze"]))
    # Seeds that share an evaluation must not count it twice.
    graded = {folder: None for name, folder in inputs.items() if f"grade:{UNTRAINED}:" in name}
    if graded:
        return measure(_evaluated([*graded]))
    note = "The study has no finished audit or evaluation of its starting model."
    unknown = dict.fromkeys(("source", "accuracy", "mixed_groups", "prompt_share", "length_spread"))
    return unknown | {"notes": [note]}


def _audited(folder: Path) -> Rollouts:
    groups = Population(**read_tree(folder / "groups.safetensors"))
    prompts, size = groups.reward_PR.shape
    table = {
        "group": np.arange(prompts).repeat(size),
        "reward": groups.reward_PR.ravel().astype(float),
        "correct": groups.correct_PR.ravel(),
        "length": (groups.prefix_tokens_PR + groups.suffix_tokens_PR).ravel(),
    }
    note = "These are the audit's frozen rollouts of the untrained model."
    return Rollouts(pl.DataFrame(table), "audit", notes=[note])


def _evaluated(folders: list[Path]) -> Rollouts:
    table = pl.concat(
        read_table(folder / "grades.parquet").select(
            "benchmark", "id", "reward", length="tokens", correct=pl.col("status") == "correct"
        )
        for folder in folders
    )
    note = (
        "These are the untrained model's graded responses on the benchmarks, pooled over seeds. "
        "Training has other problems, and may sample differently."
    )
    table = table.with_columns(group=pl.struct("benchmark", "id").rank("dense"))
    return Rollouts(table, "evaluation", notes=[note])
