"""Every method, its variants and the manual's example, as a fixture that starts a toy run."""

import pytest

from pair.backends.training.learner import Learner
from pair.backends.training.loop import train
from pair.core.settings import Training
from pair.methods.registry import METHODS
from support import ROOT

EXAMPLE = f"{ROOT}/docs/examples/retry.py:Retry"
ARMS = [
    *((name, {}) for name in METHODS),
    *((name, {"loss": "pair"}) for name in METHODS if not name.startswith(("pair", "rloo"))),
    ("arrol", {"warmup_steps": 1}),
    ("arrol", {"warmup_steps": 0, "steer": "group"}),
    ("greso", {"oversample": 1.0, "max_rounds": 1}),
    ("reinforce_ada", {"exit_rule": "positive", "reweight": True, "fraction": 0.7}),
    ("spo", {"probes": 0, "max_discount": 0.875}),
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
    rows = (next(run) for _ in range(count))
    return [row | {name: 0 for name in row if name.endswith("seconds")} for row in rows]
