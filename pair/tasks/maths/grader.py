"""Grades the boxed answer of a response against a gold answer."""

import logging
import os
from collections.abc import Sequence

from pair.tasks.maths.answers import final_answer
from pair.tasks.problem import Grade, Problem, Status
from pair.tasks.workers import Outcome, WorkerPool

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0
MAX_WORKERS = 4
FORMAT_CREDIT = 0.1


class MathGrader:
    """Reward 1 for an answer equivalent to the gold, else 0.

    A final answer says nothing of how near the reasoning came, so partial credit is for format
    alone: any boxed answer that is not correct earns `FORMAT_CREDIT`.
    """

    def __init__(self, timeout: float = TIMEOUT_SECONDS, answer_prefix: str = "Answer:") -> None:
        self._pool = WorkerPool(
            "pair.tasks.maths.equivalence",
            "is_equivalent",
            timeout=timeout,
            size=min(MAX_WORKERS, os.cpu_count() or 1),
        )

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        pairs = [
            (problem.gold, final_answer(response))
            for problem, response in zip(problems, responses, strict=True)
        ]
        # A group repeats its answers, and a slow one should cost one timeout, not one per rollout.
        unsettled = [pair for pair in dict.fromkeys(pairs) if pair[1] not in (None, pair[0])]
        checked = dict(zip(unsettled, map(status_of, self._pool.map(unsettled)), strict=True))
        return [
            grade_for(checked.get((gold, answer), "correct") if answer else "no_answer")
            for gold, answer in pairs
        ]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return final_answer(text) is not None

    def close(self) -> None:
        self._pool.close()


def status_of(outcome: Outcome) -> Status:
    if outcome.status == "done":
        return "correct" if outcome.value else "wrong"
    if outcome.status == "error":
        logger.warning("An answer could not be checked: %.200s", outcome.value)
    return outcome.status


def grade_for(status: Status) -> Grade:
    if status == "correct":
        return Grade(reward=1.0, status=status, credit=1.0)
    return Grade(reward=0.0, status=status, credit=0.0 if status == "no_answer" else FORMAT_CREDIT)
