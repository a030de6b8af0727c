"""A study that cannot learn stops before it trains, and says which key to change."""

import re
from pathlib import Path

import pytest
from support.plans import due, finish, plan, run_of, study

from pair.core import usercode
from pair.core.storage.documents import read_document
from pair.errors import UserError
from pair.study.config import defaults
from pair.study.jobs.manifest import write_manifest
from pair.study.local import stage
from pair.study.schedule import Schedule

TWO_DIGIT = "model: {name: builtin-two-digit}, data: {train: {source: chains/two_digit/train}}"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probe(text):
    planned = plan(f"{{probe: true, {text}}}")
    for job in (*(each for each in planned.jobs.values() if each.prepares), planned.probe):
        job.folder.mkdir(parents=True)
        usercode.pin(job.user_code)
        job.resolved().run()
        write_manifest(job, "test", 0)
    return read_document(planned.probe.folder / "probe.json")


@pytest.mark.parametrize("text", ["", TWO_DIGIT])
def test_each_built_in_model_passes_in_one_round_at_its_defaults(text):
    found = probe(text)
    assert found["responses"] == 32 and 0 < found["correct"] < 32 and found["truncated"] < 8


def test_a_default_cap_that_cuts_most_responses_off_stops_the_study(monkeypatch):
    monkeypatch.setattr(defaults, "TWO_DIGIT_CAP", 64)
    with pytest.raises(UserError, match=r"of 32 .* cut off at 64 tokens.* generation\.max_tokens"):
        probe(TWO_DIGIT)


def test_a_cap_that_the_user_chose_stops_it_only_if_no_reward_differs():
    Path("reward.py").write_text("def odd(problem, response): return hash(response) % 2")
    short = "generation: {max_tokens: 4}"
    assert probe(short + ", grading: {reward: 'reward.py:odd'}")["truncated"] == 32
    with pytest.raises(UserError, match=r"cannot learn: all 256 .* raise generation\.max_tokens"):
        probe(short + ", study: other")


@pytest.mark.parametrize(("value", "remedy"), [(0, "easier problems"), (1, "harder problems")])
def test_a_reward_that_never_differs_stops_the_study(value, remedy):
    Path("reward.py").write_text(f"def reward(problem, response): return {value}")
    with pytest.raises(UserError) as stop:
        probe("grading: {reward: 'reward.py:reward'}")
    pattern = rf".*the reward {value}; check grading\.reward, or choose {remedy}.* probe: false"
    assert re.fullmatch(pattern, str(stop.value))


def test_all_compute_waits_for_the_probe_until_a_run_has_begun():
    schedule = Schedule(study("{probe: true, audit: }"), str)
    jobs, check = schedule.plan.jobs, schedule.plan.probe.manifest
    free = {job.kind for folder, job in jobs.items() if check not in schedule.checks(folder)}
    assert free == {"model", "data", "probe"}

    unprobed = finish(plan(), only=["model", "data"])
    assert due(plan("probe: true"))["probe"] == 1
    stage(unprobed, [unprobed.jobs[run_of(unprobed)]])
    (run_of(unprobed) / "resume").mkdir()
    (run_of(unprobed) / "resume/part").touch()
    assert "probe" not in due(plan("probe: true"))
    assert due(plan("{probe: true, generation: {temperature: 0.5}}"))["probe"] == 1
