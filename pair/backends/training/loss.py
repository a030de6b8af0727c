"""The one policy loss that every method's minibatches go through.

An engine's log-probabilities differ a little from the trainer's. A capped importance ratio corrects
for that: in the loss itself on-policy, and in `rescored` otherwise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pair.core.metered import MeteredSampler
from pair.methods.base import Minibatch, Sample


def policy_loss(
    logprob_T: Tensor,
    samples: Sequence[Sample],
    minibatch: Minibatch,
    mismatch_cap: float | None = None,
) -> Tensor:
    """The share of a minibatch's loss that falls to some of its samples.

    `logprob_T` holds their response tokens end to end. The shares of a partition add up to the
    whole, so the gradient does not depend on how a minibatch is cut.
    """
    advantage_T = concatenated([sample.advantage_T for sample in samples], logprob_T)
    log_ratio_T = logprob_T - concatenated([sample.logprob_T for sample in samples], logprob_T)
    if minibatch.on_policy:
        # Here a ratio other than 1 is the engine's rounding. Off-policy, `rescored` removed it.
        if mismatch_cap is not None:
            advantage_T = advantage_T * log_ratio_T.detach().exp().clamp(max=mismatch_cap)
        return -(advantage_T @ logprob_T) / minibatch.denominator
    ratio_T = _ratio(log_ratio_T, samples, minibatch)
    gain_T = ratio_T * advantage_T
    if minibatch.clip:
        gain_T = torch.minimum(gain_T, ratio_T.clamp(*minibatch.clip) * advantage_T)
    return -gain_T.sum() / minibatch.denominator


def clipped_tokens(logprob_T: Tensor, samples: Sequence[Sample], minibatch: Minibatch) -> Tensor:
    """How many tokens have a ratio past the bound that their advantage pushes towards."""
    if minibatch.on_policy or not minibatch.clip:
        return logprob_T.new_zeros((), dtype=torch.long)
    advantage_T = concatenated([sample.advantage_T for sample in samples], logprob_T)
    log_ratio_T = logprob_T - concatenated([sample.logprob_T for sample in samples], logprob_T)
    ratio_T = _ratio(log_ratio_T, samples, minibatch)
    return ((ratio_T - ratio_T.clamp(*minibatch.clip)) * advantage_T > 0).sum()


def kl_penalty(
    logprob_T: Tensor, reference_T: Tensor, samples: Sequence[Sample], minibatch: Minibatch
) -> Tensor:
    """GRPO's estimate u − log u − 1, where u is the reference's probability over the policy's."""
    weight_T = concatenated(
        [np.full(len(each.logprob_T), each.weight) for each in samples], logprob_T
    )
    log_ratio_T = reference_T - logprob_T
    return weight_T @ (log_ratio_T.expm1() - log_ratio_T) / minibatch.denominator


def corrected(sample: Sample, logprob_T: np.ndarray, cap: float) -> Sample:
    """The sample as if it had been drawn with the trainer's `logprob_T`.

    The capped ratio moves into the advantage, so a loss that takes a ratio does not count it twice.
    """
    weight_T = np.minimum(np.exp(logprob_T - sample.logprob_T), cap)
    return replace(sample, advantage_T=weight_T * sample.advantage_T, logprob_T=logprob_T)


def rescored(minibatch: Minibatch, sampler: MeteredSampler, cap: float) -> Minibatch:
    """Corrects the samples that this step drew, with one forward pass before any update.

    A replayed sample is left as it is, since the weights that drew it are gone.
    """

    def key(tokens: Sequence[int], logprobs: Sequence[float]) -> tuple[float, ...]:
        return (*tokens, *logprobs)

    drawn = {
        key(each.exchange.response, each.logprobs)
        for group in sampler.groups
        for each in group.rollouts
    }
    samples = list(minibatch.samples)
    fresh = [
        index
        for index, each in enumerate(samples)
        if each.advantage_T.any() and key(each.exchange.response, each.logprob_T.tolist()) in drawn
    ]
    if fresh:
        rows = sampler.score([samples[index].exchange for index in fresh])
        for index, logprob_T in zip(fresh, rows, strict=True):
            samples[index] = corrected(samples[index], logprob_T, cap)
    return replace(minibatch, samples=samples)


def concatenated(rows: Sequence[np.ndarray], like: Tensor) -> Tensor:
    return torch.as_tensor(np.concatenate(rows), dtype=like.dtype, device=like.device)


def _ratio(log_ratio_T: Tensor, samples: Sequence[Sample], minibatch: Minibatch) -> Tensor:
    return (_response_means(log_ratio_T, samples) if minibatch.by_sequence else log_ratio_T).exp()


def _response_means(log_ratio_T: Tensor, samples: Sequence[Sample]) -> Tensor:
    """Each token takes its response's mean as its value, and keeps its own gradient.

    This is GSPO-token (Zheng et al. 2025, section 4.3). It has GSPO's gradient where a response has
    one advantage, and it keeps a method's weights where they differ from token to token.
    """
    fixed_T = log_ratio_T.detach()
    responses = fixed_T.split([len(sample.logprob_T) for sample in samples])
    mean_T = torch.cat([each.mean().expand_as(each) for each in responses])
    return mean_T + (log_ratio_T - fixed_T)
