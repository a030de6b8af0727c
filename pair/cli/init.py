"""`pair init`."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from pair.errors import UserError, require

PARTS = ("Snakefile", "config", "docs", "slurm", "workflow", "environment.yml")


def init(folder: Annotated[Path, typer.Argument(help="A new folder for your studies.")]) -> None:
    """Copy the workflow, the studies and the manual into a folder."""
    # A wheel holds them in a folder of their own; a checkout, at its top.
    top = Path(__file__).parents[2]
    origin = top / "pair_workflow" if (top / "pair_workflow").is_dir() else top
    for name in PARTS:
        require(not (folder / name).exists(), f"{folder / name} exists already; nothing was copied")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in PARTS:
            if (origin / name).is_dir():
                shutil.copytree(
                    origin / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
                )
            else:
                shutil.copyfile(origin / name, folder / name)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error}") from None
    print(f"Run the default study with:\n  cd {shlex.quote(str(folder))} && snakemake --cores 2")
