"""The log-probabilities that a batch's later updates compare with."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import torch

from pair.backends.models.scoring import by_response
from pair.backends.training.learner import FILLER
from pair.backends.training.loss import corrected
from pair.integrations.trl.forward import logprobs
from pair.methods.base import Minibatch, Sample


@torch.no_grad()
def rescored(trainer: Any, minibatches: list[Minibatch]) -> list[Minibatch]:
    """Recompute the old log-probabilities with the trainer's forward pass, as TRL does.

    Both sides of a ratio then round alike, so rounding differences cannot trigger clipping. The
    correction for vLLM's mismatch moves into the advantages.

    Replayed samples keep the log-probabilities of the weights that generated them.
    """
    fresh = {
        id(each.exchange.response) for group in trainer._sampler.groups for each in group.rollouts
    }
    samples = [
        sample
        for minibatch in minibatches
        if trainer.num_iterations > 1 or not minibatch.on_policy
        for sample in minibatch.samples
        if id(sample.exchange.response) in fresh and (trainer.beta or sample.advantage_T.any())
    ]
    cap = trainer.mismatch_cap
    new = {
        id(sample): corrected(sample, row, cap) if cap else replace(sample, logprob_T=row)
        for sample, row in zip(samples, _scores(trainer, samples), strict=True)
    }
    return [
        replace(each, samples=[new.get(id(sample), sample) for sample in each.samples])
        for each in minibatches
    ]


def _scores(trainer: Any, samples: list[Sample]) -> list[np.ndarray]:
    ranks, size = trainer._ranks, trainer.args.per_device_train_batch_size
    mine, rows = samples[ranks.rank :: ranks.size], []
    # A sharded model needs as many passes in each process.
    for start in range(0, ceil(len(samples) / ranks.size), size):
        sequences = [each.exchange for each in mine[start : start + size] or [FILLER]]
        rows += by_response(logprobs(trainer, trainer.model, sequences)[0], sequences)
    shares = ranks.gather(rows)
    return [shares[place % ranks.size][place // ranks.size] for place in range(len(samples))]
