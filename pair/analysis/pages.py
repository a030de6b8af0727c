"""What every page is made with: the templates, and small pieces of sentences."""

import re
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pair.analysis.statistics import Estimate

UNCORRECTED = "not confirmed after correcting for the number of tests"


def render(template: str, **values: Any) -> str:
    """All text is escaped; only our own figures go in as markup."""
    # Imported here, so that the planner can use the wording below without a plotting library.
    from pair.analysis.drawing import to_svg

    environment = Environment(
        loader=PackageLoader("pair.analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "file_name": file_name}
    environment.filters["svg"] = lambda figure: Markup(to_svg(figure))
    return environment.get_template(template).render(values)


def number(value: float | None, form: str = ",.0f") -> str:
    return "–" if value is None else format(value, form).removesuffix(".").replace("-", "−")


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-")[-120:]


def listed(items: Sequence[str], most: int | None = None) -> str:
    if most and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def points(difference: float) -> str:
    return f"{abs(100 * difference):.1f} points"


def excludes_zero(estimate: Estimate) -> bool:
    low, high = estimate.low, estimate.high
    return low is not None and high is not None and not low <= 0 <= high


def gap(estimate: Estimate, other: str = "") -> str:
    """Such as "3.3 points above grpo (95% interval 1.0 to 5.5)", or "3.3 points higher"."""
    words = ("above", "below") if other else ("higher", "lower")
    text = f"{points(estimate.mean)} {words[estimate.mean < 0]} {other}".rstrip()
    return text + interval(estimate, *words)


def interval(estimate: Estimate, higher: str = "higher", lower: str = "lower") -> str:
    """Of the gap's size. If it spans zero, each end has its direction in words."""
    if estimate.low is None or estimate.high is None:
        return ""
    low, high = abs(100 * estimate.low), abs(100 * estimate.high)
    if estimate.low < 0 < estimate.high:
        return f" (95% interval {low:.1f} {lower} to {high:.1f} {higher})"
    return f" (95% interval {min(low, high):.1f} to {max(low, high):.1f})"
