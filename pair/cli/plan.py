"""`pair plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pair.errors import UserError, require

DEFAULT_STUDY = Path("config/config.yaml")


def plan(
    configfile: Annotated[
        list[Path] | None,
        typer.Option(help="The study. If repeated, later files override earlier ones."),
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option(help="Overrides, as key=value [key=value ...].")
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
) -> None:
    """Forecast a study's jobs, tokens, disk, GPU memory, GPU-hours and statistical power."""
    from pair.config.load import load_study
    from pair.forecast.text import describe
    from pair.workflow.plan import plan_study

    if more and not config:
        raise UserError(f"{more[0]} must follow --configfile or --config")
    raw = _merged(configfile or [DEFAULT_STUDY], [*(config or []), *(more or [])])
    study = load_study(raw)
    print(describe(study, plan_study(study)))


def _merged(files: list[Path], overrides: list[str]) -> dict[str, Any]:
    """By Snakemake's own functions, so that the study planned is the one that would run."""
    from snakemake.common.configfile import load_configfile
    from snakemake.utils import update_config
    from snakemake_interface_common.exceptions import WorkflowError

    merged: dict[str, Any] = {}
    for path in files:
        require(path.is_file(), f"there is no study file {path}; name one with --configfile")
        try:
            update_config(merged, load_configfile(path))
        except (WorkflowError, OSError, ValueError, TypeError) as error:
            raise UserError(f"{path}: {error}") from None
    if overrides:
        from snakemake.cli import parse_config

        try:
            update_config(merged, parse_config(overrides))
        except ValueError as error:
            raise UserError(f"--config: {error}") from None
    return merged
