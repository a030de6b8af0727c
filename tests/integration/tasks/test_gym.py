import json
import sys
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import missing

from pair.core.problems import Prompt, Response
from pair.core.settings import Grading, ProblemSet
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.tasks import gym
from pair.tasks.grading import faulty_problems, make_grader
from pair.tasks.gym import EVALUATES_ANSWERS, REFUSED, make_task, score
from pair.tasks.sources import read_problems
from pair.tasks.store import load_prompts, save_prompts

SUMS = {"source": "reasoning_gym/chain_sum", "settings": {"max_terms": 2, "max_digits": 1}}


@pytest.fixture(autouse=True)
def tasks():
    try:
        from reasoning_gym.factory import DATASETS
    except ImportError:
        missing("reasoning-gym")
    return DATASETS


def test_splits_never_overlap_even_where_a_task_has_few_questions():
    def questions(**keys):
        return [each.prompt for each in read_problems(ProblemSet(**SUMS, **keys))]

    # There are 200 such sums in all.
    train, test, validation = (
        set(questions(split=split, seed=seed))
        for seed, split in enumerate(("train", "test", "validation"))
    )
    assert len(train) > 90 and len(test) > 20 and len(validation) > 20
    assert len(train | test | validation) == len(train) + len(test) + len(validation)
    assert questions(limit=8) == questions(limit=8, seed=0) != questions(limit=8, seed=1)


def test_a_stored_problem_is_graded_by_its_own_scorer(tmp_path):
    (problem,) = read_problems(ProblemSet(**SUMS, limit=1))
    save_prompts(tmp_path, [Prompt(problem, (1,))])
    problem = load_prompts(tmp_path)[0].problem
    first, sign, second = problem.columns["metadata"]["expression"].split()
    right = f"<answer>{int(first) + int(sign + second)}</answer>"
    responses = {
        f"<answer>99</answer> no, {right}": "correct",
        f"{right} no, <answer>99</answer>": "wrong",
        problem.gold: "no_answer",
        f"<think>{right}": "no_answer",
        Response.of(f"hmm {right}", (), ""): "no_answer",
    }
    with closing(make_grader(Grading())) as grader:
        grades = grader.grade([problem] * len(responses), list(responses))
    assert [each.status for each in grades] == list(responses.values())
    assert [each.reward for each in grades] == [1, 0, 0, 0, 0]


def test_a_scorer_that_raises_blames_the_answer_only_if_its_own_answer_passes(monkeypatch):
    task = SimpleNamespace(score_answer=lambda answer, entry: float(int(answer) == 4))
    monkeypatch.setattr(gym, "_task", lambda *_: task)
    sound, broken = ({"task": "", "settings": {}, "entry": repr({"answer": a})} for a in "4x")
    assert [gym.checked_score(sound, answer) for answer in ("4", "four")] == [1, 0]
    with pytest.raises(ValueError):
        gym.checked_score(broken, "four")


def test_a_problem_whose_scorer_fails_on_its_own_answer_is_found():
    sound, other = read_problems(ProblemSet(**SUMS, limit=2))
    scorer = other.columns["scorer"] | {"entry": "{}"}
    causes = faulty_problems([sound, replace(other, columns={"scorer": scorer})], Grading())
    assert list(causes) == [other.id]


def test_every_allowed_task_scores_a_stored_entry_as_it_scores_its_own(tasks, monkeypatch):
    monkeypatch.setattr(gym, "split_of", lambda question: "train")
    drawn = []
    plain = gym._plain
    monkeypatch.setattr(gym, "_plain", lambda value: drawn.append(value) or plain(value))
    for name in sorted(tasks.keys() - REFUSED.keys()):
        drawn.clear()
        (problem,) = gym.generate(ProblemSet(f"reasoning_gym/{name}", limit=1))
        scorer = json.loads(json.dumps(problem.columns["scorer"]))
        for answer in (problem.gold or "[]", "1"):
            with suppress(ValueError, TypeError):
                expected = None
                expected = make_task(name, {}).score_answer(answer, drawn[0])
            assert expected is None or score(scorer, answer) == expected, name


def test_the_refused_tasks_are_those_whose_scorers_compile_an_answer(tasks):
    compiled, watching = [], [True]

    def watch(event, arguments):
        # `ast.literal_eval` compiles too, but only `eval` and `exec` go on to run the code.
        if watching and event == "exec":
            compiled.append(arguments[0])

    sys.addaudithook(watch)
    evaluating = set()
    try:
        for name in sorted(tasks.keys() - {"codeio", "composite"}):
            task, config = tasks[name]
            task = task(config=config(seed=0, size=1))
            entry = task[0]
            compiled.clear()
            for answer in ("7654321", "[7654321]", "(7654321, 1)", "x = 7654321", "{1: 7654321}"):
                with suppress(Exception):
                    task.score_answer(answer, entry)
            if any("7654321" in repr(getattr(code, "co_consts", "")) for code in compiled):
                evaluating.add(name)
    finally:
        watching.clear()
    assert evaluating == set(EVALUATES_ANSWERS)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"source": "reasoning_gym/countdown"}, "runs the model's answer as Python"),
        ({"source": "reasoning_gym/chain_sums"}, "no task 'chain_sums'; the nearest are chain_sum"),
        (SUMS | {"settings": {"max_term": 3}}, "did you mean max_terms"),
        (SUMS | {"settings": {"max_terms": "many"}}, "max_terms must be a whole number"),
        (SUMS | {"settings": {"max_terms": 1}}, "refuses its settings: max_terms must be"),
        (SUMS | {"split": "dev"}, "split must be one of train, validation, test"),
        (SUMS | {"split": "test"}, "is the training set"),
        ({"source": "chains/train", "seed": 1}, "seed applies only to reasoning-gym"),
    ],
)
def test_a_bad_set_is_refused_when_the_study_is_planned(train, message):
    with pytest.raises(UserError, match=message):
        load_study({"arms": {"grpo": {}}, "data": {"train": train}})


def test_a_missing_package_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "reasoning_gym.factory", None)
    with pytest.raises(UserError, match=r"not installed: run `pip install 'pair-rlvr\["):
        load_study({"arms": {"grpo": {}}, "data": {"train": SUMS}})
