"""Grades programs by running their tests in the sandbox."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from sys import getsizeof

from pair.core.problems import Grade, Problem, Status
from pair.core.retries import described
from pair.errors import UserError
from pair.tasks.code.cases import FaultyTests, Run, prepare, prepare_trial
from pair.tasks.code.sandbox import SandboxLimits, require_sandbox
from pair.tasks.code.solutions import solution
from pair.tasks.code.suite import JudgePlan, Suite, plan_of
from pair.tasks.code.watch import SandboxFault
from pair.tasks.fences import python_blocks
from pair.tasks.thoughts import after_thought
from pair.tasks.workers import CallResult, usable_cores

NO_ANSWER = Grade(0.0, "no_answer", 0.0)
# A fault in the tests that only this response reaches. It would recur, so it is not tried again.
REFUSED = Grade(0.0, "error", 0.0)
# The next suite is read only while those in use are smaller than this, in all.
HELD_BYTES = 2**27


class CodeGrader:
    def __init__(self, test_seconds: float, memory_mb: int) -> None:
        self._limits = SandboxLimits(test_seconds, memory_mb)
        self._checked = False

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        if not self._checked:
            require_sandbox()
            self._checked = True
        rows_of: dict[Hashable, list[int]] = {}
        for row, problem in enumerate(problems):
            rows_of.setdefault(problem.gold_key, []).append(row)
        grades: dict[int, Future[Grade] | None] = {}
        # For each suite in memory, its size and the runs that hold it.
        held: list[tuple[int, set[Future[Grade]]]] = []
        threads = ThreadPoolExecutor(usable_cores())
        try:
            for rows in rows_of.values():
                while sum(size for size, _ in held) > HELD_BYTES:
                    running = {run for _, runs in held for run in runs}
                    done = wait(running, return_when=FIRST_COMPLETED).done
                    held = [(size, runs - done) for size, runs in held if runs - done]
                attempts = [(problems[row].prompt, responses[row]) for row in rows]
                size, runs = self._submit(threads, problems[rows[0]], attempts)
                grades.update(zip(rows, runs, strict=True))
                held.append((size, {run for run in runs if run}))
            return [
                run.result() if (run := grades[row]) else NO_ANSWER for row in range(len(responses))
            ]
        finally:
            threads.shutdown(cancel_futures=True)

    def _submit(
        self, threads: ThreadPoolExecutor, problem: Problem, attempts: list[tuple[str, str]]
    ) -> tuple[int, list[Future[Grade] | None]]:
        """Reads the problem's suite. Returns its size, and a run for each response with code."""
        parts = planned(problem)
        programs = [(prompt, solution_for(response, parts)) for prompt, response in attempts]
        runs: dict[tuple[str, str | None], Future[Grade]] = {
            (prompt, code): threads.submit(
                graded,
                [prepare(suite, plan, prompt, code, self._limits) for suite, plan in parts],
                sum(len(suite.cases) for suite, _ in parts),
            )
            for prompt, code in dict.fromkeys(programs)
            if code is not None
        }
        size = sum(getsizeof(text) for suite, _ in parts for case in suite.cases for text in case)
        return size, [runs.get(program) for program in programs]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return bool(python_blocks(after_thought(text)))

    def close(self) -> None:
        """No sandbox outlives a call of `grade`."""


def planned(problem: Problem) -> list[tuple[Suite, JudgePlan | None]]:
    return [(suite, plan_of(suite)) for suite in Suite.loads(problem.gold).parts()]


def solution_for(response: str, parts: list[tuple[Suite, JudgePlan | None]]) -> str | None:
    names, needed = [], []
    for suite, plan in parts:
        names += [suite.function] if suite.function else plan.called if plan else []
        needed += plan.needed if plan else []
    return solution(response, parts[0][0].starter, names or needed, needed)


def graded(runs: list[Run], cases: int) -> Grade:
    statuses: list[Status] = []
    try:
        for run in runs:
            statuses += [] if "timeout" in statuses else run()
        return grade_of(statuses, cases)
    except FaultyTests:
        return grade_of(statuses, cases) if "wrong" in statuses else REFUSED
    # An OSError means that the host has no process, descriptor or disk space left for a sandbox.
    except (SandboxFault, OSError) as error:
        return Grade.failed(described(error))


def try_tests(
    problems: list[Problem], limits: SandboxLimits, needs_sandbox: bool
) -> list[CallResult]:
    """Each value says why the problem's tests are at fault, and is empty if they are not."""

    def tried(trials: list[Callable[[], str]]) -> CallResult:
        try:
            cause = next(filter(None, (trial() for trial in trials)), "")
            return CallResult("done", cause and f"its tests are at fault: {cause}")
        except (SandboxFault, OSError) as error:
            return CallResult("error", described(error))

    @cache
    def has_sandbox() -> bool:
        try:
            require_sandbox()
        except UserError:
            if needs_sandbox:
                raise
            return False
        return True

    runs: list[Future[CallResult]] = []
    running: set[Future[CallResult]] = set()
    with ThreadPoolExecutor(usable_cores()) as threads:
        for problem in problems:
            # Suites can be large, so no more are read than can be run.
            if len(running) >= usable_cores():
                running = wait(running, return_when=FIRST_COMPLETED).not_done
            trials = [
                prepare_trial(suite, plan, problem.prompt, limits)
                for suite, plan in planned(problem)
                if not plan or has_sandbox()
            ]
            runs.append(threads.submit(tried, trials))
            running.add(runs[-1])
    return [run.result() for run in runs]


def grade_of(statuses: list[Status], cases: int) -> Grade:
    """The first failure gives the status. Cases that were not reached count as failed."""
    failures: list[Status] = [status for status in statuses if status != "correct"]
    if not failures and len(statuses) == cases:
        return Grade(1.0, "correct", 1.0)
    return Grade(
        0.0, failures[0] if failures else "wrong", statuses.count("correct") / (cases or 1)
    )
