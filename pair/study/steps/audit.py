"""Turns the frozen populations and their replays into the audit's tables and page."""

import logging
from collections import defaultdict
from dataclasses import asdict
from typing import Any

from pair.analysis.audit.efficiency import Findings, Measure, Tally, find
from pair.analysis.audit.head_quality import head_quality_rows
from pair.analysis.audit.page import audit_page
from pair.analysis.audit.selection import Population, audit_selection, calibration_rows
from pair.analysis.audit.store import read_audit, write_audit
from pair.core.storage.trees import read_tree
from pair.errors import require
from pair.study.config.arms import REFERENCE
from pair.study.config.schema import Audit
from pair.study.jobs.job import Job

log = logging.getLogger(__name__)

# The paper's audit makes many draws for each prompt, and its errors are small with few prompts.
SELECTION_PROMPTS = 32


def run(job: Job) -> None:
    audit, arms = job.section("audit", Audit), job.settings["arms"]
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    checkpoints = []
    for checkpoint in job.settings["checkpoints"]:
        groups = Population(**read_tree(job.inputs[f"freeze:{checkpoint}"] / "groups.safetensors"))
        findings, reference = _findings(job, checkpoint, audit.group_size)
        if findings.inconclusive:
            log.warning("%s: %s", checkpoint, findings.inconclusive)
        selection = audit_selection(
            groups[:SELECTION_PROMPTS],
            fraction=audit.fraction,
            floor=audit.floor,
            draws=audit.draws,
            seed=job.settings["seed"],
            extended=audit.extended,
        )
        found = {
            "audit": [{"estimator": name} | arms[name] | findings.rows[name] for name in arms],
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
                seed=job.settings["seed"],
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
        "model": job.settings["model"],
        "problems": job.settings["problems"],
        "group_size": audit.group_size,
        "draws": audit.draws,
        "arms": {name: {"method": arm["method"]} | arm["settings"] for name, arm in arms.items()},
        "checkpoints": checkpoints,
    }
    write_audit(job.folder, record, tables)
    page = audit_page(read_audit(job.folder))
    (job.folder / "index.html").write_text(page, encoding="utf-8")


def _findings(job: Job, checkpoint: str, group_size: int) -> tuple[Findings, Tally]:
    """Every arm's findings, and the tally of the reference."""
    arms = job.settings["arms"]
    replayed: dict[str, Any] = {}
    for number in range(job.settings["replays"]):
        replayed |= read_tree(job.inputs[f"replay:{number}:{checkpoint}"] / "tallies.safetensors")
    results = {name: replayed[arm["variant"]] for name, arm in arms.items()}
    tallies = {name: Tally(**each["tally"]) for name, each in results.items() if "tally" in each}
    require(REFERENCE in tallies, f"{checkpoint}: the model's gradients are not finite")
    settings = {name: arm["settings"] for name, arm in arms.items()}
    findings = find(tallies, settings, tallies[REFERENCE], group_size)
    findings.rows.update({name: each for name, each in results.items() if name not in tallies})
    return findings, tallies[REFERENCE]
