"""Reads the results that a report is made from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pair.audit.store import AuditResult, read_audit
from pair.config.load import UNTRAINED
from pair.evaluation.checkpoints import read_run_record
from pair.evaluation.metrics import Scores, scores_at
from pair.storage.documents import read_document
from pair.storage.tables import read_table
from pair.workflow.job import MANIFEST

AVERAGE, MATHS_AVERAGE = "average", "maths_average"


@dataclass(frozen=True)
class Measurement:
    """One checkpoint of one run, evaluated."""

    step: int
    generated_tokens: int
    pretraining_tokens: int
    scores: dict[str, Scores]


@dataclass(frozen=True)
class Run:
    seed: int
    at_fraction: dict[float, Measurement]
    at_matched_steps: Measurement | None
    warnings: list[str]
    code_version: str | None
    """Of its training, so None for the untrained model."""


@dataclass(frozen=True)
class Arm:
    name: str
    method: str | None
    """None for the untrained model."""
    approximate: bool
    runs: list[Run]


@dataclass(frozen=True)
class Results:
    untrained: Arm
    arms: list[Arm]
    benchmarks: list[str]
    matched_steps: int | None
    audit: AuditResult | None

    @property
    def columns(self) -> dict[str, list[str]]:
        """Each benchmark and each average, with the benchmarks that it covers."""
        scores = self.untrained.runs[0].at_fraction[1.0].scores
        maths = [name for name in self.benchmarks if scores[name].kind == "math"]
        averages = {AVERAGE: self.benchmarks}
        if 0 < len(maths) < len(self.benchmarks):
            averages[MATHS_AVERAGE] = maths
        return averages | {name: [name] for name in self.benchmarks}

    @property
    def warnings(self) -> list[str]:
        runs = [
            (f"{arm.name} (seed {run.seed})", run)
            for arm in (self.untrained, *self.arms)
            for run in arm.runs
        ]
        given_by, made_by = defaultdict(list), defaultdict(list)
        for name, run in runs:
            if run.code_version:
                made_by[run.code_version].append(name)
            for warning in run.warnings:
                given_by[warning].append(name)
        warnings = [f"{', '.join(names)}: {warning}" for warning, names in given_by.items()]
        if len(made_by) > 1:
            versions = (f"{version} made {', '.join(names)}" for version, names in made_by.items())
            warnings.insert(0, f"These runs differ in code version: {'; '.join(versions)}.")
        return warnings


def load_results(
    study: Mapping[str, Any], arms: Mapping[str, Mapping[str, Any]], inputs: Mapping[str, Path]
) -> Results:
    seeds = study["seeds"]

    def runs_of(arm: str) -> list[Run]:
        return [
            load_run(seed, inputs[f"train:{arm}:{seed}"], inputs[f"grade:{arm}:{seed}"])
            for seed in seeds
        ]

    untrained = [load_untrained(seed, inputs[f"grade:{UNTRAINED}:{seed}"]) for seed in seeds]
    return Results(
        untrained=Arm(UNTRAINED, None, False, untrained),
        arms=[
            Arm(name, arm["method"], arm["approximate"], runs_of(name))
            for name, arm in arms.items()
        ],
        benchmarks=list(study["data"]["benchmarks"]),
        matched_steps=study["evaluation"]["matched_steps"],
        audit=read_audit(inputs["audit"]) if "audit" in inputs else None,
    )


def load_run(seed: int, train: Path, grade: Path) -> Run:
    record = read_run_record(train)
    grades = read_table(grade / "grades.parquet")
    at_fraction: dict[float, Measurement] = {}
    at_matched_steps = None
    for checkpoint in record.checkpoints:
        measurement = Measurement(
            checkpoint.step,
            checkpoint.generated_tokens,
            record.pretraining_tokens,
            scores_at(grades, checkpoint.step),
        )
        at_fraction |= dict.fromkeys(checkpoint.fractions, measurement)
        if checkpoint.matched:
            at_matched_steps = measurement
    warnings = record.warnings + grading_warnings(grades)
    code_version = read_document(train / MANIFEST)["code_version"]
    return Run(seed, at_fraction, at_matched_steps, warnings, code_version)


def load_untrained(seed: int, grade: Path) -> Run:
    grades = read_table(grade / "grades.parquet")
    start = Measurement(0, 0, 0, scores_at(grades, 0))
    return Run(seed, {1.0: start}, start, grading_warnings(grades), None)


def grading_warnings(grades: pl.DataFrame) -> list[str]:
    return [
        f"the grader {fault} on {count:,} of {grades.height:,} benchmark responses, which score 0."
        for status, fault in (("timeout", "timed out"), ("error", "failed"))
        if (count := grades.filter(status=status).height)
    ]
