"""Runs one method, at each of its audited settings, on a frozen population."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pair.core.digests import digest
from pair.core.sections import build_section
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.base import ADDED
from pair.methods.registry import method_class
from pair.study.config.arms import Arm
from pair.study.jobs.deadline import make_parts
from pair.study.kinds.embed import plan_embed
from pair.study.kinds.freeze import FreezeJob, FrozenPolicyJob
from pair.study.planning.cache import Option
from pair.study.planning.earlier_defaults import Defaults, method_keys
from pair.study.planning.graph import JobGraph


@dataclass(frozen=True, kw_only=True)
class ReplayJob(FrozenPolicyJob):
    method: str
    variants: dict[str, dict[str, Any]]
    """The method's settings, each by its `variant_name`."""

    def run(self) -> None:
        from pair.analysis.audit.frozen import NotAuditable

        method, variants = self.method, self.variants
        kind, stored = (
            method_class(method),
            read_tree(self.inputs["freeze"] / "population.safetensors"),
        )
        reward_PR = read_tree(self.inputs["freeze"] / "groups.safetensors")["reward_PR"]
        in_unit_range = reward_PR.min() >= 0 and reward_PR.max() <= 1
        with (
            self.load_auditor() as auditor,
            tqdm(total=len(variants), desc=f"auditing {method}", unit="arm") as bar,
        ):
            auditor.frozen.restore(stored["rollouts"])
            auditor.heads[stored["prefix_tokens"], self.audit.prefix_turns] = stored["heads"]

            def replay(settings: dict[str, Any], path: Path) -> None:
                try:
                    built = build_section(kind.Settings, settings)
                    if kind.needs_unit_rewards(built) and not in_unit_range:
                        write_tree(path, {"note": "It needs rewards in [0, 1], and these are not."})
                    else:
                        write_tree(path, {"tally": asdict(auditor.tally(kind, built))})
                except NotAuditable as cause:
                    write_tree(path, {"note": f"It cannot be audited on a frozen policy: {cause}."})
                bar.update()

            makers: dict[str, Callable[[Path], None]] = {
                name: partial(replay, settings) for name, settings in variants.items()
            }
            parts = make_parts(self.folder / "resume", makers)
        write_tree(
            self.folder / "tallies.safetensors", {path.name: read_tree(path) for path in parts}
        )


def plan_replay(
    graph: JobGraph,
    arms: Sequence[Arm],
    embedder: str | None,
    history: Sequence[Defaults],
    population: Path,
) -> Path:
    """The arms have one method. They share a job, since they share heads and extra rollouts."""
    freeze, method = graph.planned[population].job, arms[0].method
    assert isinstance(freeze, FreezeJob)
    inputs = freeze.inputs | {"freeze": population}
    if embedder:
        inputs["embed"] = plan_embed(graph, embedder, inputs["data"])

    def under(defaults: Defaults | None) -> ReplayJob:
        variants = (settings_under(arm, defaults) for arm in arms)
        return ReplayJob(
            title=f"{method.rpartition(':')[2]} on {freeze.title}",
            inputs=inputs,
            seed=freeze.seed,
            at=freeze.at,
            audit=freeze.audit,
            generation=freeze.generation,
            environment=freeze.environment,
            grading=freeze.grading,
            method=method,
            variants={variant_name(method, each): each for each in variants},
        )

    earlier = [Option(under(each), changed_defaults(arms, each)) for each in history]
    return graph.add(under(None), earlier)


def variant_name(method: str, settings: dict[str, Any]) -> str:
    return digest([method, settings])


def settings_under(arm: Arm, defaults: Defaults | None) -> dict[str, Any]:
    settings = asdict(arm.settings)
    for each in fields(arm.settings):
        if each.metadata == ADDED and settings[each.name] == each.default:
            del settings[each.name]
    return settings | (defaults.of_method(arm) if defaults else {})


def changed_defaults(arms: Sequence[Arm], defaults: Defaults) -> dict[str, Any]:
    changed = {key: value for arm in arms for key, value in defaults.of_method(arm).items()}
    return method_keys(arms[0].method, changed)
