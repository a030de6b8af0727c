"""What the token loop needs of a KV cache, and how requests are cut into batches that fit one."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from pair.core.engine import Request


class Batch(Protocol):
    """Sequences that grow together, one row each."""

    def logits(self) -> Tensor: ...

    def feed(self, token_R: np.ndarray) -> None: ...

    def keep(self, kept_R: np.ndarray) -> None:
        """Drop the other rows."""

    def pause(self, rows: Sequence[int], sequences: Sequence[tuple[int, ...]]) -> np.ndarray:
        """Remember these rows under their tokens so far, and return their hidden states."""


class Decoder(Protocol):
    prefill_tokens: int

    def batches(
        self, requests: Sequence[Request]
    ) -> Generator[tuple[list[int], Batch], None, None]:
        """Each batch with the indices of its requests. It is valid until the next is asked for."""

    def release(self) -> None: ...


def batches_that_fit(
    requests: Sequence[Request], indices: Iterable[int], cache_tokens: int
) -> Iterator[list[int]]:
    """Batches whose rows, padded to the longest that any may become, fit the cache."""

    def by_length(index: int) -> tuple[int, tuple[int, ...]]:
        request = requests[index]
        return len(request.sequence) + request.new_tokens, request.prompt

    batch: list[int] = []
    for index in sorted(indices, key=by_length):
        if batch and (len(batch) + 1) * by_length(index)[0] > cache_tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
