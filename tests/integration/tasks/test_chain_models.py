"""How the built-in task's shipped models were made, and what they must show."""

import numpy as np
import pytest
import torch
from support.models import BUILTIN, builtin_actor

from pair.backends.training.actor import Actor
from pair.core.problems import Prompt
from pair.core.settings import Compute, Generation
from pair.tasks.chains import warm_start
from pair.tasks.chains.problems import ChainGrader, generate

TWO_DIGIT_MODEL = BUILTIN.with_name("two_digit_model")


@pytest.mark.parametrize(("digits", "model"), [(1, BUILTIN), (2, TWO_DIGIT_MODEL)])
def test_the_warm_start_rule_builds_the_shipped_architecture(tmp_path, monkeypatch, digits, model):
    for name in ("CHECK_EVERY", "CHECK_PROBLEMS", "COOLING_STEPS", "TWO_DIGIT_STEPS"):
        monkeypatch.setattr(warm_start, name, 2)
    monkeypatch.setattr(warm_start, "TARGET_ACCURACY", 0)
    warm_start.warm_start(tmp_path, seed=0, digits=digits)
    rebuilt, shipped = (builtin_actor(folder=folder)[0] for folder in (tmp_path, model))
    assert rebuilt.tokenizer.get_vocab() == shipped.tokenizer.get_vocab()
    rebuilt.policy.load_state_dict(shipped.policy.state_dict(), strict=True)
    assert all(map(torch.equal, rebuilt.policy.parameters(), shipped.policy.parameters()))


def test_the_two_digit_model_often_gives_groups_that_teach_nothing():
    actor = Actor(TWO_DIGIT_MODEL, Generation(288), Compute(device="cpu"))
    problems = generate("two_digit/validation", 48)
    prompts = [Prompt(each, tuple(actor.tokenizer.encode(each.prompt))) for each in problems]
    sampler = actor.sampler(prompts, ChainGrader(), 10**6, seed=0)
    groups = sampler.take(48)
    sampler.sample(groups, 16)
    accuracy_P = np.array([group.reward_R.mean() for group in groups])
    assert 0.3 < np.mean([group.mixed for group in groups]) < 0.7
    assert {0, 1} <= set(accuracy_P)
    assert np.mean([len(each.tokens) for group in groups for each in group.rollouts]) > 100
