"""Turns a minibatch into one optimiser step."""

from dataclasses import dataclass

import torch

from pair.config.schema import Training
from pair.engines.contract import Exchange
from pair.methods.base import Minibatch
from pair.models.policy import Policy
from pair.training.loss import joined, policy_loss


@dataclass(frozen=True)
class Update:
    trained: list[Exchange]
    logprob_gap: float | None
    """The mean distance of the trainer's log-probabilities from the sampler's, if on-policy."""
    gradient_norm: float | None
    """Before clipping. None if it was not finite, and the step was skipped."""


class Learner:
    def __init__(self, policy: Policy, training: Training) -> None:
        self.policy = policy
        self.training = training
        self.weights = [weight for weight in policy.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.Adam(self.weights, training.learning_rate, fused=True)

    def backward(self, minibatch: Minibatch) -> tuple[list[Exchange], float | None]:
        """Accumulate the minibatch's gradient. Returns what was trained on, and the gap."""
        samples = [sample for sample in minibatch.samples if sample.advantage_T.any()]
        exchanges = [sample.exchange for sample in samples]
        gaps = []
        for part in self.policy.micro_batches(exchanges):
            logprob_T = self.policy(exchanges[part])
            policy_loss(logprob_T, samples[part], minibatch).backward()
            sampled_T = joined([sample.logprob_T for sample in samples[part]], logprob_T)
            gaps.append((logprob_T.detach() - sampled_T).abs())
        return exchanges, torch.cat(gaps).mean().item() if gaps and minibatch.on_policy else None

    def update(self, minibatch: Minibatch) -> Update:
        trained, gap = self.backward(minibatch)
        # Skipping zero advantages must change nothing, and Adam moves on a zero gradient too.
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        norm = torch.nn.utils.clip_grad_norm_(self.weights, self.training.max_gradient_norm)
        finite = bool(norm.isfinite())
        if finite:
            self.optimizer.step()
        self.optimizer.zero_grad()
        return Update(trained, gap if finite else None, norm.item() if finite else None)
