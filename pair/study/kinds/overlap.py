"""Reports the benchmark problems that the training set holds."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pair.core.settings import ProblemSet
from pair.core.storage.documents import read_document, write_document
from pair.study.input_files import problem_files, require_as_planned
from pair.study.jobs.job import Job, without
from pair.study.planning.graph import JobGraph
from pair.tasks.loading.locations import is_generated
from pair.tasks.loading.overlap import find_overlap, find_same_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SetJob(Job):
    """A job that reads a problem set, which it may have to fetch."""

    is_local = prepares = True

    set: ProblemSet
    files: dict[str, str] | None = None
    """The digests of a local set's files, which identify it in place of its path."""

    def deciding_settings(self) -> dict[str, Any]:
        settings = super().deciding_settings()
        if self.files is None:
            return settings
        if len(self.files) == 1:
            # A lone file may be renamed. Only its ending, which gives its format, is read.
            ((name, content),) = self.files.items()
            ending = "".join(Path(name).suffixes[-2 if name.endswith(".gz") else -1 :])
            settings["files"] = {ending: content}
        return settings | {"set": without(settings["set"], "path" if self.set.path else "source")}

    def user_facing_key(self, key: str) -> str:
        section, _, name = key.partition(".")
        names = list(self.files or ())
        return f"the file {names[0] if len(names) == 1 else name}" if section == "files" else key


@dataclass(frozen=True, kw_only=True)
class OverlapJob(SetJob):
    def run(self) -> None:
        from pair.tasks.sources import read_problems
        from pair.tasks.store import load_prompts, load_texts

        # The whole set, since a problem beyond the limit moves up when another is dropped.
        problem_set = replace(self.set, limit=None)
        problems = read_problems(problem_set, self.folder / "resume")
        training = {each.id: each.prompt for each in problems}
        require_as_planned(self.files, problem_files(problem_set), problem_set.source)
        report = {}
        for name, folder in self.inputs_of("benchmark").items():
            benchmark = load_texts(folder)
            if self.set.for_reset and read_document(folder / "summary.json")["set"]["for_reset"]:
                found = find_same_rows(problems, (each.problem for each in load_prompts(folder)))
            else:
                found = find_overlap(training, benchmark)
            report[name] = {"problems": len(benchmark), "overlapping": len(found), "matches": found}
        write_document(self.folder / "overlap.json", {"benchmarks": report})

        shares = [
            f"{each['overlapping']} of the {each['problems']} problems of {name}"
            for name, each in report.items()
            if each["overlapping"]
        ]
        if shares:
            log.warning(
                "%s holds %s; see %s",
                problem_set.source,
                ", ".join(shares),
                self.folder / "overlap.json",
            )


def plan_overlap(graph: JobGraph, benchmarks: dict[str, Path]) -> Path | None:
    """Generated splits are disjoint by construction, so they need no check."""
    data = graph.study.data
    names = (
        f"benchmark:{name}" for name, each in data.benchmarks.items() if not is_generated(each)
    )
    inputs = {name: benchmarks[name] for name in names}
    if is_generated(data.train) or not inputs:
        return None
    files = graph.cache.disk.digests.of_all(problem_files(data.train))
    job = OverlapJob(title="with the benchmarks", inputs=inputs, set=data.train, files=files)
    return graph.add(job)
