"""The fast decoder: one preallocated cache with a slot for each sequence, and no padding.

A prompt is read once however many rollouts share it, and so is any beginning that they agree on.
Finished rows give up their slots.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.engines.transformers.cache import (
    Batch,
    DecodeLayout,
    KVCache,
    batches_that_fit,
    zeros,
)
from pair.backends.engines.transformers.fused import FusedStep, can_fuse
from pair.backends.models.attention import hidden_states
from pair.backends.models.packing import Packing
from pair.core.engine import Request

PREFILL_TOKENS_PER_PASS = 8192
# A prefill holds three copies of its keys and values, beside its activations.
PREFILLS_PER_CACHE = 8

POSITION_BLOCK = 256

Advance = Callable[[Tensor, int], Tensor]
"""Takes each slot's token and position as two rows, and a bound on the positions."""
Recorder = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


@dataclass(frozen=True, eq=False)
class SequenceCache:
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


class ModuleStep:
    """The decoding step through the model's own modules, where it cannot be fused."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.logits = model.get_output_embeddings()

    def stored_keys(self, keys: Tensor) -> Tensor:
        return keys

    def up_to(self, positions: int) -> Callable[[Tensor, Tensor, DecodeLayout], Tensor]:
        def step(token_S: Tensor, position_S: Tensor, layout: DecodeLayout) -> Tensor:
            return hidden_states(self.model, token_S[:, None], position_S[:, None], layout)[:, 0]

        return step


class SlotDecoder:
    def __init__(self, model: Any, cache_tokens: int) -> None:
        self.model = model
        self.cache_tokens = cache_tokens
        self.prefill_tokens = 0
        self.memories: dict[tuple[int, ...], SequenceCache] = {}
        self.remembered_tokens = 0

    @cached_property
    def step(self) -> FusedStep | ModuleStep:
        return FusedStep(self.model) if can_fuse(self.model) else ModuleStep(self.model)

    def batches(
        self, requests: Sequence[Request]
    ) -> Generator[tuple[list[int], Batch], None, None]:
        for indices in batches_that_fit(requests, range(len(requests)), self.cache_tokens):
            members = [requests[index] for index in indices]
            capacity = max(len(request.sequence) + request.new_tokens for request in members)
            yield indices, SlotBatch(self, self.recall(members), capacity)

    def recall(self, requests: Sequence[Request]) -> list[SequenceCache]:
        """Each request's memory, reading in those that were never seen or did not fit."""
        sequences = [request.sequence for request in requests]
        unseen = [each for each in dict.fromkeys(sequences) if each not in self.memories]
        found: dict[tuple[int, ...], SequenceCache] = {}
        tokens = min(PREFILL_TOKENS_PER_PASS, self.cache_tokens // PREFILLS_PER_CACHE)
        per_pass = max(1, tokens // max(map(len, sequences)))
        for start in range(0, len(unseen), per_pass):
            found |= self.prefill(unseen[start : start + per_pass])
        for sequence, memory in found.items():
            if self.has_room(sequence):
                self.remember(sequence, memory)
        return [found.get(sequence) or self.memories[sequence] for sequence in sequences]

    def prefill(self, sequences: Sequence[tuple[int, ...]]) -> dict[tuple[int, ...], SequenceCache]:
        packing = RecordedPacking(sequences, self.model.device)
        hidden_NH = packing.hidden_states(self.model)
        self.prefill_tokens += packing.size
        cache = torch.stack(packing.layers)
        cache[:, 0] = self.step.stored_keys(cache[:, 0])
        return {
            sequence: SequenceCache(
                cache.index_select(3, torch.as_tensor(nodes, device=cache.device)),
                hidden_NH[nodes[-1]].clone(),
            )
            for sequence, nodes in zip(sequences, packing.nodes, strict=True)
        }

    def has_room(self, sequence: tuple[int, ...]) -> bool:
        fits = self.remembered_tokens + len(sequence) <= self.cache_tokens
        return fits and sequence not in self.memories

    def remember(self, sequence: tuple[int, ...], memory: SequenceCache) -> None:
        self.memories[sequence] = memory
        self.remembered_tokens += len(sequence)

    def release(self) -> None:
        self.memories, self.remembered_tokens = {}, 0
        vars(self).pop("step", None)


class SlotBatch:
    """Rows with the same tokens so far share a slot. The slots in use, S, are the first ones."""

    def __init__(
        self, decoder: SlotDecoder, memories: Sequence[SequenceCache], capacity: int
    ) -> None:
        self.decoder = decoder
        distinct = {memory: slot for slot, memory in enumerate(dict.fromkeys(memories))}
        layers, _, heads, _, width = memories[0].cache.shape
        self.cache = zeros(memories[0].cache, (layers, 2, len(memories), heads, capacity, width))
        self.advance = advancing(decoder.step, self.cache)
        self.slot_R = np.array([distinct[memory] for memory in memories])
        self.length_S = np.array([memory.cache.shape[3] for memory in distinct])
        for memory, slot in distinct.items():
            self.cache[:, :, slot, :, : self.length_S[slot]] = memory.cache
        self.state_SH = torch.stack([memory.state_H for memory in distinct])

    def states(self, slots: np.ndarray) -> Tensor:
        return self.state_SH.index_select(0, torch.as_tensor(slots, device=self.cache.device))

    def logits(self) -> Tensor:
        return self.decoder.step.logits(self.states(self.slot_R))

    def feed(self, token_R: np.ndarray) -> None:
        token_S = self.branch(token_R)
        input_2S = torch.as_tensor(np.array([token_S, self.length_S]), device=self.cache.device)
        self.length_S = self.length_S + 1
        self.state_SH = self.advance(input_2S, int(self.length_S.max()))

    def branch(self, token_R: np.ndarray) -> np.ndarray:
        """Give a slot to each distinct pair of slot and token, and return each slot's token."""
        branch_B, branch_R = np.unique(self.slot_R << 32 | token_R, return_inverse=True)
        parent_B, count = branch_B >> 32, len(branch_B)
        # A slot's first branch stays where it is, if that is in use. The others fill the gaps.
        moves_B = parent_B >= count
        moves_B[1:] |= parent_B[1:] == parent_B[:-1]
        free_S = np.ones(count, dtype=bool)
        free_S[parent_B[~moves_B]] = False
        slot_B = parent_B.copy()
        slot_B[moves_B] = np.flatnonzero(free_S)
        for slot, parent in zip(slot_B[moves_B].tolist(), parent_B[moves_B].tolist(), strict=True):
            length = self.length_S[parent]
            self.cache[:, :, slot, :, :length] = self.cache[:, :, parent, :, :length]
        branch_S = slot_B.argsort()
        self.slot_R, self.length_S = slot_B[branch_R], self.length_S[parent_B[branch_S]]
        return branch_B[branch_S] & 0xFFFFFFFF

    def keep(self, kept_R: np.ndarray) -> None:
        self.slot_R = self.slot_R[kept_R]

    def pause(self, rows: Sequence[int], sequences: Sequence[tuple[int, ...]]) -> np.ndarray:
        slots = self.slot_R[list(rows)]
        state_RH = self.states(slots)
        for slot, sequence, state_H in zip(slots, sequences, state_RH, strict=True):
            if self.decoder.has_room(sequence):
                cache = self.cache[:, :, slot, :, : len(sequence)].clone()
                self.decoder.remember(sequence, SequenceCache(cache, state_H))
        return state_RH.float().cpu().numpy().copy()


def advancing(step: FusedStep | ModuleStep, whole_cache: Tensor) -> Advance:
    cache = KVCache(whole_cache)
    run = step.up_to(cache.capacity)

    def advance(input_2S: Tensor, length: int) -> Tensor:
        token_S, position_S = input_2S.unbind()
        return run(token_S, position_S, DecodeLayout(cache, position_S, length))

    record = recorder_for(whole_cache.device) if isinstance(step, FusedStep) else None
    return GraphedStep(advance, record, whole_cache) if record else advance


class CudaRecorder:
    """Its graphs share their memory, so an output lasts only until the next replay."""

    def __init__(self) -> None:
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on calling CUDA.
        with torch.cuda.graph(graph, pool=self.pool, capture_error_mode="thread_local"):
            output = function()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


def recorder_for(device: torch.device) -> Recorder | None:
    return CudaRecorder() if device.type == "cuda" else None


class GraphedStep:
    """Replays the decoding step as CUDA graphs, so that a GPU does not wait for Python.

    A graph has fixed shapes. The slots are rounded up to a power of two and the positions to a
    block, so a batch needs few graphs. Spare slots read token 0 at position 0, and their outputs
    are dropped.
    """

    def __init__(self, advance: Advance, record: Recorder, cache: Tensor) -> None:
        self.advance, self.record = advance, record
        self.slots, self.capacity = cache.shape[2], cache.shape[4]
        self.input_2S = torch.zeros(2, self.slots, dtype=torch.long, device=cache.device)
        self.graphs: dict[tuple[int, int], Callable[[], Tensor]] = {}
        self.warmed: set[tuple[int, int]] = set()

    def __call__(self, input_2S: Tensor, length: int) -> Tensor:
        used = input_2S.shape[1]
        slots = min(self.slots, 1 << (used - 1).bit_length())
        length = min(self.capacity, -(-length // POSITION_BLOCK) * POSITION_BLOCK)
        self.input_2S.zero_()[:, :used] = input_2S

        def run() -> Tensor:
            return self.advance(self.input_2S[:, :slots], length)

        shape = slots, length
        # Libraries set themselves up on a shape's first use, which cannot be recorded.
        if shape not in self.warmed:
            self.warmed.add(shape)
            return run()[:used]
        if shape not in self.graphs:
            self.graphs[shape] = self.record(run)
        return self.graphs[shape]()[:used].clone()
