"""What a report is made from: each arm's finished runs, and their evaluations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
import polars as pl

from pair.analysis.audit.store import AuditResult
from pair.analysis.evaluation.metrics import BenchmarkMetrics
from pair.methods.descriptions import DEFAULT_REFERENCE

AVERAGE, MATHS_AVERAGE = "average", "maths_average"
COSTS = {
    "generated_tokens": "Generated tokens",
    "flops": "Estimated FLOPs",
    "seconds": "Wall-clock seconds",
}


@dataclass(frozen=True)
class Provenance:
    """Each list has more than one entry only if the runs differ."""

    code_versions: list[str] = field(default_factory=list)
    machines: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    parameters: int | None = None
    """None if the starting weights have been deleted."""
    code: dict[str, set[str | None]] = field(default_factory=dict)
    """The digests of each file of ours that trained or graded. None if that is unknown."""
    model_hash: str | None = None
    problems: dict[str, Path] = field(default_factory=dict)
    """The folders of the training problems and of each benchmark."""
    user_files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each Python file of the user's that trained or graded."""
    requirements: dict[str, list[str]] = field(default_factory=dict)
    """For each release of PAIR that trained a run, its main libraries as pip takes them."""


@dataclass(frozen=True)
class Measurement:
    """One checkpoint of one run, evaluated. Its costs include head pretraining."""

    step: int
    generated_tokens: int
    pretraining_tokens: int
    flops: float
    seconds: float
    metrics: dict[str, BenchmarkMetrics]
    pretraining_seconds: float = 0.0

    def accuracy(self, benchmarks: Sequence[str]) -> float:
        return fmean(self.metrics[name].accuracy_P.mean() for name in benchmarks)

    def ungraded(self, benchmarks: Sequence[str]) -> float:
        """The most accuracy that a failing grader can have cost it."""
        return fmean(self.metrics[name].ungraded for name in benchmarks)


@dataclass(frozen=True)
class RunResults:
    seed: int
    at_fraction: dict[float, Measurement]
    at_matched_steps: Measurement | None
    warnings: list[str]
    steps: pl.DataFrame | None = None
    """This and the fields below are None for the untrained model."""
    rollouts: pl.DataFrame | None = None
    flop_basis: str | None = None
    """How its FLOPs were counted, in words. Those of two runs compare only if this is the same."""
    machine: str = ""
    """Its hardware, and how much of it the run was given."""
    other_load: float | None = None
    """The share of its processors that other processes used. None if it was not measured."""

    @property
    def final(self) -> Measurement:
        return self.at_fraction[1.0]


@dataclass(frozen=True)
class ArmResults:
    name: str
    runs: list[RunResults]
    method: str | None = None
    """None for the untrained model."""
    approximate: bool = False
    is_control: bool = False
    allocates: bool = True
    """Whether it does anything but sample full groups."""
    monitors_heads: bool = False
    search: dict[str, Any] | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    """Its method's settings that are not the defaults, and the `training` keys that it sets."""
    has_failures: bool = False
    description: str = ""
    featured_as: str = ""
    """Its method's title, if the recommendation always says how that did."""
    batch: Sequence[int] = (1, 1)
    """The prompts of a step, and the rollouts of each."""
    learning_rate: float | None = None
    learning_rate_from: str | None = None
    """The arm whose rate it took. Its `search` is then that arm's."""
    mixed_with: frozenset[str] = frozenset()
    """The arms whose runs other shared code made. It is among them if its own runs differ so."""

    def is_mixed_with(self, other: "ArmResults") -> bool:
        """Whether a difference between the two may come from the code that made their runs."""
        return any({self.name, other.name} & arm.mixed_with for arm in (self, other))


def shared_seeds(*arms: ArmResults) -> set[int]:
    return set.intersection(*({run.seed for run in arm.runs} for arm in arms))


