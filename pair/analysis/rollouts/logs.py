"""Finds a log of rollouts, detects which trainer wrote it, and reads it.

Axes: R the rollouts of a group, C columns.
"""

import heapq
import math
import random
import re
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pair.analysis.dialogues import spoken
from pair.analysis.rollouts import WEIGHTED_REWARD
from pair.analysis.rollouts.figures import Rollouts
from pair.core.storage.lines import read_lines
from pair.core.storage.tables import read_table
from pair.errors import UserError, require
from pair.tasks.loading.files import CutShort
from pair.tasks.loading.files import read_table as read_rows
from pair.tasks.loading.rows import Numbered, column_name

RUN_TABLE, RUN_RESPONSES = "rollouts.parquet", "responses.jsonl"

# `PairTrainer` adds these to TRL's log, after the others. Its advantages are each method's own.
PAIR_COLUMNS = ("tokens", "probability", WEIGHTED_REWARD)

Row = dict[str, Any]

NEEDS_COLUMNS = (
    "It is no log of PAIR, TRL or verl, so it needs the columns problem, reward and tokens"
)
# Squares of larger numbers, summed over a log, could overflow.
LARGEST = 1e15
_RANGES = {"tokens": (0, LARGEST), "probability": (1 / LARGEST, 1)}
_WORDS = {"true": 1.0, "false": 0.0, "": math.nan}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,\s])\d{3}(\1\d{3})*")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


@dataclass(frozen=True)
class LogFormat:
    source: str
    marks: tuple[str, ...]
    """The columns that identify this format."""
    prompt: str
    response: str
    reward: str | None
    """None where each reward function has a column."""


RUN = LogFormat(
    "run", ("step", "group", "id", "finished", "tokens"), "prompt", "response", "reward"
)
TABLE = LogFormat("table", ("problem", "tokens"), "problem", "response", "reward")
TRL = LogFormat("trl", ("step", "prompt", "completion", "advantage"), "prompt", "completion", None)
VERL = LogFormat("verl", ("input", "output", "score"), "input", "output", "score")


@dataclass(frozen=True)
class Log:
    files: list[Path]
    format: LogFormat
    columns: list[str]
    rewards: dict[str, float]
    """The columns that add up to the reward, with their weights."""


def open_log(path: Path, rewards: Mapping[str, float]) -> Log:
    files = _files(path)
    first = next((row for file in files for _, row in log_rows(file)), None)
    if first is None:
        raise UserError(f"{path} holds no rollouts")
    form = next((each for each in (RUN, TRL, VERL, TABLE) if {*each.marks} <= {*first}), None)
    if form is None:
        raise UserError(f"{files[0]} has the columns {[*first][:20]}. {NEEDS_COLUMNS}")
    rewards = {column_name(name): weight for name, weight in rewards.items()} or dict.fromkeys(
        [form.reward] if form.reward else reward_columns(files, first), 1.0
    )
    require(bool(rewards), f"{files[0]} has no column of rewards")
    for name in rewards:
        require(name in first, f"{files[0]} has no column {name!r}. Name the reward with --reward")
    require(form != RUN or rewards == {"reward": 1}, "a run has one reward: leave out --reward")
    return Log(files, form, [*first], rewards)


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
    if log.format == RUN:
        return _read_run(log.files[0])
    form, notes = log.format, []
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
        if form != TRL or content != previous:
            tables.append(table)
        previous = content
    notes += [f"{file.name} ends in the middle of a row, which is left out." for file in cut]
    if repeats := len(log.files) - len(tables):
        notes.append(f"{repeats:,} files repeat the batch before them, and are left out.")
    table = pl.concat(tables).fill_nan(None)
    if form == TRL:
        notes.append("TRL stores only the latest batch at each logging step; totals cover those.")
        if (table["probability"] < 1).any():
            notes.append("The log lacks unfinished rollouts, so their tokens are not counted.")
    if table["correct"].null_count():
        table = table.drop("correct")
    is_sum = len(log.rewards) > 1 or WEIGHTED_REWARD in log.rewards
    return Rollouts(table, form.source, "tokens" if has_tokens else "characters", notes, is_sum)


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
    form, content, is_table = log.format, 0, log.format == TABLE
    reads_text = form == TRL or not has_tokens
    needed = {form.prompt, *log.rewards, *["tokens"] * has_tokens}
    needed |= {form.response} if reads_text else set()
    # verl's scorers report `acc` beside a shaped score.
    has_accuracy = form == VERL and "acc" in log.columns and [*log.rewards] == [VERL.reward]
    # Without `tokens`, it is a column that a reward function logged, and may mean anything.
    has_chances = form != TRL or has_tokens
    group, numbers, name = array("q"), array("d"), file.name
    for number, row in log_rows(file, {*needed, "step", "probability", "acc"}, cut):
        try:
            if not needed <= row.keys():
                raise UserError(f"it has no {min(needed - row.keys())!r}")
            if (prompt := row[form.prompt]) is None or (is_table and prompt == ""):
                raise UserError(f"its {form.prompt!r} is empty")
            if is_table and prompt in ("Total", "TOTAL", "total"):
                raise UserError("it is a row of totals, and no rollout; remove it")
            text = _text(row[form.response]) if reads_text else ""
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
        files, form, rewards = [path / RUN_RESPONSES], RUN, {"reward": 1}
    else:
        log = open_log(path, rewards)
        files, form, rewards = log.files, log.format, log.rewards
        if form == RUN:
            files = [file for file in [files[0].with_name(RUN_RESPONSES)] if file.exists()]
    for file in files:
        # A run that is training, or was killed, may have written half of its last line.
        for row in read_lines(file) if form == RUN else (row for _, row in log_rows(file)):
            if form.response in row:
                reward = _reward(rewards, row)
                dialogue = spoken(row.get("messages", ()) if form == RUN else ())
                yield {
                    "step": row.get("step"),
                    "reward": None if math.isnan(reward) else reward,
                    "prompt": _text(row.get(form.prompt)),
                    "response": "\n".join(dialogue) or _text(row[form.response]),
                }


