"""What a W&B server holds of a run, as the server itself tells it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import wandb
from wandb_workspaces._graphql import execute_graphql

from pair.study.tracking.runs import TOKENS

Row = dict[str, Any]

# W&B asks this to resume a run, and appends its rows after that count.
_QUERY = """
query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) {
    bucket(name: $name, missingOk: true) { historyLineCount summaryMetrics }
  }
}
"""


@dataclass(frozen=True)
class Held:
    rows: int
    summary: Row | None
    """None offline, where it is in the same file as the rows."""


def ask_server(api: wandb.Api, entity: str, project: str, run_id: str) -> Held | None:
    answer = execute_graphql(api, _QUERY, {"entity": entity, "project": project, "name": run_id})
    if run := (answer["model"] or {}).get("bucket"):
        return Held(run["historyLineCount"] or 0, json.loads(run["summaryMetrics"] or "{}"))
    return None


def summary_of(rows: Sequence[Row]) -> Row:
    return {name: value for row in rows for name, value in row.items()}


def shortfall(held: Held | None, rows: Sequence[Row]) -> str | None:
    """In words, what is missing of a run that should have these rows."""
    if held is None:
        return "any"
    if held.rows < len(rows):
        return f"{len(rows) - held.rows} of the {len(rows)} rows"
    if held.summary is None or held.rows > len(rows):
        return None
    wanted = summary_of(rows)
    is_current = wanted.keys() <= held.summary.keys() and wanted.get(TOKENS) == held.summary.get(
        TOKENS
    )
    return None if is_current else "the summary"
