"""Corrects samples for the gap between the engine's log-probabilities and the trainer's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pair.core.metered import MeteredSampler
from pair.methods.base import Minibatch, Sample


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

    drawn = {key(each.tokens, each.logprobs) for group in sampler.groups for each in group.rollouts}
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
