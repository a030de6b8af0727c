"""The built-in task with a tool: its problems, its environment and its demonstrations."""

import random
import re
from itertools import combinations, islice

import pytest

from pair.core.problems import Episode, Response
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.tasks.chains.lookup import demonstrations
from pair.tasks.chains.lookup.environment import Records
from pair.tasks.chains.problems import LOOKUP, Chain, ChainGrader, generate, warm_start_chains

SPLITS = ("lookup/train", "lookup/validation", "lookup/test")


def walk(problem, records):
    """The problem as an expression, from its prompt and the tool alone."""
    records.reset(prompt=[], **problem.columns)
    expression, key = re.fullmatch(r"\w{8}:(\d),(\w)\?", problem.prompt).groups()
    while key != ".":
        step, key = records.read(key).split(">")
        expression = f"({expression}){step}"
    return expression


def test_following_the_records_gives_the_gold_in_three_to_five_calls():
    problems, records = generate("lookup/test", 300), Records()
    expressions = [walk(each, records) for each in problems]
    assert [str(eval(each) % 10) for each in expressions] == [each.gold for each in problems]
    assert {each.count("(") for each in expressions} == {3, 4, 5}


def test_a_reset_forgets_the_last_problems_records():
    records = Records()
    records.reset("3,k+7,m*3?")
    records.reset("3,d-1?")
    assert [records.read(key) for key in ("d", "k", "", "dd")] == ["-1>.", *["none"] * 3]


def test_no_two_sources_share_a_prompt_or_a_calculation():
    taught = islice(warm_start_chains(random.Random(0), LOOKUP), 1500)
    sources = [generate(split, 500) for split in SPLITS]
    sources.append([chain.lookup_problem("") for chain in taught])
    for part in (lambda each: each.prompt, lambda each: walk(each, Records())):
        found = [set(map(part, problems)) for problems in sources]
        assert [len(each) for each in found[:3]] == [500] * 3
        assert not any(first & second for first, second in combinations(found, 2))


@pytest.mark.parametrize(
    ("turns", "status", "credit"),
    [
        (["", "3+7=0", "", "0-4=6", "6*3=8#8"], "correct", 1),
        (["", "3+7=0", "0-4=4", "4*3=2#2"], "wrong", 1 / 4),
        (["", "3+7=0", "0-4=6", "#6"], "wrong", 2 / 4),
        (["#8", ""], "no_answer", 0),
    ],
)
def test_the_last_turn_decides_the_reward_and_every_turn_earns_credit(turns, status, credit):
    problem = Chain.parse("3,c+7,b-4,a*3?").lookup_problem("example")
    episode = Episode(0, [{"role": "assistant", "content": each} for each in turns])
    (grade,) = ChainGrader().grade([problem], [Response.of(turns[-1], (), None, episode)])
    assert (grade.status, grade.reward, grade.credit) == (status, status == "correct", credit)


def test_a_solver_who_neither_slips_nor_gives_up_is_right_despite_missing_records(monkeypatch):
    monkeypatch.setattr(demonstrations, "tempting_mistake", lambda *_: (0, 0.0))
    monkeypatch.setattr(demonstrations, "ascii_lowercase", "_")
    monkeypatch.setattr(demonstrations, "GIVE_UP", 0)
    problems, rng = generate("lookup/train", 100), random.Random(0)
    chats = [demonstrations.demonstrate(each, rng) for each in problems]
    assert any(message["content"] == "none" for chat in chats for message in chat)
    assert [chat[-1]["content"][-2:] for chat in chats] == [f"#{each.gold}" for each in problems]


def test_a_lookup_study_needs_its_environment_and_keeps_to_its_own_splits(tmp_path):
    (tmp_path / "records.py").write_text(f"from {Records.__module__} import Records")
    settings = {
        "model": {"name": "builtin-lookup"},
        "data": {"train": {"source": "chains/lookup/train"}},
        "arms": {"grpo": {}},
    }
    with pytest.raises(UserError, match=r"chains/lookup/train .* environment\.factory"):
        load_study(settings)
    settings["environment"] = {"factory": f"{tmp_path}/records.py:Records"}
    benchmarks = load_study(settings).data.benchmarks
    assert [each.source for each in benchmarks.values()] == ["chains/lookup/test"]
    with pytest.raises(UserError, match="such as chains/lookup/validation"):
        load_study(settings | {"search": {"learning_rates": [1e-4, 2e-4]}})
