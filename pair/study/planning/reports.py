"""The report's job: which runs it reads, and which it lists as missing."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.settings import UNTRAINED
from pair.methods.registry import method_class
from pair.study.config.arms import Arm, resolve_arms
from pair.study.config.defaults import with_values
from pair.study.planning.code_notes import code_notes
from pair.study.planning.earlier_defaults import PER_JOB
from pair.study.planning.freshness import State, with_inputs
from pair.study.planning.graph import JobGraph
from pair.study.planning.mixed_code import mixed_pairs
from pair.study.planning.recipes import without

_INPUTS = {"runs": "train", "responses": "generate", "evaluations": "grade"}
_UNREAD = (
    *("ablations", "cluster", "compute", "effect_points", "max_disk_gb"),
    *("only", "rerun", "reuse", "probe", "wandb", "unset", "file_stem"),
)


def plan_report(graph: JobGraph, links: Mapping[str, Path], finished_only: bool = False) -> Path:
    """`links` holds the runs to report, which are all among the graph's jobs."""
    study, arms = graph.study, resolve_arms(graph.study)
    inputs, missing, graded = dict(graph.benchmarks), [], {}
    made: dict[str, list[State]] = {name: [] for name in (UNTRAINED, *(arm.name for arm in arms))}

    def take(name: str, seed: int | None, last: Path | None) -> bool:
        taken = last is not None and not (finished_only and _is_unsettled(graph, last))
        if not taken:
            failure = _failure(graph, last) if last else None
            state = failure or ("not finished" if last else "left out by only")
            missing.append({"name": name, "seed": seed, "failed": bool(failure), "state": state})
        return taken

    for name in made:
        for seed in study.seeds:
            folders = {
                kind: links.get(f"{top}/{name}/seed-{seed}") for top, kind in _INPUTS.items()
            }
            if take(name, seed, folders["grade"]):
                inputs |= {f"{kind}:{name}:{seed}": path for kind, path in folders.items() if path}
                if folders["train"] and (tuned := _tune_of(graph, folders["train"])):
                    inputs[f"tune:{name}"] = tuned
                graded[f"{name}, seed {seed}"] = inputs[f"grade:{name}:{seed}"]
                made[name] += _makers(graph, inputs[f"generate:{name}:{seed}"])
    if "audit" in links and take("the audit", None, links["audit"]):
        inputs["audit"] = graded["the audit"] = links["audit"]
        inputs["freeze"] = graph.states[links["audit"]].job.inputs[f"freeze:{UNTRAINED}"]

    described = {arm.name: _described(arm, made[arm.name]) for arm in arms}
    kept = {
        key: was for each in graph.states.values() for key, was in each.changed_defaults.items()
    }
    study = with_values(study, {key: kept[key] for key in PER_JOB if key in kept})
    mixed = mixed_pairs(made, graph.source)
    settings: dict[str, Any] = {
        "study": without(asdict(replace(study, arms=dict.fromkeys(described))), *_UNREAD),
        "arms": described,
        "order": [*described, *graph.benchmarks, *study.contrasts],
        "missing": missing,
        "code_notes": code_notes(graph.states, graded, bool(mixed)),
        "mixed_code": [] if study.allow_mixed_code else mixed,
    }
    if finished_only:
        # Give a partial report its own folder, so that it cannot take that of a running Snakemake's
        # report.
        settings["partial"] = True
    return graph.add("report", f"of {study.study}", settings, inputs)


def _makers(graph: JobGraph, responses: Path) -> list[State]:
    """The jobs that sampled and trained one run."""
    found = [graph.states[responses]]
    for name in ("train", "heads"):
        if name in found[-1].job.inputs:
            found.append(graph.states[found[-1].job.inputs[name]])
    return found


def _described(arm: Arm, made: list[State]) -> dict[str, Any]:
    """As its first run was trained, which may have been under earlier defaults."""
    settings, rate = asdict(arm.settings), arm.learning_rate
    run = next((each for each in made if each.job.kind == "train"), None)
    if run and run.changed_defaults:
        stored = run.job.settings
        settings, rate = stored["method_settings"], stored["training"]["learning_rate"]
    return (
        {
            "method": arm.method,
            "settings": settings,
            "learning_rate": rate,
            "approximate": method_class(arm.method).is_approximate(arm.settings),
            "summary": usercode.summary(arm.method, usercode.sources(arm.method)),
        }
        | ({"training": arm.training} if arm.training else {})
        | ({"learning_rate_from": arm.learning_rate_from} if arm.learning_rate_from else {})
    )


def _tune_of(graph: JobGraph, train: Path) -> Path | None:
    return graph.states[train].job.inputs.get("tune")


def _is_unsettled(graph: JobGraph, folder: Path) -> bool:
    state = graph.states[folder]
    return bool(state.due or state.provisional or state.damage)


def _failure(graph: JobGraph, folder: Path) -> str | None:
    """The cause of a failure in this job, or in any that it waits for."""
    for state in with_inputs(graph.states, folder):
        if state.due and (cause := state.job.shareable_failure()):
            return f"its {state.job.kind} job failed: {cause}"
    return None
