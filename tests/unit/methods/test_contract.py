"""What every method must do: the built-in ones, their variants, and the manual's example."""

import math

import numpy as np
import pytest
import torch
from support import ROOT
from support.models import RuleGrader, Toy

from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.settings import Training
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.registry import METHODS
from pair.study.jobs.source import PACKAGE

EXAMPLE = f"{ROOT}/docs/examples/retry.py:Retry"
ARMS = [
    *((name, {}) for name in METHODS),
    *((name, {"loss": "pair"}) for name in METHODS if not name.startswith(("pair", "rloo"))),
    ("arrol", {"warmup_steps": 1}),
    ("arrol", {"warmup_steps": 0, "steer": "group"}),
    ("greso", {"oversample": 1.0, "max_rounds": 1}),
    ("reinforce_ada", {"exit_rule": "positive", "reweight": True, "fraction": 0.7}),
    ("coba", {"mode": "paper"}),
    ("pair", {"correction": "none"}),
    ("pair", {"correction": "marginal"}),
    ("pair", {"correction": "self_normalised"}),
    ("pair", {"warmup_steps": 1}),
    ("pair", {"monitor": "none", "warmup_steps": 1}),
    ("pair", {"warmup_steps": 1, "budget": "batch", "token_share": 0.7}),
    ("pair", {"design": "uniform"}),
    ("pair", {"design": "pointwise", "warmup_steps": 1}),
    ("pair", {"cost_head": False, "warmup_steps": 1}),
    ("pair", {"shuffle": True, "warmup_steps": 1}),
    ("pair_plus", {"baseline": "constant"}),
    ("pair_plus", {"rollouts_per_prompt": 4}),
    ("pair_plus", {"candidates": 1, "rollouts_per_prompt": 2}),
    ("pair_plus", {"history": False}),
    (EXAMPLE, {}),
]


@pytest.fixture(params=ARMS, ids=lambda arm: "-".join([arm[0][-14:], *map(str, arm[1].items())]))
def start(request):
    name, settings = request.param

    def start(toy, **changes):
        method = toy.method(name, **{"prompts": 4, "group_size": 8} | settings | changes)
        learner = Learner(toy.policy, Training(learning_rate=3e-3))
        return method, learner, train(method, toy.sampler, toy.engine, learner)

    return start


def steps(run, count):
    return [{**next(run), "seconds": 0, "contended_seconds": 0} for _ in range(count)]


def chance_of_reward(toy):
    with torch.no_grad():
        logits = [toy.model(torch.tensor([each.tokens])).logits[0, -1] for each in toy.prompts]
    return torch.stack(logits).softmax(1)[:, 6:].sum(1).mean().item()


def test_it_learns_a_bandit_and_every_token_is_in_the_ledger(start):
    toy, sampled = Toy(max_tokens=3), []
    # The engine asks for one row of logits for each token that it samples.
    toy.model.lm_head.register_forward_hook(
        lambda _, inputs, logits: sampled.append(len(logits) * torch.is_inference_mode_enabled())
    )
    before = chance_of_reward(toy)
    rows = steps(start(toy)[2], 20)
    assert chance_of_reward(toy) > before + 0.2
    assert rows[-1]["generated_tokens"] == sum(sampled)


@pytest.mark.parametrize(("reward", "prompts"), [(0, 4), (1, 4), (None, 1)])
def test_it_survives_uniform_rewards_and_a_single_prompt(start, reward, prompts):
    grader = None if reward is None else RuleGrader(lambda text: reward)
    toy = Toy(grader, max_tokens=4, pool=prompts if prompts == 1 else 6)
    rows = steps(start(toy, prompts=prompts)[2], 4)
    assert all(value is None or math.isfinite(value) for row in rows for value in row.values())
    assert not any(row["skipped_updates"] for row in rows)
    assert rows[-1]["generated_tokens"] > 0


def test_one_seed_gives_one_result_also_across_a_save_and_load(start, tmp_path):
    unbroken, resumed, other = (Toy(max_tokens=4, seed=seed) for seed in (0, 0, 1))
    expected = steps(start(unbroken)[2], 7)

    method, learner, run = start(resumed)
    rows = steps(run, 4)
    write_tree(tmp_path / "state", method.state_dict())
    restored = start(resumed)[0]
    restored.load_state_dict(read_tree(tmp_path / "state"))
    rows += steps(train(restored, resumed.sampler, resumed.engine, learner), 3)

    np.testing.assert_equal(rows, expected)
    assert all(map(torch.equal, unbroken.model.parameters(), resumed.model.parameters()))
    assert steps(start(other)[2], 2) != expected[:2]


def test_the_loop_names_no_method():
    words = {
        word.strip("\"'")
        for pattern in ("backends/training/*.py", "backends/engines/**/*.py", "core/metered.py")
        for path in PACKAGE.glob(pattern)
        for word in path.read_text().replace("(", " ").replace(")", " ").replace(":", " ").split()
        if word[0] in "\"'"
    }
    assert "reward" in words
    assert not words & METHODS.keys()
