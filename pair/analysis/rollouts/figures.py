"""The figures of a set of rollouts. docs/audit.md defines each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pair.core.settings import UNTRAINED
from pair.core.storage.tables import read_table
from pair.core.storage.trees import read_tree

GROUP_SIZE = 16
# The figures for a group size need this share of the groups to be at least that large.
LEAST_COVERED = 0.95
REWARD, LENGTH, WEIGHT = pl.col("reward"), pl.col("length"), pl.col("weight")


@dataclass(frozen=True)
class Rollouts:
    table: pl.DataFrame
    """A table of rollouts, with the columns `group`, `length` and `reward` (null if ungraded).

    It may also have `correct`, and `probability`, the chance that a rollout had of being finished.
    """
    source: str
    unit: str = "tokens"
    notes: list[str] = field(default_factory=list)
    is_sum: bool = False
    """Whether the reward adds up several, so that a 1 need not be a right answer."""


def measure(rollouts: Rollouts, group_size: int = GROUP_SIZE) -> dict[str, Any]:
    """A figure that the rollouts cannot give is None, and one of the `notes` says why."""
    table, notes = rollouts.table, list(rollouts.notes)
    chance = pl.col("probability").fill_null(1) if "probability" in table.columns else pl.lit(1.0)
    table = table.with_columns(LENGTH.cast(pl.Float64), weight=1 / chance)
    graded = table.drop_nulls("reward")
    is_thinned = bool((table["weight"] > 1).any())
    if is_thinned:
        notes.append(
            "Some rollouts were finished only by chance, so each graded one counts 1/probability "
            "times in the accuracy, the mean reward, the prompts' share and the lengths."
        )
    elif ungraded := table.height - graded.height:
        notes.append(
            f"{ungraded:,} rollouts have no reward. Their {rollouts.unit} count as spent, but the "
            "other figures cover only the graded ones, which may not be typical."
        )
    figures = {
        "source": rollouts.source,
        "rollouts": table.height,
        "graded": graded.height,
        "groups": table["group"].n_unique(),
        "group_size": group_size,
        "accuracy": _accuracy(graded, rollouts.is_sum, notes),
        "mean_reward": _mean(graded, REWARD),
        "length_unit": rollouts.unit,
        "total_length": round(table["length"].sum()),
        "mean_length": _mean(graded, LENGTH),
    }
    logged = _logged_groups(table, is_thinned, notes)
    resized = dict.fromkeys(("mixed_groups", "flat_share_at_group_size"))
    spread = dict.fromkeys(("prompt_share", "length_spread"))
    if graded["group"].is_duplicated().any():
        spread = {
            "prompt_share": _prompt_share(graded, is_thinned, notes),
            "length_spread": _length_spread(graded),
        }
        if is_thinned:
            notes.append(
                f"Whole groups were not finished, so the log cannot tell how many groups of "
                f"{group_size} would be mixed."
            )
        else:
            resized |= _resized_groups(graded, group_size, notes)
    else:
        notes.append(
            "No prompt has two graded rollouts in one step, so the log cannot tell how often "
            "groups are mixed, the prompts' share of the variance, or the spread of lengths."
        )
    return figures | resized | spread | logged | {"notes": notes}


def _mean(graded: pl.DataFrame, value: pl.Expr) -> float | None:
    if graded.is_empty():
        return None
    return graded.select((value * WEIGHT).sum() / WEIGHT.sum()).item()


def _accuracy(graded: pl.DataFrame, is_sum: bool, notes: list[str]) -> float | None:
    if "correct" in graded.columns:
        return _mean(graded, pl.col("correct").cast(pl.Float64))
    if not is_sum and any(graded["reward"].is_in([wrong, 1.0]).all() for wrong in (0.0, -1.0)):
        return _mean(graded, (REWARD == 1).cast(pl.Float64))
    notes.append(
        "The reward is not a single 1 for right and 0 or -1 for wrong, so the log cannot tell "
        "the accuracy. If one column holds such a reward, name it with --reward."
    )
    return None


def _logged_groups(table: pl.DataFrame, is_thinned: bool, notes: list[str]) -> dict[str, Any]:
    """Count the logged groups with equal rewards.

    A lone rollout does not count as a group, since its baseline comes from elsewhere.
    """
    groups = table.group_by("group", maintain_order=True).agg(
        LENGTH.sum(), size=pl.len(), low=REWARD.min(), high=REWARD.max()
    )
    compared = groups.filter(pl.col("size") > 1)
    if is_thinned and compared.height:
        # TRL's log leaves out unfinished rollouts, so there a lone one is what is left of a group.
        compared = groups
    if compared.is_empty() or table["reward"].is_null().all():
        return dict.fromkeys(("logged_group_size", "flat_groups", "flat_length", "flat_share"))
    if lone := groups.height - compared.height:
        notes.append(f"{lone:,} prompts have one rollout, and are not counted as flat groups.")
    flat = compared.filter(pl.col("low").eq_missing(pl.col("high")))
    total = groups["length"].sum()
    return {
        "logged_group_size": compared["size"].mean(),
        "flat_groups": flat.height,
        "flat_length": round(flat["length"].sum()),
        "flat_share": float(flat["length"].sum()) / float(total) if total else None,
    }


def _resized_groups(graded: pl.DataFrame, size: int, notes: list[str]) -> dict[str, Any]:
    """The mean over every subset of `size` rollouts of a group, which is unbiased as pass@k is."""
    graded = graded.with_columns(logged=pl.len().over("group"))
    large = graded.filter(pl.col("logged") >= size)
    used, groups = large["group"].n_unique(), graded["group"].n_unique()
    if not used:
        most = graded.select(pl.col("logged").max()).item()
        notes.append(
            f"No prompt has more than {most} graded rollouts in one step, so the log cannot tell "
            f"how many groups of {size} would be mixed. Try --group-size {most}."
        )
        return {}
    if used < LEAST_COVERED * groups:
        least = graded.select(pl.col("logged").min()).item()
        notes.append(
            f"Only {used:,} of {groups:,} groups have {size} graded rollouts, and a method may "
            f"have chosen them, so the log cannot tell how many groups of {size} would be mixed."
            + f" Try --group-size {least}."
            * (least > 1)
        )
        return {}
    if used < groups:
        notes.append(
            f"The figures for groups of {size} leave out {groups - used:,} smaller groups."
        )
    alike = large.group_by("group", "reward", maintain_order=True).agg(
        LENGTH.sum(), pl.col("logged").first(), count=pl.len()
    )
    count, logged = (alike[name].to_numpy().astype(float) for name in ("count", "logged"))
    # The chance that the others in a rollout's subset all share its reward.
    flat = np.ones(alike.height)
    for drawn in range(1, size):
        flat *= np.maximum(count - drawn, 0) / (logged - drawn)
    length = alike["length"].to_numpy() / logged
    return {
        "mixed_groups": float((1 - flat) @ (count / logged) / used),
        "flat_share_at_group_size": float(flat @ length / length.sum()) if length.any() else None,
    }


def _pair_sums(graded: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Weighted sums for each group, over its rollouts and over its ordered pairs.

    `pairs` is the pairs' total weight, and `differences` is half their weighted squared
    differences. Rollouts are finished independently, so a pair's weight is the product of its two
    weights.
    """
    weight, first, second = pl.col("weight"), pl.col("first"), pl.col("second")
    return (
        graded.with_columns(first=WEIGHT * value, second=WEIGHT * value**2, squares=WEIGHT**2)
        .group_by("group", maintain_order=True)
        .agg(pl.col("weight", "first", "second", "squares").sum(), size=pl.len())
        .with_columns(
            pairs=weight**2 - pl.col("squares"),
            differences=(weight * second - first**2).clip(lower_bound=0),
        )
    )