def reward_columns(files: Sequence[Path], first: Row) -> list[str]:
    """The columns of TRL's log whose sum is the reward. `first` is the log's first row.

    TRL writes a column for each reward function, and then whatever those passed to `log_extra`,
    with nothing to tell the two apart. But only the rewards explain the logged advantages.
    """
    own = [name for name in first if name not in (*TRL.marks, *PAIR_COLUMNS)]
    names = list(takewhile(lambda name: isinstance(first[name], float | None), own))
    if len(names) < 2:
        return names
    if WEIGHTED_REWARD in first:
        return [WEIGHTED_REWARD]
    # The sums of the first column, of the first two, and so on are the candidates.
    fits_C, matters_C = np.ones(len(names), bool), np.zeros(len(names), bool)
    for value_RC, advantage_R in _groups(files, names):
        matters_C |= np.nan_to_num(value_RC).any(axis=0)
        for last in np.flatnonzero(fits_C):
            fits_C[last] = _explains(value_RC[:, : last + 1], advantage_R)
    fitting = np.flatnonzero(fits_C)
    # A column that is the same within each group changes the reward, and no advantage.
    require(
        len(fitting) > 0 and not matters_C[fitting[0] + 1 : fitting[-1] + 1].any(),
        f"{files[0]} does not show which of {', '.join(names)} are rewards, or their weights. Name "
        f"each as --reward NAME=WEIGHT, for example --reward {names[0]}=1",
    )
    return names[: fitting[0] + 1]


def _groups(files: Sequence[Path], names: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    numbers = [*names, "advantage"]
    for file in files:
        rows = (row for _, row in log_rows(file, {"step", "prompt", *numbers}))
        for _, group in groupby(rows, lambda row: (row.get("step"), row.get("prompt"))):
            try:
                table = np.array([[row.get(name) for name in numbers] for row in group], float)
            except (TypeError, ValueError, OverflowError) as error:
                raise UserError(
                    f"{file}: not all of {', '.join(names)} hold numbers. Name the rewards with "
                    "--reward"
                ) from error
            yield table[:, :-1], table[:, -1]


@np.errstate(all="ignore")
def _explains(value_RC: np.ndarray, advantage_R: np.ndarray) -> bool:
    """Whether the advantages are the centred sums, times any positive scale."""
    known_R = ~np.isnan(value_RC).all(axis=1)
    # TRL gives no advantage to a rollout to which no reward applies.
    if advantage_R[~known_R].any():
        return False
    if not known_R.any():
        return True
    reward_R, advantage_R = np.nansum(value_RC[known_R], axis=1), advantage_R[known_R]
    # TRL computes in single precision.
    rounding = 1e-6 * np.abs(reward_R).max()
    if np.ptp(reward_R) <= rounding:
        return bool(np.ptp(advantage_R) <= rounding / 1e-4)
    expected_R, found_R = ((each - each.min()) / np.ptp(each) for each in (reward_R, advantage_R))
    return bool(np.abs(expected_R - found_R).max() <= 1e-4 + 4 * rounding / np.ptp(reward_R))


def log_rows(
    path: Path, columns: Collection[str] | None = None, cut: list[Path] | None = None
) -> Numbered:
    """A trainer may be in the middle of the last row. The file is then added to `cut`."""
    try:
        yield from read_rows(path, ("problem", "prompt", "input"), NEEDS_COLUMNS, columns)
    except CutShort:
        if cut is not None:
            cut.append(path)


def number_in(row: Row, name: str) -> float:
    """NaN for an empty cell."""
    if (cell := row.get(name)) is None:
        return math.nan
    try:
        is_count = name == "tokens" and isinstance(cell, str) and not cell.isdecimal()
        value = _count(cell) if is_count else float(cell)
    except (TypeError, ValueError, OverflowError):
        value = _spelt(name, cell)
    low, high = _RANGES.get(name, (-LARGEST, LARGEST))
    if value < low or value > high:
        raise UserError(f"its {name!r} is {value:g}, which is not between {low:g} and {high:g}")
    return value


def _count(cell: str) -> float:
    """A count is whole, so three digits after a mark are thousands, unless they are `.000`."""
    if not _THOUSANDS.fullmatch(cell.strip()):
        return float(cell)
    if re.fullmatch(r"\d+\.000", cell.strip()):
        raise ValueError(cell)
    return float(re.sub(r"\D", "", cell))


def _spelt(name: str, cell: Any) -> float:
    text = str(cell).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    if _THOUSANDS.fullmatch(text.lstrip("-")):
        raise UserError(f"its {name!r} is {text!r}, which has two readings; write a plain number")
    if _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    raise UserError(f"its {name!r} is {cell!r:.40}, which is not a number")
