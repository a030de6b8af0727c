"""Grades with math-verify's own defaults, for scores that compare with published ones."""

import logging
from collections.abc import Callable, Sequence

from pair.core.problems import Grade, Problem
from pair.tasks.maths.answers import gold_answer, has_final_answer
from pair.tasks.maths.grader import MAX_PARSERS, grade_for, grade_of
from pair.tasks.workers import WorkerPool, usable_cores


class MathVerifyGrader:
    """It reads the whole response, thoughts included, so it does not suit training."""

    def __init__(self, timeout: float, answer_prefix: str) -> None:
        self._prefix = answer_prefix
        size = min(MAX_PARSERS, usable_cores())
        self._pool = WorkerPool(__name__, "load_checker", timeout=timeout, size=size, setup=[])

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        golds = [gold_answer(problem.gold) for problem in problems]
        outcomes = self._pool.map(list(zip(golds, responses, strict=True)))
        return [
            grade_for("no_answer")
            if (each.status, each.value) == ("done", None)
            else grade_of(each)
            for each in outcomes
        ]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return has_final_answer(text, self._prefix)

    def close(self) -> None:
        self._pool.close()


def load_checker() -> Callable[[str, str], bool | None]:
    """Runs in a worker, whose pool keeps the time. The verdict is None if no answer is found."""
    from math_verify import parse, verify

    # It warns that its own timeouts are off.
    logging.getLogger("math_verify").setLevel(logging.ERROR)

    def check(gold: str, response: str) -> bool | None:
        if not (answer := parse(response, parsing_timeout=None)):
            return None
        bare = gold.replace("\\$", "").replace("$", "")
        parsed = parse(f"${bare}$", parsing_timeout=None)
        return verify(parsed, answer, timeout_seconds=None)

    # The first parse builds the grammar's tables, which must not count against an answer's time.
    check(r"\frac{x}{2}", r"\boxed{\sqrt{x}}")
    return check
