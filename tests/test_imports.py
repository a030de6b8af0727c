"""Imports point one way. Each case runs in a fresh interpreter."""

import subprocess
import sys

import pytest

from pair.workflow.source import PACKAGE


def modules_in(*folders):
    paths = [path for folder in folders for path in sorted((PACKAGE / folder).rglob("*.py"))]
    assert all(any(path.is_relative_to(PACKAGE / folder) for path in paths) for folder in folders)
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    return [name.removesuffix(".__init__") for name in names]


@pytest.mark.parametrize(
    ("folders", "forbidden"),
    [
        (["config", "estimator", "workflow", "methods"], "torch transformers vllm wandb snakemake"),
        (
            ["engines", "sampling", "methods", "training", "tasks/chains"],
            "snakemake vllm cvxpy wandb polars omegaconf math_verify",
        ),
    ],
    ids=["planning", "core"],
)
def test_a_layer_imports_without_heavier_libraries(folders, forbidden):
    # A None in sys.modules makes a library look uninstalled.
    script = f"import sys\nsys.modules.update(dict.fromkeys({forbidden.split()}))\n"
    script += "\n".join(f"import {name}" for name in modules_in(*folders))
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
