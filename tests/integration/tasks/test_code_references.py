"""Published problems, loaded as users load them, against solutions known to be right or wrong."""

import gzip
import json
import random

import pytest

from pair.core.settings import ProblemSet
from pair.tasks.code.grader import CodeGrader
from pair.tasks.sources import read_problems

SECOND_LARGEST = """
input()
values = list(map(int, input().split()))
print(values.index(sorted(values)[-2]) + 1)
"""
SNAKE = """
class Solution:
    def finalPositionOfSnake(self, n: int, commands: List[str]) -> int:
        steps = {"UP": -n, "DOWN": n, "LEFT": -1, "RIGHT": 1}
        return sum(steps[command] for command in commands)
"""
ROADS = """
        roads, lengths = [[city - 1] for city in range(n)], []
        for start, end in queries:
            roads[end].append(start)
            distance = [0] * n
            for city in range(1, n):
                distance[city] = 1 + min(distance[before] for before in roads[city])
            lengths.append(distance[-1])
        return tuple(lengths)
"""
CARDS = """
for _ in range(int(input())):
    print("YES" if any(map(str.__eq__, input(), "abc")) else "NO")
"""


def statuses(problems, responses):
    return [grade.status for grade in CodeGrader(6, 1024).grade(problems, responses)]


def test_every_humaneval_reference_passes_and_an_empty_body_does_not(real_data):
    path = real_data / "humaneval/HumanEval.jsonl.gz"
    rows = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    problems = read_problems(ProblemSet(str(path)))
    assert statuses(problems, [row["canonical_solution"] for row in rows]) == ["correct"] * 164
    assert statuses(problems[:10], ["    pass"] * 10) == ["wrong"] * 10


def test_mbpp_references_pass(real_data):
    path = real_data / "mbpp/mbpp.jsonl"
    rows = map(json.loads, path.read_bytes().splitlines())
    code_of = {str(row["task_id"]): row["code"] for row in rows}
    problem_of = {problem.id: problem for problem in read_problems(ProblemSet(str(path)))}
    # These shadow a builtin, or their tests pass types or use the solution's classes or imports.
    awkward = ["126", "367", "533", "596", "601", "927"]
    chosen = awkward + random.Random(0).sample(list(problem_of), 100)
    problems, codes = [problem_of[each] for each in chosen], [code_of[each] for each in chosen]
    assert statuses(problems, codes) == ["correct"] * len(chosen)


@pytest.mark.parametrize(
    ("file", "row", "code", "fault"),
    [
        ("rebuilt", 0, SECOND_LARGEST, ("-2", "-1")),
        ("rebuilt", 5, ROADS, ("min", "max")),
        ("rebuilt", 7, SNAKE, ("-n", "n")),
        ("real_row", 0, CARDS, ("any", "all")),
    ],
    ids=["stdin", "continuation", "functional", "hidden tests"],
)
def test_livecodebench_tells_right_from_wrong(real_data, file, row, code, fault):
    problem = read_problems(ProblemSet(str(real_data / f"livecodebench/{file}.jsonl")))[row]
    responses = [f"```python{each}```" for each in (code, code.replace(*fault))]
    assert statuses([problem] * 2, responses) == ["correct", "wrong"]
