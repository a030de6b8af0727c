"""`pair init`."""

import json
import os
import re
import shlex
import shutil
from importlib.metadata import distribution
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from pair.errors import UserError, require
from pair.study.installed import WORKFLOW_HOME

SNAKEFILE = """\
# The rules come from the installed package, so an upgrade of PAIR upgrades them too.
from pair.study.installed import RULES


include: RULES


# Rules of your own can take inputs such as "results/quickstart/report/summary.csv".
rule all:
    default_target: True
    input:
        study_targets,
    message:
        "the study is complete"
"""
COPIED = ("config", "docs", "profiles", "slurm", "environment.yml")
_FROM_THE_CHECKOUT = b"--editable .[slurm,vllm]"


def init(
    folder: Annotated[Path | None, typer.Argument(help="A new folder for your studies.")] = None,
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade", help="Bring an existing folder, by default this one, up to this release."
        ),
    ] = False,
) -> None:
    """Make a folder with a Snakefile, the example studies and the manual."""
    require(upgrade or folder is not None, "name a new folder, as in: pair init my-study")
    folder = folder or Path()
    try:
        _upgrade(folder) if upgrade else _create(folder)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error}") from None


def _create(folder: Path) -> None:
    for name in ("Snakefile", *COPIED):
        require(
            not os.path.lexists(folder / name),
            f"{folder / name} exists already; nothing was copied. For a folder from an earlier "
            "release, use --upgrade",
        )
    files, environment = _files(COPIED), Path("environment.yml")
    requirement = json.dumps(f"pair-rlvr[slurm,vllm]{_origin()}").encode()
    files[environment] = files[environment].replace(_FROM_THE_CHECKOUT, requirement)
    _write(folder, files)
    print(f"Run the default study with:\n  cd {shlex.quote(str(folder))} && snakemake --cores 2")


def _origin() -> str:
    """The requirement suffix with which pip reinstalls this PAIR, which a study folder lacks."""
    if (WORKFLOW_HOME / "pyproject.toml").is_file():
        return f" @ {WORKFLOW_HOME.as_uri()}"
    installed = distribution("pair-rlvr")
    # pip records this for a wheel, a folder or a repository, and not for an index (PEP 610).
    record = json.loads(installed.read_text("direct_url.json") or "{}")
    if not record:
        return f"=={installed.version}"
    if repository := record.get("vcs_info"):
        return f" @ {repository['vcs']}+{record['url']}@{repository['commit_id']}"
    return f" @ {record['url']}"


def _upgrade(folder: Path) -> None:
    """Update a study folder. The user's studies, examples, results and Slurm profile are kept."""
    require(
        (folder / "Snakefile").is_file(), f"{folder} has no Snakefile, so it is no study folder"
    )
    rules = [folder / "Snakefile", *folder.glob("workflow/rules/*.smk")]
    require(
        any(re.search(rb"\bfrom pair\.", path.read_bytes()) for path in rules),
        f"{folder / 'Snakefile'} is not PAIR's, so nothing was changed",
    )
    require(not (folder / "pair" / "__init__.py").exists(), f"{folder} is a checkout; use git")
    manual = {name: text for name, text in _files(("docs",)).items() if name.suffix == ".md"}
    new = _files(("profiles", "config/README.md")) | manual
    if "pair.study.installed" in (folder / "Snakefile").read_text("utf-8"):
        # The Snakefile is up to date, and may hold the user's own rules.
        del new[Path("Snakefile")]
        new = {
            name: text
            for name, text in new.items()
            if name in manual or not (folder / name).exists()
        }
    held = {name: (folder / name).read_bytes() for name in new if (folder / name).exists()}
    replaced = [name for name, text in held.items() if text != new[name]]
    if Path("Snakefile") in replaced and (folder / "workflow").exists():
        replaced.append(Path("workflow"))

    backups = (folder / f"before-upgrade-{number}" for number in count(1))
    backup = next(each for each in backups if not each.exists())
    for name in replaced:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, backup / name)
    _write(folder, new)
    print(f"{folder} is up to date.")
    if replaced:
        print(f"What was replaced is in {backup}.")


def _files(parts: tuple[str, ...]) -> dict[Path, bytes]:
    """The Snakefile, and the installed files of these parts."""
    tops = (WORKFLOW_HOME / part for part in parts)
    paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    kept = (path for path in paths if path.parent.name != "__pycache__")
    files = {path.relative_to(WORKFLOW_HOME): path.read_bytes() for path in kept}
    return files | {Path("Snakefile"): SNAKEFILE.encode()}


def _write(folder: Path, files: dict[Path, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
