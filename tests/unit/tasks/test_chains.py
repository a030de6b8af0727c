"""The built-in task: its problems, its grader, and what its shipped model must show."""

import random
from itertools import combinations, islice

import numpy as np
import pytest
from support.models import BUILTIN, builtin_actor

from pair.errors import UserError
from pair.study.config.load import load_study
from pair.tasks.chains import demonstrations
from pair.tasks.chains.problems import (
    SPLITS,
    TWO_DIGIT,
    Chain,
    ChainGrader,
    generate,
    warm_start_chains,
)


@pytest.mark.parametrize(
    ("split", "digits"), [("train", 1), ("test_long", 1), ("two_digit/test", 2)]
)
def test_golds_agree_with_pythons_arithmetic(split, digits):
    for problem in generate(split, 200):
        start, *steps = problem.prompt.removesuffix("?").split(",")
        value = int(start)
        for step in steps:
            value = f"({value}){step[1:]}"
        assert problem.gold == str(eval(value) % 10**digits).zfill(digits)


def test_no_two_sources_share_a_problem_and_the_long_split_is_longer():
    prompts = {split: {each.prompt for each in generate(split, 2000)} for split in SPLITS}
    taught = [islice(warm_start_chains(random.Random(0), task), 5000) for task in ("", TWO_DIGIT)]
    sources = [*prompts.values(), *({chain.prompt for chain in each} for each in taught)]
    assert all(len(each) == 2000 for each in prompts.values())
    assert not any(first & second for first, second in combinations(sources, 2))
    assert min(map(len, prompts["test_long"])) > max(map(len, prompts["train"]))


@pytest.mark.parametrize(
    ("response", "status", "credit"),
    [
        ("c+7=0b-4=6a*3=8#8", "correct", 1),
        ("c:3+7=0,b:0-4=4~,a:4*3=2,#2", "wrong", 1 / 4),
        ("c[3+7=0]c=0,b[0-4=6]b=6,", "no_answer", 2 / 4),
        ("#1#8", "wrong", 0),
    ],
)
def test_grades_and_partial_credit(response, status, credit):
    problem = Chain.parse("3,c+7,b-4,a*3?").problem("example")
    (grade,) = ChainGrader().grade([problem], [response])
    assert (grade.status, grade.reward, grade.credit) == (status, status == "correct", credit)
    assert ChainGrader().has_answer(problem, response) == (status != "no_answer")


@pytest.mark.parametrize(
    ("response", "status", "credit"),
    [
        ("b38+65=13,0>03;a03*3=09,0>09;#09", "correct", 1),
        ("b:38+65,8+5=14,3+6+1=0>04~b:38+65,8+5=13,3+6+1=0>03;a03*3=00,0>00;#00", "wrong", 1 / 3),
        ("b38+65=13,0>03;a03*3=09,0>09;#9", "no_answer", 2 / 3),
        ("#0", "no_answer", 0),
    ],
)
def test_two_digit_grades_count_a_steps_last_attempt(response, status, credit):
    problem = Chain.parse("38,b+65,a*3?").problem("example")
    (grade,) = ChainGrader().grade([problem], [response])
    assert (grade.status, grade.credit) == (status, credit)
    assert ChainGrader().has_answer(problem, response) == (status != "no_answer")


def test_column_arithmetic_without_slips_is_always_right(monkeypatch):
    monkeypatch.setattr(demonstrations, "slip_chance", lambda *_: 0)
    problems, rng = generate("two_digit/train", 300), random.Random(0)
    texts = [
        demonstrations.demonstrate_in_columns(Chain.parse(each.prompt), rng) for each in problems
    ]
    assert all(grade.reward for grade in ChainGrader().grade(problems, texts))


@pytest.mark.parametrize("style", demonstrations.STYLES.values())
def test_a_solver_without_haste_is_always_right(style):
    problems, rng = generate("train", 50), random.Random(0)
    calm = style._replace(haste=0)
    texts = [demonstrations.demonstrate(Chain.parse(each.prompt), calm, rng) for each in problems]
    assert all(grade.reward for grade in ChainGrader().grade(problems, texts))


def test_the_shipped_model_varies_in_outcome_length_and_prefix():
    _, sampler, _ = builtin_actor(pool=32)
    groups = sampler.take(32)
    sampler.sample(groups, 16)
    accuracy_P = np.array([group.reward_R.mean() for group in groups])
    length_PR = np.array([[len(each.tokens) for each in group.rollouts] for group in groups])
    assert 0.25 < accuracy_P.mean() < 0.6
    assert np.ptp(accuracy_P) > 0.4
    assert np.mean(length_PR.std(axis=1) / length_PR.mean(axis=1)) > 0.2
    assert all(len({tuple(each.tokens[:8]) for each in group.rollouts}) > 1 for group in groups)
    assert sum(file.stat().st_size for file in BUILTIN.iterdir()) < 2 * 10**6


def test_a_two_digit_study_is_never_scored_on_one_digit_chains_by_default():
    settings = {
        "model": {"name": "builtin-two-digit"},
        "data": {"train": {"source": "chains/two_digit/train"}},
        "arms": {"grpo": {}},
    }
    benchmarks = load_study(settings).data.benchmarks
    assert [each.source for each in benchmarks.values()] == ["chains/two_digit/test"]
    with pytest.raises(UserError, match="such as chains/two_digit/validation"):
        load_study(settings | {"search": {"learning_rates": [1e-4, 2e-4]}})
