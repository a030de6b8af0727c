"""What a report is made from: each arm's finished runs, and their evaluations."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, mode
from typing import Any, Literal

import numpy as np
import polars as pl

from pair.analysis.audit.store import AuditResult
from pair.analysis.evaluation.metrics import Scores

# Runs compare if other work took shares of their machine that differ by no more than this.
MAX_LOAD_GAP = 0.15

AVERAGE, MATHS_AVERAGE = "average", "maths_average"
COSTS = {
    "generated_tokens": "Generated tokens",
    "flops": "Estimated FLOPs",
    "seconds": "Wall-clock seconds",
}


@dataclass(frozen=True)
class Conditions:
    machine: str
    """Its hardware, and how much of it the run was given."""
    other_load: float | None
    """The share of its processors that other processes used. None if it was not measured."""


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


@dataclass(frozen=True)
class Measurement:
    """One checkpoint of one run, evaluated. Its costs include head pretraining."""

    step: int
    generated_tokens: int
    pretraining_tokens: int
    flops: float
    seconds: float
    scores: dict[str, Scores]
    pretraining_seconds: float = 0.0

    def accuracy(self, benchmarks: Sequence[str]) -> float:
        return fmean(self.scores[name].accuracy_P.mean() for name in benchmarks)

    def ungraded(self, benchmarks: Sequence[str]) -> float:
        """The most accuracy that a failing grader can have cost it."""
        return fmean(self.scores[name].ungraded for name in benchmarks)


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
    conditions: Conditions | None = None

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
    search: dict[str, Any] | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    """Its method's settings that are not the defaults, and the `training` keys that it sets."""
    has_failures: bool = False
    description: str = ""
    batch_shape: dict[str, int] = field(default_factory=dict)
    learning_rate: float | None = None
    learning_rate_from: str | None = None
    """The arm whose rate it took. Its `search` is then that arm's."""
    mixed_with: frozenset[str] = frozenset()
    """The arms whose runs other shared code made. It is among them if its own runs differ so."""

    def is_mixed_with(self, other: "ArmResults") -> bool:
        """Whether a difference between the two may come from the code that made their runs."""
        return any({self.name, other.name} & arm.mixed_with for arm in (self, other))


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
    def samples_per_problem(self) -> str:
        scores = self.everyone[0].runs[0].final.scores
        counts = {name: scores[name].samples for name in self.benchmarks}
        if len(set(counts.values())) == 1:
            return str(counts[self.benchmarks[0]])
        return ", ".join(f"{count} on {name}" for name, count in counts.items())

    @property
    def reward_differs(self) -> bool:
        """Whether the mean reward of any evaluation is not its accuracy."""
        return any(
            not np.allclose(scores.reward_P, scores.accuracy_P)
            for arm in self.everyone
            for run in arm.runs
            for measurement in run.at_fraction.values()
            for scores in measurement.scores.values()
        )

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
        if contrast := self.study["contrast"]:
            return contrast[1]
        return "grpo" if "grpo" in self.study["arms"] else next(iter(self.study["arms"]))

    @property
    def columns(self) -> dict[str, list[str]]:
        """Each benchmark and each average, with the benchmarks that it covers."""
        scores = self.everyone[0].runs[0].final.scores
        maths = [name for name in self.benchmarks if scores[name].kind == "math"]
        averages = {AVERAGE: self.benchmarks}
        if 0 < len(maths) < len(self.benchmarks):
            averages[MATHS_AVERAGE] = maths
        return averages | {name: [name] for name in self.benchmarks}

    @property
    def missing_by_arm(self) -> dict[tuple[str, tuple[int, ...]], list[str]]:
        """The names that miss the same seeds for the same cause. The audit has no seeds."""
        seeds: dict[tuple[str, str], list[int]] = defaultdict(list)
        for each in self.missing:
            seeds[each["name"], each["state"]] += [each["seed"]] * (each["seed"] is not None)
        names = defaultdict(list)
        for (name, state), missed in seeds.items():
            names[state, tuple(missed)].append(name)
        return names

    @property
    def run_warnings(self) -> list[str]:
        given_by = defaultdict(list)
        for arm in self.everyone:
            for run in arm.runs:
                for warning in run.warnings:
                    given_by[warning].append(f"{arm.name} (seed {run.seed})")
        return [f"{', '.join(names)}: {warning}" for warning, names in given_by.items()]

    @property
    def flop_warning(self) -> str | None:
        counted = self._arms_by_flop_basis()
        if len(counted) < 2:
            return None
        return "FLOPs were counted in different ways, so they do not compare." + "".join(
            f" Runs of {names} counted them {basis}." for basis, names in counted.items()
        )

    def timing_obstacle(self, *arms: ArmResults) -> str | None:
        """Why the seconds of these arms, or of all, do not compare."""
        chosen = arms or self.arms.values()
        return obstacle((arm.name, run.conditions) for arm in chosen for run in arm.runs)

    @property
    def costs(self) -> list[str]:
        """Those by which all arms may be compared."""
        return [cost for cost in COSTS if cost != "seconds" or not self.timing_obstacle()]

    @property
    def study_warnings(self) -> list[str]:
        return [*self.code_notes, *self.comparison_warnings]

    @property
    def comparison_warnings(self) -> list[str]:
        at_edge, tied = [], []
        for name, search in self.searches.items():
            rates = [trial["learning_rate"] for trial in search["trials"]]
            at_edge += [name] * (search["learning_rate"] in (rates[0], rates[-1]))
            tied += [name] * bool(search["tied"])
        warnings = [self.flop_warning] if self.flop_warning else []
        if left_out := [f"{count:,} of {name}" for name, count in self.too_long.items() if count]:
            warnings.append(
                f"The scores leave out problems whose prompts are too long: {', '.join(left_out)}. "
                "So they do not compare with published scores. Raise data.max_prompt_tokens."
            )
        if at_edge:
            warnings.append(
                f"The chosen learning rate of {', '.join(at_edge)} is at the edge of the search, "
                "so a wider search may do better."
            )
        if tied:
            warnings.append(
                f"The search ended in a tie for {', '.join(tied)}: its trials cannot tell the "
                "chosen learning rate from another. More search.seeds or problems may settle it."
            )
        fixed = [name for name, arm in self.arms.items() if not arm.search]
        if 0 < len(fixed) < len(self.arms):
            warnings.append(
                f"Tuning was not equal: {', '.join(fixed)} had a fixed learning rate, and the "
                "other arms had a search."
            )
        fixed_rates = {name: self.arms[name].learning_rate for name in fixed}
        if len(set(fixed_rates.values())) > 1:
            usual = mode(fixed_rates.values())
            others = [f"{name} has {rate:g}" for name, rate in fixed_rates.items() if rate != usual]
            warnings.append(
                f"The learning rates differ, which may explain a gap: {', '.join(others)}, where "
                f"the other fixed rates are {usual:g}."
            )
        return warnings

    def _arms_by_flop_basis(self) -> dict[str | None, str]:
        names: dict[str | None, dict[str, None]] = defaultdict(dict)
        for arm in self.arms.values():
            for run in arm.runs:
                names[run.flop_basis][arm.name] = None
        return {value: ", ".join(each) for value, each in names.items()}


def obstacle(runs: Iterable[tuple[str, Conditions | None]]) -> str | None:
    """Why the seconds of these runs, each with its arm's name, do not compare. None if they do."""
    loads, arms_on = [], defaultdict[str, dict[str, None]](dict)
    for arm, conditions in runs:
        if conditions is None or conditions.other_load is None:
            return f"A run of {arm} did not record what else its machine was doing."
        loads.append((conditions.other_load, arm))
        arms_on[conditions.machine][arm] = None
    if len(arms_on) > 1:
        places = "; ".join(f"{', '.join(arms)} on {machine}" for machine, arms in arms_on.items())
        return f"The runs had different machines: {places}."
    (least, quietest), (most, busiest) = min(loads), max(loads)
    if most - least > MAX_LOAD_GAP:
        return (
            f"Other work took {least:.0%} of the machine during a run of {quietest}, and "
            f"{most:.0%} during a run of {busiest}. To time all runs alike, run the study with "
            "--cores 1 on a quiet machine, or on nodes that no other job shares."
        )
    return None
