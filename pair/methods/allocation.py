"""Shares out a budget of rollouts among prompts."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pair.core.rollouts import Group
from pair.core.sections import (
    Share,
)
from pair.errors import require
from pair.methods.losses import GroupSettings


@dataclass
class ShareSettings(GroupSettings):
    """For methods that hand out fewer rollouts than full groups would take."""

    fraction: Share = 0.5
    """The mean number of rollouts per prompt, as a share of `group_size`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.mean_rollouts >= 2,
            f"fraction must be from 2 / group_size to 1, not {self.fraction}",
        )

    @property
    def mean_rollouts(self) -> float:
        return self.fraction * self.group_size


def greedy(
    gain: Callable[[int, int], float],
    count_P: np.ndarray,
    extra: int,
    limit: int | None = None,
    order_P: np.ndarray | None = None,
) -> np.ndarray:
    """The counts after `extra` more rollouts, each given to the prompt that gains most from it.

    `gain(prompt, present_count)` is the value of one more rollout. No count is raised above
    `limit`, and ties go to the lowest `order_P`, by default the index. The result is optimal if no
    prompt's gain rises with its count. It takes O(prompts + extra · log prompts) time.
    """
    counts = [int(count) for count in count_P]
    ranks = range(len(counts)) if order_P is None else order_P.tolist()
    heap = [
        (-gain(prompt, count), ranks[prompt], prompt)
        for prompt, count in enumerate(counts)
        if limit is None or count < limit
    ]
    heapq.heapify(heap)
    for _ in range(extra):
        if not heap:
            raise ValueError(f"{extra} more rollouts do not fit under the limit of {limit}")
        _, rank, prompt = heap[0]
        counts[prompt] += 1
        if counts[prompt] == limit:
            heapq.heappop(heap)
        else:
            heapq.heapreplace(heap, (-gain(prompt, counts[prompt]), rank, prompt))
    return np.array(counts, dtype=np.int64)


def check_bounds(low: int, group_size: int, limit: int) -> None:
    require(
        1 <= low <= group_size,
        f"min_rollouts must be from 1 to group_size ({group_size}), not {low}",
    )
    require(
        limit >= group_size,
        f"max_rollouts must be at least group_size ({group_size}), not {limit}",
    )


def successes(groups: Sequence[Group]) -> dict[str, list[bool]]:
    """Whether each rollout was correct, keyed by problem id, since a step may repeat a prompt."""
    visits: dict[str, list[bool]] = {}
    for group in groups:
        for rollout in group.rollouts:
            visits.setdefault(group.prompt.id, []).append(rollout.correct)
    return visits
