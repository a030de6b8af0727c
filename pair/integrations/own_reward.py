"""Wraps the caller's reward function as a grader that runs in the caller's process."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pair.core.problems import Grade, Problem
from pair.core.retries import Retries
from pair.core.settings import Grading
from pair.errors import require
from pair.tasks.grading import make_grader
from pair.tasks.reward import TOLERANCE, Progress
from pair.tasks.reward_calls import call_reward, trainer_state
from pair.tasks.reward_signatures import signature_of_function


class FunctionGrader:
    """Retries a call that fails, and then raises. Code in this process can have no time limit."""

    def __init__(self, function: Callable[..., Any], progress: Progress) -> None:
        self._function = function
        self._signature = signature_of_function(function, "reward")
        self._progress = progress
        self._builtin = make_grader(Grading())
        self._loop = asyncio.new_event_loop()
        self._retries = Retries()

    def grade(self, problems: Sequence[Problem], responses: Sequence[Any]) -> list[Grade]:
        pairs = list(zip(problems, responses, strict=True))
        if not pairs:
            return []
        state = trainer_state(*self._progress())
        call = partial(
            call_reward, self._function, self._signature, chat=None, state=state, loop=self._loop
        )
        who, batches = "reward", [[pair] for pair in pairs]
        if self._signature.style == "trl":
            who, batches = f"reward, given a batch of {len(pairs)},", [pairs]
        results = self._retries.call(who, [(partial(call, each), *each[0]) for each in batches])
        verdicts = [verdict for result in results for verdict in result]
        require(
            len(verdicts) == len(pairs),
            f"reward gave {len(verdicts)} values for {len(pairs)} responses",
        )
        grades = []
        for value, correct in verdicts:
            value = value or 0.0
            correct = value >= 1 - TOLERANCE if correct is None else correct
            grades.append(
                Grade(value, "correct" if correct else "wrong", min(max(value, 0.0), 1.0))
            )
        return grades

    def has_answer(self, problem: Problem, text: str) -> bool:
        return problem.kind != "text" and self._builtin.has_answer(problem, text)

    def close(self) -> None:
        self._builtin.close()
        self._loop.close()
