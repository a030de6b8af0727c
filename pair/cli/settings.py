"""Study files and overrides on the command line, as Snakemake takes them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pair.errors import UserError

if TYPE_CHECKING:
    from pair.study.config.schema import Study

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
    from pair.study.config.files import read_settings

    return read_settings(files, _words(overrides, more))


def chosen_study(files: Files, overrides: Overrides, more: MoreOverrides) -> "Study":
    from pair.study.planning.plan import open_study

    return open_study(files or [DEFAULT_STUDY], _words(overrides, more))


def _words(overrides: Overrides, more: MoreOverrides) -> list[str]:
    if more and not overrides:
        raise UserError(f"{more[0]} must follow --configfile or --config")
    return [*(overrides or []), *(more or [])]
