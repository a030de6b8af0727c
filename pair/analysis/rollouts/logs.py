"""Finds a log of rollouts, detects which trainer wrote it, and reads it."""

import heapq
import math
import random
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pair.analysis.rollouts.cells import NEEDS_COLUMNS, Row, log_rows, number_in
from pair.analysis.rollouts.figures import Rollouts
from pair.analysis.rollouts.trl_rewards import WEIGHTED_REWARD, reward_columns
from pair.core.storage.lines import read_lines
from pair.core.storage.tables import read_table
from pair.errors import UserError, require
from pair.tasks.rows import column_name

RUN_TABLE, RUN_RESPONSES = "rollouts.parquet", "responses.jsonl"


@dataclass(frozen=True)
class Layout:
    source: str
    marks: tuple[str, ...]
    """The columns that identify this layout."""
    prompt: str
    response: str
    reward: str | None
    """None where each reward function has a column."""


RUN = Layout("run", ("step", "group", "id", "finished", "tokens"), "prompt", "response", "reward")
TABLE = Layout("table", ("problem", "tokens"), "problem", "response", "reward")
TRL = Layout("trl", ("step", "prompt", "completion", "advantage"), "prompt", "completion", None)
VERL = Layout("verl", ("input", "output", "score"), "input", "output", "score")


@dataclass(frozen=True)
class Log:
    files: list[Path]
    layout: Layout
    columns: list[str]
    rewards: dict[str, float]
    """The columns that add up to the reward, with their weights."""


def open_log(path: Path, rewards: Mapping[str, float]) -> Log:
    files = _files(path)
    first = next((row for file in files for _, row in log_rows(file)), None)
    if first is None:
        raise UserError(f"{path} holds no rollouts")
    layout = next((each for each in (RUN, TRL, VERL, TABLE) if {*each.marks} <= {*first}), None)
    if layout is None:
        raise UserError(f"{files[0]} has the columns {[*first][:20]}. {NEEDS_COLUMNS}")
    rewards = {column_name(name): weight for name, weight in rewards.items()} or dict.fromkeys(
        [layout.reward] if layout.reward else reward_columns(files, first), 1.0
    )
    require(bool(rewards), f"{files[0]} has no column of rewards")
    for name in rewards:
        require(name in first, f"{files[0]} has no column {name!r}. Name the reward with --reward")
    require(layout != RUN or rewards == {"reward": 1}, "a run has one reward: leave out --reward")
    return Log(files, layout, [*first], rewards)


def _files(path: Path) -> list[Path]:
    require(path.exists(), f"{path} does not exist")
    if not path.is_dir():
        return [path]
    if (path / RUN_TABLE).exists():
        return [path / RUN_TABLE]
    require(
        not is_unfinished_run(path),
        f"{path} is a run that has not finished, so it has no figures yet. --show N prints its "
        "responses",
    )
    for pattern in ("completions/completions_*.parquet", "completions_*.parquet", "[0-9]*.jsonl"):
        if files := sorted(path.glob(pattern), key=lambda file: (len(file.name), file.name)):
            return files
    raise UserError(
        f"{path} holds no {RUN_TABLE}, no completions of TRL (set log_completions=True) and no "
        "dump of verl (set trainer.rollout_data_dir)"
    )


def is_unfinished_run(path: Path) -> bool:
    return (path / RUN_RESPONSES).exists() and not (path / RUN_TABLE).exists()


def read_rollouts(log: Log) -> Rollouts:
    if log.layout == RUN:
        return _read_run(log.files[0])
    layout, notes = log.layout, []
    has_tokens = "tokens" in log.columns
    if not has_tokens:
        notes.append("The log has no token counts, so a response's length is its characters.")
    if len(log.rewards) > 1:
        terms = " + ".join(f"{weight:g} × {name}" for name, weight in log.rewards.items())
        notes.append(f"The reward is taken as {terms}. --reward NAME=WEIGHT changes that.")
    tables: list[pl.DataFrame] = []
    previous = None
    cut: list[Path] = []
    for file in log.files:
        table, content = _read_file(log, file, has_tokens, cut)
        # TRL logs its latest batch again at every step that reuses it.
        if layout != TRL or content != previous:
            tables.append(table)
        previous = content
    notes += [f"{file.name} ends in the middle of a row, which is left out." for file in cut]
    if repeats := len(log.files) - len(tables):
        notes.append(f"{repeats:,} files repeat the batch before them, and are left out.")
    table = pl.concat(tables).fill_nan(None)
    if layout == TRL:
        notes.append("TRL stores only the latest batch at each logging step; totals cover those.")
        if (table["probability"] < 1).any():
            notes.append("The log lacks unfinished rollouts, so their tokens are not counted.")
    if table["correct"].null_count():
        table = table.drop("correct")
    is_sum = len(log.rewards) > 1 or WEIGHTED_REWARD in log.rewards
    return Rollouts(table, layout.source, "tokens" if has_tokens else "characters", notes, is_sum)


