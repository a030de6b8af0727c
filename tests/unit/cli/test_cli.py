import json
import shutil
import sys

import pytest
import yaml
from typer.testing import CliRunner

from pair.cli import app
from pair.errors import UserError
from pair.methods.registry import METHODS
from pair.study.jobs.source import PACKAGE


def test_methods_prints_one_line_for_each_with_its_name_first():
    lines = CliRunner().invoke(app, ["methods"]).output.splitlines()
    assert [line.split()[0] for line in lines] == list(METHODS)
    assert all(len(line.split()) > 8 and line.endswith(".") for line in lines)


def test_init_never_overwrites(tmp_path):
    (tmp_path / "slurm").write_text("mine")
    with pytest.raises(UserError, match="slurm exists already"):
        CliRunner().invoke(app, ["init", str(tmp_path)], catch_exceptions=False)
    assert [path.name for path in tmp_path.iterdir()] == ["slurm"]


@pytest.mark.parametrize(
    ("record", "origin"),
    [
        (None, "==9.1"),
        ({"url": "file:///a%20b/pair.whl", "archive_info": {}}, " @ file:///a%20b/pair.whl"),
        (
            {"url": "file:///pair", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            " @ git+file:///pair@abc",
        ),
    ],
)
def test_a_folders_environment_installs_pair_from_where_it_came(
    tmp_path, monkeypatch, record, origin
):
    def requirements(folder):
        CliRunner().invoke(app, ["init", str(folder)], catch_exceptions=False)
        return yaml.safe_load((folder / "environment.yml").read_text())["dependencies"][-1]["pip"]

    assert requirements(tmp_path / "a") == [f"pair-rlvr[slurm,vllm] @ {PACKAGE.parent.as_uri()}"]

    installed = tmp_path / "pair_rlvr-9.1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: pair-rlvr\nVersion: 9.1\n")
    if record:
        (installed / "direct_url.json").write_text(json.dumps(record))
    shutil.copy(PACKAGE.parent / "environment.yml", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys.modules["pair.cli.init"], "WORKFLOW_HOME", tmp_path)
    assert requirements(tmp_path / "b") == [f"pair-rlvr[slurm,vllm]{origin}"]
