"""A method's loss inside TRL, with TRL's KL penalty and its metrics."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.training.learner import FILLER
from pair.backends.training.loss import clipped_tokens, concatenated, policy_loss
from pair.integrations.trl.forward import logprobs, reference_logprobs
from pair.methods.base import Minibatch


def method_loss(trainer: Any, model: Any, minibatch: Minibatch) -> Tensor:
    samples = minibatch.samples
    sequences = [sample.exchange for sample in samples]
    reference_T = reference_logprobs(trainer, sequences) if trainer.beta else None
    logprob_T, entropy_T = logprobs(trainer, model, sequences)
    if trainer.importance_sampling_level == "sequence":
        minibatch = replace(minibatch, by_sequence=True)
    loss = policy_loss(logprob_T, samples, minibatch, getattr(trainer, "mismatch_cap", None))
    logged = {"entropy": entropy_T}
    low, high = minibatch.clip or (0.0, np.inf)
    for side, clip in {
        "low": (low, np.inf),
        "high": (0.0, high),
        "region": (low, high),
    }.items():
        count = clipped_tokens(logprob_T.detach(), samples, replace(minibatch, clip=clip))
        logged[f"clip_ratio/{side}_mean"] = count[None].float()
    if reference_T is not None:
        logged["kl"], penalty = _kl(trainer, logprob_T, reference_T, minibatch)
        loss = loss + trainer.beta * penalty
    tokens = len(logprob_T) if samples[0] is not FILLER else 0
    own = [each.detach()[:tokens].sum() for each in logged.values()]
    own.append(logprob_T.new_tensor(tokens))
    *totals, tokens = trainer.accelerator.reduce(torch.stack(own), "sum").tolist()
    for name, total in zip(logged, totals, strict=True):
        trainer._metrics["train"][name].append(total / tokens if tokens else float("nan"))
    # Gradients are averaged over processes, but the shares must be summed, so scale up.
    return loss * trainer._ranks.size


def _kl(
    trainer: Any, logprob_T: Tensor, reference_T: Tensor, minibatch: Minibatch
) -> tuple[Tensor, Tensor]:
    """TRL's estimate for each token, and the penalty under the method's own weights."""
    samples, log_ratio_T = minibatch.samples, reference_T - logprob_T
    kl_T = log_ratio_T.expm1() - log_ratio_T
    if trainer.args.use_bias_correction_kl:
        sampled_T = concatenated([sample.logprob_T for sample in samples], logprob_T)
        kl_T = kl_T * (logprob_T - (logprob_T.detach() if minibatch.on_policy else sampled_T)).exp()
    weight_T = concatenated([np.full(len(each.logprob_T), each.weight) for each in samples], kl_T)
    return kl_T, weight_T @ kl_T / minibatch.denominator
