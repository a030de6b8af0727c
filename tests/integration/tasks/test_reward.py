from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pair.core import retries, usercode
from pair.core.judging import Judging
from pair.core.problems import Grade, Problem, Prompt, Response
from pair.core.retries import GradingError
from pair.core.rollouts import Group, Rollout
from pair.core.settings import Grading, Reward
from pair.errors import UserError
from pair.integrations.rewards import FunctionGrader
from pair.methods.rap_walk import load_judge
from pair.methods.registry import method_class
from pair.study.config.load import benchmark_grading, load_study
from pair.tasks.grading import make_grader
from pair.tasks.reward import Term, combine
from pair.tasks.reward_functions import signature_of
from pair.tasks.workers import Worker

SOURCE = """
import asyncio
import os
import random
import time

def reward(problem, response):
    if response == "hang":
        time.sleep(60)
    return response == problem.gold or float(response)

constant = 1
draws = random.Random(0)

def flaky(problem, response):
    if draws.random() < 0.7:
        raise ConnectionError("the judge is down")
    return float(response)

def odd(problem, response):
    return os._exit(3) if response == "crash" else eval(response)

def slow(problem, response):
    time.sleep(0.3)
    return 1

def relative(completions, **kwargs):
    if draws.random() < 0.9:
        raise ConnectionError
    return [len(completions)] * len(completions)

def judge(problem, first, second):
    return flaky(problem, first.text)

def literal(problem, response):
    return {"none": None, "tenths": sum([0.1] * 10), "level": problem.columns["Level"]}[response]

def tidy(completions, **kwargs):
    return [float("boxed" in each) for each in completions]

def short(completions, **kwargs):
    return [1.0]

def fragile(completions, **kwargs):
    return [time.sleep(60) if each == "hang" else float(each) for each in completions]

async def echo(prompts, completions, completion_ids, level, trainer_state, log_metric, **kwargs):
    await asyncio.sleep(0)
    log_metric("seen", 1)
    kwargs["log_extra"]("level", level)
    assert prompts == [[{"role": "user", "content": "Hi"}], "Plain"]
    assert completions == [[{"role": "assistant", "content": "a"}], "b"]
    assert completion_ids == [[4, 5], []] and kwargs["topic"] == [None, "sums"]
    assert (trainer_state.global_step, trainer_state.max_steps) == (3, 12)
    return level

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    assert (data_source, extra_info["index"], ground_truth) == ("sums", 7, {"target": 3})
    right = solution_str == "3"
    return {"score": 0.9 if right else 1.5 if solution_str == "long" else -1, "acc": right}
"""
PROBLEM = Problem("p1", "?", "gold", "text")


@pytest.fixture
def grading(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.1)
    (tmp_path / "mine.py").write_text(SOURCE)
    return lambda name, **more: Grading(reward=f"{tmp_path / 'mine.py'}:{name}", **more)


@pytest.fixture
def waits(grading, monkeypatch):
    """The real patience, on a clock that moves only in the waits, which are listed."""
    waits = []
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 30)
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: sum(waits))
    monkeypatch.setattr(retries, "time", clock)
    return waits


def test_on_error_is_the_reward_of_a_failed_call_and_is_never_correct(grading):
    with closing(make_grader(grading("reward", on_error=2, reward_seconds=2))) as grader:
        assert grader.grade([PROBLEM] * 5, ["gold", "0.25", "words", "hang", "nan"]) == [
            Grade(1, "correct", 1),
            Grade(0.25, "wrong", 0.25),
            *[Grade(2, "error", 1)] * 3,
        ]
        assert grader.has_answer(Problem("p2", "?", "1"), r"\boxed{1}")
        assert not grader.has_answer(PROBLEM, r"\boxed{1}")


@pytest.mark.parametrize(
    ("name", "response", "cause"),
    [
        ("reward", "-inf", "ValueError: it returned -inf"),
        ("reward", "nan", "ValueError: it returned nan"),
        ("reward", "words", "ValueError: could not convert"),
        ("reward", "hang", "it ran past grading.reward_seconds"),
        ("odd", "'0.5'", "ValueError: it returned '0.5'"),
        ("odd", "dict(points=1)", "KeyError: 'score'"),
        ("odd", "crash", "its worker died: exit status 3"),
        ("fragile", "words", "ValueError: could not convert"),
    ],
)
def test_a_failure_among_good_calls_stops_with_its_cause(grading, name, response, cause):
    problems = [replace(PROBLEM, id=each) for each in "abc"]
    with pytest.raises(GradingError) as stop:
        graded(grading(name, reward_seconds=2), problems, ["1", response, "1"])
    for part in (f"{name} kept failing on problem b: {cause}", repr(response), "grading.on_error"):
        assert part in str(stop.value)


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "defines no absent"), ("constant", "is not a function")]
)
def test_a_reward_that_is_no_function_is_refused(grading, name, message):
    with pytest.raises(UserError, match=message):
        make_grader(grading(name))


