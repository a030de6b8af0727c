"""Pools each arm's seeds, and takes paired differences in accuracy between arms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, methodcaller
from statistics import fmean
from typing import Literal

import numpy as np

from pair.analysis.evaluation.metrics import BenchmarkMetrics, sample_counts
from pair.analysis.report.results import ArmResults, Measurement, Results
from pair.analysis.statistics import (
    LEVEL,
    Difference,
    Estimate,
    corrected,
    estimate_accuracy,
    paired_test,
)

MatchedOn = Literal["tokens", "steps"]

WITHHELD = "withheld, since different code made the runs"

SUPPORTED, REFUTED, INCONCLUSIVE, NOT_RUN = "supported", "refuted", "inconclusive", "not run"
WITHIN_MARGIN = "within the margin"
LEFT_OUT = "left out by only"

Families = Sequence[tuple[str, Mapping[str, Difference]]]
"""The page's other tests: each family's reference, and the differences from it."""


@dataclass(frozen=True)
class Point:
    """An arm at one stage of training, as a mean over its seeds."""

    steps: float
    generated_tokens: int
    tokens_without_pretraining: int
    flops: float
    seconds: float
    accuracy: dict[str, Estimate]
    """By benchmark or average, like the fields below."""
    mean_reward: dict[str, float]
    pass_at: dict[str, dict[int, Estimate]]
    truncated: dict[str, float]
    no_answer: dict[str, float]


@dataclass(frozen=True)
class Entry:
    arm: ArmResults
    seeds: int
    """How many runs got this far."""
    point: Point | None
    """None unless all did: a mean over the cheapest runs alone would mislead."""
    token_ratio: float | None
    """To the arm of the same table that generated the most tokens."""
    tokens_over_reference: float | None


def pool(runs: Sequence[Measurement], columns: Mapping[str, Sequence[str]]) -> Point:
    def estimate(column: str, value: Callable[[BenchmarkMetrics], np.ndarray]) -> Estimate:
        return estimate_accuracy(
            [np.stack([value(each.metrics[name]) for each in runs]) for name in columns[column]]
        )

    def rates(field: str) -> dict[str, float]:
        return {
            column: fmean(getattr(each.metrics[name], field) for each in runs for name in names)
            for column, names in columns.items()
        }

    def counts(column: str) -> list[int]:
        return sample_counts(min(runs[0].metrics[name].samples for name in columns[column]))

    tokens = fmean(each.generated_tokens for each in runs)
    pretraining = fmean(each.pretraining_tokens for each in runs)
    return Point(
        steps=fmean(each.step for each in runs),
        generated_tokens=round(tokens),
        tokens_without_pretraining=round(tokens - pretraining),
        flops=fmean(each.flops for each in runs),
        seconds=fmean(each.seconds for each in runs),
        accuracy={column: estimate(column, attrgetter("accuracy_P")) for column in columns},
        mean_reward={
            column: fmean(each.metrics[name].reward_P.mean() for each in runs for name in names)
            for column, names in columns.items()
        },
        pass_at={
            column: {k: estimate(column, methodcaller("pass_at", k)) for k in counts(column)}
            for column in columns
        },
        truncated=rates("truncated"),
        no_answer=rates("no_answer"),
    )


def summarise(results: Results) -> dict[MatchedOn, list[Entry]]:
    tables: dict[MatchedOn, list[Entry]] = {"tokens": compare(results, "tokens")}
    if results.matched_steps is not None:
        tables["steps"] = compare(results, "steps")
    return tables


def compare(results: Results, matched_on: MatchedOn) -> list[Entry]:
    pooled = []
    for arm in results.everyone:
        reached = list(measurements(arm, matched_on).values())
        point = pool(reached, results.columns) if len(reached) == len(arm.runs) else None
        pooled.append((arm, len(reached), point))
    tokens = {arm.name: point.generated_tokens for arm, _, point in pooled if point}

    def ratio(name: str, to: int | None) -> float | None:
        return tokens[name] / to if name in tokens and to else None

    largest, usual = max(tokens.values(), default=None), tokens.get(results.reference)
    return [
        Entry(arm, seeds, point, ratio(arm.name, largest), ratio(arm.name, usual))
        for arm, seeds, point in pooled
    ]


def learning_curve(results: Results, arm: ArmResults) -> list[Point]:
    """From the untrained model through each evaluated fraction of the budget."""
    stages = [[run.final for run in results.untrained.runs]] if results.untrained else []
    for fraction in sorted(arm.runs[0].at_fraction):
        stages.append([run.at_fraction[fraction] for run in arm.runs])
    return [pool(stage, results.columns) for stage in stages]


Curves = Mapping[str, Sequence[Point]]


def measurements(arm: ArmResults, matched_on: MatchedOn) -> dict[int, Measurement]:
    """By seed, for the runs that got so far."""
    found = {
        run.seed: run.final if matched_on == "tokens" else run.at_matched_steps for run in arm.runs
    }
    return {seed: measurement for seed, measurement in found.items() if measurement}


def paired(
    arm: ArmResults, reference: ArmResults, matched_on: MatchedOn
) -> list[tuple[Measurement, Measurement]]:
    """For the seeds that both have. Empty if a run spent its budget before the matched step, since
    only the cheap ones would count.
    """
    own, other = measurements(arm, matched_on), measurements(reference, matched_on)
    if len(own) < len(arm.runs) or len(other) < len(reference.runs):
        return []
    return [(own[seed], other[seed]) for seed in sorted(own.keys() & other.keys())]


def difference(
    arm: ArmResults,
    reference: ArmResults,
    benchmarks: Sequence[str],
    matched_on: MatchedOn = "tokens",
    null: float = 0.0,
    level: float = LEVEL,
) -> Difference | None:
    """In average accuracy. None if no seeds can be paired."""
    pairs = paired(arm, reference, matched_on)
    if not pairs:
        return None
    found = paired_test(
        [
            np.stack(
                [
                    own.metrics[name].accuracy_P - other.metrics[name].accuracy_P
                    for own, other in pairs
                ]
            )
            for name in benchmarks
        ],
        null,
        ungraded=[fmean(pair[side].ungraded(benchmarks) for pair in pairs) for side in (0, 1)],
        level=level,
    )
    if arm.is_mixed_with(reference):
        return Difference(Estimate(found.estimate.mean), found.seeds, None, is_withheld=True)
    # Runs that fail may be the worst ones, so those that are left prove nothing.
    return replace(found, p=None) if arm.has_failures or reference.has_failures else found


def against(results: Results, reference: str, arms: Sequence[str]) -> dict[str, Difference]:
    """At the end of the budget, from the best down, and corrected as one family."""
    if reference not in results.arms:
        return {}
    differences = {
        name: difference(results.arms[name], results.arms[reference], results.benchmarks)
        for name in arms
        if name != reference
    }
    main = results.candidate if reference == results.reference else None
    family = corrected(differences, main)
    return dict(sorted(family.items(), key=lambda item: -item[1].estimate.mean))


def on_first_seeds(results: Results) -> str:
    """Words for a figure that leaves out the seeds that contrasts added, as the tables do not."""
    return f" on the first {len(results.study['seeds'])} seeds" if results.has_added_seeds else ""
