"""Many rollouts of the shipped model: what it learns, and what the ledger counts."""

import numpy as np
import pytest
from support.models import (
    builtin_actor,
    make_method,
)

from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.settings import Training


def test_grpo_raises_the_shipped_models_reward():
    actor, sampler, context = builtin_actor(pool=16, budget=70_000)
    method, learner = make_method("grpo", context), Learner(actor.policy, Training())
    rewards = [row["reward"] for row in train(method, sampler, actor.engine, learner)]
    assert np.mean(rewards[-8:]) > np.mean(rewards[:4]) + 0.05


@pytest.mark.parametrize("name", ["grpo", "pair", "hora"])
def test_the_cache_changes_the_prefill_and_not_the_flops(name):
    ledgers = []
    for cache_tokens in (1, 300, 65_536):
        _, sampler, context = builtin_actor(cache_tokens=cache_tokens)
        method = make_method(name, context, prompts=2, group_size=8)
        sampler.begin_step()
        method.step(sampler)
        ledgers.append(sampler.ledger)
    assert ledgers[0].prefill_tokens > ledgers[-1].prefill_tokens
    assert len({(ledger.generated_tokens, ledger.flops) for ledger in ledgers}) == 1
