"""Turns the frozen populations and their replays into the audit's tables and page."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pair.core.settings import UNTRAINED
from pair.core.storage.trees import read_tree
from pair.errors import require
from pair.study.config.arms import REFERENCE, Arm, audited_arms, pick_arms
from pair.study.config.schema import Study
from pair.study.jobs.job import MEMORY_GB, Job
from pair.study.kinds.freeze import SKETCH_BYTES, Checkpoint, plan_freeze
from pair.study.kinds.model import starting_model
from pair.study.kinds.replay import changed_defaults, plan_replay, settings_under, variant_name
from pair.study.kinds.tune import plan_run
from pair.study.planning.graph import JobGraph
from pair.tasks.loading.locations import is_chains

if TYPE_CHECKING:
    from pair.analysis.audit.efficiency import Findings, Tally

log = logging.getLogger(__name__)

# The paper's audit makes many draws for each prompt, and its errors are small with few prompts.
SELECTION_PROMPTS = 32


@dataclass(frozen=True)
class Analysis:
    group_size: int
    fraction: float
    floor: float
    draws: int
    extended: bool
    prefix_turns: int | None = None


@dataclass(frozen=True)
class AuditedArm:
    method: str
    settings: dict[str, Any]
    variant: str
    sweep: str | None
    value: int | float | None


@dataclass(frozen=True, kw_only=True)
class AuditJob(Job):
    is_shared = True

    seed: int
    audit: Analysis
    arms: dict[str, AuditedArm]
    replays: int
    """How many replay jobs each checkpoint has."""
    checkpoints: list[str]
    model: str
    problems: str

    def memory_gb(self, study: Study) -> float:
        # Each arm has a sketch for each prompt, which is copied as it is read.
        return MEMORY_GB + round(2 * len(self.arms) * study.audit.prompts * SKETCH_BYTES / 2**30)

    def deciding_settings(self) -> dict[str, Any]:
        return super().deciding_settings() | {"order": list(self.arms)}

    def run(self) -> None:
        from pair.analysis.audit.efficiency import Measure
        from pair.analysis.audit.head_quality import head_quality_rows
        from pair.analysis.audit.page import audit_page
        from pair.analysis.audit.selection import Population, audit_selection, calibration_rows
        from pair.analysis.audit.store import read_audit, write_audit

        audit, arms = self.audit, self.arms
        tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
        checkpoints = []
        for checkpoint in self.checkpoints:
            groups = Population(
                **read_tree(self.inputs[f"freeze:{checkpoint}"] / "groups.safetensors")
            )
            findings, reference = self._findings(checkpoint)
            if findings.inconclusive:
                log.warning("%s: %s", checkpoint, findings.inconclusive)
            selection = audit_selection(
                groups[:SELECTION_PROMPTS],
                fraction=audit.fraction,
                floor=audit.floor,
                draws=audit.draws,
                seed=self.seed,
                extended=audit.extended,
            )
            found = {
                "audit": [
                    {"estimator": name} | asdict(arms[name]) | findings.rows[name] for name in arms
                ],
                "selection": list(map(asdict, selection)),
                "calibration": calibration_rows(groups),
            }
            if audit.extended and not findings.inconclusive:
                found["head_quality"] = head_quality_rows(
                    groups,
                    Measure(reference),
                    batch=reference.prompts,
                    fraction=audit.fraction,
                    floor=audit.floor,
                    seed=self.seed,
                )
            for table, rows in found.items():
                tables[table] += [row | {"checkpoint": checkpoint} for row in rows]
            checkpoints.append(
                {
                    "name": checkpoint,
                    "prompts": len(groups.reward_PR),
                    "accuracy": float(groups.correct_PR.mean()),
                    "mean_reward": float(groups.reward_PR.mean()),
                    "inconclusive": findings.inconclusive,
                }
            )
        record = {
            "model": self.model,
            "problems": self.problems,
            "group_size": audit.group_size,
            "draws": audit.draws,
            "arms": {name: {"method": arm.method} | arm.settings for name, arm in arms.items()},
            "checkpoints": checkpoints,
        }
        if audit.prefix_turns:
            record["prefix_turns"] = audit.prefix_turns
        write_audit(self.folder, record, tables)
        page = audit_page(read_audit(self.folder))
        (self.folder / "index.html").write_text(page, encoding="utf-8")

    def _findings(self, checkpoint: str) -> tuple["Findings", "Tally"]:
        """Every arm's findings, and the tally of the reference."""
        from pair.analysis.audit.efficiency import Tally, find

        arms = self.arms
        replayed: dict[str, Any] = {}
        for number in range(self.replays):
            replayed |= read_tree(
                self.inputs[f"replay:{number}:{checkpoint}"] / "tallies.safetensors"
            )
        results = {name: replayed[arm.variant] for name, arm in arms.items()}
        tallies = {
            name: Tally(**each["tally"]) for name, each in results.items() if "tally" in each
        }
        require(REFERENCE in tallies, f"{checkpoint}: the model's gradients are not finite")
        settings = {name: arm.settings for name, arm in arms.items()}
        findings = find(tallies, settings, tallies[REFERENCE], self.audit.group_size)
        findings.rows.update({name: each for name, each in results.items() if name not in tallies})
        return findings, tallies[REFERENCE]


