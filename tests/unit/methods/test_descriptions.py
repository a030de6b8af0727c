"""What methods tell the report about themselves."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from support import ROOT
from support.fake_study import fake_results

from pair.analysis.report.page import write_report
from pair.analysis.report.setting import arms_table
from pair.methods.descriptions import describe_arm, stored_description
from pair.methods.registry import METHODS, method_class
from pair.study.config.arms import resolve_arms
from pair.study.config.files import read_study

pytestmark = pytest.mark.usefixtures("empty_pdfs")

OWN = '''
from pair.methods import Method
from pair.methods.rloo import Rloo

class Mine(Method):
    """Retries hard
    prompts.

    More."""

    def step(self, sampler):
        return []

class Control(Mine):
    """Skips prompts at random."""

    @classmethod
    def is_control(cls, settings):
        return settings.prompts == 4

    @classmethod
    def describe_arm(cls, settings, summary):
        return f"{summary} It keeps {settings.prompts}."

class Clever(Rloo):
    def step(self, sampler):
        return []
'''


def stored(method, **settings):
    built = method_class(method).Settings(**settings)
    arm = {"method": method, "settings": asdict(built)} | stored_description(method, built)
    return json.loads(json.dumps(arm))


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.py").write_text(OWN)
    return tmp_path / "my.py"


def test_a_users_method_is_described_by_its_docstring(own_file):
    told = describe_arm(stored("my.py:Mine"))
    assert told.summary == "Retries hard prompts. It is the study's own method, my.py:Mine."
    assert not told.is_control


def test_a_method_with_a_step_of_its_own_does_not_inherit_being_a_control(own_file):
    told = describe_arm(stored("my.py:Clever"))
    assert not (told.is_control or told.has_fixed_groups)


def test_a_users_method_is_a_control_in_a_report_that_lacks_its_file(own_file, monkeypatch):
    arm = stored("my.py:Control")
    assert not describe_arm(stored("my.py:Control", prompts=2)).is_control
    own_file.unlink()
    monkeypatch.setattr("pair.core.usercode.load", lambda name: pytest.fail(f"loaded {name}"))
    run = {"steps": [3, 5], "step_tokens": 200}
    runs = {(name, 0): run for name in ("grpo", "pair", "mine")}
    results = fake_results(own_file.parent, runs, own_arms={"mine": arm})
    write_report(own_file.parent, results, "")
    verdict = json.loads(Path("verdict.json").read_text())
    assert verdict["arms"]["mine"].startswith("Skips prompts at random. It keeps 4.")
    assert "The best simple control, mine, ends" in verdict["recommendation"]


@pytest.mark.parametrize(
    ("method", "settings", "is_control"),
    [
        ("rloo", {}, True),
        ("grpo", {}, False),
        ("pair", {}, False),
        ("pair", {"shuffle": True}, True),
        ("pair", {"design": "uniform"}, True),
        ("pair", {"design": "pointwise"}, False),
        ("pair_plus", {}, False),
        ("pair_plus", {"baseline": "constant"}, True),
    ],
)
def test_which_methods_are_controls(method, settings, is_control):
    assert describe_arm(stored(method, **settings)).is_control == is_control


def test_every_method_has_a_title_of_its_own():
    assert len({method_class(name).title for name in METHODS} - {""}) == len(METHODS)


def test_arms_that_differ_in_kind_are_described_differently(monkeypatch):
    monkeypatch.chdir(ROOT)
    arms = resolve_arms(read_study([Path("config/reference.yaml")], []))
    texts = {arm.name: describe_arm(asdict(arm)).summary for arm in arms}
    assert "newest" in texts["naive_replay"] and "however far" in texts["naive_replay"]
    assert "win rates" in texts["win_rates"]
    assert not any("Here" in texts[name] for name in ("headroom_drift", "rap_walk", "pair"))


def test_a_reshaped_control_is_not_described_as_its_parent():
    usual = {"prompts": 4, "group_size": 16}
    parent, control = (describe_arm(stored("grpo", group_size=n), usual) for n in (16, 8))
    assert (parent.is_control, control.is_control) == (False, True)
    assert control.summary.startswith(
        "This control takes 4 prompts × 8 rollouts in place of 4 × 16"
    )


def test_an_arm_has_one_batch(tmp_path):
    arm = stored("pair_plus", prompts=8, group_size=8)
    runs = {("plus", 0): {"steps": [3, 5], "step_tokens": 200}}
    (row,) = arms_table(fake_results(tmp_path, runs, own_arms={"plus": arm})).rows
    assert row.cells[1] == "64 prompts × 1 rollout, learning_rate: 0.0001"
