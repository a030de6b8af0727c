"""Grades stored responses. It needs no model, so it holds no GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from pair.core.problems import Problem
from pair.core.settings import Grading
from pair.study.config.load import benchmark_grading
from pair.study.config.schema import Study
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import HOURS, MEMORY_GB, Job
from pair.study.planning import durations
from pair.study.planning.graph import JobGraph, once

RESPONSES_PER_PART = 1024
# A program can take minutes, and a part must fit well within a job's time limit.
PROGRAMS_PER_PART = 128
_GRADER_GB = 2
_TIME_MARGIN = 2
# Stands for a benchmark's size where the study does not give it, since every plan asks for this.
_ASSUMED_PROBLEMS = 1500


@dataclass(frozen=True, kw_only=True)
class GradeJob(Job):
    saves_work = True

    grading: Grading

    def hours(self, study: Study) -> float:
        responses = []
        for name, problems in study.data.benchmarks.items():
            size = durations.declared_size(problems)
            count = size.problems or _ASSUMED_PROBLEMS
            responses.append((size, count * study.evaluation.samples_of(name, count)))
        seconds = durations.snapshots_per_run(study) * durations.grading_seconds(study, responses)
        return max(HOURS, _TIME_MARGIN * durations.grade_job_seconds(study, seconds) / 3600)

    def memory_gb(self, study: Study) -> float:
        sizes = map(durations.declared_size, study.data.benchmarks.values())
        if all(size.kind != "code" for size in sizes):
            return MEMORY_GB
        programs = durations.grading_workers(study) * self.grading.memory_mb / 1024
        return max(MEMORY_GB, _GRADER_GB + programs)

    def run(self) -> None:
        import polars as pl

        from pair.analysis.evaluation.responses import load_benchmarks, stored_responses
        from pair.core.storage.tables import read_table, write_table
        from pair.tasks.grading import make_grader

        responses = read_table(self.inputs["generate"] / "responses.parquet")
        problem_of = {
            (benchmark, prompt.id): prompt.problem
            for benchmark, prompts in load_benchmarks(self.inputs).items()
            for prompt in prompts
        }
        problems = [problem_of[key] for key in responses.select("benchmark", "id").iter_rows()]
        grader = make_grader(self.grading)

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
            parts = make_parts(self.folder / "resume", makers)
        graded = responses.drop(
            "response", "after_thought", "token_ids", "episode", strict=False
        ).with_columns(
            *pl.concat(map(read_table, parts)),
            kind=pl.Series([problem.kind for problem in problems], dtype=pl.String),
        )
        write_table(self.folder / "grades.parquet", graded)


def plan_grade(graph: JobGraph, responses: Path) -> Path:
    generate = graph.planned[responses].job
    sets = {f"benchmark:{name}": each for name, each in generate.inputs_of("benchmark").items()}
    inputs = {"generate": responses, **sets}
    return graph.add(GradeJob(title=generate.title, inputs=inputs, grading=_grading(graph)))


@once
def _grading(graph: JobGraph) -> Grading:
    return benchmark_grading(graph.study)


def parts_of(problems: Sequence[Problem]) -> Iterator[tuple[int, int]]:
    """The first row of each part, and the row after its last."""
    start = programs = 0
    for stop, problem in enumerate(problems, start=1):
        programs += problem.kind == "code"
        is_full = programs == PROGRAMS_PER_PART or stop - start == RESPONSES_PER_PART
        if is_full or stop == len(problems):
            yield start, stop
            start, programs = stop, 0
