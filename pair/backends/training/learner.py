"""Turns a minibatch into one optimiser step, at the learning rate that the schedule gives."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import cos, inf, isfinite, pi
from typing import Any

import numpy as np
import torch

from pair.backends.models.policy import Policy
from pair.backends.models.products import onednn_products
from pair.backends.models.scoring import by_response
from pair.backends.models.weights import whole
from pair.backends.parallel.collective import Ranks
from pair.backends.training.loss import (
    clipped_tokens,
    concatenated,
    corrected,
    kl_penalty,
    policy_loss,
)
from pair.core import usercode
from pair.core.engine import TokenSequence
from pair.core.settings import Training
from pair.errors import UserError, require
from pair.methods.base import Minibatch, Sample, with_signal

# Shards are gathered for every pass, so a rank with nothing to train on makes its passes on this.
FILLER = Sample(TokenSequence((0,), [0]), np.zeros(1), np.zeros(1), weight=0.0)
# A gradient that is not finite is skipped only after this many sound updates in a row.
SOUND_UPDATES = 10


def learning_rate(training: Training, elapsed: float) -> float:
    """The rate of a step that begins when a share `elapsed` of training has passed.

    Warm-up and decay follow the budget, so they keep no state.
    """
    warmup, floor = training.lr_warmup_ratio, training.lr_min_ratio
    if elapsed < warmup:
        return training.learning_rate * elapsed / warmup
    if training.lr_decay == "none":
        return training.learning_rate
    decayed = (elapsed - warmup) / (1 - warmup)
    height = 1 - decayed if training.lr_decay == "linear" else (1 + cos(pi * decayed)) / 2
    return training.learning_rate * (floor + (1 - floor) * height)


@dataclass(frozen=True)
class Update:
    trained: list[TokenSequence]
    logprob_gap: float | None
    """The mean distance of the trainer's log-probabilities from the sampler's, if on-policy."""
    gradient_norm: float | None
    """Before clipping. None if it was not finite, and the step was skipped."""
    gradient_clipped: bool = False
    clipped_tokens: int = 0
    """Those that gave no gradient because their ratio was clipped."""


class Learner:
    def __init__(
        self,
        policy: Policy,
        training: Training,
        ranks: Ranks | None = None,
        reference: Policy | None = None,
        max_logprob_gap: float = float("inf"),
    ) -> None:
        """`reference` is the starting model, for the KL penalty."""
        self.policy = policy
        self.training = training
        self.ranks = ranks or Ranks()
        self.reference = reference
        self.max_logprob_gap = max_logprob_gap
        named = policy.model.named_parameters()
        self.named_weights = {name: weight for name, weight in named if weight.requires_grad}
        self.weights = list(self.named_weights.values())
        self.optimizer = torch.optim.AdamW(self._groups(), training.learning_rate, fused=True)
        self.own_loss = usercode.load(training.loss_function) if training.loss_function else None
        self.norms: list[float] = []
        """The gradient norms so far, before clipping, from the smallest to the largest."""
        self._steps_at_last_skip = 0

    def follow_schedule(self, elapsed: float) -> float:
        """Set the rate for this share of training, and return it."""
        self.set_learning_rate(rate := learning_rate(self.training, elapsed))
        return rate

    def set_learning_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate

    def update(self, minibatch: Minibatch) -> Update:
        with onednn_products(self.policy.model):
            trained, gap, clipped = self.backward(minibatch)
        if gap is not None and gap > self.max_logprob_gap:
            raise UserError(
                f"the sampler's and trainer's log-probabilities differ by {gap:.3g} per token, "
                "over compute.max_logprob_gap. The engine may compute this model in another way "
                "(its positions, or its choice of experts), rounding may be too coarse for it (try "
                "generation.precision: float32), or the engine's weights or cache may be stale"
            )
        # Skipping zero advantages must change nothing, and Adam moves on a zero gradient too.
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in self.weights])
        size = whole(norm).item()
        if not isfinite(size):
            self.optimizer.zero_grad()
            self._count_skip()
            return Update(trained, None, None)
        limit = self._limit(size, minibatch)
        if size > limit:
            torch.nn.utils.clip_grads_with_norm_(self.weights, limit, norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Update(trained, gap, size, size > limit, clipped)

    def backward(self, minibatch: Minibatch) -> tuple[list[TokenSequence], float | None, int]:
        """Accumulate the minibatch's gradient. Returns what was trained on, the gap, and how many
        tokens were clipped."""
        if self.training.importance_ratio == "sequence":
            minibatch = replace(minibatch, by_sequence=True)
        # A KL penalty or a user's loss may have a gradient where there is no advantage.
        keep_all = self.reference or self.own_loss
        samples = list(minibatch.samples) if keep_all else with_signal(minibatch)
        distance: torch.Tensor | float = 0.0
        clipped: torch.Tensor | int = 0
        for part in self._micro_batches(samples):
            sequences = [sample.exchange for sample in part]
            logprob_T = self.policy(sequences)
            loss = self._loss(logprob_T, part, minibatch)
            if self.reference:
                with torch.no_grad():
                    reference_T = self.reference(sequences)
                penalty = kl_penalty(logprob_T, reference_T, part, minibatch)
                loss = loss + self.training.kl_weight * penalty
            # Sharding averages the ranks' gradients, and their shares must add up.
            (loss * self.ranks.size).backward()
            if part[0] is not FILLER:
                sampled_T = concatenated([sample.logprob_T for sample in part], logprob_T)
                distance += (logprob_T.detach() - sampled_T).abs().sum()
                if self.own_loss is None:
                    clipped += clipped_tokens(logprob_T.detach(), part, minibatch)
        tokens = sum(len(sample.logprob_T) for sample in samples)
        distances, counts = zip(*self.ranks.gather((float(distance), int(clipped))), strict=True)
        gap = sum(distances) / tokens if tokens and minibatch.on_policy else None
        return [sample.exchange for sample in samples], gap, sum(counts)

    def _limit(self, norm: float, minibatch: Minibatch) -> float:
        """Note an update's norm, and give the norm to which it is clipped.

        Adam ignores the scale of a loss, and so does a limit that follows the run's own norms, as
        in AutoClip (Seetharaman et al., 2020).
        """
        if self.training.max_gradient_norm:
            return self.training.max_gradient_norm
        # Where rewards are rare, the median would otherwise be that of the KL penalty alone.
        if norm and (self.own_loss or any(each.advantage_T.any() for each in minibatch.samples)):
            insort(self.norms, norm)
        if not self.norms:
            return inf
        return self.training.max_gradient_ratio * self.norms[len(self.norms) // 2]

    def _count_skip(self) -> None:
        # Adam's own count, since a checkpoint keeps it.
        steps = int(self.optimizer.state.get(self.weights[0], {}).get("step", 0))
        require(
            steps - self._steps_at_last_skip >= SOUND_UPDATES,
            f"the gradient is not finite, after fewer than {SOUND_UPDATES} sound updates in a row. "
            "Check any method or loss_function of your own, lower training.learning_rate, or try "
            "generation.precision: float32",
        )
        self._steps_at_last_skip = steps

    def _loss(
        self, logprob_T: torch.Tensor, part: Sequence[Sample], minibatch: Minibatch
    ) -> torch.Tensor:
        cap = self.training.mismatch_cap
        if self.own_loss is None or part[0] is FILLER:
            return policy_loss(logprob_T, part, minibatch, cap)
        if cap is not None and minibatch.on_policy:
            rows = by_response(logprob_T.detach(), [sample.exchange for sample in part])
            part = [corrected(sample, row, cap) for sample, row in zip(part, rows, strict=True)]
        loss = self.own_loss(logprob_T, part, minibatch)
        require(
            isinstance(loss, torch.Tensor) and loss.numel() == 1 and loss.requires_grad,
            f"{self.training.loss_function} must return a tensor of one number that has a "
            "gradient with respect to logprob_T",
        )
        return loss

    def _groups(self) -> list[dict[str, Any]]:
        """Biases and the scales of norms are not decayed, as in transformers' `Trainer`."""
        by_decay: dict[float, list[torch.Tensor]] = {}
        for name, weight in self.named_weights.items():
            decays = weight.ndim > 1 and "bias" not in name and "norm" not in name
            by_decay.setdefault(self.training.weight_decay * decays, []).append(weight)
        return [{"params": weights, "weight_decay": decay} for decay, weights in by_decay.items()]

    def _micro_batches(self, samples: Sequence[Sample]) -> list[list[Sample]]:
        """This rank's. All ranks get about as many tokens, and exactly as many passes."""
        by_rank = []
        for indices in self.ranks.balance([len(each.exchange.response) for each in samples]):
            share = [samples[index] for index in indices]
            parts = self.policy.micro_batches([sample.exchange for sample in share])
            by_rank.append([share[part] for part in parts])
        mine = by_rank[self.ranks.rank]
        return mine + [[FILLER]] * (max(map(len, by_rank)) - len(mine))
