"""Finds the problems whose own tests or scorer are at fault. It looks at no response."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from pair.core.problems import Problem
from pair.core.retries import Retries
from pair.core.settings import Grading
from pair.errors import require
from pair.tasks.code.grader import try_tests
from pair.tasks.code.sandbox import SandboxLimits
from pair.tasks.gym.grader import try_scorers
from pair.tasks.workers import CallResult


def faulty_problems(
    problems: Sequence[Problem], grading: Grading, *, needs_sandbox: bool = True
) -> dict[str, str]:
    """The id of each problem that the built-in graders cannot grade, with the cause.

    Assert-style tests are run, so they need the sandbox. A cluster's login node may have none.
    Without `needs_sandbox`, they are then left unchecked.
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
