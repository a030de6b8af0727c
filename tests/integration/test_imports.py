"""Imports point one way. Each case runs in a fresh interpreter."""

import subprocess
import sys

from support import run_without

from pair.study.jobs.source import PACKAGE

PLAN_EVERY_METHOD = """
from pair.study.config.load import load_study
from pair.methods.registry import METHODS
from pair.study.planning.plan import plan_study
plan_study(load_study({"arms": dict.fromkeys(METHODS)}))
"""


def imports_of(*folders):
    paths = [path for folder in folders for path in sorted((PACKAGE / folder).rglob("*.py"))]
    assert all((PACKAGE / folder).is_dir() for folder in folders)
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    return "".join(f"import {name.removesuffix('.__init__')}\n" for name in names)


def test_planning_needs_no_torch():
    script = (
        imports_of("study/config", "estimator", "study/planning", "study/kinds")
        + "import pair.steps\n"
    )
    run_without("torch transformers vllm wandb snakemake", script + PLAN_EVERY_METHOD)


def test_the_core_needs_none_of_the_workflows_libraries():
    script = imports_of("backends", "methods", "tasks/chains")
    run_without("snakemake vllm cvxpy wandb polars omegaconf math_verify", script)


def test_importing_the_collector_changes_no_setting_of_torch():
    script = "import torch, pair.standalone; assert torch.backends.cuda.cudnn_sdp_enabled()"
    subprocess.run([sys.executable, "-c", script], check=True)
