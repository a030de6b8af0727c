"""Fills in the report's one page."""

from collections.abc import Mapping, Sequence
from typing import Any

from pair.report.audit_figures import audit_figures
from pair.report.drawing import assign_strokes
from pair.report.figures import accuracy_figure
from pair.report.loading import Results
from pair.report.rendering import render
from pair.report.summary import Entry, MatchedOn, learning_curve


def render_page(
    study: Mapping[str, Any], results: Results, tables: Mapping[MatchedOn, Sequence[Entry]]
) -> str:
    columns = list(results.columns) if len(results.benchmarks) > 1 else results.benchmarks
    curves = {arm.name: learning_curve(results, arm) for arm in results.arms}
    strokes = assign_strokes(list(curves))
    return render(
        "index.html",
        study=study,
        results=results,
        tables=tables,
        columns=columns,
        strokes=strokes,
        curve_figures={name: accuracy_figure(curves, strokes, name) for name in columns},
        audit=results.audit,
        figures=audit_figures(results.audit) if results.audit else {},
    )
