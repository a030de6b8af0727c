"""A response with tool calls is one list of tokens, and a token's sign is its mask.

The id of a token that the model did not write is stored complemented, as `~id`. The mask thus
survives every slice, copy and checkpoint, and code that overlooks it fails on a negative id.
The axis T always counts only the tokens that the model wrote.
"""

from collections.abc import Sequence

import numpy as np


def as_observed(tokens: Sequence[int]) -> list[int]:
    return [~token for token in tokens]


def has_observations(response: Sequence[int]) -> bool:
    return min(response, default=0) < 0


def token_ids(response: Sequence[int]) -> Sequence[int]:
    """All that the model reads."""
    return [max(token, ~token) for token in response] if has_observations(response) else response


def written(response: Sequence[int]) -> Sequence[int]:
    """The tokens that the model wrote."""
    return [token for token in response if token >= 0] if has_observations(response) else response


def written_places(response: Sequence[int]) -> np.ndarray:
    return np.flatnonzero(np.asarray(response) >= 0)


def last_turn(response: Sequence[int]) -> int:
    """The place after the last observation."""
    if not has_observations(response):
        return 0
    return next(end for end in range(len(response), 0, -1) if response[end - 1] < 0)
