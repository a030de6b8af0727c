"""The example tool that runs a model's Python."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

from pair.errors import UserError
from pair.study.installed import PACKAGE
from pair.tasks.code.sandbox import SandboxLimits
from pair.tasks.tools.toolset import Toolset

EXAMPLE = str(PACKAGE.parent / "docs/examples/python_tool.py")


@pytest.fixture(scope="module")
def python():
    return runpy.run_path(EXAMPLE)["python"]


def test_calls_from_many_threads_get_their_own_results_and_share_no_files(python):
    program = "import os; open('{0}', 'w').close(); print({0} ** 2, os.listdir())"
    with ThreadPoolExecutor(12) as threads:
        printed = list(threads.map(python, map(program.format, range(12))))
    assert printed == [f"{number**2} ['{number}']\n" for number in range(12)]


def test_the_program_does_not_see_the_users_files(python):
    assert python(f"import os; print(os.path.exists({EXAMPLE!r}))") == "False\n"


def test_the_model_is_shown_a_schema_short_output_and_the_cause_of_a_failure(python, monkeypatch):
    (schema,) = Toolset([python]).schemas(None)
    assert schema["function"]["parameters"]["required"] == ["code"]
    assert python("print('x' * 5000)") == "x" * 1000
    with pytest.raises(RuntimeError, match=r"^ZeroDivisionError: division by zero$"):
        python("1 / 0")
    monkeypatch.setitem(python.__globals__, "LIMITS", SandboxLimits(0.1, 512))
    with pytest.raises(TimeoutError):
        python("while True: pass")


def test_without_the_sandbox_there_is_no_tool(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="bubblewrap"):
        runpy.run_path(EXAMPLE)
