"""The jobs of an audit: a frozen population for each checkpoint, and a replay for each method."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pair.core.digests import digest
from pair.core.settings import UNTRAINED
from pair.study.config.arms import Arm, audited_arms, pick_arms, resolve_arms
from pair.study.planning.earlier_defaults import Defaults
from pair.study.planning.graph import JobGraph, method_keys
from pair.tasks.loading.locations import is_chains

_POPULATION_KEYS = ("prompts", "head_tokens", "group_size", "prefix_tokens")
_ANALYSIS_KEYS = ("group_size", "fraction", "floor", "draws", "extended")


@dataclass(frozen=True)
class Checkpoint:
    model: Path
    train: Path | None = None
    at: float | None = None
    """The fraction of the training job's budget."""


def study_checkpoints(graph: JobGraph) -> dict[str, Checkpoint]:
    study, model = graph.study, graph.training_inputs["model"]
    checkpoints = {UNTRAINED: Checkpoint(model)}
    if study.audit.run:
        (arm,) = pick_arms(resolve_arms(study), [study.audit.run], "audit.run")
        run = graph.train(arm, study.seeds[0])
        for at in sorted(study.audit.checkpoints):
            checkpoints[f"{arm.name} at {100 * at:g}%"] = Checkpoint(model, run, at)
    return checkpoints


def plan_audit(graph: JobGraph, checkpoints: Mapping[str, Checkpoint]) -> Path:
    study, audit = graph.study, asdict(graph.study.audit)
    problems = study.audit.problems or study.data.train

    # Settings of one method share a job, since they share heads and any extra rollouts.
    audited = audited_arms(study)
    by_method: dict[tuple[str, str | None], list[Arm]] = defaultdict(list)
    for each in audited:
        by_method[each.arm.method, None if is_chains(problems) else each.arm.embedder] += [each.arm]

    frozen: dict[str, tuple[dict[str, Any], dict[str, Path]]] = {}
    for name, checkpoint in checkpoints.items():
        data = graph.training_inputs["data"]
        if study.audit.problems or checkpoint.model != graph.training_inputs["model"]:
            data = graph.data("audited problems", problems, model=checkpoint.model)
        policy = {"model": checkpoint.model, "data": data}
        policy |= {"train": checkpoint.train} if checkpoint.train else {}
        settings: dict[str, Any] = {
            "seed": study.seeds[0],
            "at": checkpoint.at,
            "audit": {key: audit[key] for key in _POPULATION_KEYS},
            "generation": graph.generation,
            "grading": graph.grading,
        }
        policy["freeze"] = graph.add("freeze", Path(name).name or name, settings, dict(policy))
        frozen[name] = settings, policy

    inputs = {f"freeze:{name}": policy["freeze"] for name, (_, policy) in frozen.items()}
    replayed: dict[str, dict[str, Any]] = {}
    for number, ((_, embedder), chosen) in enumerate(by_method.items()):
        for history in (graph.history, ()):
            folders = {
                name: _replay(graph, chosen, embedder, history, name, *frozen[name])
                for name in frozen
            }
            kept = [graph.states[folder].changed_defaults for folder in folders.values()]
            # Every checkpoint must have replayed the same settings.
            if all(each == kept[0] for each in kept):
                break
        inputs |= {f"replay:{number}:{name}": folder for name, folder in folders.items()}
        was = next((each for each in history if _changed(chosen, each) == kept[0]), None)
        replayed |= {arm.name: _settings(arm, was) for arm in chosen}
    arms = {
        each.arm.name: {
            "method": each.arm.method,
            "settings": replayed[each.arm.name],
            "variant": digest([each.arm.method, replayed[each.arm.name]]),
            "sweep": each.sweep,
            "value": each.value,
        }
        for each in audited
    }
    settings = {
        "seed": study.seeds[0],
        "audit": {key: audit[key] for key in _ANALYSIS_KEYS},
        "arms": arms,
        "replays": len(by_method),
        "checkpoints": list(checkpoints),
        "model": study.model.name,
        "problems": problems.source,
    }
    return graph.add("audit", "of every arm", settings, inputs)


def _replay(
    graph: JobGraph,
    arms: Sequence[Arm],
    embedder: str | None,
    history: Sequence[Defaults],
    checkpoint: str,
    settings: dict[str, Any],
    inputs: dict[str, Path],
) -> Path:
    method = arms[0].method

    def under(defaults: Defaults | None) -> dict[str, Any]:
        variants = (_settings(arm, defaults) for arm in arms)
        return settings | {
            "method": method,
            "variants": {digest([method, each]): each for each in variants},
        }

    embedded = {"embed": graph.embed(embedder, inputs["data"])} if embedder else {}
    title = f"{method.rpartition(':')[2]} on {Path(checkpoint).name or checkpoint}"
    earlier = [(under(each), _changed(arms, each)) for each in history]
    return graph.add("replay", title, under(None), inputs | embedded, earlier)


def _settings(arm: Arm, defaults: Defaults | None) -> dict[str, Any]:
    return asdict(arm.settings) | (defaults.of_method(arm) if defaults else {})


def _changed(arms: Sequence[Arm], defaults: Defaults) -> dict[str, Any]:
    changed = {key: value for arm in arms for key, value in defaults.of_method(arm).items()}
    return method_keys(arms[0].method, changed)
