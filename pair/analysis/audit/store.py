"""A finished audit: its files, whose columns docs/formats.md explains, and its text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pair.core.storage.documents import read_document, write_document
from pair.core.storage.spreadsheets import read_csv, write_csv

# Only an extended audit has this table.
OPTIONAL = "head_quality"

# A measured bias is taken for none up to this many noise floors.
FLOORS = 2

NO_FORECAST = (
    "The audit measures the bias and noise of a gradient. Its ranking has not predicted which\n"
    "method trains best. To learn that, train the methods in a study."
)


def _columns(kind: pl.DataType, names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names.split(), kind)


SCHEMAS = {
    "audit": pl.Schema(
        _columns(pl.String(), "estimator checkpoint")
        | _columns(pl.Float64(), "bias noise_floor mse tokens")
        | _columns(pl.Float64(), "efficiency efficiency_low efficiency_high flops")
        | _columns(pl.Float64(), "flop_efficiency flop_efficiency_low flop_efficiency_high")
        | _columns(pl.Float64(), "cosine gain overrun overrun_p95 value")
        | {"biased": pl.Boolean(), "draws": pl.Int64()}
        | _columns(pl.String(), "method sweep note")
    ),
    "selection": pl.Schema(
        _columns(pl.String(), "estimator checkpoint")
        | {"unbiased": pl.Boolean()}
        | _columns(pl.Float64(), "bias noise_floor mse tokens")
        | _columns(pl.Float64(), "relative_bias relative_mse exact_mse efficiency")
        | _columns(pl.Float64(), "cosine_error effective_pairs finished_rollouts finished_pairs")
        | _columns(pl.Float64(), "suffix_tokens seconds pair_ratio_low pair_ratio_high")
    ),
    "calibration": pl.Schema(
        _columns(pl.String(), "head checkpoint")
        | _columns(pl.Float64(), "predicted observed")
        | {"rollouts": pl.Int64()}
    ),
    "head_quality": pl.Schema(
        _columns(pl.String(), "heads checkpoint budget")
        | _columns(pl.Float64(), "reliability skill tokens")
        | _columns(pl.Float64(), "efficiency efficiency_low efficiency_high")
    ),
}


@dataclass(frozen=True)
class AuditResult:
    record: dict[str, Any]
    audit: pl.DataFrame
    selection: pl.DataFrame
    calibration: pl.DataFrame
    head_quality: pl.DataFrame

    @property
    def first_selection(self) -> list[dict[str, Any]]:
        """The paper's audit of the first checkpoint. Empty if no selection was random."""
        rows = self.selection.filter(checkpoint=self.record["checkpoints"][0]["name"])
        return rows.to_dicts() if rows["exact_mse"].gt(0).any() else []

    def twins(self, checkpoint: str) -> dict[str, str]:
        """The rows that repeat an earlier one, each with that one's name. A sweep has several."""
        first: dict[tuple[Any, ...], str] = {}
        rows = self.audit.filter(checkpoint=checkpoint).drop_nulls(["efficiency", "method"])
        named = {
            name: first.setdefault(tuple(figures), name)
            for name, *figures in rows["estimator", "method", "efficiency", "mse", "tokens"].rows()
        }
        return {name: twin for name, twin in named.items() if twin != name}

    @property
    def bias_finding(self) -> str | None:
        """The paper's main result, in words."""
        floors = {
            row["estimator"]: row["bias"] / row["noise_floor"]
            for row in self.first_selection
            if row["noise_floor"]
        }
        if "pair" not in floors:
            return None
        measured = f"its measured bias is {floors['pair']:.1f} times what chance alone would show"
        if floors["pair"] > FLOORS:
            return f"PAIR's gradient should be unbiased, but {measured}."
        text = f"PAIR's gradient is unbiased, as far as the audit can tell: {measured}."
        if (unweighted := floors.get("unweighted_fixed", 0)) > FLOORS:
            text += f" Without its weights the gradient is biased, at {unweighted:.1f} times."
        return text


def write_audit(
    folder: Path, record: Mapping[str, Any], tables: Mapping[str, Sequence[Mapping[str, Any]]]
) -> None:
    write_document(folder / "audit.json", record)
    for name, schema in SCHEMAS.items():
        if name == OPTIONAL and name not in tables:
            continue
        rows = [[row.get(column) for column in schema] for row in tables[name]]
        write_csv(folder / f"{name}.csv", pl.DataFrame(rows, schema, orient="row").fill_nan(None))


def read_audit(folder: Path) -> AuditResult:
    tables = {}
    for name, schema in SCHEMAS.items():
        path = folder / f"{name}.csv"
        is_absent = name == OPTIONAL and not path.exists()
        tables[name] = schema.to_frame() if is_absent else read_csv(path, schema)
    return AuditResult(read_document(folder / "audit.json"), **tables)


def describe(result: AuditResult) -> str:
    """The audit for a terminal."""
    parts = [_checkpoint(result, each) for each in result.record["checkpoints"]]
    return "\n\n".join([*parts, *filter(None, [result.bias_finding]), NO_FORECAST])


def _checkpoint(result: AuditResult, checkpoint: dict[str, Any]) -> str:
    name = checkpoint["name"]
    heading = f"{name}: {checkpoint['prompts']} prompts, accuracy {checkpoint['accuracy']:.0%}"
    if checkpoint["mean_reward"] != checkpoint["accuracy"]:
        heading += f", mean reward {checkpoint['mean_reward']:.3f}"
    if checkpoint["inconclusive"]:
        return f"{heading}\n{checkpoint['inconclusive']}"
    rows = result.audit.filter(checkpoint=name).sort("efficiency", descending=True, nulls_last=True)
    twins = result.twins(name)
    also = {first: [each for each in twins if twins[each] == first] for first in twins.values()}
    rows = rows.filter(~pl.col("estimator").is_in(list(twins)))
    width = max(map(len, rows["estimator"]))
    lines = [heading, f"{'':{width}}  {'per token':22}{'per FLOP':22}cosine"]
    for row in rows.to_dicts():
        same = also.get(row["estimator"])
        lines.append(f"{row['estimator']:{width}}  {_figures(row)}")
        lines[-1] += f"  The same: {', '.join(same)}." if same else ""
    return "\n".join(lines)


def _figures(row: dict[str, Any]) -> str:
    if row["efficiency"] is None:
        return row["note"]
    cells = [
        f"{row[name]:.2f} [{row[f'{name}_low']:.2f}, {row[f'{name}_high']:.2f}]".ljust(22)
        if row[name] is not None
        else "–".ljust(22)
        for name in ("efficiency", "flop_efficiency")
    ]
    cosine = "–" if row["cosine"] is None else f"{row['cosine']:.2f}"
    return "".join(
        [*cells, cosine, "  It aims elsewhere." * row["biased"], f"  {row['note'] or ''}"]
    ).rstrip()
