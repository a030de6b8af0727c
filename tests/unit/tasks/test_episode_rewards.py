from contextlib import closing

import pytest

from pair.core import retries
from pair.core.problems import Episode, Problem, Response
from pair.core.settings import Grading, Reward
from pair.errors import UserError
from pair.tasks.grading import make_grader

CALL = {"type": "function", "function": {"name": "add", "arguments": {"step": 2}}}
MESSAGES = [
    {"role": "assistant", "content": "", "tool_calls": [CALL, CALL]},
    {"role": "tool", "name": "add", "content": "2"},
    {"role": "tool", "name": "add", "content": "4"},
    {"role": "assistant", "content": "Done"},
]
SOURCE = f"""
def for_trl(prompts, completions, environments, **kwargs):
    assert prompts == [[dict(role="user", content="Count to 4.")]]
    assert completions == [{MESSAGES}]
    return [each.counter for each in environments]

def as_text(prompts, completions):
    return [10 * (prompts == ["Count to 4."] and completions == ["Done"])]

def for_pair(problem, response):
    return 100 * (response == "Done" and response.episode.messages == {MESSAGES})

def for_verl(solution_str, extra_info):
    return 1000 * extra_info["num_turns"]

def private(completions, environments):
    return [each._secret for each in environments]
"""
PROBLEM = Problem("p", "Count", "", "text")


def response(reward=None):
    return Response.of("Done", (), "Done", Episode(7, MESSAGES, reward, {"counter": 4}, " to 4."))


def graded(grading, *responses):
    with closing(make_grader(grading)) as grader:
        grades = grader.grade([PROBLEM] * len(responses), responses)
    return [(each.reward, each.status) for each in grades]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


def test_the_environments_reward_decides_alone_and_needs_no_worker(monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    grading = Grading(rewards={"own": Reward("environment", weight=2)})
    assert not grading.uses_builtin() and not grading.own_rewards()
    found = graded(grading, response(1), response(0.5), response(None))
    assert found == [(2, "correct"), (1, "wrong"), (0, "wrong")]


def test_each_style_of_reward_gets_the_episode(file):
    rewards = {name: Reward(f"{file}:{name}") for name in ("for_trl", "for_pair", "for_verl")}
    rewards["text"] = Reward(f"{file}:as_text", chat=False)
    rewards["own"] = Reward("environment", correct_at=0.5)
    assert graded(Grading(rewards=rewards), response(0.5)) == [(4114.5, "correct")]


@pytest.mark.parametrize("function", ["environment", "{}:for_trl"])
def test_a_reward_that_reads_an_environment_stops_without_one(file, function):
    grading = Grading(rewards={"own": Reward(function.format(file))}, on_error=0)
    with pytest.raises(UserError, match=r"needs an environment.*environment\.factory"):
        graded(grading, "Done")


def test_an_attribute_that_was_not_copied_is_explained(file):
    with pytest.raises(UserError, match=r"no '_secret'.*small public attributes.*\['counter'\]"):
        graded(Grading(reward=f"{file}:private"), response())
