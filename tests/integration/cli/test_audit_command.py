"""`pair audit` as a user runs it, with their own method, problem file and reward."""

import json
import re
import shutil

import polars as pl
import pytest
from support.models import BUILTIN
from support.tool_studies import write_files, write_model
from typer.testing import CliRunner

from pair.cli import app
from pair.core.storage.trees import read_tree
from pair.errors import UserError
from pair.study.jobs.source import PACKAGE
from pair.tasks.chains.problems import generate

SMALL = "audit={group_size: 4, head_tokens: 600, draws: 100, sweep: false}"
# Nearly every rollout of one style earns it, so a few prompts show the gradient clearly.
REWARD = "def terse(problem, response): return float(':' not in response and '[' not in response)"


def test_it_audits_a_users_method_on_a_users_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PACKAGE.parent / "docs/examples/retry.py", tmp_path)
    shutil.copytree(BUILTIN, "mine")
    (tmp_path / "reward.py").write_text(REWARD)
    pl.DataFrame({"Question": [each.prompt for each in generate("train", 64)]}).write_csv("own.csv")
    arguments = ["audit", "--model", "mine", "--problems", "own.csv", "--max-tokens", "12"]
    arguments += ["--method", "retry.py:Retry", "--method", "headroom_drift", "--config", SMALL]
    arguments += ["grading={reward: 'reward.py:terse'}", "compute={threads: 1}"]

    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert "mine: 32 prompts" in output
    assert re.search(r"^headroom_drift +It cannot be audited", output, re.MULTILINE)
    assert "has not predicted" in output and ", use " not in output
    folder = tmp_path / "results/audit/audit"
    rows = pl.read_csv(folder / "audit.csv").rows_by_key("estimator", named=True, unique=True)
    assert list(rows) == ["Retry", "headroom_drift", "full_groups"]
    assert rows["Retry"]["efficiency_low"] < rows["Retry"]["efficiency_high"]
    assert rows["full_groups"]["overrun"] == pytest.approx(0, abs=1e-9)
    assert json.loads((folder / "audit.json").read_text())["arms"]["Retry"]["group_size"] == 16
    assert (folder / "index.html").read_text().count("<svg") == 4
    assert not list(tmp_path.glob("results/audit/versions/train"))
    assert not (folder / "head_quality.csv").exists()

    written = (folder / "manifest.json").stat().st_mtime_ns
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).output == output
    assert (folder / "manifest.json").stat().st_mtime_ns == written

    plain = (folder / "audit.csv").read_text()
    CliRunner().invoke(app, [*arguments, "audit={extended: true}"], catch_exceptions=False)
    assert (folder / "audit.csv").read_text() == plain
    assert len(list(tmp_path.glob("results/audit/versions/freeze/*"))) == 1
    curve = pl.read_csv(folder / "head_quality.csv")
    assert curve.filter(heads="oracle")["skill"].to_list() == [1, 1]
    assert pl.read_csv(folder / "selection.csv")["estimator"][-1] == "self_normalised"
    page = (folder / "index.html").read_text()
    assert page.count("<svg") == 5
    assert "Pass rates, 50% reliable" in page


def test_it_audits_problems_that_only_an_environment_tells_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    write_model(tmp_path / "tiny")
    arguments = ["audit", "--model", "./tiny", "--problems", "train.jsonl", "--max-tokens", "160"]
    arguments += ["--method", "pair", "--config", SMALL, "compute={threads: 1}"]
    arguments += ["environment={factory: 'cupboard.py:Cupboard', max_turns: 3}"]
    arguments += ["training={prompts: 2, group_size: 4}"]

    assert "tiny: 3 prompts" in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    folder = tmp_path / "results/audit/audit"
    (population,) = tmp_path.glob("results/audit/versions/freeze/*")
    groups = read_tree(population / "groups.safetensors")
    # A call is four tokens with its end, and a last turn two.
    assert set(groups["prefix_tokens_PR"].flat) == {2, 4}
    assert 0 < groups["reward_PR"].mean() < 1
    assert not groups["reward_PR"][groups["prefix_tokens_PR"] == 2].any()
    tokens = dict(pl.read_csv(folder / "audit.csv")["estimator", "tokens"].rows())
    whole = (groups["prefix_tokens_PR"] + groups["suffix_tokens_PR"]).sum(axis=1).mean()
    assert tokens["pair"] < tokens["full_groups"] == pytest.approx(whole)
    assert "once the tools have answered its first turn" in (folder / "index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model builtin --problems absent.csv", "no file 'absent.csv'"),
        ("--model builtin --model ./absent --problems chains/train", "no folder './absent'"),
        ("--model builtin --problems chains/train --method grop", "unknown method 'grop'"),
        ("--model builtin --problems chains/train --prompts 0", "prompts must be in"),
    ],
)
def test_a_mistake_stops_it_before_any_job(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, ["audit", *arguments.split()], catch_exceptions=False)
    assert not list(tmp_path.iterdir())
