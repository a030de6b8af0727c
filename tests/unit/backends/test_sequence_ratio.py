"""GSPO's ratio, against its formula differentiated by autograd."""

import numpy as np
import pytest
import torch

from pair.backends.training.loss import clipped_tokens, policy_loss
from pair.core.engine import TokenSequence
from pair.methods.base import Minibatch, Sample

LENGTHS = [1, 2, 3, 5, 8, 4, 6, 7]


def sample(advantage_T, logprob_T):
    return Sample(TokenSequence((0,), [0] * len(logprob_T)), advantage_T, logprob_T)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("drift", [0.0, 0.4])
def test_the_gradient_is_that_of_the_gspo_objective(seed, drift):
    random = np.random.default_rng(seed)
    advantages, old = random.normal(size=8), [-random.exponential(size=n) for n in LENGTHS]
    logprob_T = torch.tensor(np.concatenate(old) + drift * random.normal(size=sum(LENGTHS)))
    logprob_T.requires_grad_()
    objective = 0
    for advantage, before, now in zip(advantages, old, logprob_T.split(LENGTHS), strict=True):
        ratio = (now.sum() - before.sum()).exp() ** (1 / len(before))
        objective += min(ratio * advantage, ratio.clamp(0.9, 1.1) * advantage) / 8
    samples = [
        sample(np.full(len(before), advantage / len(before)), before)
        for advantage, before in zip(advantages, old, strict=True)
    ]
    minibatch = Minibatch(samples, 8, (0.9, 1.1), on_policy=not drift, by_sequence=True)
    torch.testing.assert_close(
        torch.autograd.grad(policy_loss(logprob_T, samples, minibatch), logprob_T),
        torch.autograd.grad(-objective, logprob_T),
    )


def test_each_token_keeps_its_own_advantage():
    samples = [sample(np.array([1.0, 4.0]), np.array([-1.0, -2.0]))]
    logprob_T = torch.tensor([-0.5, -2.1], requires_grad=True)
    minibatch = Minibatch(samples, 1, on_policy=False, by_sequence=True)
    policy_loss(logprob_T, samples, minibatch).backward()
    assert logprob_T.grad.tolist() == pytest.approx([-np.exp(0.2), -4 * np.exp(0.2)])


def test_a_response_is_counted_as_clipped_whole():
    samples = [sample(np.ones(3), np.full(3, -2.0)), sample(np.ones(2), np.full(2, -2.0))]
    minibatch = Minibatch(samples, 1, (0.8, 1.2), on_policy=False, by_sequence=True)
    assert clipped_tokens(torch.tensor([-1.0, -2, -2, -1, -3]), samples, minibatch) == 3
