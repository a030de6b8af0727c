"""The manual's own-loop example. Its method example runs with the contract and workflow tests."""

import runpy
from pathlib import Path

from support import builtin_rig, flat_gradient, make_method

from pair.config.schema import Training
from pair.training.learner import Learner

DOCS = Path(__file__).parents[1] / "docs"


def test_a_plain_loop_gives_our_loops_gradient():
    # A budget of one token is one step, whose gradient the model still holds afterwards.
    theirs = flat_gradient(runpy.run_path(DOCS / "examples/own_loop.py")["main"](budget=1))
    rig, sampler, context = builtin_rig()
    sampler.begin_step()
    (minibatch,) = make_method("pair", context).step(sampler)
    Learner(rig.policy, Training()).backward(minibatch)
    ours = flat_gradient(rig.policy)
    assert (theirs - ours).norm() < 1e-4 * ours.norm()


def test_the_manual_shows_the_method_that_the_tests_run():
    assert (DOCS / "examples/retry.py").read_text() in (DOCS / "extending.md").read_text()