def _read_run(path: Path) -> Rollouts:
    table = read_table(path).with_columns(
        pl.col("reward").cast(pl.Float64),
        group=pl.struct("step", "group").rank("dense"),
        length="tokens",
        correct=pl.col("status").cast(pl.String) == "correct",
    )
    return Rollouts(table, RUN.source)


def _read_file(log: Log, file: Path, has_tokens: bool, cut: list[Path]) -> tuple[pl.DataFrame, int]:
    """Its rollouts, and a hash of their texts. Only numbers are kept."""
    layout, content, is_table = log.layout, 0, log.layout == TABLE
    reads_text = layout == TRL or not has_tokens
    needed = {layout.prompt, *log.rewards, *["tokens"] * has_tokens}
    needed |= {layout.response} if reads_text else set()
    # verl's scorers report `acc` beside a shaped score.
    has_accuracy = layout == VERL and "acc" in log.columns and [*log.rewards] == [VERL.reward]
    # Without `tokens`, it is a column that a reward function logged, and may mean anything.
    has_chances = layout != TRL or has_tokens
    group, numbers, name = array("q"), array("d"), file.name
    for number, row in log_rows(file, {*needed, "step", "probability", "acc"}, cut):
        try:
            if not needed <= row.keys():
                raise UserError(f"it has no {min(needed - row.keys())!r}")
            if (prompt := row[layout.prompt]) is None or (is_table and prompt == ""):
                raise UserError(f"its {layout.prompt!r} is empty")
            if is_table and prompt in ("Total", "TOTAL", "total"):
                raise UserError("it is a row of totals, and no rollout; remove it")
            text = _text(row[layout.response]) if reads_text else ""
            length = number_in(row, "tokens") if has_tokens else len(text)
            if math.isnan(length):
                raise UserError("its 'tokens' is empty")
            correct = number_in(row, "acc") if has_accuracy else math.nan
            chance = number_in(row, "probability") if has_chances else math.nan
            numbers.extend((_reward(log.rewards, row), length, chance, correct))
        except UserError as error:
            raise UserError(f"{file}, row {number}: {error}") from error
        prompt = str(prompt)
        group.append(hash((name, str(row.get("step")), prompt)))
        content = hash((content, prompt, text))
    columns = np.array(numbers).reshape(-1, 4).T
    table = dict(zip(("reward", "length", "probability", "correct"), columns, strict=True))
    return pl.DataFrame(table | {"group": np.array(group)}), content


def _reward(weights: Mapping[str, float], row: Row) -> float:
    """As in TRL, a reward function that does not apply to a row adds nothing."""
    terms = [weight * number_in(row, name) for name, weight in weights.items()]
    known = [term for term in terms if not math.isnan(term)]
    return math.fsum(known) if known else math.nan


def _text(value: Any) -> str:
    """Plain text, or all that a list of chat messages says."""
    if isinstance(value, dict):
        value = [part for key, part in value.items() if key not in ("role", "type")]
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    return "" if value is None else str(value)


def sample_responses(path: Path, rewards: Mapping[str, float], count: int) -> list[Row]:
    """A random sample in the log's order, which is the same on every call."""
    draw = random.Random(0)
    responses = enumerate(_responses(path, rewards))
    return [row for _, row in sorted(heapq.nsmallest(count, responses, lambda _: draw.random()))]


def _responses(path: Path, rewards: Mapping[str, float]) -> Iterator[Row]:
    if is_unfinished_run(path):
        files, layout, rewards = [path / RUN_RESPONSES], RUN, {"reward": 1}
    else:
        log = open_log(path, rewards)
        files, layout, rewards = log.files, log.layout, log.rewards
        if layout == RUN:
            files = [file for file in [files[0].with_name(RUN_RESPONSES)] if file.exists()]
    for file in files:
        # A run that is training, or was killed, may have written half of its last line.
        for row in read_lines(file) if layout == RUN else (row for _, row in log_rows(file)):
            if layout.response in row:
                reward = _reward(rewards, row)
                yield {
                    "step": row.get("step"),
                    "reward": None if math.isnan(reward) else reward,
                    "prompt": _text(row.get(layout.prompt)),
                    "response": _text(row[layout.response]),
                }
