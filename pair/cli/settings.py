"""Study files and overrides on the command line, as Snakemake takes them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pair.errors import UserError, require

DEFAULT_STUDY = Path("config/config.yaml")

Files = Annotated[
    list[Path] | None,
    typer.Option(help="A study file. If repeated, later files override earlier ones."),
]
Overrides = Annotated[
    list[str] | None, typer.Option(help="Overrides, as key=value [key=value ...].")
]
MoreOverrides = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]


def merged_settings(files: list[Path], overrides: Overrides, more: MoreOverrides) -> dict[str, Any]:
    """By Snakemake's own functions, so that a study means the same here as there."""
    from snakemake.common.configfile import load_configfile
    from snakemake.utils import update_config
    from snakemake_interface_common.exceptions import WorkflowError

    if more and not overrides:
        raise UserError(f"{more[0]} must follow --configfile or --config")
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
            update_config(merged, parse_config([*overrides, *(more or [])]))
        except ValueError as error:
            raise UserError(f"--config: {error}") from None
    return merged
