"""What several test files share. This module imports nothing heavy."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SUPPORT = ROOT / "tests/support"


def missing(component):
    """Skip on a developer's machine; fail in CI, where everything must be present."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{component} is missing")


def script_environment():
    """For a test file that is run as a script, and imports these helpers."""
    return os.environ | {"PYTHONPATH": f"{ROOT / 'tests'}{os.pathsep}{ROOT}"}
