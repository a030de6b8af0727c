"""One grader for problems of every kind."""

from collections.abc import Callable, Sequence

from pair.errors import require
from pair.tasks.chains.grader import ChainGrader
from pair.tasks.maths.grader import MathGrader
from pair.tasks.problem import Grade, Grader, Kind, Problem

GRADERS: dict[Kind, Callable[[], Grader]] = {"chain": ChainGrader, "math": MathGrader}


class GraderByKind:
    """Hands each response to the grader of its problem's kind, which is made on first use."""

    def __init__(self) -> None:
        self._graders: dict[Kind, Grader] = {}

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        grades: dict[int, Grade] = {}
        for kind in dict.fromkeys(problem.kind for problem in problems):
            rows = [row for row, problem in enumerate(problems) if problem.kind == kind]
            graded = self._grader(kind).grade(
                [problems[row] for row in rows], [responses[row] for row in rows]
            )
            grades.update(zip(rows, graded, strict=True))
        return [grades[row] for row in range(len(responses))]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return self._grader(problem.kind).has_answer(problem, text)

    def close(self) -> None:
        while self._graders:
            self._graders.popitem()[1].close()

    def _grader(self, kind: Kind) -> Grader:
        if kind not in self._graders:
            require(kind in GRADERS, f"there is no grader for {kind} problems")
            self._graders[kind] = GRADERS[kind]()
        return self._graders[kind]


def make_grader() -> Grader:
    return GraderByKind()