def test_the_error_is_one_short_line(grading):
    with pytest.raises(GradingError, match=r"'first .* … .* last'") as stop:
        graded(grading("reward"), [PROBLEM], ["first\n" + "word\n" * 5000 + "last"])
    assert "\n" not in str(stop.value) and len(str(stop.value)) < 1000


def test_an_outage_of_most_calls_changes_no_reward(grading, waits, monkeypatch):
    monkeypatch.setattr("pair.tasks.reward.usable_cores", lambda: 1)
    responses = [str(-number) for number in range(200)]
    expected = [(-number, "wrong") for number in range(200)]
    assert graded(grading("flaky"), [PROBLEM] * 200, responses) == expected
    assert 0 < sum(waits) <= 30


def test_many_failures_share_one_wait_and_later_batches_do_not_repeat_it(grading, waits):
    with closing(make_grader(grading("reward", on_error=-1))) as grader:
        for _ in range(3):
            grades = grader.grade([PROBLEM] * 50, ["words"] * 49 + ["gold"])
            assert [each.reward for each in grades] == [-1] * 49 + [1]
    assert sum(waits) == pytest.approx(30, abs=0.2)


def test_calls_that_hang_are_not_all_waited_for(grading, monkeypatch):
    made, call = [], Worker.call
    monkeypatch.setattr(Worker, "call", lambda *given: made.append(1) or call(*given))
    monkeypatch.setattr("pair.tasks.workers.HALT_SECONDS", 0.1)
    monkeypatch.setattr("pair.tasks.reward.usable_cores", lambda: 1)
    with pytest.raises(GradingError, match="reward_seconds"):
        graded(grading("reward", reward_seconds=0.2), [PROBLEM] * 100, ["hang"] * 100)
    assert len(made) <= 2 * Grading().concurrency


def test_a_slow_judge_is_waited_for(grading):
    assert graded(grading("slow", answer_seconds=0.01), [PROBLEM], ["long"]) == [(1, "correct")]


def test_a_batch_is_retried_whole(grading, waits):
    assert graded(grading("relative"), [PROBLEM] * 3, ["a"] * 3) == [(3, "correct")] * 3
    assert waits


def test_a_function_in_the_callers_process_is_retried_and_then_stops(grading, waits):
    function = usercode.load(grading("flaky").reward)
    with closing(FunctionGrader(function, lambda: (0, 0))) as grader:
        grades = grader.grade([PROBLEM] * 20, list(map(str, range(20))))
        assert [each.reward for each in grades] == list(range(20))
        with pytest.raises(GradingError, match=r"problem p1: .*'words'"):
            grader.grade([PROBLEM] * 2, ["1", "words"])


def test_a_pairwise_judge_is_retried_and_then_stops(grading, waits):
    judge, prompt = load_judge(grading("judge").reward), Prompt(PROBLEM, ())
    good, bad = (Rollout(prompt, 0, text=text) for text in ("0.75", "words"))
    (verdict_RR,) = Judging().verdicts(judge, [Group(prompt, [good] * 3)])
    assert sorted(verdict_RR.flat) == [0] * 3 + [0.75] * 6
    with pytest.raises(GradingError, match=r"judge kept failing on problem p1: .*'words'") as stop:
        Judging().verdicts(judge, [Group(prompt, [good, bad])])
    assert stop.value.is_on_every_rank


def graded(grading, problems, responses, progress=None):
    with closing(make_grader(grading, progress)) as grader:
        return [(each.reward, each.status) for each in grader.grade(problems, responses)]


def test_none_adds_nothing_and_any_finite_value_is_a_reward(grading):
    problems = [Problem("p", "?", "", "text", columns={"Level": n}) for n in (0, 0, -2.5, 7)]
    assert graded(grading("literal"), problems, ["none", "tenths", "level", "level"]) == [
        (0, "wrong"),
        (1, "correct"),
        (-2.5, "wrong"),
        (7, "correct"),
    ]


def test_a_reward_for_trl_gets_one_batch_with_chats_tokens_and_columns(grading):
    chat = [{"role": "user", "content": "Hi"}]
    problems = [
        Problem("1", "Hi", "", "text", columns={"prompt": chat, "level": 2}),
        Problem("2", "Plain", "", "text", columns={"prompt": "Plain", "topic": "sums"}),
    ]
    responses = [Response.of("a", (4, 5), None), "b"]
    assert graded(grading("echo"), problems, responses, lambda: (3, 0.25)) == [
        (2, "correct"),
        (0, "wrong"),
    ]


@pytest.mark.parametrize("bad", ["words", "hang"])
def test_one_response_does_not_fail_its_batch(grading, bad):
    lenient = grading("fragile", on_error=-1, reward_seconds=2)
    assert graded(lenient, [PROBLEM] * 2, [bad, "1"]) == [(-1, "error"), (1, "correct")]


def test_a_batch_needs_a_reward_for_each_completion(grading):
    with pytest.raises(UserError, match="returned 1 rewards for 2 completions"):
        graded(grading("short"), [PROBLEM] * 2, ["a", "b"])


