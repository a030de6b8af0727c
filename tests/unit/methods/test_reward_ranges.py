"""Every built-in method takes rewards of any range."""

from itertools import islice

import pytest
import torch
from support.models import RuleGrader, Toy, toy_prompts

from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.problems import Grade
from pair.core.rollouts import Group, Rollout, success_of
from pair.core.settings import Training
from pair.errors import UserError
from pair.methods.rap_walk import rules, with_rewards_as_credit
from pair.methods.registry import METHODS, method_class


class Stretched(RuleGrader):
    """The same verdicts, paid 4 and −4."""

    def grade(self, problems, responses):
        grades = super().grade(problems, responses)
        return [Grade(8 * each.reward - 4, each.status, each.credit) for each in grades]


def allocations(name, grader):
    toy = Toy(grader, pool=4)
    settings = {"warmup_steps": 1} if name in ("pair", "vip", "arrol") else {}
    method, seen = toy.method(name, prompts=4, group_size=8, **settings), []
    for _ in range(4):
        toy.step(method)
        for group in toy.sampler.groups:
            seen.append([(each.tokens, each.inclusion_probability) for each in group.rollouts])
    return seen


@pytest.mark.parametrize(
    "name",
    [
        *("pair", "vip", "hora", "coba", "knapsack", "dapo", "vigor", "greso", "arrol"),
        *("reinforce_ada", "spo"),
    ],
)
def test_an_allocation_does_not_depend_on_the_scale_of_the_rewards(name):
    assert allocations(name, Stretched()) == allocations(name, RuleGrader())


def training(name):
    toy = Toy(Stretched())
    learner = Learner(toy.policy, Training(learning_rate=3e-3))
    return toy, train(toy.method(name, prompts=4, group_size=8), toy.sampler, toy.engine, learner)


def weights(toy):
    return torch.nn.utils.parameters_to_vector(toy.model.parameters()).detach().clone()


@pytest.mark.parametrize("name", METHODS)
def test_a_method_learns_from_any_reward(name):
    toy, steps = training(name)
    before = weights(toy)
    for row in islice(steps, 2):
        assert row["reward"] == pytest.approx(8 * row["accuracy"] - 4)
    assert weights(toy).isfinite().all() and not torch.equal(before, weights(toy))


def test_a_method_that_needs_unit_rewards_stops_before_an_update(monkeypatch):
    monkeypatch.setattr(method_class("grpo"), "needs_unit_rewards", lambda *settings: True)
    toy, steps = training("grpo")
    before = weights(toy)
    with pytest.raises(UserError, match=r"needs rewards in \[0, 1\], and .* got -?4"):
        next(steps)
    assert torch.equal(before, weights(toy))


@pytest.mark.parametrize("name", METHODS)
def test_a_method_says_whether_a_reward_gets_whole_groups(name):
    calls = []

    class Noting(RuleGrader):
        def grade(self, problems, responses):
            calls.append([problem.id for problem in problems])
            return super().grade(problems, responses)

    toy = Toy(Noting(), pool=6)
    settings = {"warmup_steps": 1} if name in ("pair", "vip", "arrol") else {}
    method = toy.method(name, prompts=4, group_size=8, **settings)
    for _ in range(3):
        toy.step(method)
    whole = all(ids == [each for each in ids[::8] for _ in range(8)] for ids in calls)
    assert whole == method.grades_whole_groups


def test_the_rule_judge_ranks_rewards_beyond_the_range_of_credit():
    (prompt,) = toy_prompts(1)
    rollouts = [Rollout(prompt, 0, grade=Grade.of(each, "wrong")) for each in (-9.0, -3.0, -1.0)]
    low, middle, high = with_rewards_as_credit(Group(prompt, rollouts)).rollouts
    assert rules(prompt.problem, middle, low) == rules(prompt.problem, high, middle) == 0.75


def test_success_is_the_reward_while_that_is_in_range():
    rewards, correct = [0, 0.3, 1, -1, 1.3, 2, 0.7], [0, 0, 1, 0, 1, 0, 1]
    assert success_of(rewards, correct).tolist() == [0, 0.3, 1, 0, 1, 0, 1]
