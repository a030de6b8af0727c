"""The maths grader against serial math-verify: `python benchmarks/grading.py FILE`.

FILE is JSONL with `response` and `gold`. Each side first grades a few answers from outside the
file, timed apart as its start-up, and then meets the file's rows for the first time. Times are
processor time, summed over the grader's workers.
"""

import json
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from time import process_time

import psutil

from pair.core.problems import Problem
from pair.tasks.maths.grader import MAX_PARSERS, MathGrader

Rows = list[tuple[str, str]]
# One for each worker, so that all have started.
WARM_UP = [(rf"\sqrt{{{n}}} z", rf"\boxed{{z \sqrt{{{n}}}}}") for n in range(2, 2 + MAX_PARSERS)]


def serial(rows: Rows) -> int:
    from math_verify import parse, verify

    return sum(verify(parse(f"${gold.replace('$', '')}$"), parse(text)) for gold, text in rows)


def ours(grader: MathGrader, rows: Rows) -> int:
    problems = [Problem("", "", gold) for gold, _ in rows]
    grades = grader.grade(problems, [text for _, text in rows])
    return sum(grade.status == "correct" for grade in grades)


def seconds_used() -> float:
    workers = psutil.Process().children(recursive=True)
    return process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


def measure(name: str, count_accepted: Callable[[Rows], int], rows: Rows) -> float:
    start = seconds_used()
    count_accepted(WARM_UP)
    ready = seconds_used()
    accepted = count_accepted(rows)
    seconds = seconds_used() - ready
    print(f"{name:<12} start-up {ready - start:.2f} s, rows {seconds:.2f} s, accepts {accepted}")
    return seconds


def main(file: Path) -> None:
    rows = [
        (str(row["gold"]), row["response"])
        for row in map(json.loads, file.read_bytes().splitlines())
    ]
    with closing(MathGrader()) as grader:
        seconds = measure("pair", partial(ours, grader), rows)
    print(f"{measure('math-verify', serial, rows) / seconds:.1f} times as fast on {len(rows)} rows")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
