"""Asks a pairwise judge about every pair of rollouts in some groups."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import Any, SupportsFloat

import numpy as np

from pair.core.local_calls import LocalCalls
from pair.core.problems import Problem
from pair.core.retries import GradingError
from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Judge
from pair.core.settings import CONCURRENCY

Comparison = tuple[Problem, Rollout, Rollout]
Across = Callable[[Callable[[list[Any]], Sequence[Any]], list[Any]], Sequence[Any]]
"""Has each rank do some work on its share of some items, and gives every rank all the results."""


class Judging:
    def __init__(self, concurrency: int = CONCURRENCY, across: Across | None = None) -> None:
        self._calls = LocalCalls(concurrency)
        self._across: Across = across or (lambda work, items: work(items))

    def verdicts(self, judge: Judge, groups: Sequence[Group]) -> list[np.ndarray]:
        """One rank judges each pair, since a judge need not give the same verdict twice."""
        comparisons = [
            (group.prompt.problem, *pair)
            for group in groups
            for pair in permutations(group.rollouts, 2)
        ]
        verdicts = self._across(partial(self._judged, judge), comparisons)
        if fault := next((each for each in verdicts if isinstance(each, str)), None):
            error = GradingError(fault)
            error.is_on_every_rank = True
            raise error
        tables, start = [], 0
        for size in (len(group.rollouts) for group in groups):
            tables.append(verdict_RR := np.zeros((size, size)))
            verdict_RR[~np.eye(size, dtype=bool)] = verdicts[start : start + size * (size - 1)]
            start += size * (size - 1)
        return tables

    def _judged(self, judge: Judge, comparisons: list[Comparison]) -> Sequence[float | str]:
        """A failure comes back as text, so that it reaches the other ranks and all can save."""

        def about(place: int) -> tuple[Problem, str]:
            problem, first, _ = comparisons[place]
            return problem, first.text

        calls = [partial(judge, *each) for each in comparisons]
        try:
            return self._calls.make("the judge", calls, about, _checked)
        except GradingError as error:
            return [str(error)] * len(calls)


def _checked(verdict: Any) -> float | str:
    # The plain types come first, since checking a protocol takes longer than a quick judge.
    if isinstance(verdict, (float, int, SupportsFloat)) and 0 <= float(verdict) <= 1:
        return float(verdict)
    return f"the judge must return a number in [0, 1], not {verdict!r:.100}"
