"""Reports the benchmark problems that the training set holds."""

import logging
from dataclasses import replace

from pair.analysis.evaluation.responses import benchmark_folders
from pair.core.settings import ProblemSet
from pair.core.storage.documents import write_document
from pair.study.jobs.input_files import problem_files, require_as_planned
from pair.study.jobs.job import Job
from pair.tasks.loading.overlap import find_overlap
from pair.tasks.sources import read_problems
from pair.tasks.store import load_texts

logger = logging.getLogger(__name__)


def run(job: Job) -> None:
    # The whole set, since a problem beyond the limit moves up when another is dropped.
    problem_set = replace(job.section("set", ProblemSet), limit=None)
    training = {each.id: each.prompt for each in read_problems(problem_set, job.folder / "resume")}
    require_as_planned(job.settings.get("files"), problem_files(problem_set), problem_set.source)
    report = {}
    for name, folder in benchmark_folders(job.inputs).items():
        benchmark = load_texts(folder)
        found = find_overlap(training, benchmark)
        report[name] = {"problems": len(benchmark), "overlapping": len(found), "matches": found}
    write_document(job.folder / "overlap.json", {"benchmarks": report})

    shares = [
        f"{each['overlapping']} of the {each['problems']} problems of {name}"
        for name, each in report.items()
        if each["overlapping"]
    ]
    if shares:
        logger.warning(
            "%s holds %s; see %s",
            problem_set.source,
            ", ".join(shares),
            job.folder / "overlap.json",
        )