def test_a_reward_for_verl_gets_its_row_and_its_acc_decides(grading):
    row = {"data_source": "sums", "extra_info": {"index": 7}}
    row["reward_model"] = {"ground_truth": {"target": 3}}
    problems = [Problem("1", "?", "", "text", columns=row)] * 3
    assert graded(grading("compute_score"), problems, ["3", "long", "4"]) == [
        (0.9, "correct"),
        (1.5, "wrong"),
        (-1, "wrong"),
    ]


def test_weights_add_and_the_builtin_grader_decides(grading):
    rewards = {"format": Reward(grading("tidy").reward, 1.5), "answer": Reward("builtin", 0.5)}
    responses = [r"\boxed{2}", r"\boxed{3}", "Answer: 2", "2"]
    assert graded(Grading(rewards=rewards), [Problem("1", "?", "2")] * 4, responses) == [
        (2, "correct"),
        (1.5, "wrong"),
        (0.5, "correct"),
        (0, "no_answer"),
    ]


def test_every_deciding_reward_that_applies_must_agree():
    rewards = [Reward("a.py:f", correct_at=1), Reward("a.py:g", correct_at=1), Reward("a.py:h")]
    right, wrong, absent = Term(1, "correct"), Term(0, "wrong"), Term(None, None)
    for terms, status in [
        ((right, absent, wrong), "correct"),
        ((right, wrong, right), "wrong"),
        ((absent, absent, right), "wrong"),
        ((right, Term(0, "error"), right), "error"),
        ((right, right, Term(0, "timeout")), "correct"),
        ((right, right, Term(0, "error")), "error"),
    ]:
        assert combine(rewards, terms).status == status


@pytest.mark.parametrize(
    ("parameters", "style", "columns"),
    [
        ("p, r", "pair", ()),
        ("*args", "pair", ()),
        ("problem, solution_str, strict=True, **kwargs", "pair", ()),
        ("problem, completions", "pair", ()),
        ("completions, problem, **kwargs", "trl", ("problem",)),
        ("problem, completions, **kwargs", "trl", ("problem",)),
        ("prompts, completions", "trl", ()),
        ("completion_ids, answer, hint=None, **kwargs", "trl", ("answer",)),
        ("**kwargs", "trl", ()),
        ("solution_str, ground_truth, method='strict'", "verl", ()),
        ("data_source, solution_str, ground_truth, extra_info, **kwargs", "verl", ()),
        ("response", None, ()),
        ("a, b, c", None, ()),
        ("completions, environments, **kwargs", "trl", ()),
        ("data_source, solution_str, ground_truth, judge_url", None, ()),
    ],
)
def test_signatures_are_told_apart_when_a_study_is_planned(tmp_path, parameters, style, columns):
    (tmp_path / "mine.py").write_text(f"def f({parameters}): pass")
    reference = f"{tmp_path}/mine.py:f"
    if style:
        found = signature_of(reference)
        assert (found.style, found.columns) == (style, columns)
    else:
        with pytest.raises(UserError, match=r"^grading.reward: .*mine.py:f takes \(.*TRL's.*\)$"):
            load_study({"arms": {"grpo": {}}, "grading": {"reward": reference}})


def test_several_rewards_are_checked_when_a_study_is_planned(grading, monkeypatch):
    tidy, builtin = {"function": grading("tidy").reward, "weight": 0.3}, {"function": "builtin"}

    def study(arm, **rewards):
        plain = {"grading": {"reward": None}}
        return load_study({"arms": {arm: {}}, "grading": {"rewards": rewards}, "evaluation": plain})

    assert benchmark_grading(study("pair", answer=builtin, format=tidy)) == Grading()
    for arm in ("pair_plus", "rap_walk"):
        study(arm, answer=builtin, format=tidy)
    monkeypatch.setattr(method_class("grpo"), "needs_unit_rewards", lambda settings: True)
    study("grpo", answer=builtin | {"weight": 0.7}, format=tidy)
    with pytest.raises(UserError, match=r"arms.grpo: grpo needs rewards in \[0, 1\]"):
        study("grpo", answer=builtin, format=tidy)
    with pytest.raises(UserError, match="rewards must say which of them decides accuracy"):
        study("grpo", one=tidy, other=tidy)
    with pytest.raises(UserError, match=r"grading.rewards.format.weight must be finite"):
        study("grpo", format=tidy | {"weight": float("inf")})


def test_a_judge_that_is_limited_to_a_call_a_second_is_waited_for(monkeypatch):
    clock = SimpleNamespace(now=0.0, last=-1.0)

    def sleep(seconds):
        clock.now += seconds

    def judge(_):
        is_allowed = clock.now - clock.last >= 1
        clock.last = clock.now if is_allowed else clock.last
        return "" if is_allowed else "RateLimitError"

    timer = SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(retries, "time", timer)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 30)
    monkeypatch.setattr(retries, "FIRST_WAIT_SECONDS", 0.25)
    monkeypatch.setattr(retries, "LONGEST_WAIT_SECONDS", 3)
    assert not any(retries.Retries().run(lambda calls: list(map(judge, calls)), range(64), str))
    assert clock.now > 60