@dataclass(frozen=True)
class Results:
    """It holds only arms with a finished run."""

    study: dict[str, Any]
    untrained: ArmResults | None
    arms: dict[str, ArmResults]
    missing: list[dict[str, Any]]
    audit: AuditResult | None
    samples: pl.DataFrame
    code_notes: list[str] = field(default_factory=list)
    """Which results are outdated, and which comparisons mix versions of the code."""
    too_long: dict[str, int] = field(default_factory=dict)
    """By benchmark, the problems that no score counts, since their prompts do not fit."""
    provenance: Provenance = field(default_factory=Provenance)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of the report's job, whole."""
    earlier_stages: list["Results"] = field(default_factory=list)
    """The study as it stood at the end of each earlier stage of its budget."""

    @property
    def seeds(self) -> list[int]:
        """The study's own, and then those that undecided contrasts have added to some arms."""
        return self.settings.get("seeds") or self.study["seeds"]

    @property
    def has_added_seeds(self) -> bool:
        return bool(self.seeds != self.study["seeds"])

    def without_added_seeds(self) -> "Results":
        """For the tests that were not declared. Seeds that were added until a contrast passed would
        raise their chance of a false result.
        """
        if not self.has_added_seeds:
            return self
        arms = {
            name: replace(arm, runs=runs)
            for name, arm in self.arms.items()
            if (runs := [run for run in arm.runs if run.seed in self.study["seeds"]])
        }
        return replace(self, arms=arms)

    def curve_of(self, run: RunResults) -> list[Measurement]:
        """Its checkpoints in order, after the untrained model if that was evaluated on its seed."""
        starts = self.untrained.runs if self.untrained else []
        return [
            *(start.final for start in starts if start.seed == run.seed),
            *(each for _, each in sorted(run.at_fraction.items())),
        ]

    @property
    def everyone(self) -> list[ArmResults]:
        return [arm for arm in (self.untrained, *self.arms.values()) if arm]

    @property
    def benchmarks(self) -> list[str]:
        return list(self.study["data"]["benchmarks"])

    def too_long_in(self, column: str) -> int:
        return sum(self.too_long.get(name, 0) for name in self.columns[column])

    @property
    def any_metrics(self) -> dict[str, BenchmarkMetrics]:
        """For what all evaluations share: each benchmark's kind, problems and samples."""
        return self.everyone[0].runs[0].final.metrics

    @property
    def reward_differs(self) -> bool:
        """Whether the mean reward of any evaluation is not its accuracy."""
        return any(
            not np.allclose(metrics.reward_P, metrics.accuracy_P)
            for arm in self.everyone
            for run in arm.runs
            for measurement in run.at_fraction.values()
            for metrics in measurement.metrics.values()
        )

    @property
    def has_tools(self) -> bool:
        environment = self.study.get("environment", {})
        return bool(environment.get("tools") or environment.get("factory"))

    @property
    def budget_unit(self) -> Literal["tokens", "steps"]:
        """What all runs have spent equally at their end."""
        return "steps" if self.study["training"]["budget_steps"] else "tokens"

    @property
    def matched_steps(self) -> int | None:
        return self.study["evaluation"]["matched_steps"]

    @property
    def candidate(self) -> str | None:
        return next(iter(self.study["contrast"]), None)

    @property
    def contrasts(self) -> dict[str, dict[str, Any]]:
        """With `max_seeds`, the one comparison of `contrast` is a contrast like any other."""
        if self.study.get("max_seeds") and self.study["contrast"]:
            arm, against = self.study["contrast"]
            claim = {"arm": arm, "against": against, "test": "superiority", "margin_points": 0.0}
            return {f"{arm}_beats_{against}": claim}
        return self.study["contrasts"]

    @property
    def searches(self) -> dict[str, dict[str, Any]]:
        """By the arm that ran the trials."""
        return {
            arm.learning_rate_from or name: arm.search
            for name, arm in self.arms.items()
            if arm.search
        }

    @property
    def reference(self) -> str:
        """It follows from the study alone, never from the results."""
        arms, contrast = self.study["arms"], self.study["contrast"]
        if contrast:
            return contrast[1]
        return DEFAULT_REFERENCE if DEFAULT_REFERENCE in arms else next(iter(arms))

    @property
    def columns(self) -> dict[str, list[str]]:
        """Each benchmark and each average, with the benchmarks that it covers."""
        maths = [name for name in self.benchmarks if self.any_metrics[name].kind == "math"]
        averages = {AVERAGE: self.benchmarks}
        if 0 < len(maths) < len(self.benchmarks):
            averages[MATHS_AVERAGE] = maths
        return averages | {name: [name] for name in self.benchmarks}
