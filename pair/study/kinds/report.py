"""Writes a study's report, from the runs that it reads and a list of those that are missing."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from pair.core.settings import UNTRAINED, Compute, ProblemSet
from pair.core.storage.documents import FORMAT_VERSION, write_document
from pair.core.storage.migrations.jobs import runnable
from pair.methods.descriptions import stored_description
from pair.methods.registry import method_class
from pair.study.config.arms import Arm
from pair.study.config.defaults import with_values
from pair.study.jobs.job import Job, without
from pair.study.kinds.data import benchmarks
from pair.study.kinds.train import TrainJob, can_be_extended
from pair.study.links import run_path
from pair.study.planning.cache import PlannedJob, cause_of, with_inputs
from pair.study.planning.earlier_defaults import PER_JOB
from pair.study.planning.graph import JobGraph
from pair.study.planning.mixed_code import mixed_pairs

log = logging.getLogger(__name__)

_INPUTS = {"runs": "train", "responses": "generate", "evaluations": "grade"}
_UNREAD = (
    *("ablations", "cluster", "compute", "max_disk_gb"),
    *("only", "rerun", "reuse", "probe", "extendable", "wandb", "unset", "file_stem"),
)


@dataclass(frozen=True)
class Missing:
    name: str
    seed: int | None
    failed: bool
    state: str


@dataclass(frozen=True, kw_only=True)
class ReportJob(Job):
    is_shared = is_disposable = True

    study: dict[str, Any]
    """The study's settings as plain data, for the report to show."""
    arms: dict[str, dict[str, Any]]
    order: list[str]
    """Of the arms, benchmarks and contrasts, since the cache key ignores that of a mapping."""
    missing: list[Missing]
    code_notes: list[str]
    mixed_code: list[list[str]]
    seeds: list[int] | None = None
    """Every seed that an arm has, in order, if contrasts have added to the study's own."""
    is_extendable: bool = False
    """Whether every run has the state from which a further stage would carry on."""
    partial: bool = False
    """This gives it a folder of its own, so that it cannot take that of a running Snakemake's."""

    def deciding_settings(self) -> dict[str, Any]:
        arms = {name: without(arm, "summary") for name, arm in self.arms.items()}
        return without(super().deciding_settings(), "is_extendable") | {"arms": arms}

    def run(self) -> None:
        from pair.analysis.report.loading import load_results
        from pair.analysis.report.page import write_report
        from pair.analysis.rollouts.figures import starting_figures

        results = load_results(self.stored_settings, self.inputs)
        for warning in write_report(self.folder, results, study_file(results.settings)):
            log.warning("%s", warning)
        write_document(self.folder / "rollouts.json", starting_figures(self.inputs))


def report_of(
    graph: JobGraph,
    links: Mapping[str, Path],
    seeds: Mapping[str, Sequence[int]],
    partial: bool = False,
) -> ReportJob:
    """`seeds` has those that each arm should have, and `links` the runs that are planned.

    A `partial` report takes only those that have finished.
    """
    study, planned = graph.study, graph.planned
    inputs, missing, graded = dict(benchmarks(graph)), [], {}
    made: dict[str, list[PlannedJob]] = {name: [] for name in (UNTRAINED, *graph.arms)}

    def take(name: str, seed: int | None, folders: Sequence[Path]) -> bool:
        taken = bool(folders) and not (
            partial and any(_is_unsettled(planned[at]) for at in folders)
        )
        if not taken:
            failures = (_failure(graph, each) for each in folders)
            failure = next(filter(None, failures), None)
            state = failure or ("not finished" if folders else "left out by only")
            missing.append(Missing(name, seed, bool(failure), state))
        return taken

    for name, seed in [(arm, seed) for arm in made for seed in seeds[arm]]:
        folders = {
            f"{kind}:{name}:{seed}" + f":{stage}" * bool(stage): links[path]
            for stage in (*range(1, len(study.stages)), None)
            for top, kind in _INPUTS.items()
            if (path := run_path(top, name, seed, stage)) in links
        }
        if take(name, seed, list(folders.values())):
            inputs |= folders
            graded[f"{name}, seed {seed}"] = inputs[f"grade:{name}:{seed}"]
            made[name] += [
                each
                for key, folder in folders.items()
                if key.startswith("generate:")
                for each in _makers(graph, folder)
            ]
            run = folders.get(f"train:{name}:{seed}")
            if run and (tuned := planned[run].job.inputs.get("tune")):
                inputs[f"tune:{name}"] = tuned
    if "audit" in links and take("the audit", None, [links["audit"]]):
        inputs["audit"] = graded["the audit"] = links["audit"]
        inputs["freeze"] = planned[links["audit"]].job.inputs[f"freeze:{UNTRAINED}"]

    arms = {name: _described(arm, made[name]) for name, arm in graph.arms.items()}
    kept = {key: was for each in planned.values() for key, was in each.changed_defaults.items()}
    study = with_values(study, {key: kept[key] for key in PER_JOB if key in kept})
    mixed = mixed_pairs(made, graph.cache.disk.source)
    most = seeds[UNTRAINED]
    unread = _UNREAD if study.environment else (*_UNREAD, "environment")
    runs = (folder for path, folder in links.items() if path.startswith("runs/"))
    return ReportJob(
        title=f"of {study.study}",
        inputs=inputs,
        study=without(asdict(replace(study, arms=dict.fromkeys(arms))), *unread),
        arms=arms,
        order=[*arms, *benchmarks(graph), *study.contrasts],
        missing=missing,
        code_notes=_code_notes({name: planned[each] for name, each in graded.items()}, bool(mixed)),
        mixed_code=[] if study.allow_mixed_code else mixed,
        seeds=list(most) if len(most) > len(study.seeds) else None,
        is_extendable=all(can_be_extended(planned[each]) for each in runs),
        partial=partial,
    )


