"""`pair plan`."""

from math import nan
from typing import Annotated

import typer

from pair.cli.settings import Files, MoreOverrides, Overrides, chosen_study
from pair.errors import require

Points = Annotated[
    str | None,
    typer.Option(
        metavar="POINTS",
        help="Give the cheapest seeds and samples that detect this difference in accuracy.",
    ),
]


def plan(
    configfile: Files = None,
    config: Overrides = None,
    detect: Points = None,
    more: MoreOverrides = None,
) -> None:
    """Forecast a study's jobs, tokens, disk, memory, hours and statistical power."""
    points = None if detect is None else _points(detect)
    from pair.study.forecast.space import check_disk
    from pair.study.forecast.text import describe, describe_design
    from pair.study.planning.plan import plan_study

    study = chosen_study(configfile, config, more)
    planned = plan_study(study)
    if points:
        print(describe_design(study, planned, points))
        return
    print(describe(study, planned))
    check_disk(planned)


def _points(text: str) -> float:
    try:
        points = float(text)
    except ValueError:
        points = nan
    require(
        0 < points <= 100,
        f"--detect takes points of accuracy above 0 and at most 100, such as 1.2, not {text!r}",
    )
    return points
