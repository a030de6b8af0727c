"""Grades stored responses. It needs no model, so it holds no GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
from tqdm import tqdm

from pair.analysis.evaluation.responses import load_benchmarks, stored_responses
from pair.core.problems import Problem
from pair.core.settings import Grading
from pair.core.storage.tables import read_table, write_table
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import Job
from pair.tasks.grading import make_grader

RESPONSES_PER_PART = 1024
# A program can take minutes, and a part must fit well within a job's time limit.
PROGRAMS_PER_PART = 128


def run(job: Job) -> None:
    responses = read_table(job.inputs["generate"] / "responses.parquet")
    problem_of = {
        (benchmark, prompt.id): prompt.problem
        for benchmark, prompts in load_benchmarks(job.inputs).items()
        for prompt in prompts
    }
    problems = [problem_of[key] for key in responses.select("benchmark", "id").iter_rows()]
    grader = make_grader(job.section("grading", Grading))

    def grade(start: int, stop: int, path: Path) -> None:
        grades = grader.grade(problems[start:stop], stored_responses(responses[start:stop]))
        rows = [(each.reward, each.status) for each in grades]
        schema = {"reward": pl.Float64, "status": pl.String}
        write_table(path, pl.DataFrame(rows, schema, orient="row"))
        bar.update(stop - bar.n)

    makers: dict[str, Callable[[Path], None]] = {
        f"responses-{start}+{stop - start}": partial(grade, start, stop)
        for start, stop in parts_of(problems)
    }
    with (
        closing(grader),
        tqdm(total=len(problems), desc="grade", unit=" responses", delay=2) as bar,
    ):
        parts = make_parts(job.folder / "resume", makers)
    graded = responses.drop("response", "after_thought", "token_ids", strict=False).with_columns(
        *pl.concat(map(read_table, parts)),
        kind=pl.Series([problem.kind for problem in problems], dtype=pl.String),
    )
    write_table(job.folder / "grades.parquet", graded)


def parts_of(problems: Sequence[Problem]) -> Iterator[tuple[int, int]]:
    """The first row of each part, and the row after its last."""
    start = programs = 0
    for stop, problem in enumerate(problems, start=1):
        programs += problem.kind == "code"
        is_full = programs == PROGRAMS_PER_PART or stop - start == RESPONSES_PER_PART
        if is_full or stop == len(problems):
            yield start, stop
            start, programs = stop, 0
