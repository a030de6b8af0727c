"""Finds which columns of TRL's log are rewards.

TRL writes a column for each reward function, and then whatever those passed to `log_extra`, with
nothing to tell the two apart. But only the rewards explain the logged advantages.

Axes: R the rollouts of a group, C columns.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from pathlib import Path

import numpy as np

from pair.analysis.rollouts.cells import Row, log_rows
from pair.errors import UserError, require

# `PairTrainer` adds these after the others. Its advantages are each method's own.
WEIGHTED_REWARD = "weighted_reward"
PAIR_COLUMNS = ("tokens", "probability", WEIGHTED_REWARD)
_TRL_COLUMNS = ("step", "prompt", "completion", "advantage")


def reward_columns(files: Sequence[Path], first: Row) -> list[str]:
    """The columns whose sum is the reward. `first` is the log's first row."""
    own = [name for name in first if name not in (*_TRL_COLUMNS, *PAIR_COLUMNS)]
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
