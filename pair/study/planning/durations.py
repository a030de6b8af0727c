"""Assumed seconds of a job's start-up and of grading, for its time limit and for the forecast."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pair.core.settings import ProblemSet
from pair.study.config.schema import Study
from pair.tasks.gym import DEFAULT_COUNT
from pair.tasks.loading.locations import DEFAULT_CHAIN_COUNT, hub_set, is_chains, is_gym, local_path
from pair.tasks.workers import MAX_WORKERS

LOADING = 60
"""The time to import from a shared file system and read the weights."""
VLLM_START = 90
"""vLLM's start-up time when its compile caches are already filled."""
VLLM_COMPILE = 240
PREFLIGHT_CHECKS = 300

ANSWER = 0.01
SANDBOX_START = 0.05
CASES = 40
CASE = 0.005
PROGRAM = 1.0
"""A program's own run time, over all of its cases."""
TIMEOUT_SHARE = 0.1
"""The share of programs that time out. Each costs one timeout, since a failure ends its tests."""

_LONGEST_PROMPT = {"chains": 40, "code": 2048, "answers": 1024}
_CODE_SETS = ("livecodebench", "humaneval", "humanevalplus", "mbpp", "mbppplus")


@dataclass(frozen=True)
class SetSize:
    problems: int | None
    origin: str
    """Where the number comes from."""
    kind: Literal["chains", "code", "answers"]
    longest_prompt: int
    """In tokens. It is an estimate until the set's `data` job has run."""


def start_seconds(study: Study, compiles: bool) -> float:
    if study.generation.engine != "vllm":
        return LOADING
    return LOADING + VLLM_START + compiles * VLLM_COMPILE


def preflight_seconds(study: Study) -> float:
    return start_seconds(study, compiles=True) + PREFLIGHT_CHECKS


def grading_workers(study: Study) -> int:
    return min(MAX_WORKERS, study.compute.threads)


def response_seconds(size: SetSize, test_seconds: float) -> float:
    """One worker's time to grade one response."""
    if size.kind == "code":
        return SANDBOX_START + CASES * CASE + PROGRAM + TIMEOUT_SHARE * test_seconds
    return 0 if size.kind == "chains" else ANSWER


def grading_seconds(study: Study, responses: Iterable[tuple[SetSize, float]]) -> float:
    """One worker's time to grade so many responses to each benchmark."""
    test_seconds = float(study.evaluation.grading.get("test_seconds", study.grading.test_seconds))
    return sum(count * response_seconds(size, test_seconds) for size, count in responses)


def grade_job_seconds(study: Study, worker_seconds: float) -> float:
    return LOADING + worker_seconds / grading_workers(study)


def snapshots_per_run(study: Study) -> int:
    """At most, since one step may pass several milestones."""
    evaluation = study.evaluation
    matched_apart = evaluation.matched_steps is not None and not study.training.budget_steps
    return len({*evaluation.fractions, 1.0}) + matched_apart


def declared_size(problems: ProblemSet) -> SetSize:
    """What the study alone says of a set. One of kind `auto` is taken to hold answers."""
    kind: Literal["chains", "code", "answers"] = "answers"
    if is_chains(problems):
        kind = "chains"
    elif problems.kind == "code" or problems.source in _CODE_SETS:
        kind = "code"
    return SetSize(*_declared_count(problems), kind, _LONGEST_PROMPT[kind])


def _declared_count(problems: ProblemSet) -> tuple[int | None, str]:
    if is_chains(problems):
        return problems.limit or DEFAULT_CHAIN_COUNT, "built in"
    if is_gym(problems):
        return problems.limit or DEFAULT_COUNT, "at most: it is generated"
    is_whole = not (local_path(problems) or problems.start_date or problems.end_date)
    rows = hub_set(problems).rows if is_whole else None
    if rows and rows <= (problems.limit or rows):
        return rows, "at most: its published size"
    return problems.limit, "at most: its limit" if problems.limit else "until it is read"
