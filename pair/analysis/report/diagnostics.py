"""Each run by itself: its result, its logs, and flags where a fault explains more than its method.

Axes: P problems.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import sqrt
from pathlib import Path
from statistics import fmean, median

import numpy as np
import polars as pl

from pair.analysis.audit.selection import binned
from pair.analysis.pages import listed
from pair.analysis.report.comparisons import pool
from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.analysis.report.tables import ARM, arm_row
from pair.analysis.tables import Column, Table, TableRow
from pair.backends.training.health import Collapse
from pair.core.rollouts import success_of
from pair.core.storage.spreadsheets import write_csv

# A fall counts if it takes this share of the accuracy, and this many standard errors.
LOST_SHARE, STANDARD_ERRORS = 0.2, 3.5
# Half of the untrained model's accuracy is a graver loss, so it needs less proof.
RUINED_SHARE, RUINED_ERRORS = 0.5, 3.0
TRUNCATED_SHARE = 0.25
FAILED_SHARE = 0.05
FALLBACK_SHARE = 0.1
SUMMARIES = {
    "collapsed": "Runs that collapsed",
    "lagging": "Runs far behind their arm's other seeds",
    "truncated": "Runs with many responses cut off at the length cap",
    "fallen back": "Runs in which PAIR often set its predictions aside",
}

SEED_COSTS = ("steps", "generated_tokens", "tokens_without_pretraining", "flops", "seconds")
SEED_RATES = ("mean_reward", "truncated", "no_answer")

USES = [
    Column("trained", "Trained on", ".0%"),
    Column("unused", "Finished, not trained on", ".0%"),
    Column("unfinished", "Left unfinished", ".0%"),
    Column("pretraining", "Head pretraining", ".0%"),
]
PREDICTIONS = {"predicted_correct", "predicted_cost", "prefix_tokens", "probability"}
MOST_CALIBRATED_ARMS = 4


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
            *_training_flags(results, arm, run),
            *(_fell_back(run) if arm.monitors_heads else ()),
        ]
        for arm in results.arms.values()
        for run in arm.runs
    }


def collapses(flags: Flags) -> dict[str, int]:
    """How many runs of each arm have collapsed."""
    return Counter(
        arm for (arm, _), found in flags.items() if any(each.kind == "collapsed" for each in found)
    )


def with_collapses(table: Table, results: Results, flags: Flags) -> Table:
    """Each arm's row says how many of its runs collapsed, since a mean hides that."""
    tags = {
        arm: [f"{count} of {len(results.arms[arm].runs)} collapsed"]
        for arm, count in collapses(flags).items()
    }
    rows = [replace(row, tags=[*row.tags, *tags.get(row.name, ())]) for row in table.rows]
    return replace(table, rows=rows)


def flag_summaries(flags: Flags) -> list[str]:
    """One sentence for each kind of flag, and the cause of the collapses if they share one."""
    seeds: dict[str, dict[str, list[str]]] = {}
    for (arm, seed), found in flags.items():
        for flag in found:
            seeds.setdefault(flag.kind, {}).setdefault(arm, []).append(str(seed))
    causes = {flag.cause for found in flags.values() for flag in found if flag.kind == "collapsed"}
    return [
        f"{SUMMARIES[kind]}: "
        + listed([f"{arm} (seed{'s' * (len(s) > 1)} {', '.join(s)})" for arm, s in arms.items()])
        + (f". {min(causes)}" if kind == "collapsed" and len(causes) == 1 else ".")
        for kind, arms in seeds.items()
    ]


def _training_flags(results: Results, arm: ArmResults, run: RunResults) -> Iterator[Flag]:
    truncation = _truncation(results, run)
    if evidence := _collapse(results, run):
        at_start = _truncated_share(results, results.curve_of(run)[0])
        if truncation and at_start < TRUNCATED_SHARE:
            evidence, truncation = f"{evidence} As a symptom, {truncation.evidence}", None
        cause = _fault(results, arm, run) or _cause_of_collapse(results, arm, run)
        yield Flag("collapsed", evidence, cause)
    elif evidence := _lag(results, arm, run):
        cause = _fault(results, arm, run) or "Its logs show no fault, so it may just be slow."
        yield Flag("lagging", evidence, cause)
    if truncation:
        yield truncation


