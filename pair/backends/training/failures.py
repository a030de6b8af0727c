"""Carries a grader's failure from the rank that met it to every rank, so that all can save."""

from collections.abc import Sequence
from dataclasses import dataclass

from pair.core.problems import Grade, Grader, Problem
from pair.errors import UserError


@dataclass
class FailureAsGrades:
    """The sampler raises the error again, once the ranks have exchanged their grades."""

    own: Grader

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        try:
            return self.own.grade(problems, responses)
        except UserError as error:
            return [Grade.failed(str(error))] * len(responses)

    def has_answer(self, problem: Problem, text: str) -> bool:
        return self.own.has_answer(problem, text)

    def close(self) -> None:
        self.own.close()
