import numpy as np
import pytest
from support.models import builtin_actor, make_method

from pair.methods.registry import method_class


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("grpo", [1.5, -0.5, -0.5, -0.5]),
        ("rloo", [1, -1 / 3, -1 / 3, -1 / 3]),
        ("dr_grpo", [0.75, -0.25, -0.25, -0.25]),
    ],
)
def test_advantages(name, expected):
    loss = method_class(name).Settings().make_loss()
    assert loss.advantages(np.array([1.0, 0, 0, 0])) == pytest.approx(expected, abs=1e-5)


def test_real_tokens_weigh_alike_whatever_the_length_and_spread():
    _, sampler, context = builtin_actor(pool=4)
    sampler.begin_step()
    (batch,) = make_method("dr_grpo", context, group_size=8).step(sampler)
    centred = np.concatenate([each.reward_R - each.reward_R.mean() for each in sampler.groups])
    weights = [sample.advantage_T[0] / batch.denominator for sample in batch.samples]
    assert centred.any()
    assert weights == pytest.approx(centred / (4 * 8 * sampler.max_tokens))

    (grpo,) = method_class("grpo").Settings().make_loss().of_groups(sampler.groups, 128)
    theirs = np.array([sample.advantage_T[0] for sample in grpo.samples])
    ratios = theirs[centred != 0] / centred[centred != 0]
    assert ratios.max() > 1.05 * ratios.min()
