"""The public functions: check the caller's input, then hand it to the array code."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pair.errors import UserError, require
from pair.estimator import advantages
from pair.estimator.design import Design, solve


def pair_advantages(rewards: ArrayLike, probabilities: ArrayLike, finished: ArrayLike) -> NDArray:
    """Advantages A for which (1/G) Σ A_i s_i is unbiased for the full group's RLOO gradient.

    Each argument has one entry for each of the G candidates, finished or not; leading axes hold
    further groups. `probabilities` are those with which `finished` was drawn, independently.
    The reward of an unfinished rollout is ignored and may be NaN or None.

    >>> pair_advantages([1, 0, None], [0.5, 0.5, 0.5], [True, True, False]).tolist()
    [2.0, -2.0, 0.0]
    """
    reward, probability, flag = _groups(
        rewards=rewards, probabilities=probabilities, finished=finished
    )
    _require_each("probabilities", probability, (probability > 0) & (probability <= 1), "in (0, 1]")
    _require_each("finished", flag, (flag == 0) | (flag == 1), "true or false")
    _require_each("rewards", reward, np.isfinite(reward) | (flag == 0), "finite where finished")
    return advantages.pair_advantages(reward, probability, flag == 1)


def continuation_probabilities(
    correct: ArrayLike, cost: ArrayLike, budget: ArrayLike, floor: float = 0.1
) -> NDArray:
    """The probability of finishing each prefix that minimises PAIR's variance surrogate.

    `correct` is the predicted chance of a right answer, `cost` the predicted suffix tokens and
    `budget` the limit on Σ cost × probability. A cost of 0 marks a rollout that has already
    ended: give its true reward as `correct`, and it gets 1. A budget too small even for `floor`
    gives `floor`. Leading axes hold further groups, with one budget for all or one for each.

    >>> continuation_probabilities([0.5, 0.5, 1], [100, 100, 0], budget=50).round(6).tolist()
    [0.25, 0.25, 1.0]
    """
    chance, tokens = _groups(correct=correct, cost=cost)
    limit, lowest = _numbers("budget", budget), _numbers("floor", floor)
    *groups, size = tokens.shape
    require(
        limit.shape in ((), tuple(groups)),
        f"budget must be one number, or one for each group; its shape is {limit.shape}",
    )
    require(lowest.ndim == 0, "floor must be one number")
    _require_each("correct", chance, (chance >= 0) & (chance <= 1), "in [0, 1]")
    _require_each("cost", tokens, np.isfinite(tokens) & (tokens >= 0), "finite and at least 0")
    _require_each("budget", limit, np.isfinite(limit) & (limit >= 0), "finite and at least 0")
    _require_each("floor", lowest, (lowest > 0) & (lowest <= 1), "in (0, 1]")
    design = Design(
        correct_PR=chance.reshape(-1, size),
        cost_PR=tokens.reshape(-1, size),
        budget_P=np.broadcast_to(limit, groups).reshape(-1),
        floor=float(lowest),
    )
    return solve(design).reshape(tokens.shape)


def _numbers(name: str, values: ArrayLike) -> NDArray:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must hold numbers, in rows of equal length") from error


def _groups(**arguments: ArrayLike) -> list[NDArray]:
    """Arrays of one shape, with at least two rollouts on the last axis."""
    arrays = {name: _numbers(name, values) for name, values in arguments.items()}
    shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    first, *others = arrays.values()
    require(all(other.shape == first.shape for other in others), f"shapes differ: {shapes}")
    require(first.ndim > 0 and first.shape[-1] >= 2, f"a group needs at least 2 rollouts: {shapes}")
    return [first, *others]


def _require_each(name: str, values: NDArray, valid: NDArray, rule: str) -> None:
    if not valid.all():
        index = np.unravel_index(valid.argmin(), valid.shape)
        place = "".join(f"[{position}]" for position in index)
        raise UserError(f"{name}{place} must be {rule}, not {values[index]}")