def _prompt_share(graded: pl.DataFrame, is_thinned: bool, notes: list[str]) -> float | None:
    """The share of reward variance due to prompts: 1 − variance within groups / across groups.

    Using the variance of the group means would count sampling noise as a difference between
    prompts.
    """
    if not is_thinned:
        graded = graded.filter(pl.len().over("group") > 1)
    if graded["reward"].n_unique() < 2 or graded["group"].n_unique() < 2:
        notes.append("The prompts' share of the variance needs two groups, and rewards that vary.")
        return None
    sums = _pair_sums(graded, REWARD - REWARD.mean())
    weight, first, second, pairs, differences = (
        sums[name].to_numpy() for name in ("weight", "first", "second", "pairs", "differences")
    )
    # Every prompt counts alike. Thinned groups all began at one size, which the weights restore.
    per_rollout, per_pair = (1.0, 1.0) if is_thinned else (1 / weight, 1 / pairs)
    within = (differences * per_pair).sum() / (pairs * per_pair).sum()
    weight, first, second = weight * per_rollout, first * per_rollout, second * per_rollout
    across = weight.sum() * second.sum() - first.sum() ** 2 - (weight * second - first**2).sum()
    across /= weight.sum() ** 2 - (weight**2).sum()
    return float(max(0, 1 - within / across))


def _length_spread(graded: pl.DataFrame) -> float | None:
    groups = _pair_sums(graded, LENGTH).filter(pl.col("size") > 1, pl.col("first") > 0)
    deviation = (pl.col("differences") / pl.col("pairs")).sqrt()
    return groups.select((deviation * WEIGHT / pl.col("first")).mean()).item()


def starting_figures(inputs: Mapping[str, Path]) -> dict[str, Any]:
    """The figures of a study's starting model. `inputs` are its report's."""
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
    groups = read_tree(folder / "groups.safetensors")
    prompts, size = groups["reward_PR"].shape
    table = {
        "group": np.arange(prompts).repeat(size),
        "reward": groups["reward_PR"].ravel().astype(float),
        "correct": groups["correct_PR"].ravel(),
        "length": (groups["prefix_tokens_PR"] + groups["suffix_tokens_PR"]).ravel(),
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
