"""What a sampler can ask of the policy about responses that exist already.

Axes: R sequences, T positions, K a sketch's width, I inputs, O outputs, V the vocabulary.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm
from torch.nn.utils.rnn import pad_sequence

from pair.backends.models.attention import PLAIN_NORMS
from pair.backends.models.memory import is_recomputed, recomputing
from pair.backends.models.policy import Policy, log_probabilities
from pair.core.engine import Summarise, Summary, TokenSequence, TokenStats
from pair.core.flops import ForwardCost
from pair.core.transcripts import token_ids, written, written_places

# A prime, so that no weight matrix has all of one column fall in one bucket.
SKETCH_WIDTH = 16_381
# Whole states of a large model's batch would fill the memory, and be too many to fit anything on.
STATE_WIDTH = 256

# The most numbers in one layer's gradients, or in the logits, for a whole batch.
MOST_NUMBERS = 2**22
MOST_TOKENS = 1024


class PolicyScorer:
    def __init__(self, policy: Policy, sketch_width: int = SKETCH_WIDTH) -> None:
        self.policy = policy
        self.sketch_width = sketch_width
        # Under sharding the scorer's model has its adapters merged, and the count must not differ.
        weights = sum(
            weight.numel() for name, weight in policy.named_parameters() if ".lora_" not in name
        )
        self.forward_cost = ForwardCost.of(policy.model.config.get_text_config(), weights)
        self.signs: dict[int, Tensor] = {}

    @torch.no_grad()
    def logprobs(self, sequences: Sequence[TokenSequence]) -> list[np.ndarray]:
        return [
            logprob_T
            for part in self.policy.micro_batches(sequences)
            for logprob_T in by_response(self.policy(sequences[part]), sequences[part])
        ]

    @torch.no_grad()
    def token_stats(self, sequences: Sequence[TokenSequence]) -> list[TokenStats]:
        stats: list[TokenStats] = []
        for part in self.policy.micro_batches(sequences):
            state_TH, greedy_T, chance_T = self.policy.read(sequences[part])
            tokens = [token for _, response in sequences[part] for token in written(response)]
            took_T = greedy_T == greedy_T.new_tensor(tokens)
            columns = (projected(state_TH), chance_T, took_T)
            stats += map(TokenStats, *(by_response(each, sequences[part]) for each in columns))
        return stats

    def summary(
        self,
        sequences: Sequence[TokenSequence],
        summarise: Summarise,
        known: Mapping[int, TokenStats],
    ) -> tuple[Summary, list[int]]:
        places = list(range(len(sequences)))
        unread = [place for place in places if place not in known]
        read = iter(self.token_stats([sequences[place] for place in unread]))
        return summarise(places, [known.get(place) or next(read) for place in places]), unread

    @torch.enable_grad()
    def sketches(
        self, sequences: Sequence[TokenSequence], token_weights: Sequence[np.ndarray] | None = None
    ) -> np.ndarray:
        """A count sketch of each response's score, the gradient of its log-probability.

        Sketches keep inner products, with an error of about 1/√width of the two norms. A weight's
        gradient is folded in and freed as soon as it is known, so none exists whole.
        With `token_weights`, each token's log-probability counts by its weight.
        A response whose gradient does not fit in memory gets NaN.
        """
        if token_weights is not None:
            return self._weighted(sequences, token_weights)
        # Equal responses get equal sketches, whatever a batch's rounding.
        keys = [TokenSequence(tuple(prompt), tuple(response)) for prompt, response in sequences]
        row_of = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        ones = [np.ones(len(written(key.response))) for key in row_of]
        sketch_RK = self._weighted(list(row_of), ones)
        return sketch_RK[[row_of[key] for key in keys]]

    def _weighted(
        self, sequences: Sequence[TokenSequence], token_weights: Sequence[np.ndarray]
    ) -> np.ndarray:
        weights = [weight for weight in self.policy.parameters() if weight.requires_grad]
        sketch_RK = torch.zeros(len(sequences), self.sketch_width, device=weights[0].device)
        lengths = [len(prompt) + len(response) for prompt, response in sequences]
        order = sorted(range(len(sequences)), key=lengths.__getitem__, reverse=True)
        while order:
            size = max(1, batch_size(self.policy, lengths[order[0]]))
            rows, order = order[:size], order[size:]
            sketch = self._together if len(rows) > 1 else self._alone
            chosen = [sequences[row] for row in rows], [token_weights[row] for row in rows]
            try:
                sketch_RK[rows] = sketch(weights, *chosen)
            except torch.OutOfMemoryError:
                # Raising here would leave the other ranks waiting for this one's share.
                sketch_RK[rows] = torch.nan
                self.policy.zero_grad()
        return sketch_RK.cpu().numpy()

    def _together(
        self, weights: list[Any], sequences: list[TokenSequence], token_weights: list[np.ndarray]
    ) -> Tensor:
        sketch_RK = weights[0].new_zeros(len(sequences), self.sketch_width)
        index_of = {weight: index for index, weight in enumerate(weights)}
        for weight, gradients in sequence_gradients(self.policy, sequences, token_weights):
            self.fold(sketch_RK, index_of[weight], gradients.flatten(1))
        return sketch_RK

    def _alone(
        self, weights: list[Any], sequences: list[TokenSequence], token_weights: list[np.ndarray]
    ) -> Tensor:
        sketch_1K = torch.zeros(1, self.sketch_width, device=weights[0].device)

        def take(index: int, weight: Any) -> None:
            gradient, weight.grad = weight.grad, None
            self.fold(sketch_1K, index, gradient.reshape(1, -1))

        self.policy.zero_grad()
        with recomputing(self.policy.model):
            logprob_T = self.policy(sequences)
        # A hook that outlived an error would swallow every later gradient.
        with ExitStack() as hooks:
            for index, weight in enumerate(weights):
                hooks.enter_context(weight.register_post_accumulate_grad_hook(partial(take, index)))
            (logprob_T * logprob_T.new_tensor(token_weights[0])).sum().backward()
        return sketch_1K

    def fold(self, sketch_RK: Tensor, index: int, gradient_RN: Tensor) -> None:
        """Add the gradients of the weight at this index. They are overwritten."""
        rows, count = gradient_RN.shape
        if index not in self.signs:
            # Drawn on the CPU, so that sketches from different devices can be compared.
            generator = torch.Generator().manual_seed(index)
            bits = torch.empty(count, dtype=torch.int8).random_(2, generator=generator)
            self.signs[index] = bits.to(gradient_RN.device).mul_(2).sub_(1)
        signed_RN, width = gradient_RN.mul_(self.signs[index]), self.sketch_width
        whole = count - count % width
        folded_RK = (
            signed_RN[:, :whole].view(rows, whole // width, width).sum(1, dtype=torch.float32)
        )
        folded_RK[:, : count - whole] += signed_RN[:, whole:]
        # Shifted, or all the small weights would share the first buckets.
        sketch_RK += folded_RK.roll(index * 1009, 1).to(sketch_RK.device)


def by_response(value_T: Tensor, sequences: Sequence[TokenSequence]) -> list[np.ndarray]:
    lengths = [len(written(response)) for _, response in sequences]
    return [each.numpy() for each in value_T.cpu().split(lengths)]


def projected(state_TH: Tensor) -> Tensor:
    """Normalised, and if too wide, projected on directions that are random but always the same."""
    width = state_TH.shape[1]
    state_TH = rms_norm(state_TH.float(), [width])
    if width <= STATE_WIDTH:
        return state_TH
    return state_TH @ _directions(width, state_TH.device) / width**0.5


@cache
def _directions(width: int, device: torch.device) -> Tensor:
    return torch.randn(width, STATE_WIDTH, generator=torch.Generator().manual_seed(0)).to(device)


def batch_size(policy: Policy, longest: int) -> int:
    """How many sequences of this length to take at once. Under two, the plain way is better."""
    layers = _trained_layers(policy.model)
    is_known = all(
        type(layer) in (nn.Linear, nn.Embedding) or type(layer).__name__ in PLAIN_NORMS
        for layer in layers
    )
    # Reduced precision and recomputed layers are for models that are too large for this anyway.
    is_plain = policy.dtype == torch.float32 and not is_recomputed(policy.model)
    if not (policy.packs and is_known and is_plain):
        return 1
    logits = longest * policy.model.config.vocab_size
    largest = max(logits, *(layer.weight.numel() for layer in layers))
    return min(MOST_NUMBERS // largest, min(MOST_TOKENS, policy.micro_batch_tokens) // longest)


def sequence_gradients(
    policy: Policy, sequences: Sequence[TokenSequence], token_weights: Sequence[np.ndarray]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each weight, with its gradient for each sequence. A tied weight comes once for each use.

    A small model's backward pass is mostly overhead, so one pass serves the whole batch. A layer's
    gradient for a sequence follows from that sequence's inputs to it and gradients at its output.
    """
    model, device = policy.model, policy.model.device
    rows = [torch.tensor([*prompt, *token_ids(response)]) for prompt, response in sequences]
    token_RT = pad_sequence(rows, batch_first=True).to(device)
    weight_RT = torch.zeros(token_RT.shape, device=device)
    for row, (prompt, response) in enumerate(sequences):
        weight_T = torch.as_tensor(token_weights[row]).to(weight_RT)
        weight_RT[row, len(prompt) + written_places(response)] = weight_T

    calls: list[tuple[Any, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in _trained_layers(model):
            hooks.enter_context(
                layer.register_forward_hook(
                    lambda layer, inputs, output: calls.append((layer, inputs[0].detach(), output))
                )
            )
        # Padding follows every real token, so a causal model needs no mask.
        logit_RTV = model(input_ids=token_RT[:, :-1], use_cache=False).logits
    logprob_RT = log_probabilities(logit_RTV, policy.temperature).gather(2, token_RT[:, 1:, None])
    total = (logprob_RT[..., 0] * weight_RT[:, 1:]).sum()
    gradients = torch.autograd.grad(total, [output for _, _, output in calls])
    for (layer, given, _), gradient in zip(calls, gradients, strict=True):
        yield from _of_layer(layer, given, gradient)


def _of_layer(layer: Any, given: Tensor, gradient: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    gradient_RTO = gradient.flatten(1, -2)
    if isinstance(layer, nn.Embedding):
        table_RVO = gradient.new_zeros(len(given), *layer.weight.shape)
        table_RVO.scatter_add_(1, given[..., None].expand_as(gradient), gradient)
        if layer.padding_idx is not None:
            table_RVO[:, layer.padding_idx] = 0
        yield layer.weight, table_RVO
    elif isinstance(layer, nn.Linear):
        yield layer.weight, gradient_RTO.mT @ given
        if layer.bias is not None and layer.bias.requires_grad:
            yield layer.bias, gradient_RTO.sum(1)
    else:
        unit = rms_norm(given, layer.weight.shape, eps=layer.variance_epsilon)
        yield layer.weight, unit.flatten(1, -2).mul_(gradient_RTO).sum(1)


def _trained_layers(model: Any) -> list[Any]:
    return [
        layer
        for layer in model.modules()
        if any(weight.requires_grad for weight in layer.parameters(recurse=False))
    ]
