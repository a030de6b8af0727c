"""Finds the runs whose result says more about a fault than about their method.

Axes: P problems.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, median

import polars as pl

from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.analysis.report.words import listed
from pair.backends.training.alarms import Collapse

# A fall counts if it takes this share of the accuracy, and this many standard errors.
LOST_SHARE, STANDARD_ERRORS = 0.2, 3.5
TRUNCATED_SHARE = 0.25
FALLBACK_SHARE = 0.1
SUMMARIES = {
    "collapsed": "Runs that collapsed",
    "lagging": "Runs far behind their arm's other seeds",
    "truncated": "Runs with many responses cut off at the length cap",
    "fallen back": "Runs in which PAIR often set its predictions aside",
}


@dataclass(frozen=True)
class Flag:
    kind: str
    evidence: str
    cause: str
    """The likeliest, by the run's logs. It is a guess."""


Flags = dict[tuple[str, int], list[Flag]]
"""By arm and seed."""


def find_flags(results: Results) -> Flags:
    return {
        (arm.name, run.seed): [
            *(list(_collapsed(results, arm, run)) or _lagging(results, arm, run)),
            *_truncated(results, run),
            *(_fell_back(run) if arm.method == "pair" else ()),
        ]
        for arm in results.arms.values()
        for run in arm.runs
    }


def flag_summaries(flags: Flags) -> list[str]:
    """One sentence for each kind of flag."""
    seeds: dict[str, dict[str, list[str]]] = {}
    for (arm, seed), found in flags.items():
        for flag in found:
            seeds.setdefault(flag.kind, {}).setdefault(arm, []).append(str(seed))
    return [
        f"{SUMMARIES[kind]}: "
        + listed([f"{arm} (seed{'s' * (len(s) > 1)} {', '.join(s)})" for arm, s in arms.items()])
        + "."
        for kind, arms in seeds.items()
    ]


def _collapsed(results: Results, arm: ArmResults, run: RunResults) -> Iterator[Flag]:
    best = max(results.curve_of(run), key=lambda each: each.accuracy(results.benchmarks))
    if _is_far_below(run.final, best, results.benchmarks):
        before, after = (each.accuracy(results.benchmarks) for each in (best, run.final))
        evidence = f"Its accuracy fell from {before:.0%} at step {best.step} to {after:.0%}."
    elif levels := _lasting_fall(run, "reward", depth=0.5):
        evidence = f"Its training reward fell from {levels[0]:.3g} to {levels[1]:.3g}."
    else:
        return
    yield Flag("collapsed", evidence, _cause_of_fall(results, arm, run))


def _lagging(results: Results, arm: ArmResults, run: RunResults) -> Iterator[Flag]:
    finals = sorted((each.final for each in arm.runs), key=lambda m: m.accuracy(results.benchmarks))
    typical = finals[len(finals) // 2]
    if _is_far_below(run.final, typical, results.benchmarks):
        own, usual = (each.accuracy(results.benchmarks) for each in (run.final, typical))
        evidence = f"It ends at {own:.0%}, where the arm's median run ends at {usual:.0%}."
        yield Flag("lagging", evidence, _cause_of_fall(results, arm, run))


def _is_far_below(low: Measurement, high: Measurement, benchmarks: Sequence[str]) -> bool:
    changes = [high.scores[name].accuracy_P - low.scores[name].accuracy_P for name in benchmarks]
    fall = fmean(change_P.mean() for change_P in changes)
    # The mean square bounds the variance, and keeps one changed problem from looking certain.
    error = sqrt(sum((change_P**2).mean() / len(change_P) for change_P in changes)) / len(changes)
    return fall > max(LOST_SHARE * high.accuracy(benchmarks), STANDARD_ERRORS * error)


def _lasting_fall(run: RunResults, column: str, depth: float) -> tuple[float, float] | None:
    """As the trainer's alarm finds it, if it still holds at the last step."""
    alarm = Collapse(depth)
    return [None, *map(alarm.see, _logged(run, column))][-1]


def _cause_of_fall(results: Results, arm: ArmResults, run: RunResults) -> str:
    rate = "the learning rate" + (f" of {arm.learning_rate:g}" if arm.learning_rate else "")
    rewards = _logged(run, "reward")
    usual_rate = median(each.learning_rate or 0 for each in results.arms.values())
    if arm.learning_rate and 0 < 2 * usual_rate <= arm.learning_rate:
        times = arm.learning_rate / usual_rate
        return f"Probably {rate} is too high. It is {times:.3g} times that of a typical arm."
    if _logged(run, "skipped_updates").sum():
        return f"Some gradients were not finite, which suggests that {rate} is too high."
    if _truncated_share(results, run.final) >= TRUNCATED_SHARE:
        return "Its responses run into the length cap, so they give no answer."
    if _lasting_fall(run, "entropy", depth=0.9):
        return f"Its responses lost their variety, which suggests that {rate} is too high."
    if len(rewards) >= 10 and _last_tenth(rewards) > (usual := fmean(rewards)) + 0.1 * abs(usual):
        return "Its training reward rose, so it may have overfitted or exploited the reward."
    return f"Training was unstable, which suggests that {rate} is too high."


def _truncated(results: Results, run: RunResults) -> Iterator[Flag]:
    shares = {
        "benchmark": _truncated_share(results, run.final),
        "last training": _last_tenth(_logged(run, "truncated")),
    }
    where = max(shares, key=shares.__getitem__)
    if shares[where] < TRUNCATED_SHARE:
        return
    at_start = _truncated_share(results, results.curve_of(run)[0])
    yield Flag(
        "truncated",
        f"{shares[where]:.0%} of its {where} responses were cut off at the length cap.",
        "The cap, generation.max_tokens, was too low for this model from the start."
        if at_start >= shares[where] / 2
        else "Training made its responses longer. Read some, since they may repeat themselves.",
    )


def _fell_back(run: RunResults) -> Iterator[Flag]:
    def mean(column: str, default: float = 0.0) -> float:
        return fmean(_logged(run, column).to_list() or [default])

    if mean("fallback") < FALLBACK_SHARE:
        return
    shares = {"success": mean("outcome_fallback"), "length": mean("cost_fallback")}
    if any(shares.values()):
        yield Flag(
            "fallen back",
            f"On {mean('fallback'):.0%} of its steps it set a head aside.",
            f"Even when recalibrated, its head predicts {max(shares, key=shares.__getitem__)} "
            "worse than a constant does.",
        )
        return
    if mean("head_brier") > mean("constant_brier"):
        cause = "Its head predicts success worse than a constant does."
    elif abs(mean("cost_ratio", 1) - 1) > 0.25:
        cause = "Its head misjudges the length of rollouts."
    elif mean("effective_share", 1) < 0.5:
        cause = "A few rollouts carried most of the weight."
    else:
        cause = "Its heads were sound on average, so noise in small batches set off the monitor."
    evidence = f"On {mean('fallback'):.0%} of its steps it ignored its heads and chose uniformly."
    yield Flag("fallen back", evidence, cause)


def _truncated_share(results: Results, measurement: Measurement) -> float:
    return fmean(measurement.scores[name].truncated for name in results.benchmarks)


def _logged(run: RunResults, column: str) -> pl.Series:
    if run.steps is None or column not in run.steps:
        return pl.Series(dtype=pl.Float64)
    return run.steps[column].cast(pl.Float64).drop_nulls().drop_nans()


def _last_tenth(values: pl.Series) -> float:
    return fmean(values.tail(max(3, len(values) // 10)).to_list() or [0])
