"""The fast decoder: one preallocated cache with a slot for each sequence, and no padding.

A prompt is read once however many rollouts share it, and so is any beginning that they agree on.
Finished rows give their slots to requests that wait. A later turn reads only what is new to it.
"""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.engines.transformers.cache import (
    Batch,
    DecodeLayout,
    ExtendLayout,
    KVCache,
    Reached,
    batches_that_fit,
    zeros,
)
from pair.backends.engines.transformers.fused import FusedStep, can_fuse
from pair.backends.engines.transformers.memories import Memories, SequenceCache, Tokens
from pair.backends.engines.transformers.room import Room
from pair.backends.models.attention import hidden_states
from pair.backends.models.packing import Packing
from pair.backends.models.policy import computing_in
from pair.backends.models.products import onednn_products
from pair.core.engine import Request

PREFILL_TOKENS_PER_PASS = 8192
# A prefill holds three copies of its keys and values, beside its activations.
PREFILLS_PER_CACHE = 8

POSITION_BLOCK = 256

# Stopping a row to give it a longer slot copies its cache twice, so it first runs this far.
SHORTEST_STRIDE = 512
# Requests share slots if their lengths are within this ratio.
ALIKE = 1.25
# Requests are let in when one slot in this many is free, so that they share a prefill.
REFILL_EVERY = 8

Advance = Callable[[Tensor, int], Tensor]
"""Takes each slot's token and position as two rows, and a bound on the positions."""
Recorder = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


class RecordedPacking(Packing):
    """Keeps each layer's keys and values as it attends."""

    def __init__(self, sequences: Sequence[Sequence[int]], device: torch.device) -> None:
        super().__init__(sequences, device)
        self.layers: list[Tensor] = []

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        self.layers.append(torch.cat([key.to(value.dtype), value]))
        return super().attend(layer, query, key, value, scale)