def study_checkpoints(graph: JobGraph) -> dict[str, Checkpoint]:
    study, model = graph.study, starting_model(graph)
    checkpoints = {UNTRAINED: Checkpoint(model)}
    if study.audit.run:
        (arm,) = pick_arms(list(graph.arms.values()), [study.audit.run], "audit.run")
        run = plan_run(graph, arm, study.seeds[0])[0]
        for at in sorted(study.audit.checkpoints):
            checkpoints[f"{arm.name} at {100 * at:g}%"] = Checkpoint(model, run, at)
    return checkpoints


def plan_audit(graph: JobGraph, checkpoints: Mapping[str, Checkpoint]) -> Path:
    """A frozen population for each checkpoint, a replay on it for each method, and their audit."""
    study, audit = graph.study, graph.study.audit
    problems, audited = audit.problems or study.data.train, audited_arms(study)
    by_method: dict[tuple[str, str | None], list[Arm]] = defaultdict(list)
    for each in audited:
        by_method[each.arm.method, None if is_chains(problems) else each.arm.embedder] += [each.arm]

    frozen = {name: plan_freeze(graph, name, each) for name, each in checkpoints.items()}
    inputs = {f"freeze:{name}": folder for name, folder in frozen.items()}
    replayed: dict[str, dict[str, Any]] = {}
    for number, ((_, embedder), arms) in enumerate(by_method.items()):
        for history in (graph.history, ()):
            folders = {at: plan_replay(graph, arms, embedder, history, frozen[at]) for at in frozen}
            kept = [graph.planned[folder].changed_defaults for folder in folders.values()]
            # Every checkpoint must have replayed the same settings.
            if all(each == kept[0] for each in kept):
                break
        inputs |= {f"replay:{number}:{name}": folder for name, folder in folders.items()}
        was = next((each for each in history if changed_defaults(arms, each) == kept[0]), None)
        replayed |= {arm.name: settings_under(arm, was) for arm in arms}

    def described(arm: Arm, sweep: str | None, value: float | None) -> AuditedArm:
        settings = replayed[arm.name]
        return AuditedArm(arm.method, settings, variant_name(arm.method, settings), sweep, value)

    turns = audit.turns(bool(study.environment))
    job = AuditJob(
        title="of every arm",
        inputs=inputs,
        seed=study.seeds[0],
        audit=Analysis(
            audit.group_size, audit.fraction, audit.floor, audit.draws, audit.extended, turns
        ),
        arms={each.arm.name: described(each.arm, each.sweep, each.value) for each in audited},
        replays=len(by_method),
        checkpoints=list(checkpoints),
        model=study.model.name,
        problems=problems.source,
    )
    return graph.add(job)
