"""A caller's own rewards, in the caller's process. Which responses are correct is never guessed."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, isclose
from typing import Any, Literal

import numpy as np

from pair.core.local_calls import LocalCalls
from pair.core.metered import MeteredSampler
from pair.core.problems import Grade, GraderWrapper, Problem, Status
from pair.core.rollouts import Group, Rollout
from pair.core.settings import CONCURRENCY, Grading
from pair.errors import UserError, require
from pair.tasks.grading import make_grader
from pair.tasks.reward import TOLERANCE, Progress
from pair.tasks.reward_functions import (
    call_reward,
    signature_of_function,
    trainer_state,
    verdicts_of,
)

log = logging.getLogger(__name__)

Basis = Literal["stated", "pass_or_fail", "unknown"]
"""How correctness is known. `pass_or_fail` lasts while every reward is 1, 0 or −1."""
UNKNOWN: Status = "unknown"


class FunctionGrader:
    """Retries a call that fails, and then raises. Code in this process can have no time limit."""

    def __init__(
        self, function: Callable[..., Any], progress: Progress, concurrency: int = CONCURRENCY
    ) -> None:
        self._function = function
        self._signature = signature_of_function(function, "reward")
        self._progress = progress
        self._builtin = make_grader(Grading())
        self._calls = LocalCalls(concurrency)

    def grade(self, problems: Sequence[Problem], responses: Sequence[Any]) -> list[Grade]:
        pairs = list(zip(problems, responses, strict=True))
        if not pairs:
            return []
        self._signature.check(responses, "reward")
        state = trainer_state(*self._progress())
        call = partial(call_reward, self._function, self._signature, chat=None, state=state)
        who, batches = "reward", [[pair] for pair in pairs]
        if self._signature.style == "trl":
            who, batches = f"reward, given a batch of {len(pairs)},", [pairs]
        calls, read = (
            [partial(call, each) for each in batches],
            partial(verdicts_of, self._signature),
        )
        results = self._calls.make(who, calls, pairs.__getitem__, read)
        verdicts = [verdict for result in results for verdict in result]
        require(
            len(verdicts) == len(pairs),
            f"reward gave {len(verdicts)} values for {len(pairs)} responses",
        )
        grades = []
        for value, correct in verdicts:
            value = value or 0.0
            correct = value >= 1 - TOLERANCE if correct is None else correct
            grades.append(Grade.of(value, "correct" if correct else "wrong"))
        return grades

    def has_answer(self, problem: Problem, text: str) -> bool:
        return problem.kind != "text" and self._builtin.has_answer(problem, text)

    def close(self) -> None:
        self._builtin.close()


class RewardSampler(MeteredSampler):
    """It keeps its grader's verdicts while they have a basis, and otherwise gives none."""

    def __init__(
        self, *, basis: Basis, remedy: str, needed_by: str | None, unit: float = 1.0, **parts: Any
    ) -> None:
        """`needed_by` names a method that reads correctness. `unit` is the reward's weight."""
        super().__init__(**parts)
        self.basis, self._remedy, self._needed_by, self._unit = basis, remedy, needed_by, unit
        self._range, self._gives_verdicts = [inf, -inf], False
        if basis == "unknown":
            self._give_up("the rewards do not say")

    def start(
        self, groups: Sequence[Group], counts: int | Sequence[int] | np.ndarray
    ) -> list[Rollout]:
        started = {each: _Rollout(each.prompt, each.key) for each in super().start(groups, counts)}
        for group in groups:
            group.rollouts[:] = [started.get(each, each) for each in group.rollouts]
        return list(started.values())

    def grade(self, rollouts: Sequence[Rollout]) -> None:
        super().grade(rollouts)
        self._settle()

    def is_scored(self, grade: Grade) -> bool:
        return True

    def _settle(self) -> None:
        """Revise the grades of the whole step, since a later reward may show more of the scale."""
        graded = [each for group in self.groups for each in group.rollouts if each.grade]
        self._see([each.grade for each in graded if each.grade and self.is_scored(each.grade)])
        for rollout in graded if self.basis == "unknown" else ():
            assert rollout.grade
            credit = self._in_range(rollout.reward)
            rollout.grade = replace(rollout.grade, status=UNKNOWN, credit=credit)

    def state_dict(self) -> dict[str, Any]:
        seen = self._range if self._range[0] < inf else []
        return super().state_dict() | {"reward_range": seen, "gives_verdicts": self._gives_verdicts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # Callers keep this state in files of their own, which no migration sees.
        self._range = list(state.get("reward_range") or [inf, -inf])
        self._gives_verdicts = state.get("gives_verdicts", False)

    def _see(self, grades: Sequence[Grade]) -> None:
        rewards = [each.reward for each in grades]
        self._range = [min([self._range[0], *rewards]), max([self._range[1], *rewards])]
        if self.basis != "pass_or_fail":
            return
        # A verdict that does not follow from the reward is the function's own, as verl's `acc` is.
        full = self._unit - TOLERANCE
        self._gives_verdicts |= any(
            (each.status == "correct") != (each.reward >= full) for each in grades
        )
        if self._gives_verdicts:
            return
        for value in (each / self._unit for each in (*rewards, *self._range) if abs(each) < inf):
            if value and not isclose(abs(value), 1, abs_tol=TOLERANCE):
                self._give_up(f"a reward of {value:g} does not say")
                return

    def _give_up(self, cause: str) -> None:
        self.basis = "unknown"
        require(
            self._needed_by is None,
            f"the method {self._needed_by} needs to know which responses are correct, and {cause}; "
            f"{self._remedy}",
        )
        log.warning(
            "There is no accuracy, since %s which responses are correct. To get one, %s",
            *(cause, self._remedy),
        )

    def _in_range(self, reward: float) -> float:
        """The reward itself if all so far lay in [0, 1], and otherwise its place in their range."""
        low, high = self._range
        if low >= 0 and high <= 1:
            return min(max(reward, 0.0), 1.0)
        return min(max((reward - low) / (high - low), 0.0), 1.0) if high > low else 0.5


@dataclass
class Thresholded(GraderWrapper):
    """Another grader's rewards, with a response correct from `correct_at` on."""

    correct_at: float

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        least = self.correct_at - TOLERANCE
        return [
            replace(each, status="correct" if each.reward >= least else "wrong")
            for each in self.inner.grade(problems, responses)
        ]


class _Rollout(Rollout):
    @property
    def correct(self) -> bool:
        if self.grade and self.grade.status == UNKNOWN:
            raise UserError(
                "the method reads which responses are correct, and the rewards do not say; pass "
                "correct_at=, the least reward of a correct response"
            )
        return super().correct

    @property
    def success(self) -> float:
        return self.grade.credit if self.grade and self.grade.status == UNKNOWN else super().success
