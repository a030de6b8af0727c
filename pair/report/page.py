"""Fills in the report's one page."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pair.report.figures import accuracy_figure, assign_strokes, audit_figure
from pair.report.loading import Results
from pair.report.summary import Entry, MatchedOn, learning_curve


def render_page(
    study: Mapping[str, Any], results: Results, tables: Mapping[MatchedOn, Sequence[Entry]]
) -> str:
    columns = list(results.columns) if len(results.benchmarks) > 1 else results.benchmarks
    curves = {arm.name: learning_curve(results, arm) for arm in results.arms}
    strokes = assign_strokes(list(curves))
    audit = None
    if results.audit is not None:
        audit = {
            "rows": results.audit.to_dicts(),
            "bias_figure": audit_figure(results.audit, "bias", "noise_floor"),
            "mse_figure": audit_figure(results.audit, "mse", "exact_mse"),
        }

    environment = Environment(
        loader=PackageLoader("pair.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    return environment.get_template("index.html").render(
        study=study,
        results=results,
        tables=tables,
        columns=columns,
        strokes=strokes,
        curve_figures={name: accuracy_figure(curves, strokes, name) for name in columns},
        audit=audit,
    )


def number(value: float | None, form: str = ",.0f") -> str:
    return "–" if value is None else format(value, form).removesuffix(".")
