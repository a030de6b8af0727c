"""A page's own commands make its tables again."""

import html
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal
from support import ROOT
from support.projects import environment, job_server, snakemake

import pair

STUDY = """
study: tiny
seeds: [3]
arms: {grpo: {}, rloo: {group_size: 4}}
data:
  train: {source: chains/train, limit: 16}
  benchmarks: {test: {source: chains/test, limit: 16}}
training: {budget_steps: 2, prompts: 2, group_size: 8, learning_rate: 0.001}
evaluation: {fractions: [1.0], samples: 2}
audit: {enabled: false}
probe: false
"""
TIMINGS = "^.*(seconds|time_ratio).*$"


def test_the_repeat_commands_give_the_same_tables_in_a_fresh_folder(tmp_path):
    first, fresh = tmp_path / "first", tmp_path / "fresh"
    for folder in (first, fresh):
        folder.mkdir()
    (first / "tiny.yaml").write_text(STUDY)
    snakemake(first, "--snakefile", ROOT / "Snakefile", "--configfile", "tiny.yaml")
    report = first / "results/tiny/report"
    block = re.search('(?s)id="commands">(.*?)</pre>', (report / "index.html").read_text("utf-8"))
    install, *commands = html.unescape(block[1]).splitlines()
    assert install.startswith(f"pip install . pair-rlvr=={pair.__version__} ")
    assert f"transformers=={version('transformers')}" in install.split()

    shutil.copy(report / "study.yaml", fresh)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", "\n".join(commands)],
        cwd=fresh,
        env=environment(fresh) | job_server() | path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    again = fresh / "my-study/results/tiny/report"
    tables = [
        [each.relative_to(top) for each in sorted(top.rglob("*.csv"))] for top in (report, again)
    ]
    assert tables[0] == tables[1] and len(tables[0]) > 10
    for name in tables[0]:
        assert_frame_equal(*(pl.read_csv(top / name).drop(TIMINGS) for top in (report, again)))
