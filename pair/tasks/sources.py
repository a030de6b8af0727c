"""Turns a problem set's `source` into problems."""

from itertools import islice
from pathlib import Path

from pair.config.schema import ProblemSet
from pair.errors import require
from pair.tasks.chains.problems import SPLITS, generate
from pair.tasks.maths.problems import math_problem
from pair.tasks.problem import Problem
from pair.tasks.rows import read_jsonl

CHAINS = "chains/"
DEFAULT_CHAIN_COUNT = 256


def read_problems(problem_set: ProblemSet) -> list[Problem]:
    source, limit = problem_set.source, problem_set.limit
    if source.startswith(CHAINS) and not Path(source).is_file():
        split = source.removeprefix(CHAINS)
        require(split in SPLITS, f"{source}: the built-in splits are {', '.join(SPLITS)}")
        return generate(split, limit or DEFAULT_CHAIN_COUNT)
    return read_file(Path(source).expanduser(), limit)


def read_file(path: Path, limit: int | None) -> list[Problem]:
    problems = []
    row_of_id: dict[str, int] = {}
    for row in islice(read_jsonl(path), limit):
        problem = math_problem(row)
        first = row_of_id.setdefault(problem.id, row.number)
        if first != row.number:
            raise row.error(f"the id {problem.id!r} is also that of row {first}")
        problems.append(problem)
    require(bool(problems), f"{path} holds no problems")
    return problems