class ModuleStep:
    """The decoding step through the model's own modules, where it cannot be fused."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model = model
        self.in_precision = computing_in(dtype, model.device)
        self.logits = self.in_precision(model.get_output_embeddings().__call__)

    def stored_keys(self, keys: Tensor) -> Tensor:
        return keys

    def up_to(self, positions: int) -> Callable[[Tensor, DecodeLayout], Tensor]:
        def step(token_S: Tensor, layout: DecodeLayout) -> Tensor:
            position_S1 = layout.position_S[:, None]
            return hidden_states(self.model, token_S[:, None], position_S1, layout)[:, 0]

        return self.in_precision(step)


class SlotDecoder:
    def __init__(self, model: Any, cache_tokens: int | None, dtype: torch.dtype) -> None:
        self.model, self.dtype = model, dtype
        self.cache_tokens = cache_tokens
        self.prefill_tokens = 0

    @cached_property
    def step(self) -> FusedStep | ModuleStep:
        return (FusedStep if can_fuse(self.model) else ModuleStep)(self.model, self.dtype)

    @cached_property
    def room(self) -> Room:
        # The step's copy of the weights must exist before free memory is measured.
        return Room.of(self.step.model, self.dtype, self.cache_tokens)

    @cached_property
    def memories(self) -> Memories:
        return Memories(self.room.tokens)

    def stride(self, requests: Sequence[Request]) -> int:
        """Most responses end well before their cap, so a crowded cache starts with short slots.

        Those that outgrow them go on in slots for twice the response.
        """
        longest = max(len(request.sequence) for request in requests)
        fitting = self.room.tokens // len(requests) - self.room.logits - longest
        return max(SHORTEST_STRIDE, fitting, *(len(request.response) for request in requests))

    def batches(
        self, requests: Sequence[Request], keeps_starts: bool
    ) -> Generator[tuple[list[int], Batch], None, None]:
        if keeps_starts:
            self.memories.expect(requests)
        for indices in batches_that_fit(requests, range(len(requests)), self.room, ALIKE):
            yield indices, SlotBatch(self, [requests[index] for index in indices], keeps_starts)

    def recall(self, requests: Sequence[Request], keeps: bool) -> list[SequenceCache]:
        """Each request's memory, reading in those that were never seen or did not fit."""
        memories, sequences = self.memories, [request.sequence for request in requests]
        starts = dict(zip(sequences, map(memories.start_of, requests), strict=True))
        found = {each: memories.caches[each] for each in starts if each in memories.caches}
        unseen = [each for each, start in starts.items() if start not in memories.caches]
        grown = [each for each, start in starts.items() if len(start) < len(each)]
        fitting, longest = self.room.tokens // PREFILLS_PER_CACHE, max(map(len, sequences))
        for part in parts(unseen, min(PREFILL_TOKENS_PER_PASS, fitting) // longest):
            found |= self.prefill(part)
        most_new = max((len(each) - len(starts[each]) for each in grown), default=1)
        for part in parts(grown, min(PREFILL_TOKENS_PER_PASS // most_new, fitting // longest)):
            found |= self.read_on(part, [memories.caches[starts[each]].cache for each in part])
        for request in requests:
            memories.let_go(request.key)
        for request, sequence in zip(requests, sequences, strict=True):
            if not (memories.holders[sequence] or (keeps and not request.resumes)):
                memories.forget(sequence)
            elif memories.make_room(sequence):
                memories.remember(sequence, found[sequence])
        return [found[sequence] for sequence in sequences]

    def prefill(self, sequences: Sequence[Tokens]) -> dict[Tokens, SequenceCache]:
        packing = RecordedPacking(sequences, self.model.device)
        with computing_in(self.dtype, self.model.device), onednn_products(self.model):
            hidden_NH = packing.hidden_states(self.model)
        if self.dtype != torch.float32:
            hidden_NH = hidden_NH.to(self.dtype)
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

    def read_on(
        self, sequences: Sequence[Tokens], pasts: Sequence[Tensor]
    ) -> dict[Tokens, SequenceCache]:
        """Prefill the rest of each sequence, given the cache of its beginning."""
        layout = ExtendLayout(sequences, pasts, self.step.stored_keys)
        with computing_in(self.dtype, self.model.device):
            hidden_NH = hidden_states(
                self.model, layout.token_N[None], layout.position_N[None], layout
            )[0]
        if self.dtype != torch.float32:
            hidden_NH = hidden_NH.to(self.dtype)
        self.prefill_tokens += len(hidden_NH)
        return {
            sequence: SequenceCache(
                layout.whole[:, :, slot, :, : len(sequence)].clone(), hidden_NH[last].clone()
            )
            for slot, (sequence, last) in enumerate(zip(sequences, layout.last_S, strict=True))
        }

    def release(self) -> None:
        for name in ("memories", "step", "room"):
            vars(self).pop(name, None)


def parts(sequences: list[Tokens], size: int) -> list[list[Tokens]]:
    size = max(1, size)
    return [sequences[start : start + size] for start in range(0, len(sequences), size)]


class SlotBatch:
    """Rows with the same tokens so far share a slot. The slots in use, S, are the first ones."""

    state_SH: Tensor

    def __init__(self, decoder: SlotDecoder, requests: list[Request], keeps_starts: bool) -> None:
        self.decoder, self.waiting, self.keeps_starts = decoder, requests, keeps_starts
        self.capacity = max(len(request.sequence) + request.new_tokens for request in requests)
        self.slots = min(len(requests), decoder.room.rows(self.capacity))
        self.slot_R = self.length_S = np.empty(0, np.int64)

    def admit(self) -> int:
        count = min(len(self.waiting), self.slots - len(self.slot_R))
        if not count or (len(self.slot_R) and not self.is_worth_admitting(count)):
            return 0
        memories = self.decoder.recall(self.waiting[:count], self.keeps_starts)
        self.waiting = self.waiting[count:]
        if not len(self.length_S):
            self.allocate(memories[0])
        free = np.setdiff1d(np.arange(self.slots), self.slot_R).tolist()
        slot_of = dict(zip(dict.fromkeys(memories), free, strict=False))
        for memory, slot in slot_of.items():
            self.cache[:, :, slot, :, : memory.cache.shape[3]] = memory.cache
        # These two have an entry for each slot that was last fed, and must now cover any.
        self.length_S = np.resize(self.length_S, self.slots)
        spare_SH = self.state_SH.new_zeros(self.slots - len(self.state_SH), self.state_SH.shape[1])
        self.state_SH = torch.cat([self.state_SH, spare_SH])
        taken = list(slot_of.values())
        self.length_S[taken] = [memory.cache.shape[3] for memory in slot_of]
        self.state_SH[taken] = torch.stack([each.state_H for each in slot_of]).to(self.state_SH)
        self.slot_R = np.concatenate([self.slot_R, [slot_of[memory] for memory in memories]])
        return count

    def is_worth_admitting(self, count: int) -> bool:
        """Attention reads every slot as far as the longest, so short rows beside long ones waste.

        Joining saves passes over the weights, so the waste may be of their size.
        """
        if count < min(len(self.waiting), self.slots // REFILL_EVERY):
            return False
        length_R = self.length_S[self.slot_R]
        longest, joining = length_R.max(), len(self.waiting[0].sequence)
        waste = (longest - length_R).sum() + count * max(0, longest - joining)
        return bool(waste <= 2 * self.decoder.room.weights)

    def allocate(self, like: SequenceCache) -> None:
        layers, _, heads, _, width = like.cache.shape
        self.cache = zeros(like.cache, (layers, 2, self.slots, heads, self.capacity, width))
        self.advance = advancing(self.decoder.step, self.cache)
        self.state_SH = like.state_H.new_zeros(0, len(like.state_H))

    def states(self, slots: np.ndarray) -> Tensor:
        return self.state_SH.index_select(0, torch.as_tensor(slots, device=self.cache.device))

    def hidden(self) -> Tensor:
        return self.states(self.slot_R)

    def logits(self, state_RH: Tensor) -> Tensor:
        return self.decoder.step.logits(state_RH)

    def feed(self, token_R: np.ndarray) -> None:
        token_S = self.branch(token_R)
        input_2S = torch.as_tensor(np.array([token_S, self.length_S]), device=self.cache.device)
        self.length_S = self.length_S + 1
        self.state_SH = self.advance(input_2S, int(self.length_S.max()))

    def branch(self, token_R: np.ndarray) -> np.ndarray:
        """Give a slot to each distinct pair of slot and token, and return each slot's token."""
        token_S = np.full(len(self.length_S), -1)
        token_S[self.slot_R] = token_R
        # In most passes no row has ended, and none parts from another.
        if token_S.min() >= 0 and (token_S[self.slot_R] == token_R).all():
            return token_S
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

    def pause(self, rows: Sequence[int], reached: Sequence[Reached]) -> np.ndarray:
        return self.set_aside(rows, reached, ends_a_turn=False).float().cpu().numpy().copy()

    def end_turn(self, rows: Sequence[int], reached: Sequence[Reached]) -> None:
        self.set_aside(rows, reached, ends_a_turn=True)

    def set_aside(
        self, rows: Sequence[int], reached: Sequence[Reached], ends_a_turn: bool
    ) -> Tensor:
        memories, slots = self.decoder.memories, self.slot_R[list(rows)]
        state_RH = self.states(slots)
        for slot, (request, sequence), state_H in zip(slots, reached, state_RH, strict=True):
            if request.resumes:
                memories.hold(request.key, sequence)
            if memories.make_room(sequence):
                cache = self.cache[:, :, slot, :, : len(sequence)].clone()
                memories.remember(sequence, SequenceCache(cache, state_H, ends_a_turn))
        return state_RH


def advancing(step: FusedStep | ModuleStep, whole_cache: Tensor) -> Advance:
    cache = KVCache(whole_cache)
    run = step.up_to(cache.capacity)

    def advance(input_2S: Tensor, length: int) -> Tensor:
        token_S, position_S = input_2S.unbind()
        return run(token_S, DecodeLayout(cache, position_S, length))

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
