from typer.testing import CliRunner

from pair.cli import app
from pair.methods.registry import METHODS


def test_methods_prints_one_line_for_each_with_its_name_first():
    lines = CliRunner().invoke(app, ["methods"]).output.splitlines()
    assert [line.split()[0] for line in lines] == list(METHODS)
    assert all(": " in line for line in lines)
