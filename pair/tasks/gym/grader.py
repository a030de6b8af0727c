"""Grades the answer in a response's last `<answer>` tags with its task's own scorer."""

import json
from ast import literal_eval
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import Any

from pair.core.problems import Grade, Problem
from pair.core.retries import described
from pair.tasks.gym.tasks import make_task
from pair.tasks.thoughts import after_thought
from pair.tasks.workers import CallResult, WorkerPool, usable_cores

NO_ANSWER = Grade(0.0, "no_answer", 0.0)


class GymGrader:
    def __init__(self, timeout: float) -> None:
        self._pool = WorkerPool(__name__, "prepare", timeout=timeout, size=usable_cores(), setup=[])

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        answers = list(map(tagged_answer, responses))
        calls = [
            (problem.columns["scorer"], answer)
            for problem, answer in zip(problems, answers, strict=True)
            if answer
        ]
        grades = map(_grade, self._pool.map(calls))
        return [next(grades) if answer else NO_ANSWER for answer in answers]

    def has_answer(self, problem: Problem, text: str) -> bool:
        return bool(tagged_answer(text))

    def close(self) -> None:
        self._pool.close()


def try_scorers(problems: list[Problem], timeout: float) -> list[CallResult]:
    """Each value says why the scorer fails on the problem's own answer, and is empty if not."""
    pool = WorkerPool(__name__, "prepare_trial", timeout=timeout, size=usable_cores(), setup=[])
    with closing(pool):
        return pool.map([(problem.columns["scorer"],) for problem in problems])


def tagged_answer(response: str) -> str:
    _, opened, answer = after_thought(response).rpartition("</answer>")[0].rpartition("<answer>")
    return answer.strip() if opened else ""


def prepare() -> Any:
    # Imported while the worker starts, so that it does not count against an answer's time.
    import reasoning_gym  # noqa: F401

    return checked_score


def checked_score(scorer: dict[str, Any], answer: str) -> float:
    """Many scorers raise on an answer in the wrong form. That answer is wrong."""
    try:
        return score(scorer, answer)
    except (OSError, ImportError):
        raise
    except Exception:
        # If the task's own answer raises too, the fault is not the response's.
        score(scorer, own_answer(scorer))
        return 0.0


def own_answer(scorer: dict[str, Any]) -> str | None:
    answer = literal_eval(scorer["entry"])["answer"]
    return None if answer is None else str(answer)


def prepare_trial() -> Any:
    prepare()
    return scorer_fault


def scorer_fault(scorer: dict[str, Any]) -> str:
    try:
        score(scorer, own_answer(scorer))
    except (OSError, MemoryError):
        raise
    except Exception as error:
        return f"its scorer fails on its own answer ({described(error)})"
    return ""


def score(scorer: dict[str, Any], answer: str | None) -> float:
    task = _task(scorer["task"], json.dumps(scorer["settings"]))
    return float(task.score_answer(answer, literal_eval(scorer["entry"])))


@cache
def _task(name: str, settings: str) -> Any:
    return make_task(name, json.loads(settings))


def _grade(outcome: CallResult) -> Grade:
    if outcome.fault:
        return Grade.failed(outcome.fault)
    if outcome.status == "timeout":
        return Grade(0.0, "timeout", 0.0)
    # A scorer that computes with the answer gives NaN for the answer "nan".
    reward = min(outcome.value, 1.0) if outcome.value > 0 else 0.0
    return Grade(reward, "correct" if reward == 1 else "wrong", reward)