def _collapse(results: Results, run: RunResults) -> str | None:
    names, curve = results.benchmarks, results.curve_of(run)
    start, best = curve[0], max(curve, key=lambda each: each.accuracy(names))
    end = f"{run.final.accuracy(names):.1%}"
    if start.step == 0 and _is_ruined(run.final, start, names):
        return f"Its accuracy fell from the untrained model's {start.accuracy(names):.1%} to {end}."
    if _is_far_below(run.final, best, names):
        return f"Its accuracy fell from {best.accuracy(names):.1%} at step {best.step} to {end}."
    if levels := _lasting_fall(run, "reward", depth=0.5):
        return f"Its training reward fell from {levels[0]:.3g} to {levels[1]:.3g}."
    return None


def _lag(results: Results, arm: ArmResults, run: RunResults) -> str | None:
    finals = sorted((each.final for each in arm.runs), key=lambda m: m.accuracy(results.benchmarks))
    typical = finals[len(finals) // 2]
    if not _is_far_below(run.final, typical, results.benchmarks):
        return None
    own, usual = (each.accuracy(results.benchmarks) for each in (run.final, typical))
    return f"It ends at {own:.0%}, where the arm's median run ends at {usual:.0%}."


def _is_ruined(end: Measurement, start: Measurement, benchmarks: Sequence[str]) -> bool:
    """By the Cochran-Mantel-Haenszel variance, which counts every response to a few problems."""
    variance = 0.0
    for name in benchmarks:
        own, other = end.metrics[name], start.metrics[name]
        samples = own.samples + other.samples
        rate_P = (own.correct_P + other.correct_P) / samples
        spread = np.mean(rate_P * (1 - rate_P)) * samples / (samples - 1)
        variance += spread * (1 / own.samples + 1 / other.samples) / len(rate_P)
    before, error = start.accuracy(benchmarks), sqrt(variance) / len(benchmarks)
    return before - end.accuracy(benchmarks) > max(RUINED_SHARE * before, RUINED_ERRORS * error)


def _is_far_below(low: Measurement, high: Measurement, benchmarks: Sequence[str]) -> bool:
    changes = [high.metrics[name].accuracy_P - low.metrics[name].accuracy_P for name in benchmarks]
    fall = fmean(change_P.mean() for change_P in changes)
    # The mean square bounds the variance, and keeps one changed problem from looking certain.
    error = sqrt(sum((change_P**2).mean() / len(change_P) for change_P in changes)) / len(changes)
    return fall > max(LOST_SHARE * high.accuracy(benchmarks), STANDARD_ERRORS * error)


def _lasting_fall(run: RunResults, column: str, depth: float) -> tuple[float, float] | None:
    """As the trainer's alarm finds it, if it still holds at the last step."""
    alarm = Collapse(depth)
    return [None, *map(alarm.see, _logged(run, column))][-1]


def _fault(results: Results, arm: ArmResults, run: RunResults) -> str | None:
    """A cause of a poor result for which the logs hold direct evidence."""
    if (share := run.final.ungraded(results.benchmarks)) >= FAILED_SHARE:
        return f"The grader failed on {share:.0%} of its benchmark responses, which count as wrong."
    if (share := _failed_in_training(results, run)) >= FAILED_SHARE:
        return f"The reward failed on {share:.0%} of its training responses."
    usual_rate = median(each.learning_rate or 0 for each in results.arms.values())
    if arm.learning_rate and 0 < 2 * usual_rate <= arm.learning_rate:
        times = arm.learning_rate / usual_rate
        return f"{_rate_too_high(results, arm)} It is {times:.3g} times that of a typical arm."
    if _logged(run, "skipped_updates").sum():
        return f"{_rate_too_high(results, arm)} Some gradients were not finite."
    if _lasting_fall(run, "entropy", depth=0.9):
        return f"{_rate_too_high(results, arm)} Its responses lost their variety."
    return None


def _failed_in_training(results: Results, run: RunResults) -> float:
    assert run.rollouts is not None
    failed = float(_logged(run, "grader_errors").sum())
    # A program that runs out of time is wrong, and no fault of its grader.
    if all(metrics.kind != "code" for metrics in run.final.metrics.values()):
        failed += float(_logged(run, "grader_timeouts").sum())
    return failed / max(1, run.rollouts["reward"].count())


def _cause_of_collapse(results: Results, arm: ArmResults, run: RunResults) -> str:
    rewards = _logged(run, "reward").to_numpy()
    if (third := len(rewards) // 3) >= 3:
        first, last = rewards[:third], rewards[-third:]
        error = sqrt((first.var(ddof=1) + last.var(ddof=1)) / third)
        if last.mean() - first.mean() > STANDARD_ERRORS * error:
            return "Its training reward rose, so it may have overfitted or exploited the reward."
    return _rate_too_high(results, arm)


def _rate_too_high(results: Results, arm: ArmResults) -> str:
    if arm.search:
        key = "search.learning_rates"
    elif arm.learning_rate != results.study["training"]["learning_rate"]:
        key = f"the learning_rate of the arm {arm.learning_rate_from or arm.name}"
    else:
        key = "training.learning_rate"
    rate = f" of {arm.learning_rate:g}" if arm.learning_rate else ""
    return f"The learning rate{rate} is probably too high: lower {key}."


def _truncation(results: Results, run: RunResults) -> Flag | None:
    shares = {
        "benchmark": _truncated_share(results, run.final),
        "last training": _last_tenth(_logged(run, "truncated")),
    }
    where = max(shares, key=shares.__getitem__)
    if shares[where] < TRUNCATED_SHARE:
        return None
    at_start = _truncated_share(results, results.curve_of(run)[0])
    return Flag(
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
    return fmean(measurement.metrics[name].truncated for name in results.benchmarks)


def _logged(run: RunResults, column: str) -> pl.Series:
    if run.steps is None or column not in run.steps:
        return pl.Series(dtype=pl.Float64)
    return run.steps[column].cast(pl.Float64).drop_nulls().drop_nans()


def _last_tenth(values: pl.Series) -> float:
    return fmean(values.tail(max(3, len(values) // 10)).to_list() or [0])


def write_seeds(path: Path, results: Results, flags: Flags) -> None:
    rows, columns = [], results.columns
    for arm in results.everyone:
        for run in arm.runs:
            point, found = pool([run.final], columns), flags.get((arm.name, run.seed), [])
            rows += [
                {"arm": arm.name, "seed": run.seed, "benchmark": name, "accuracy": estimate.mean}
                | {rate: getattr(point, rate)[name] for rate in SEED_RATES}
                | {cost: getattr(point, cost) for cost in SEED_COSTS}
                | {
                    "learning_rate": arm.learning_rate,
                    "flags": "; ".join(each.kind for each in found) or None,
                    "likely_cause": " ".join(each.cause for each in found) or None,
                }
                for name, estimate in point.accuracy.items()
            ]
    write_csv(path, pl.DataFrame(rows, infer_schema_length=None))


def seeds_table(results: Results, flags: Flags) -> Table:
    seeds, rows = results.seeds, []
    for arm in results.everyone:
        by_seed = {run.seed: run.final.accuracy(results.benchmarks) for run in arm.runs}
        kinds = {each.kind: None for seed in seeds for each in flags.get((arm.name, seed), [])}
        mean = sum(by_seed.values()) / len(by_seed)
        rows.append(arm_row(arm, [mean, *map(by_seed.get, seeds), ", ".join(kinds) or None]))
    columns = [
        Column("accuracy", "Mean", ".1%"),
        *(Column(f"seed:{seed}", f"Seed {seed}", ".1%") for seed in seeds),
        Column("flags", "Flags"),
    ]
    return Table(ARM, columns, rows, is_ranked=True)


def flags_table(flags: Flags) -> Table:
    columns = [
        Column("seed", "Seed", "d"),
        Column("flag", "Flag"),
        Column("evidence", "What happened"),
        Column("likely_cause", "Likely cause"),
    ]
    rows = [
        TableRow(arm, [seed, each.kind, each.evidence, each.cause])
        for (arm, seed), found in flags.items()
        for each in found
    ]
    return Table(ARM, columns, rows)


def spending_table(results: Results) -> Table:
    rows = [
        arm_row(arm, list(map(fmean, zip(*map(token_shares, arm.runs), strict=True))))
        for arm in results.arms.values()
    ]
    return Table(ARM, USES, rows)


def tools_table(results: Results) -> Table:
    """The mean run's totals, with head pretraining."""
    columns = [
        Column("generated_tokens", "Generated tokens", ",.0f"),
        Column("observation_tokens", "Observation tokens", ",.0f"),
        Column("tool_calls", "Tool calls", ",.0f"),
        Column("tool_errors", "Failed calls", ",.0f"),
    ]
    rows = [
        arm_row(arm, [fmean(_logged(run, each.key)[-1] for run in arm.runs) for each in columns])
        for arm in results.arms.values()
        if results.has_tools
    ]
    return Table(ARM, columns, rows)


def token_shares(run: RunResults) -> list[float]:
    """In the order of `USES`. A method that trains on a token twice does not get it twice."""
    assert run.steps is not None and run.rollouts is not None
    total, pretraining = run.final.generated_tokens, run.final.pretraining_tokens
    is_unfinished = ~pl.col("finished") | pl.col("ending").eq_missing("aborted")
    unfinished = int(run.rollouts.filter(is_unfinished)["tokens"].sum())
    finished = total - pretraining - unfinished
    trained = min(finished, run.steps["trained_tokens"][-1])
    return [tokens / total for tokens in (trained, finished - trained, unfinished, pretraining)]


def head_calibration(arms: Iterable[ArmResults]) -> dict[str, dict[str, pl.DataFrame]]:
    """By head and arm. A finished rollout stands for 1/π, since the others have no outcome."""
    heads: dict[str, dict[str, pl.DataFrame]] = {}
    predicting = [(arm.name, seen) for arm in arms if (seen := _predicted(arm)).height]
    for name, seen in predicting[:MOST_CALIBRATED_ARMS]:
        correct = seen["status"] == "correct"
        success = pl.Series(success_of(seen["reward"].to_numpy(), correct.to_numpy()))
        outcomes = {"correct": success, "cost": seen["tokens"] - seen["prefix_tokens"]}
        for head, outcome in outcomes.items():
            columns = (seen[f"predicted_{head}"], outcome, 1 / seen["probability"])
            rows = binned(*(column.to_numpy() for column in columns))
            heads.setdefault(head, {})[name] = pl.DataFrame(rows)
    return heads


def _predicted(arm: ArmResults) -> pl.DataFrame:
    logs = [run.rollouts for run in arm.runs if run.rollouts is not None]
    rollouts = pl.concat(logs, how="diagonal_relaxed")
    if not set(rollouts.columns) >= PREDICTIONS:
        return pl.DataFrame()
    return rollouts.filter("finished", pl.col("predicted_cost") > 0).drop_nans()


def health_table(results: Results) -> Table:
    measures = {
        Column("reward", "Last training reward", ".2f"): pl.col("reward")
        .filter(pl.col("is_last"))
        .mean(),
        Column("truncated", "Truncated", ".1%"): pl.mean("truncated"),
        Column("fallback", "Fallback steps", ".0%"): pl.mean("fallback"),
        Column("skipped_updates", "Skipped updates", ",d"): pl.sum("skipped_updates"),
        Column("grader_failures", "Grader failures", ",d"): pl.sum("grader_timeouts")
        + pl.sum("grader_errors"),
        Column("logprob_gap", "Largest sampler gap", ".1e"): pl.max("logprob_gap"),
    }
    # Few methods log a fallback.
    nothing = pl.DataFrame(schema={"fallback": pl.Float64})
    rows = []
    for arm in results.arms.values():
        logs = [
            run.steps.with_columns(is_last=pl.col("step") > 0.9 * pl.max("step"))
            for run in arm.runs
            if run.steps is not None
        ]
        steps = pl.concat([nothing, *logs], how="diagonal_relaxed")
        cells = steps.select(measure.alias(column.key) for column, measure in measures.items())
        rows.append(arm_row(arm, cells.row(0)))
    return Table(ARM, list(measures), rows)
