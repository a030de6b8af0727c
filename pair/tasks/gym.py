"""reasoning-gym, an optional source of generated problems with scorers of their own.

The answer is in a response's last `<answer>` tags. Tasks that would run text as code are refused.
"""

import json
import logging
from ast import literal_eval
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from pair.core.keys import derive_key
from pair.core.problems import Grade, Problem
from pair.core.retries import described
from pair.core.sections import check_keys, checked
from pair.core.settings import ProblemSet
from pair.errors import UserError, first_line, require
from pair.tasks.loading.locations import GYM
from pair.tasks.thoughts import after_thought
from pair.tasks.workers import CallResult, WorkerPool, usable_cores

# The lists below hold for this version alone, since its scorers are the ones that were read.
VERSION = "0.1.25"
EVALUATES_ANSWERS = (
    *("binary_matrix", "n_queens", "spiral_matrix", "string_insertion"),
    *("countdown", "puzzle24"),
    *("intermediate_integration", "polynomial_multiplication", "simple_integration"),
)
"""Their scorers hand the model's answer to `eval`, or to sympy's `parse_expr`, which calls it."""
REFUSED = dict.fromkeys(EVALUATES_ANSWERS, "its scorer runs the model's answer as Python") | {
    "codeio": "it runs stored programs to make its problems",
    "composite": "it may include a task whose scorer runs the model's answer as Python",
}

log = logging.getLogger(__name__)

DEFAULT_COUNT = 256
# A question's text decides its split, so no seed or setting can put it in two of them.
SPLIT_BY_REMAINDER = ("train", "train", "train", "validation", "test")
# A task with few questions repeats itself, and may never yield as many as are asked for.
MOST_FRUITLESS_DRAWS = 500
INSTRUCTION = "End your response with the final answer alone between <answer> and </answer>."

NO_ANSWER = Grade(0.0, "no_answer", 0.0)


def make_task(name: str, settings: Mapping[str, Any], seed: int = 0, size: int = 1) -> Any:
    tasks = _installed_tasks()
    if name not in tasks:
        close = get_close_matches(name, tasks, n=3, cutoff=0)
        raise UserError(f"reasoning-gym has no task {name!r}; the nearest are {', '.join(close)}")
    require(name not in REFUSED, f"{name} is refused: {REFUSED.get(name)}, outside the sandbox")
    task, config = tasks[name]
    keys = [each.name for each in fields(config) if each.name not in ("seed", "size")]
    check_keys(settings, keys, "settings")
    try:
        typed = {key: _like(getattr(config, key, None), key, settings[key]) for key in settings}
        return task(config=config(**typed, seed=seed, size=size))
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(f"{name} refuses its settings: {first_line(error)}") from None


def generate(problem_set: ProblemSet) -> list[Problem]:
    name, split = problem_set.source.removeprefix(GYM), problem_set.split or "train"
    count, settings = problem_set.limit or DEFAULT_COUNT, problem_set.settings or {}
    # A task seeds its draw i with seed + i, so seeds that are close would give the same problems.
    seed = derive_key(problem_set.seed or 0, split) % 2**30
    size = count * MOST_FRUITLESS_DRAWS
    task, last_found = make_task(name, settings, seed, size), 0
    problems: dict[str, Problem] = {}
    for index in range(size):
        if len(problems) == count or index - last_found > MOST_FRUITLESS_DRAWS:
            break
        entry = _plain(task[index])
        question = entry["question"]
        if split_of(question) == split and question not in problems:
            # JSON would make lists of tuples and text of keys, which some scorers tell apart.
            scorer = {"task": name, "settings": settings, "entry": repr(entry)}
            problems[question] = Problem(
                id=f"{split}-{len(problems) + 1}",
                prompt=f"{question.rstrip()}\n\n{INSTRUCTION}",
                gold="" if entry["answer"] is None else str(entry["answer"]),
                kind="gym",
                columns=json.loads(json.dumps(entry, default=str, skipkeys=True))
                | {"scorer": scorer},
            )
            last_found = index
    shortage = f"{problem_set.source} gave {len(problems)} different problems in its {split} split"
    require(bool(problems), f"{shortage}; widen its settings")
    if len(problems) < count:
        log.warning("%s, not %d", shortage, count)
    return list(problems.values())


def split_of(question: str) -> str:
    return SPLIT_BY_REMAINDER[derive_key("split", question) % len(SPLIT_BY_REMAINDER)]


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


def _installed_tasks() -> dict[str, Any]:
    try:
        from reasoning_gym.factory import DATASETS
    except ImportError:
        raise UserError(
            "reasoning-gym is not installed: run `pip install 'pair-rlvr[reasoning-gym]'`"
        ) from None
    installed = metadata.version("reasoning-gym")
    require(
        installed == VERSION,
        f"reasoning-gym must be version {VERSION}, whose scorers are known, not {installed}",
    )
    return DATASETS


def _like(default: Any, key: str, value: Any) -> Any:
    """A number on the command line arrives as text, and a tuple in a study as a list."""
    if type(default) in (bool, int, float) and value is not None:
        return checked(type(default), value, f"settings.{key}")
    return tuple(value) if isinstance(default, tuple) and isinstance(value, list) else value


def _plain(value: Any) -> Any:
    """The value in Python's literals. Anything else, such as a date, becomes text."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(map(_plain, value))
    is_finite = type(value) is float and np.isfinite(value)
    return value if is_finite or type(value) in (bool, int, str, type(None)) else str(value)
