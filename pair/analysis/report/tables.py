"""The arms' accuracy and cost, in the page's tables and in the long files that scripts read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pair.analysis.report.comparisons import WITHHELD, Entry, MatchedOn, Point
from pair.analysis.report.results import AVERAGE, ArmResults, Results
from pair.analysis.statistics import Difference
from pair.analysis.tables import Cell, Column, Table, TableRow
from pair.core.storage.spreadsheets import write_csv

ARM = Column("arm", "Arm")
SEEDS = Column("seeds", "Seeds", "d")

SUMMARY = pl.Schema(
    {
        "arm": pl.String(),
        "matched_on": pl.String(),
        "benchmark": pl.String(),
        "seeds": pl.Int64(),
        "accuracy": pl.Float64(),
        "accuracy_low": pl.Float64(),
        "accuracy_high": pl.Float64(),
        "generated_tokens": pl.Int64(),
        "tokens_without_pretraining": pl.Int64(),
        "token_ratio": pl.Float64(),
        "steps": pl.Float64(),
        "truncated": pl.Float64(),
        "no_answer": pl.Float64(),
        "approximate": pl.Boolean(),
        "mean_reward": pl.Float64(),
        "too_long": pl.Int64(),
        "tokens_over_reference": pl.Float64(),
    }
)


def arm_row(
    arm: ArmResults, cells: Sequence[Cell] = (), note: str | None = None, is_reference: bool = False
) -> TableRow:
    tags = {"reference": is_reference, "control": arm.is_control, "approximate": arm.approximate}
    return TableRow(arm.name, cells, [tag for tag, applies in tags.items() if applies], note)


def accuracy_table(results: Results, entries: Sequence[Entry]) -> Table:
    def heading(name: str) -> str:
        count = results.too_long_in(name)
        return f"{name} ({count:,} too long)" if count else name

    names = list(results.columns) if len(results.benchmarks) > 1 else results.benchmarks
    rewarded = [AVERAGE] if results.reward_differs else []
    # Under a budget in steps the share of tokens is half of the result, so it comes second.
    share_place = 1 if results.budget_unit == "steps" else None
    rows = []
    for entry in entries:
        arm, point = entry.arm, entry.point
        if point is None:
            short = f"not reached by {len(arm.runs) - entry.seeds} of {len(arm.runs)} seeds"
            rows.append(arm_row(arm, note=short))
            continue
        costs = [point.generated_tokens, point.tokens_without_pretraining]
        ratios = [entry.token_ratio, entry.tokens_over_reference]
        accuracies = [point.accuracy[name] for name in names]
        rewards = [point.mean_reward[name] for name in rewarded]
        cells: list[Cell] = [*accuracies, *rewards, entry.seeds, point.steps, *costs, *ratios]
        if share_place:
            cells.insert(share_place, cells.pop())
        rows.append(arm_row(arm, cells))
    columns = [
        *(Column(f"accuracy:{name}", heading(name), ".1%") for name in names),
        *(Column("mean_reward", "Mean reward", ".3f") for _ in rewarded),
        SEEDS,
        Column("steps", "Steps", ",.0f"),
        Column("generated_tokens", "Generated tokens", ",d"),
        Column("tokens_without_pretraining", "Without head pretraining", ",d"),
        # To the most expensive arm.
        Column("token_ratio", "", ".2f", is_shown=False),
        Column("tokens_over_reference", f"Tokens, × {results.reference}", ".2f"),
    ]
    if share_place:
        columns.insert(share_place, columns.pop())
    return Table(ARM, columns, rows, is_ranked=True)


def difference_table(results: Results, differences: Mapping[str, Difference]) -> Table:
    def reading(found: Difference) -> str:
        if found.p is None:
            return "not tested"
        return ("better" if found.estimate.mean > 0 else "worse") if found.is_clear else "noise"

    columns = [
        Column("difference", "Difference in points", "+z.1%"),
        Column("p", "Corrected p", ".3f"),
        SEEDS,
        Column("reading", "", is_shown=False),
        Column("result", "Result"),
    ]
    rows = [
        arm_row(
            results.arms[name],
            [each.estimate, each.p, each.seeds, word, word.replace("noise", "not confirmed")],
            WITHHELD if each.is_withheld else None,
        )
        for name, each in differences.items()
        for word in [reading(each)]
    ]
    return Table(ARM, columns, rows)


def response_table(entries: Sequence[Entry]) -> Table:
    points = [(entry.arm, entry.point) for entry in entries if entry.point]
    counts = points[0][1].pass_at[AVERAGE]
    columns = [
        *(Column(f"pass_at_{k}", f"Pass@{k}", ".1%") for k in counts),
        Column("truncated", "Truncated", ".1%"),
        Column("no_answer", "No answer", ".1%"),
    ]
    rows = [
        arm_row(
            arm,
            [*each.pass_at[AVERAGE].values(), each.truncated[AVERAGE], each.no_answer[AVERAGE]],
        )
        for arm, each in points
    ]
    return Table(ARM, columns, rows, is_ranked=True)


def search_table(results: Results) -> Table:
    searches = results.searches.values()
    rates = sorted({trial["learning_rate"] for search in searches for trial in search["trials"]})
    key, form = ("mean_reward", ".3f") if results.reward_differs else ("accuracy", ".1%")
    columns = [Column(f"{key}:{rate}", f"Rate {rate:g}", form) for rate in rates]
    columns += [Column("tied", "Tied with"), Column("collapsed", "Collapsed trials")]

    def row(arm: ArmResults, search: Mapping[str, Any]) -> TableRow:
        if arm.learning_rate_from:
            cells = [search["learning_rate"], *(None for _ in columns)]
            return arm_row(arm, cells, f"takes the rate of {arm.learning_rate_from}")
        tied = ", ".join(f"{rate:g}" for rate in search["tied"])
        collapsed = ", ".join(
            f"{trial['collapsed']} at {trial['learning_rate']:g}"
            for trial in search["trials"]
            if trial["collapsed"]
        )
        scores = map({each["learning_rate"]: each[key] for each in search["trials"]}.get, rates)
        return arm_row(arm, [search["learning_rate"], *scores, tied or None, collapsed or None])

    rows = [row(arm, arm.search) for arm in results.arms.values() if arm.search]
    return Table(ARM, [Column("learning_rate", "Chosen rate", "g"), *columns], rows)


def write_summary(
    path: Path, tables: Mapping[MatchedOn, Sequence[Entry]], results: Results
) -> None:
    rows = [
        _summary_row(entry, matched_on, benchmark) | {"too_long": results.too_long_in(benchmark)}
        for matched_on, entries in tables.items()
        for entry in entries
        for benchmark in results.columns
    ]
    write_csv(path, pl.DataFrame(rows, schema=SUMMARY))


def write_pass_at_k(path: Path, tables: Mapping[MatchedOn, Sequence[Entry]]) -> None:
    rows = [
        {"arm": entry.arm.name, "matched_on": matched_on, "benchmark": benchmark, "k": k}
        | {"pass_at_k": estimate.mean, "low": estimate.low, "high": estimate.high}
        for matched_on, entries in tables.items()
        for entry in entries
        if entry.point
        for benchmark, estimates in entry.point.pass_at.items()
        for k, estimate in estimates.items()
    ]
    write_csv(path, pl.DataFrame(rows))


def write_curves(path: Path, curves: Mapping[str, Sequence[Point]]) -> None:
    costs = ("steps", "generated_tokens", "flops", "seconds")
    rows = [
        {"arm": arm, "benchmark": benchmark}
        | {cost: getattr(point, cost) for cost in costs}
        | estimate.as_row("accuracy")
        | {"mean_reward": point.mean_reward[benchmark]}
        for arm, points in curves.items()
        for point in points
        for benchmark, estimate in point.accuracy.items()
    ]
    write_csv(path, pl.DataFrame(rows))


def _summary_row(entry: Entry, matched_on: MatchedOn, benchmark: str) -> dict[str, Any]:
    row: dict[str, Any] = {
        "arm": entry.arm.name,
        "matched_on": matched_on,
        "benchmark": benchmark,
        "seeds": entry.seeds,
        "approximate": entry.arm.approximate,
    }
    if entry.point is None:
        return row
    row |= entry.point.accuracy[benchmark].as_row("accuracy")
    return row | {
        "generated_tokens": entry.point.generated_tokens,
        "tokens_without_pretraining": entry.point.tokens_without_pretraining,
        "token_ratio": entry.token_ratio,
        "tokens_over_reference": entry.tokens_over_reference,
        "steps": entry.point.steps,
        "truncated": entry.point.truncated[benchmark],
        "no_answer": entry.point.no_answer[benchmark],
        "mean_reward": entry.point.mean_reward[benchmark],
    }
