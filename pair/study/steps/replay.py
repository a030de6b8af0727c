"""Runs one method, at each of its audited settings, on a frozen population."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pair.analysis.audit.frozen import NotAuditable
from pair.core.sections import build_section
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.registry import method_class
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import Job
from pair.study.steps.population import load_auditor


def run(job: Job) -> None:
    method, variants = job.settings["method"], job.settings["variants"]
    kind, stored = method_class(method), read_tree(job.inputs["freeze"] / "population.safetensors")
    reward_PR = read_tree(job.inputs["freeze"] / "groups.safetensors")["reward_PR"]
    in_unit_range = reward_PR.min() >= 0 and reward_PR.max() <= 1
    with (
        load_auditor(job) as auditor,
        tqdm(total=len(variants), desc=f"auditing {method}", unit="arm") as bar,
    ):
        auditor.frozen.restore(stored["rollouts"])
        auditor.heads[stored["prefix_tokens"]] = stored["heads"]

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
        parts = make_parts(job.folder / "resume", makers)
    write_tree(job.folder / "tallies.safetensors", {path.name: read_tree(path) for path in parts})
