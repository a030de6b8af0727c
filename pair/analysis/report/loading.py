"""Reads the results that a report is made from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from pair.analysis.audit.store import read_audit
from pair.analysis.evaluation.benchmarks import benchmark_folders, count_too_long
from pair.analysis.evaluation.checkpoints import RunRecord, read_run_record
from pair.analysis.evaluation.metrics import scores_at
from pair.analysis.report.arms import BATCH_SHAPE, changes, describe, is_control
from pair.analysis.report.provenance import load_provenance, machine
from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.analysis.report.samples import load_samples
from pair.analysis.report.timing import Conditions
from pair.core.settings import UNTRAINED
from pair.core.storage.documents import MANIFEST, read_document
from pair.core.storage.tables import read_table


def load_results(settings: Mapping[str, Any], inputs: Mapping[str, Path]) -> Results:
    def graded(arm: str) -> dict[int, Path]:
        names = {seed: f"grade:{arm}:{seed}" for seed in settings["study"]["seeds"]}
        return {seed: inputs[name] for seed, name in names.items() if name in inputs}

    def mixed_with(arm: str) -> frozenset[str]:
        pairs = settings["mixed_code"]
        return frozenset(b if a == arm else a for a, b in pairs if arm in (a, b))

    def load_arm(name: str, described: Mapping[str, Any]) -> ArmResults:
        runs = [
            load_run(seed, inputs[f"train:{name}:{seed}"], grades)
            for seed, grades in graded(name).items()
        ]
        tuned = inputs.get(f"tune:{name}")
        search = read_document(tuned / "search.json") if tuned else None
        return ArmResults(
            name,
            runs,
            described["method"],
            described["approximate"],
            is_control(described, settings["study"]["training"]),
            search,
            changes(described) | described.get("training", {}),
            any(each["failed"] for each in settings["missing"] if each["name"] == name),
            describe(described),
            {key: described["settings"][key] for key in BATCH_SHAPE},
            search["learning_rate"] if search else described["learning_rate"],
            described.get("learning_rate_from"),
            mixed_with(name),
        )

    untrained = [load_untrained(seed, grades) for seed, grades in graded(UNTRAINED).items()]
    start = ArmResults(UNTRAINED, untrained, mixed_with=mixed_with(UNTRAINED))
    return Results(
        study=settings["study"],
        untrained=start if untrained else None,
        arms={name: load_arm(name, arm) for name, arm in settings["arms"].items() if graded(name)},
        missing=settings["missing"],
        audit=read_audit(inputs["audit"]) if "audit" in inputs else None,
        samples=load_samples([UNTRAINED, *settings["arms"]], settings["study"]["seeds"], inputs),
        code_notes=settings["code_notes"],
        too_long={name: count_too_long(each) for name, each in benchmark_folders(inputs).items()},
        provenance=load_provenance(inputs),
        settings=settings,
    )


def load_run(seed: int, train: Path, grade: Path) -> RunResults:
    record, manifest = read_run_record(train), read_document(train / MANIFEST)
    grades = read_table(grade / "grades.parquet")
    at_fraction: dict[float, Measurement] = {}
    at_matched_steps = None
    for checkpoint in record.checkpoints:
        measurement = Measurement(
            checkpoint.step,
            checkpoint.generated_tokens,
            record.pretraining_tokens,
            checkpoint.flops,
            checkpoint.seconds,
            scores_at(grades, checkpoint.step),
            record.pretraining_seconds,
        )
        at_fraction |= dict.fromkeys(checkpoint.fractions, measurement)
        if checkpoint.matched:
            at_matched_steps = measurement
    return RunResults(
        seed,
        at_fraction,
        at_matched_steps,
        record.warnings + grading_warnings(grades),
        read_table(train / "steps.parquet"),
        read_table(train / "rollouts.parquet"),
        flop_basis(record, manifest),
        Conditions(machine(manifest), record.other_load),
    )


def flop_basis(record: RunRecord, manifest: Mapping[str, Any]) -> str:
    if record.flops_from == "requests":
        return "from what the method asked for"
    compute = manifest["settings"]["compute"]
    return (
        f"{'partly ' * (record.flops_from == 'both')}from the engine's work, with "
        f"compute.cache_tokens {compute['cache_tokens']} and compute.ranks {compute['ranks']}"
    )


def load_untrained(seed: int, grade: Path) -> RunResults:
    grades = read_table(grade / "grades.parquet")
    start = Measurement(0, 0, 0, 0, 0, scores_at(grades, 0))
    return RunResults(seed, {1.0: start}, start, grading_warnings(grades))


def grading_warnings(grades: pl.DataFrame) -> list[str]:
    if count := grades.filter(status="error").height:
        return [f"the grader failed on {count:,} of {grades.height:,} benchmark responses."]
    return []
