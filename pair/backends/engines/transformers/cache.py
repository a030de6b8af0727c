"""KV caches: what the token loop needs of one, and the cache with a slot for each sequence.

Axes: S slots, U slots and key heads together, G the query heads of one key head, L positions,
W a head's width, N new tokens, Q those of one slot.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from math import prod
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pair.backends.engines.transformers.room import Room
from pair.backends.models.memory import return_freed_pages
from pair.core.engine import Request

LARGE_BYTES = 2**28

Reached = tuple[Request, tuple[int, ...]]
"""A row's request, and all the tokens that the row has read."""


class Batch(Protocol):
    """Sequences that grow together, one row each."""

    def admit(self) -> int:
        """Give rows, after those that exist, to the next requests, and say how many."""

    def hidden(self) -> Tensor:
        """Each row's last hidden state."""

    def logits(self, state_RH: Tensor) -> Tensor:
        """Those that follow from what `hidden` gave."""

    def feed(self, token_R: np.ndarray) -> None: ...

    def keep(self, kept_R: np.ndarray) -> None:
        """Drop the other rows."""

    def pause(self, rows: Sequence[int], reached: Sequence[Reached]) -> np.ndarray:
        """Remember these rows under their tokens so far, and return their hidden states."""

    def end_turn(self, rows: Sequence[int], reached: Sequence[Reached]) -> None:
        """These rows have drawn an end token, and may come back with more tokens after it."""


class Decoder(Protocol):
    prefill_tokens: int

    def stride(self, requests: Sequence[Request]) -> int:
        """The most tokens to add to each of these at one go."""

    def batches(
        self, requests: Sequence[Request], keeps_starts: bool
    ) -> Generator[tuple[list[int], Batch], None, None]:
        """Each batch with the indices of its requests. It is valid until the next is asked for.

        Without `keeps_starts`, nothing will begin again where these requests do.
        """

    def release(self) -> None: ...


