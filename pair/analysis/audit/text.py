"""A finished audit for the terminal."""

from typing import Any

from pair.analysis.audit.store import AuditResult

NO_FORECAST = (
    "The audit measures the bias and noise of a gradient. Its ranking has not predicted which\n"
    "method trains best. To learn that, train the methods in a study."
)


def describe(result: AuditResult) -> str:
    parts = [_checkpoint(result, each) for each in result.record["checkpoints"]]
    return "\n\n".join([*parts, NO_FORECAST])


def _checkpoint(result: AuditResult, checkpoint: dict[str, Any]) -> str:
    name = checkpoint["name"]
    heading = f"{name}: {checkpoint['prompts']} prompts, accuracy {checkpoint['accuracy']:.0%}"
    if checkpoint["mean_reward"] != checkpoint["accuracy"]:
        heading += f", mean reward {checkpoint['mean_reward']:.3f}"
    if checkpoint["inconclusive"]:
        return f"{heading}\n{checkpoint['inconclusive']}"
    rows = result.audit.filter(checkpoint=name).sort("efficiency", descending=True, nulls_last=True)
    width = max(map(len, rows["estimator"]))
    lines = [heading, f"{'':{width}}  {'per token':22}{'per FLOP':22}cosine"]
    lines += [f"{row['estimator']:{width}}  {_figures(row)}" for row in rows.to_dicts()]
    return "\n".join(lines)


def _figures(row: dict[str, Any]) -> str:
    if row["efficiency"] is None:
        return row["note"]
    cells = [
        f"{row[name]:.2f} [{row[f'{name}_low']:.2f}, {row[f'{name}_high']:.2f}]".ljust(22)
        for name in ("efficiency", "flop_efficiency")
    ]
    cosine = "–" if row["cosine"] is None else f"{row['cosine']:.2f}"
    return "".join(
        [*cells, cosine, "  It aims elsewhere." * row["biased"], f"  {row['note'] or ''}"]
    ).rstrip()
