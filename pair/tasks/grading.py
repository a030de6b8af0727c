"""One grader for problems of every kind, and the check that it can grade each problem."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from pair.core.problems import Grade, Grader, Kind, Problem
from pair.core.retries import SET_ON_ERROR, Retries
from pair.core.settings import Grading
from pair.errors import require
from pair.tasks.chains.problems import ChainGrader
from pair.tasks.code.grader import CodeGrader, try_tests
from pair.tasks.code.sandbox import SandboxLimits
from pair.tasks.gym import GymGrader, try_scorers
from pair.tasks.maths.grader import MathGrader
from pair.tasks.maths.math_verify import MathVerifyGrader
from pair.tasks.reward import Progress, RewardGrader
from pair.tasks.workers import CallResult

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


def make_grader(grading: Grading, progress: Progress | None = None) -> Grader:
    """A grader that gives each response a true grade or `on_error`, or raises `GradingError`."""
    builtin = GraderByKind(grading)
    if not grading.all_rewards():
        return builtin
    return RewardGrader(grading, builtin, progress)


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
        return Grade.of(value, "error")

    def _grader(self, kind: Kind) -> Grader:
        if kind not in self._graders:
            require(kind in GRADERS, f"{kind} problems need your own reward: set grading.reward")
            self._graders[kind] = GRADERS[kind](self._grading)
        return self._graders[kind]


def faulty_problems(
    problems: Sequence[Problem], grading: Grading, *, needs_sandbox: bool = True
) -> dict[str, str]:
    """The id of each problem that the built-in graders cannot grade, with the cause.

    No response is looked at. Assert-style tests are run, so they need the sandbox. A cluster's
    login node may have none. Without `needs_sandbox`, they are then left unchecked.
    """
    limits = SandboxLimits(grading.test_seconds, grading.memory_mb)
    trials: dict[str, Callable[[list[Problem]], list[CallResult]]] = {
        "code": partial(try_tests, limits=limits, needs_sandbox=needs_sandbox),
        "gym": partial(try_scorers, timeout=grading.answer_seconds),
    }
    causes = {}
    for kind, trial in trials.items() if grading.uses_builtin() else ():
        chosen = list({each.id: each for each in problems if each.kind == kind}.values())
        results = Retries().run(trial, chosen, attrgetter("fault"))
        for problem, result in zip(chosen, results, strict=True):
            require(
                not result.fault,
                f"problem {problem.id} could not be checked: {result.fault}. "
                "Run the same command again to carry on",
            )
            if result.status == "timeout":
                causes[problem.id] = "its scorer takes too long on its own answer"
            elif result.value:
                causes[problem.id] = result.value
    return causes
