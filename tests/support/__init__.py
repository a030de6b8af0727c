"""What several test files share. This module imports nothing heavy."""

import os
import subprocess
import sys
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


def run_without(libraries, script):
    # A None in sys.modules makes a library look uninstalled.
    hide = f"import sys\nsys.modules.update(dict.fromkeys({libraries.split()}))\n"
    result = subprocess.run([sys.executable, "-c", hide + script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
