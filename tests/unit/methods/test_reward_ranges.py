"""Every method either takes rewards of any range, or stops before it learns from one."""

from itertools import islice

import pytest
import torch
from support.models import RuleGrader, Toy

from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.problems import Grade
from pair.core.rollouts import success_of
from pair.core.settings import Training
from pair.errors import UserError
from pair.methods.registry import METHODS

NEED_UNIT_REWARDS = ("pair_plus", "rap_walk")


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
    ["pair", "vip", "hora", "coba", "knapsack", "dapo", "vigor", "greso", "arrol", "reinforce_ada"],
)
def test_an_allocation_does_not_depend_on_the_scale_of_the_rewards(name):
    assert allocations(name, Stretched()) == allocations(name, RuleGrader())


@pytest.mark.parametrize("name", METHODS)
def test_a_method_learns_from_any_reward_or_refuses_before_an_update(name):
    toy = Toy(Stretched())
    before = torch.nn.utils.parameters_to_vector(toy.model.parameters()).detach().clone()
    learner = Learner(toy.policy, Training(learning_rate=3e-3))
    steps = train(toy.method(name, prompts=4, group_size=8), toy.sampler, toy.engine, learner)
    if name in NEED_UNIT_REWARDS:
        with pytest.raises(UserError, match=r"needs rewards in \[0, 1\], and .* got -?4"):
            next(steps)
    else:
        for row in islice(steps, 2):
            assert row["reward"] == pytest.approx(8 * row["accuracy"] - 4)
    after = torch.nn.utils.parameters_to_vector(toy.model.parameters())
    assert after.isfinite().all()
    assert torch.equal(before, after) == (name in NEED_UNIT_REWARDS)


def test_success_is_the_reward_while_that_is_in_range():
    rewards, correct = [0, 0.3, 1, -1, 1.3, 2, 0.7], [0, 0, 1, 0, 1, 0, 1]
    assert success_of(rewards, correct).tolist() == [0, 0.3, 1, 0, 1, 0, 1]
