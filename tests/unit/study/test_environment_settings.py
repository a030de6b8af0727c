"""What a study's `environment` means for its rewards, its problem files and its alarms."""

from pathlib import Path

import pytest
import yaml
from support.tool_studies import ENVIRONMENT, STUDY, write_files, write_rows
from typer.testing import CliRunner

from pair.backends.training.health import Alarms
from pair.cli import app
from pair.errors import UserError
from pair.study.config.load import benchmark_grading, load_study
from pair.study.planning.plan import plan_study
from pair.tasks.sources import read_problems

MORE = """
from functools import partial

class Dear(Cupboard):
    def __init__(self, port=0):
        raise RuntimeError("it was built")

on_port = partial(Dear, port=1)

class Plain:
    def reset(self, **row): ...

def short(completions, **columns): ...
def state(completions, environments, **columns): ...
"""
PLAIN = "environment: {factory: 'cupboard.py:Plain'}"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    Path("cupboard.py").write_text(ENVIRONMENT + MORE)


def study(text=""):
    return load_study(STUDY | {"model": {}} | (yaml.safe_load(f"{{{text}}}") or {}))


def terms(grading):
    rewards = grading.all_rewards()
    return [(each.function.rpartition(":")[2], each.weight, each.correct_at) for each in rewards]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [("environment", 1, 1)]),
        ("environment: {factory: 'cupboard.py:on_port'}", [("environment", 1, 1)]),
        (PLAIN, []),
        ("grading: {reward: 'cupboard.py:short'}", [("short", 1, 1), ("environment", 1, None)]),
        (
            "grading: {rewards: {environment: {function: builtin, weight: 2}}}",
            [("builtin", 2, 1), ("environment", 1, None)],
        ),
        (
            "grading: {rewards: {a: {function: environment, weight: 2, correct_at: 3}}}",
            [("environment", 2, 3)],
        ),
    ],
)
def test_get_reward_is_a_reward_without_being_named(text, expected):
    loaded = study(text)
    assert terms(loaded.grading) == terms(benchmark_grading(loaded)) == expected


def test_the_rewards_of_evaluation_replace_it():
    loaded = study("evaluation: {grading: {reward: 'cupboard.py:short'}}")
    assert terms(benchmark_grading(loaded)) == [("short", 1, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + ", grading: {rewards: {a: {function: environment}}}", r"rewards\.a needs an env"),
        (
            PLAIN + ", evaluation: {grading: {rewards: {a: {function: environment}}}}",
            r"evaluation\.grading\.rewards\.a needs an environment\.factory",
        ),
        ("environment: {}, grading: {reward: 'cupboard.py:state'}", "takes `environments`"),
        ("environment: {}, arms: {pair: {prefix_turns: 1}}", r"pair\.prefix_turns needs tools"),
        ("environment: {tools: ['cupboard.py:shut']}", r"environment\.tools: .* defines no shut"),
        ("environment: {factory: 'cupboard.py:Dear2'}", r"environment\.factory: .* defines no"),
        ("data: {chat_template: false}", r"data\.chat_template must be true"),
        ("environment: {}, data: {train: {source: train.jsonl, for_reset: true}}", "needs env"),
    ],
)
def test_what_could_not_run_is_refused_as_the_study_is_read(text, message):
    with pytest.raises(UserError, match=message):
        study(text)


def test_the_default_cap_leaves_room_for_what_tools_return():
    assert study("generation: {}").generation.max_tokens == 256


def test_jobs_without_tools_store_no_trace_of_them():
    jobs = plan_study(load_study({"arms": {"pair": {}}})).jobs.values()
    assert not any("environment" in str(job.cache_key) for job in jobs)


def test_heads_are_pretrained_where_the_arm_pauses():
    arms = "{pair: {}, a: {method: pair, prefix_turns: 2}, b: {method: pair, prefix_tokens: 4}}"
    jobs = plan_study(study(f"arms: {arms}")).jobs.values()
    assert [job.prefix_turns for job in jobs if job.kind == "heads"] == [1, 2, None]


def test_a_row_shows_only_its_prompt_and_keeps_its_own_gold():
    shared = {"prompt": "Guess.", "question": "Why?", "context": "a secret", "options": ["3", "4"]}
    write_rows(Path("train.jsonl"), [shared | {"answer": gold} for gold in (11, 12, 11)])
    problems = read_problems(study(PLAIN).data.train)
    assert [(each.prompt, each.gold) for each in problems] == [("Guess.", "11"), ("Guess.", "12")]
    assert problems[0].columns["context"] == "a secret"


def test_a_table_of_seeds_is_a_set_of_tasks():
    Path("seeds.csv").write_text("seed,room\n1,hall\n2,hall\n")
    train = study(
        "data: {train: {source: seeds.csv}, benchmarks: {a: {source: test.jsonl}}}"
    ).data.train
    assert [(each.prompt, each.columns["room"]) for each in read_problems(train)] == 2 * [
        ("", "hall")
    ]


def test_pair_data_says_how_to_read_an_environments_file():
    def data(*words):
        return CliRunner().invoke(app, ["data", "train.jsonl", *words])

    assert "--set for_reset=true" in str(data().exception)
    said = data("--set", "for_reset=true", "--overlap", "test.jsonl").output
    assert "usable problems    6" in said and "holds 0 of 3" in said


@pytest.mark.parametrize(
    ("calls", "errors", "expected"),
    [(4, 4, ["20 of 20 tool calls failed"]), (0, 0, ["no rollout called"]), (4, 3, []), (1, 1, [])],
)
def test_an_alarm_names_tools_that_fail_or_go_unused(calls, errors, expected):
    # The first step's totals hold head pretraining.
    rows = [
        {"step": step, "rollouts": 8, "tool_calls": 50 + step * calls, "tool_errors": step * errors}
        for step in range(1, 9)
    ]
    alarms, without_tools = Alarms(has_tools=True), Alarms()
    raised = [warning for row in rows for warning in alarms.see(row)]
    assert all(part in warning for part, warning in zip(expected, raised, strict=True))
    assert not any(map(without_tools.see, rows))