def batches_that_fit(
    requests: Sequence[Request], indices: Iterable[int], room: Room, alike: float = 0.0
) -> Iterator[list[int]]:
    """Batches whose rows, padded to the longest that any may become, fit the cache.

    A request that is at most `alike` times as long as a full batch's shortest waits in that batch.
    """

    def by_length(index: int) -> tuple[int, tuple[int, ...]]:
        request = requests[index]
        return len(request.sequence) + request.new_tokens, request.prompt

    batch: list[int] = []
    for index in sorted(indices, key=by_length):
        length = by_length(index)[0]
        if len(batch) >= room.rows(length) and length > alike * by_length(batch[0])[0]:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def zeros(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A masked position still enters the sums, so a cache must be finite from the start."""
    if not like.is_cpu:
        return like.new_zeros(shape)
    # A large cache is mapped afresh, so it would come on top of all that a backward pass freed.
    if prod(shape) * like.element_size() > LARGE_BYTES:
        return_freed_pages()
    # NumPy asks for huge pages, which the kernel clears only when they are first used.
    return torch.from_numpy(np.zeros(shape, f"i{like.element_size()}")).view(like.dtype)


class KVCache:
    """`whole` has the axes (layer, key or value, slot, head, position, width)."""

    def __init__(self, whole: Tensor) -> None:
        self.whole = whole
        _, _, self.slots, self.heads, self.capacity, _ = whole.shape
        self.layers = whole.flatten(2, 3).unbind()
        self.entries = [tuple(layer) for layer in whole.flatten(2, 4).unsqueeze(3)]
        self.start_U = torch.arange(self.slots * self.heads, device=whole.device) * self.capacity
        self.masks = whole.new_tensor([0, -torch.inf]).repeat_interleave(self.capacity)
        """Every position's mask is a window of this."""
        # For so few queries, a CPU's fused kernel takes twice as long as plain products.
        self.by_products = whole.is_cpu and whole.dtype == torch.float32
        self.product = _product_on_one_thread if torch.get_num_threads() == 1 else torch.bmm


def _product_on_one_thread(left: Tensor, right: Tensor) -> Tensor:
    """NumPy takes two thirds of torch's time for many small products, but has no threads."""
    return torch.from_numpy(left.numpy() @ right.numpy())


class DecodeLayout:
    """One new token in each of the first slots. No position may reach `length`."""

    def __init__(self, cache: KVCache, position_S: Tensor, length: int) -> None:
        self.cache, self.position_S, self.length = cache, position_S, length
        self.position_U = position_S.unsqueeze(1).expand(-1, cache.heads).reshape(-1)
        self.units = self.position_U.shape[0]
        self.place_U = cache.start_U[: self.units] + self.position_U
        window_U = torch.rsub(self.position_U, cache.capacity - 1)
        self.mask_U1L = cache.masks.unfold(0, length, 1).index_select(0, window_U).unsqueeze(1)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        slots, heads, _, width = query.shape
        # Under autocast, RoPE leaves queries and keys in float32.
        query, key, value = (each.to(self.cache.whole.dtype) for each in (query, key, value))
        query_UGW = query.reshape(self.units, -1, width)
        key_U1W, value_U1W = key.reshape(-1, 1, width), value.reshape(-1, 1, width)
        output_UGW = self.attend_grouped(layer, query_UGW, key_U1W, value_U1W, scale or width**-0.5)
        return output_UGW.reshape(slots, 1, heads, width)

    def attend_grouped(
        self, layer: int, query_UGW: Tensor, key_U1W: Tensor, value_U1W: Tensor, scale: float
    ) -> Tensor:
        """Heads that share a key head pose as several queries, so the cache is read once."""
        keys, values = self.cache.entries[layer]
        keys.index_copy_(0, self.place_U, key_U1W)
        values.index_copy_(0, self.place_U, value_U1W)
        key_ULW, value_ULW = self.cache.layers[layer][:, : self.units, : self.length].unbind()
        if self.cache.by_products:
            product = self.cache.product
            score_UGL = self.mask_U1L.add(product(query_UGW, key_ULW.mT), alpha=scale)
            return product(score_UGL.softmax(-1), value_ULW)
        return scaled_dot_product_attention(
            query_UGW[:, None],
            key_ULW[:, None],
            value_ULW[:, None],
            self.mask_U1L[:, None],
            scale=scale,
        )


class ExtendLayout:
    """The tokens that sequences have beyond their cached beginnings, packed in one row."""

    def __init__(
        self,
        sequences: Sequence[tuple[int, ...]],
        pasts: Sequence[Tensor],
        stored_keys: Callable[[Tensor], Tensor],
    ) -> None:
        """`stored_keys` orders a head's width as the cache does."""
        self.stored_keys, device = stored_keys, pasts[0].device
        layers, _, heads, _, width = pasts[0].shape
        longest = max(map(len, sequences))
        self.whole = zeros(pasts[0], (layers, 2, len(pasts), heads, longest, width))
        for slot, past in enumerate(pasts):
            self.whole[:, :, slot, :, : past.shape[3]] = past
        starts = [past.shape[3] for past in pasts]
        added = [sequence[start:] for sequence, start in zip(sequences, starts, strict=True)]
        new = [(slot, *each) for slot, tokens in enumerate(added) for each in enumerate(tokens)]
        self.slot_N, self.place_N, self.token_N = torch.tensor(new, device=device).unbind(1)
        self.last_S = (np.cumsum(list(map(len, added))) - 1).tolist()
        start_S1 = torch.tensor(starts, device=device)[:, None]
        position_SQ = start_S1 + torch.arange(max(map(len, added)), device=device)
        self.position_N = position_SQ[self.slot_N, self.place_N]
        self.mask_S1QL = torch.arange(longest, device=device) <= position_SQ[:, None, :, None]

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        query, key, value = (each[0].transpose(0, 1).to(self.whole) for each in (query, key, value))
        keys, values = self.whole[layer]
        keys[self.slot_N, :, self.position_N] = self.stored_keys(key)
        values[self.slot_N, :, self.position_N] = value
        _, heads, width = query.shape
        queries = query.new_zeros(len(keys), heads, self.mask_S1QL.shape[2], width)
        queries[self.slot_N, :, self.place_N] = self.stored_keys(query)
        # With a mask, a GPU's fused kernels do not share key heads.
        keys, values = (each.repeat_interleave(heads // key.shape[1], 1) for each in (keys, values))
        output = scaled_dot_product_attention(queries, keys, values, self.mask_S1QL, scale=scale)
        return output[self.slot_N, :, self.place_N][None]