def _makers(graph: JobGraph, responses: Path) -> list[PlannedJob]:
    """The jobs that sampled and trained one run."""
    found = [graph.planned[responses]]
    for name in ("train", "heads"):
        if name in found[-1].job.inputs:
            found.append(graph.planned[found[-1].job.inputs[name]])
    return found


def _described(arm: Arm, made: list[PlannedJob]) -> dict[str, Any]:
    """As its first run was trained, which may have been under earlier defaults."""
    settings, rate = asdict(arm.settings), arm.learning_rate
    run = next((each for each in made if each.job.kind == "train"), None)
    if run and run.changed_defaults and isinstance(run.job, TrainJob):
        settings, rate = run.job.method_settings, run.job.training.learning_rate
    return (
        {
            "method": arm.method,
            "settings": settings,
            "learning_rate": rate,
            "approximate": method_class(arm.method).is_approximate(arm.settings),
            **stored_description(arm.method, arm.settings),
        }
        | ({"training": arm.training} if arm.training else {})
        | ({"learning_rate_from": arm.learning_rate_from} if arm.learning_rate_from else {})
    )


def _is_unsettled(planned: PlannedJob) -> bool:
    is_damaged = planned.damage and not planned.lacks_only_weights
    return bool(planned.due or planned.provisional or is_damaged)


def _failure(graph: JobGraph, folder: Path) -> str | None:
    """The cause of a failure in this job, or in any that it waits for."""
    for each in with_inputs(graph.planned, folder):
        if each.due and (cause := each.job.shareable_failure()):
            return f"its {each.job.kind} job failed: {cause}"
    return None


def _code_notes(results: Mapping[str, PlannedJob], is_mixed: bool) -> list[str]:
    """`results` has the last job of each run, and the audit."""
    by_cause: dict[str, list[str]] = {}
    for name, each in results.items():
        if each.outdated_by:
            by_cause.setdefault(cause_of(each.outdated_by), []).append(name)
    notes = [f"Outdated, since {cause}: {'; '.join(names)}." for cause, names in by_cause.items()]
    if is_mixed:
        notes.append("This study mixes code versions, so a difference may come from the code.")
    if notes:
        notes.append("To redo these results, add `--config rerun=outdated` to the study's command.")
    return notes


def study_file(settings: Mapping[str, Any]) -> str:
    """The one file that makes a reported study again. It states defaults, which may change."""
    study = settings["study"]
    data, search, audit = study["data"], study["search"], study["audit"]
    benchmarks = {name: _set(each) for name, each in data["benchmarks"].items()}
    budget = "budget_steps" if study["training"]["budget_steps"] else "budget_tokens"
    stages = {budget: list(study["stages"])} if study.get("stages") else {}
    whole = without(study, "stages") | {
        "training": study["training"] | stages,
        "arms": {name: _arm(arm) for name, arm in settings["arms"].items()},
        "data": data | {"train": _set(data["train"]), "benchmarks": benchmarks},
        "search": search | {"problems": _set(search["problems"])},
        "audit": audit | {"problems": audit["problems"] and _set(audit["problems"])},
        "compute": _changed(settings["compute"], asdict(Compute())),
    }
    used = {
        key: value
        for key, value in whole.items()
        if value not in ({}, [], None) and (key != "search" or search["learning_rates"])
    }
    text = yaml.safe_dump(used, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return f"# format_version {FORMAT_VERSION}\n{text}"


def _arm(arm: Mapping[str, Any]) -> dict[str, Any]:
    rate = next((key for key in ("learning_rate_from", "learning_rate") if arm.get(key)), None)
    return {
        "method": arm["method"],
        **({rate: arm[rate]} if rate else {}),
        **runnable(arm["method"], arm["settings"]),
        **arm.get("training", {}),
    }


def _set(problems: Mapping[str, Any]) -> dict[str, Any]:
    return _changed(problems, asdict(ProblemSet("")))


def _changed(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value != defaults[key]}
