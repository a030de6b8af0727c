"""What the runs' own logs say: where their tokens went, how their heads did, and their health."""

from statistics import fmean

import polars as pl

from pair.analysis.audit.calibration import binned
from pair.analysis.report.comparisons import ARM, arm_row
from pair.analysis.report.results import ArmResults, Results, RunResults
from pair.analysis.report.tables import Column, Table
from pair.core.rollouts import success_of
from pair.methods.pair.settings import ABLATIONS

USES = [
    Column("trained", "Trained on", ".0%"),
    Column("unused", "Finished, not trained on", ".0%"),
    Column("unfinished", "Left unfinished", ".0%"),
    Column("pretraining", "Head pretraining", ".0%"),
]
PREDICTIONS = {"predicted_correct", "predicted_cost", "prefix_tokens", "probability"}
MOST_CALIBRATED_ARMS = 4


def spending_table(results: Results) -> Table:
    rows = [
        arm_row(arm, list(map(fmean, zip(*map(token_shares, arm.runs), strict=True))))
        for arm in results.arms.values()
    ]
    return Table(ARM, USES, rows)


def token_shares(run: RunResults) -> list[float]:
    """In the order of `USES`. A method that trains on a token twice does not get it twice."""
    assert run.steps is not None and run.rollouts is not None
    total, pretraining = run.final.generated_tokens, run.final.pretraining_tokens
    is_unfinished = ~pl.col("finished") | pl.col("ending").eq_missing("aborted")
    unfinished = int(run.rollouts.filter(is_unfinished)["tokens"].sum())
    finished = total - pretraining - unfinished
    trained = min(finished, run.steps["trained_tokens"][-1])
    return [tokens / total for tokens in (trained, finished - trained, unfinished, pretraining)]


def head_calibration(results: Results) -> dict[str, dict[str, pl.DataFrame]]:
    """By head and arm. A finished rollout stands for 1/π, since the others have no outcome."""
    heads: dict[str, dict[str, pl.DataFrame]] = {}
    arms = [(name, seen) for name, arm in results.arms.items() if (seen := _predicted(arm)).height]
    for name, seen in [each for each in arms if each[0] not in ABLATIONS][:MOST_CALIBRATED_ARMS]:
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
    # Only PAIR logs a fallback.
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
