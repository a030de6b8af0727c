"""The fast decoder: one preallocated cache with a slot for each row, and no padding to compute.

A prompt is read once however many rollouts share it, and finished rows give up their slots.
The cache's axes are (layer, key or value, row, head, position, width).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pair.engines.contract import Request
from pair.engines.transformers.decoder import Batch, fitting
from pair.models.attention import hidden_states
from pair.models.packing import Packing

PREFILL_TOKENS_PER_PASS = 8192


@dataclass(frozen=True)
class Memory:
    """What the model has computed for one sequence."""

    cache: Tensor
    state_H: Tensor


class RecordedPacking(Packing):
    """Keeps each layer's keys and values as it attends."""

    def __init__(self, sequences: Sequence[Sequence[int]], device: torch.device) -> None:
        super().__init__(sequences, device)
        self.layers: list[Tensor] = []

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        self.layers.append(torch.cat([key, value]))
        return super().attend(layer, query, key, value, scale)


class SlotDecoder:
    def __init__(self, model: Any, cache_tokens: int) -> None:
        self.model = model
        self.cache_tokens = cache_tokens
        self.prefill_tokens = 0
        self.memories: dict[tuple[int, ...], Memory] = {}
        self.remembered_tokens = 0

    def batches(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], Batch]]:
        for indices in fitting(requests, range(len(requests)), self.cache_tokens):
            members = [requests[index] for index in indices]
            capacity = max(len(request.sequence) + request.new_tokens for request in members)
            yield indices, SlotBatch(self, self.recall(members), capacity)

    def recall(self, requests: Sequence[Request]) -> list[Memory]:
        """Each request's memory, reading in those that were never seen or did not fit."""
        sequences = [request.sequence for request in requests]
        unseen = [each for each in dict.fromkeys(sequences) if each not in self.memories]
        found: dict[tuple[int, ...], Memory] = {}
        per_pass = max(1, PREFILL_TOKENS_PER_PASS // max(map(len, sequences)))
        for start in range(0, len(unseen), per_pass):
            found |= self.prefill(unseen[start : start + per_pass])
        for sequence, memory in found.items():
            if self.has_room(sequence):
                self.remember(sequence, memory)
        return [found.get(sequence) or self.memories[sequence] for sequence in sequences]

    def prefill(self, sequences: Sequence[tuple[int, ...]]) -> dict[tuple[int, ...], Memory]:
        packing = RecordedPacking(sequences, self.model.device)
        hidden_NH = packing.hidden_states(self.model)
        self.prefill_tokens += packing.size
        cache = torch.stack(packing.layers)
        return {
            sequence: Memory(
                cache.index_select(3, torch.as_tensor(nodes, device=cache.device)),
                hidden_NH[nodes[-1]].clone(),
            )
            for sequence, nodes in zip(sequences, packing.nodes, strict=True)
        }

    def has_room(self, sequence: tuple[int, ...]) -> bool:
        fits = self.remembered_tokens + len(sequence) <= self.cache_tokens
        return fits and sequence not in self.memories

    def remember(self, sequence: tuple[int, ...], memory: Memory) -> None:
        self.memories[sequence] = memory
        self.remembered_tokens += len(sequence)

    def release(self) -> None:
        self.memories, self.remembered_tokens = {}, 0


class SlotBatch:
    def __init__(self, decoder: SlotDecoder, memories: Sequence[Memory], capacity: int) -> None:
        self.decoder = decoder
        layers, _, heads, _, width = memories[0].cache.shape
        self.cache = memories[0].cache.new_zeros(layers, 2, len(memories), heads, capacity, width)
        self.length_R = np.array([memory.cache.shape[3] for memory in memories])
        for row, memory in enumerate(memories):
            self.cache[:, :, row, :, : self.length_R[row]] = memory.cache
        self.state_RH = torch.stack([memory.state_H for memory in memories])

    def logits(self) -> Tensor:
        return self.decoder.model.get_output_embeddings()(self.state_RH)

    def feed(self, token_R: np.ndarray) -> None:
        tokens, positions = torch.as_tensor(
            np.stack([token_R, self.length_R]), device=self.cache.device
        )
        self.length_R = self.length_R + 1
        step = Step(self.cache[:, :, : len(token_R), :, : self.length_R.max()], positions)
        model = self.decoder.model
        self.state_RH = hidden_states(model, tokens[:, None], positions[:, None], step)[:, 0]

    def keep(self, kept_R: np.ndarray) -> np.ndarray:
        # The last rows move into the gaps, so that few slots are copied.
        count = int(kept_R.sum())
        gaps, movers = np.flatnonzero(~kept_R[:count]), count + np.flatnonzero(kept_R[count:])
        for gap, mover in zip(gaps.tolist(), movers.tolist(), strict=True):
            length = self.length_R[mover]
            self.cache[:, :, gap, :, :length] = self.cache[:, :, mover, :, :length]
        order = np.arange(count)
        order[gaps] = movers
        self.length_R = self.length_R[order]
        self.state_RH = self.state_RH[torch.as_tensor(order, device=self.cache.device)]
        return order

    def pause(self, rows: Sequence[int], sequences: Sequence[tuple[int, ...]]) -> np.ndarray:
        state_RH = self.state_RH[list(rows)]
        for row, sequence, state_H in zip(rows, sequences, state_RH, strict=True):
            if self.decoder.has_room(sequence):
                cache = self.cache[:, :, row, :, : len(sequence)].clone()
                self.decoder.remember(sequence, Memory(cache, state_H))
        return state_RH.float().cpu().numpy().copy()


class Step:
    """The layout of one new token in every row."""

    def __init__(self, cache: Tensor, position_R: Tensor) -> None:
        self.cache = cache
        _, _, rows, heads, length, width = cache.shape
        self.place = position_R.view(rows, 1, 1, 1).expand(rows, heads, 1, width)
        future = torch.arange(length, device=cache.device) > position_R.view(rows, 1, 1, 1)
        self.mask = cache.new_zeros(future.shape).masked_fill_(future, -torch.inf)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        keys, values = self.cache[layer]
        keys.scatter_(2, self.place, key)
        values.scatter_(2, self.place, value)
        rows, heads, _, width = query.shape
        # Heads that share a key head pose as several queries, so the cache is read once.
        grouped = query.reshape(rows, keys.shape[1], -1, width)
        output = scaled_dot_product_attention(grouped, keys, values, self.mask, scale=scale)
        return output.reshape(rows, 1, heads, width)
