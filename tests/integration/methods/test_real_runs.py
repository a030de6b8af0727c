"""What a method does only over many steps."""

import numpy as np
from support.models import Toy, builtin_actor, make_method
from support.pair_method import logged, pretrained

from pair.core.engine import Ending


def test_a_real_run_has_uneven_groups_and_aborts_long_rollouts():
    _, sampler, context = builtin_actor(pool=32)
    method = make_method("duet", context)
    rows = []
    for _ in range(15):
        sampler.begin_step()
        (minibatch,) = method.step(sampler)
        rows.append(sampler.metrics)
        rollouts = [each for group in sampler.groups for each in group.rollouts]
        aborted = [each for each in rollouts if each.ending == Ending.ABORTED]
        assert len(minibatch.samples) == len(rollouts) - len(aborted)
        for each in aborted:
            assert len(each.tokens) == sampler.metrics["abort_length"]
            assert each.grade.status == "no_answer"
    assert rows[10]["abort_length"] < rows[9]["abort_length"]
    assert sum(row["aborted"] for row in rows) > 0
    assert any(row["largest_group"] > 2 * row["smallest_group"] for row in rows[8:])


def test_both_solvers_give_one_design():
    designs = []
    for solver in ("fast", "cvxpy"):
        toy = Toy()
        toy.step(pretrained(toy, solver=solver, prompts=2))
        designs.append(logged(toy, "probability"))
    np.testing.assert_allclose(*designs, atol=2e-4)


def test_without_pretraining_the_heads_learn_online_after_a_uniform_warm_up():
    toy = Toy()
    method = toy.method("pair", prefix_tokens=1, warmup_steps=3, fallback=False)
    for step in range(1, 121):
        toy.step(method)
        assert (set(logged(toy, "probability").flat) <= {0.5, 1.0}) == (step <= 3)
    assert toy.sampler.metrics["head_skill"] > 0.3
