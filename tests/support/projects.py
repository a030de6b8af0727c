"""Study folders for tests: a copy of the checkout, Snakemake in it, and what it has stored."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from pair.study.jobs import handover
from pair.study.jobs.source import PACKAGE, Source

SMOKE = ("--configfile", "config/smoke.yaml")
_SNAPSHOTS = TemporaryDirectory()


def checkout(folder):
    """A copy that the test may edit. Commands in it import the copied package."""
    # Bytecode comes along, to spare a compilation, but not that which is still being written.
    ignored = shutil.ignore_patterns("*.pyc.*")
    for name in ("pair", "workflow", "config", "profiles", "slurm"):
        shutil.copytree(PACKAGE.parent / name, folder / name, ignore=ignored)
    shutil.copy(PACKAGE.parent / "Snakefile", folder)
    return folder


def environment(folder, package=None):
    top = package or (folder if (folder / "pair").is_dir() else PACKAGE.parent)
    return os.environ | {"XDG_CACHE_HOME": str(folder / ".cache"), "PYTHONPATH": str(top)}


@cache
def job_server():
    """One for all commands whose code is unedited, which spares each the import of torch."""
    with patch.dict(os.environ):
        os.environ.pop(handover.VARIABLE, None)
        handover.start_server(Source().snapshot(Path(_SNAPSHOTS.name)))
        return {handover.VARIABLE: os.environ.get(handover.VARIABLE, "")}


def python(folder, *arguments, succeeds=True, package=None):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=environment(folder, package) | job_server(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (result.returncode == 0) == succeeds, result.stdout
    return result.stdout


def snakemake(folder, *arguments, **options):
    return python(folder, "-m", "snakemake", "--cores", "2", *arguments, **options)


def pair(folder, *arguments, **options):
    return python(folder, "-c", "from pair.cli import main; main()", *arguments, **options)


def job_counts(output):
    """Snakemake's first table of jobs, less those that only mark and link."""
    table = output.partition("Job stats:")[2].partition("total")[0]
    counts = {rule: int(count) for rule, count in re.findall(r"(?m)^(\w+) +(\d+)$", table)}
    unlisted = ("all", "link", "prepared", "preflight_passed")
    return {rule: n for rule, n in counts.items() if rule not in unlisted}


def finished(folder):
    return {path: path.read_bytes() for path in folder.glob("results/*/versions/*/*/manifest.json")}


def kinds_since(before, folder):
    """The jobs that have finished since `before`. No earlier result may have changed."""
    now = finished(folder)
    assert before.items() <= now.items()
    return Counter(path.parents[1].name for path in now.keys() - before.keys())
