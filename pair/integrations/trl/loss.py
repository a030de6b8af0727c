"""A method's loss inside TRL, with TRL's KL penalty and its metrics."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.training.learner import FILLER
from pair.backends.training.loss import clipped_tokens, concatenated, policy_loss
from pair.integrations.trl.forward import logprobs, reference_logprobs
from pair.integrations.trl.settings import UNCLIPPED
from pair.methods.base import Minibatch


def method_loss(trainer: Any, model: Any, minibatch: Minibatch) -> Tensor:
    samples = minibatch.samples
    sequences = [sample.exchange for sample in samples]
    reference_T = reference_logprobs(trainer, sequences) if trainer.beta else None
    logprob_T, entropy_T = logprobs(trainer, model, sequences)
    if trainer.importance_sampling_level == "sequence":
        minibatch = replace(minibatch, by_sequence=True)
    fixed_T = logprob_T.detach()
    # The same values, with each token's gradient scaled.
    damped_T = fixed_T + _damping(trainer, fixed_T, entropy_T, minibatch) * (logprob_T - fixed_T)
    loss = policy_loss(damped_T, samples, minibatch, getattr(trainer, "mismatch_cap", None))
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


@torch.no_grad()
def _damping(trainer: Any, logprob_T: Tensor, entropy_T: Tensor, minibatch: Minibatch) -> Tensor:
    """The factor by which TRL's other losses and its masks scale each token's policy gradient."""
    args, samples, factor_T = trainer.args, minibatch.samples, torch.ones_like(logprob_T)
    if args.top_entropy_quantile < 1:
        real_1T = factor_T[None] * (samples[0] is not FILLER)
        quantile = 1 - args.top_entropy_quantile
        factor_T = factor_T * trainer.get_high_entropy_mask(entropy_T[None], real_1T, quantile)[0]
    threshold = args.off_policy_mask_threshold
    if args.loss_type not in UNCLIPPED and args.delta is None and threshold is None:
        return factor_T

    def over_responses(value_T: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        responses = value_T.split([len(each.logprob_T) for each in samples])
        return torch.cat([reduce(each).expand_as(each) for each in responses])

    advantage_T = concatenated([each.advantage_T for each in samples], logprob_T)
    log_ratio_T = logprob_T - concatenated([each.logprob_T for each in samples], logprob_T)
    if minibatch.on_policy:
        log_ratio_T = torch.zeros_like(log_ratio_T)
    mean_T = over_responses(log_ratio_T, torch.mean)
    ratio_T = (mean_T if minibatch.by_sequence else log_ratio_T).exp().clamp(min=1e-20)
    if threshold is not None:
        factor_T = factor_T * ((advantage_T >= 0) | (-mean_T <= threshold))
    if args.loss_type == "cispo":
        return factor_T * (trainer.epsilon_high / ratio_T).clamp(max=1)
    if args.loss_type == "sapo":
        heat_T = torch.where(advantage_T > 0, args.sapo_temperature_pos, args.sapo_temperature_neg)
        gate_T = torch.sigmoid(heat_T * (ratio_T - 1))
        return factor_T * 4 * gate_T * (1 - gate_T)
    if args.loss_type == "vespo":
        # One row for each token, since a method may give the tokens of a response different signs.
        total_T1 = over_responses(log_ratio_T, torch.sum)[:, None]
        shape = args.vespo_k_pos, args.vespo_lambda_pos, args.vespo_k_neg, args.vespo_lambda_neg
        weight_T1 = trainer.get_gamma_weights(
            advantage_T[:, None], total_T1, torch.ones_like(total_T1), None, *shape
        )
        return factor_T * weight_T1[:, 0] / ratio_T
    return factor_T if args.delta is None else factor_T * (ratio_T <= args.delta)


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
