"""What a sampler can ask of the policy about responses that exist already."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pair.engines.contract import Exchange
from pair.models.policy import Policy

# A prime, so that no weight matrix has all of one column fall in one bucket.
SKETCH_WIDTH = 16_381


class PolicyScorer:
    def __init__(self, policy: Policy, sketch_width: int = SKETCH_WIDTH) -> None:
        self.policy = policy
        self.sketch_width = sketch_width
        self.weight_count = sum(weight.numel() for weight in policy.parameters())
        self.signs: dict[int, Tensor] = {}

    @torch.no_grad()
    def logprobs(self, exchanges: Sequence[Exchange]) -> list[np.ndarray]:
        values: list[np.ndarray] = []
        for part in self.policy.micro_batches(exchanges):
            lengths = [len(response) for _, response in exchanges[part]]
            values += [row.numpy() for row in self.policy(exchanges[part]).cpu().split(lengths)]
        return values

    @torch.enable_grad()
    def sketches(self, exchanges: Sequence[Exchange]) -> np.ndarray:
        """A count sketch of each response's score, the gradient of its log-probability.

        Sketches keep inner products, with an error of about 1/√width of the two norms. A weight's
        gradient is folded in and freed as the backward pass reaches it, so none exists whole.
        """
        weights = [weight for weight in self.policy.parameters() if weight.requires_grad]
        self.policy.zero_grad()
        sketch_RK = torch.zeros(len(exchanges), self.sketch_width, device=weights[0].device)
        for sketch_K, exchange in zip(sketch_RK, exchanges, strict=True):
            hooks = [
                weight.register_post_accumulate_grad_hook(partial(self.fold, sketch_K, index))
                for index, weight in enumerate(weights)
            ]
            self.policy([exchange]).sum().backward()
            for hook in hooks:
                hook.remove()
        return sketch_RK.cpu().numpy()

    def fold(self, sketch_K: Tensor, index: int, weight: Tensor) -> None:
        assert weight.grad is not None
        if index not in self.signs:
            generator = torch.Generator(weight.device).manual_seed(index)
            bits = torch.empty(weight.numel(), dtype=torch.int8, device=weight.device)
            self.signs[index] = bits.random_(2, generator=generator).mul_(2).sub_(1)
        signed = weight.grad.flatten().mul_(self.signs[index])
        weight.grad = None
        width = self.sketch_width
        whole = len(signed) - len(signed) % width
        folded_K = signed[:whole].view(-1, width).sum(0, dtype=torch.float32)
        folded_K += pad(signed[whole:], (0, width + whole - len(signed)))
        # Shifted, or all the small weights would share the first buckets.
        sketch_K += folded_K.roll(index * 1009)
