"""Sampling from less than the whole distribution, which biases a gradient."""

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor


@dataclass(frozen=True)
class Truncation:
    """In the order of transformers: the penalty, the temperature, top-k, top-p and min-p.

    A `top_k` of 1 is greedy decoding.
    """

    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def penalised(self, logit_RV: Tensor, seen_RT: Tensor) -> Tensor:
        """The logits, with those of each row's tokens so far lowered. The prompt's count too."""
        logit_RV, penalty = logit_RV.float(), self.repetition_penalty
        logit_RT = logit_RV.gather(1, seen_RT)
        lowered_RT = torch.where(logit_RT < 0, logit_RT * penalty, logit_RT / penalty)
        return logit_RV.scatter(1, seen_RT, lowered_RT)

    def __call__(self, logprob_RV: Tensor) -> Tensor:
        """The distribution that is left, as log-probabilities."""
        if self.top_k is not None or self.top_p < 1:
            logprob_RV = self._top(logprob_RV)
        if self.min_p:
            unlikely_RV = logprob_RV < logprob_RV.amax(1, keepdim=True) + log(self.min_p)
            logprob_RV = logprob_RV.masked_fill(unlikely_RV, -torch.inf).log_softmax(1)
        return logprob_RV

    def _top(self, logprob_RV: Tensor) -> Tensor:
        if self.top_k == 1:
            # Of equal logits, topk may take any, and argmax takes the first.
            kept_RK, token_RK = logprob_RV.max(dim=1, keepdim=True)
        else:
            kept_RK, token_RK = logprob_RV.topk(min(self.top_k or 2**62, logprob_RV.shape[1]))
        if self.top_p < 1:
            chance_RK = kept_RK.softmax(1)
            kept_RK = kept_RK.masked_fill(chance_RK.cumsum(1) - chance_RK >= self.top_p, -torch.inf)
        return torch.full_like(logprob_RV, -torch.inf).scatter(1, token_RK, kept_RK.log_softmax(1))


WHOLE = Truncation()
