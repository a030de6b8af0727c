"""Clipping follows a run's own gradient norms, so it treats losses of any scale alike."""

from dataclasses import replace

import pytest
import torch
from support.models import Toy

from pair.backends.training import checkpoints
from pair.backends.training.learner import Learner
from pair.core.settings import Training

SPIKES = [1, 1, 1, 100, 1, 50]


@pytest.fixture(scope="module")
def minibatch():
    toy = Toy()
    return toy.step(toy.method("grpo"))[0]


def learner(**settings):
    return Learner(Toy().policy, Training(**settings))


def updates(learner, minibatch, scales):
    def scaled(scale):
        samples = [replace(one, advantage_T=one.advantage_T * scale) for one in minibatch.samples]
        return replace(minibatch, samples=samples)

    return [learner.update(scaled(scale)) for scale in scales]


def weights(learner):
    return torch.cat([weight.detach().flatten() for weight in learner.weights])


@pytest.mark.parametrize(("limit", "is_alike"), [(None, True), (1.0, False)])
def test_the_scale_of_a_loss_matters_only_under_a_fixed_limit(minibatch, limit, is_alike):
    small, large = learner(max_gradient_norm=limit), learner(max_gradient_norm=limit)
    start = weights(small)
    updates(small, minibatch, [0.1 * each for each in SPIKES])
    updates(large, minibatch, [100 * each for each in SPIKES])
    gap = (weights(small) - weights(large)).norm() / (weights(small) - start).norm()
    assert gap < 0.005 if is_alike else gap > 0.05


def test_a_spike_is_cut_to_the_ratio_times_the_median(minibatch):
    spiked, cut = learner(learning_rate=1e-12), learner(learning_rate=1e-12)
    found = updates(spiked, minibatch, [1, 1, 1, 100])
    updates(cut, minibatch, [1, 1, 1, 5])
    assert [each.gradient_clipped for each in found] == [False, False, False, True]
    for ours, theirs in zip(spiked.weights, cut.weights, strict=True):
        moments = spiked.optimizer.state[ours]["exp_avg"], cut.optimizer.state[theirs]["exp_avg"]
        torch.testing.assert_close(*moments)


def test_steps_with_only_a_kl_penalty_do_not_lower_the_limit(minibatch):
    rare = Learner(Toy().policy, Training(kl_weight=1e-3), reference=Toy().policy)
    found = updates(rare, minibatch, [1, 0, 0, 0, 1])
    assert 0 < 5 * found[-2].gradient_norm < found[-1].gradient_norm
    assert not any(each.gradient_clipped for each in found)


def test_a_resumed_run_clips_as_an_unbroken_one(minibatch, tmp_path):
    unbroken, resumed = learner(), learner()
    updates(unbroken, minibatch, SPIKES[:3])
    with checkpoints.saving(tmp_path, 3, unbroken):
        pass
    checkpoints.restore(checkpoints.latest(tmp_path), resumed)
    for each in (unbroken, resumed):
        assert updates(each, minibatch, SPIKES[3:])[0].gradient_clipped
    assert torch.equal(weights(unbroken), weights(resumed))
