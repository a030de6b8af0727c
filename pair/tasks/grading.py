"""One grader for problems of every kind."""

from collections.abc import Callable, Sequence

from pair.core.problems import Grade, Grader, Kind, Problem
from pair.core.retries import SET_ON_ERROR, Retries
from pair.core.settings import Grading
from pair.errors import require
from pair.tasks.chains.grader import ChainGrader
from pair.tasks.code.grader import CodeGrader
from pair.tasks.gym.grader import GymGrader
from pair.tasks.maths.grader import MathGrader
from pair.tasks.maths.stock import MathVerifyGrader
from pair.tasks.reward import Progress, RewardGrader

MATHS_CHECKERS: dict[str, Callable[[float, str], Grader]] = {
    "pair": MathGrader,
    "math-verify": MathVerifyGrader,
}
GRADERS: dict[Kind, Callable[[Grading], Grader]] = {
    "chain": lambda _: ChainGrader(),
    "math": lambda grading: MATHS_CHECKERS[grading.maths_checker](
        grading.answer_seconds, grading.answer_prefix
    ),
    "code": lambda grading: CodeGrader(grading.test_seconds, grading.memory_mb),
    "gym": lambda grading: GymGrader(grading.answer_seconds),
}


class GraderByKind:
    """Hands each response to the grader of its problem's kind, which is made on first use.

    A grade with a fault is tried again. If the fault lasts, it gets `on_error` or stops the job.
    """

    def __init__(self, grading: Grading) -> None:
        self._grading = grading
        self._graders: dict[Kind, Grader] = {}
        self._retries = Retries()

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        pairs = list(zip(problems, responses, strict=True))
        grades = self._retries.run(self._attempt, pairs, lambda grade: grade.fault)
        return [
            self._instead(grade.fault, *pair) if grade.fault else grade
            for grade, pair in zip(grades, pairs, strict=True)
        ]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return self._grader(problem.kind).has_answer(problem, text)

    def close(self) -> None:
        while self._graders:
            self._graders.popitem()[1].close()

    def _attempt(self, pairs: list[tuple[Problem, str]]) -> list[Grade]:
        problems, responses = [each for each, _ in pairs], [text for _, text in pairs]
        grades: dict[int, Grade] = {}
        for kind in dict.fromkeys(problem.kind for problem in problems):
            rows = [row for row, problem in enumerate(problems) if problem.kind == kind]
            graded = self._grader(kind).grade(
                [problems[row] for row in rows], [responses[row] for row in rows]
            )
            grades.update(zip(rows, graded, strict=True))
        return [grades[row] for row in range(len(responses))]

    def _instead(self, fault: str, problem: Problem, response: str) -> Grade:
        if (value := self._grading.on_error) is None:
            who = f"the {problem.kind} grader"
            raise self._retries.stop(who, fault, problem, response, SET_ON_ERROR)
        return Grade(value, "error", min(max(value, 0.0), 1.0))

    def _grader(self, kind: Kind) -> Grader:
        if kind not in self._graders:
            require(kind in GRADERS, f"{kind} problems need your own reward: set grading.reward")
            self._graders[kind] = GRADERS[kind](self._grading)
        return self._graders[kind]


def make_grader(grading: Grading, progress: Progress | None = None) -> Grader:
    """A grader that gives each response a true grade or `on_error`, or raises `GradingError`."""
    builtin = GraderByKind(grading)
    if not grading.all_rewards():
        return builtin
    return RewardGrader(grading, builtin, progress)
