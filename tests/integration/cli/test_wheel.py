"""The built package, away from the checkout."""

import os
import shutil
import subprocess
import sys

from pair.study.jobs.source import PACKAGE


def test_a_wheel_alone_gives_a_folder_that_works(tmp_path):
    def python(*arguments, **options):
        return subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True, text=True, **options
        ).stdout

    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PACKAGE.parent)
    installed, study = tmp_path / "installed", tmp_path / "my study"
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), installed, "zip")
    alone = {"env": os.environ | {"PYTHONPATH": str(installed), "XDG_CACHE_HOME": str(tmp_path)}}
    script = "import pair.cli; print(pair.__file__); pair.cli.main()"
    assert python("-c", script, "init", study, cwd=tmp_path, **alone).startswith(str(installed))

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}

    assert files(installed / "pair") == files(PACKAGE)
    dry_run = ("--dry-run", "--configfile", "config/smollm2.yaml")
    assert "report of smollm2" in python("-m", "snakemake", *dry_run, cwd=study, **alone)
    # A real job, since Snakemake reads some of the workflow's files only as one ends.
    python("-m", "snakemake", "--cores", "1", "--until", "model", cwd=study, **alone)
    assert list(study.glob("results/quickstart/versions/model/*/manifest.json"))
