"""The hidden states of paused rollouts. vLLM returns none, so a transformers model reads them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.models.attention import enable_layouts
from pair.backends.models.lm_head import backbone
from pair.backends.models.packing import Packing, common_length
from pair.backends.models.policy import computing_in
from pair.core.engine import Continuation, Request

Tokens = tuple[int, ...]


def add_states(
    requests: Sequence[Request],
    results: Sequence[Continuation],
    read: Callable[[list[Tokens]], Mapping[Tokens, np.ndarray]],
) -> None:
    """Give each result that paused its state. If none did, `read` is not called."""
    paused = [
        (result, (*request.sequence, *result.tokens))
        for request, result in zip(requests, results, strict=True)
        if request.pause and result.ending is None
    ]
    states = read([sequence for _, sequence in paused]) if paused else {}
    for result, sequence in paused:
        result.state_H = states[sequence]


class StateReader:
    def __init__(self, model: Any, dtype: torch.dtype, batch_tokens: int) -> None:
        self.model = model
        self.dtype = dtype
        self.batch_tokens = batch_tokens
        self.packs = enable_layouts(model)
        self.tokens_read = 0

    @torch.no_grad()
    def read(self, sequences: Iterable[Tokens]) -> dict[Tokens, np.ndarray]:
        """The last layer's hidden state at the last token of each sequence."""
        states: dict[Tokens, np.ndarray] = {}
        with computing_in(self.dtype, self.model.device):
            for batch in self.batches(sequences):
                state_RH = self.packed(batch) if self.packs else self.alone(*batch)
                states.update(zip(batch, state_RH.float().cpu().numpy().copy(), strict=True))
        return states

    def batches(self, sequences: Iterable[Tokens]) -> Iterator[list[Tokens]]:
        """Batches whose prefix trees fit the token budget; one that is too long goes alone."""
        batch: list[Tokens] = []
        size = 0
        for sequence in sorted(set(sequences)):
            shared = common_length(np.array(batch[-1]), np.array(sequence)) if batch else 0
            size += len(sequence) - shared
            if batch and (size > self.batch_tokens or not self.packs):
                yield batch
                batch, size = [], len(sequence)
            batch.append(sequence)
        if batch:
            yield batch

    def packed(self, batch: list[Tokens]) -> Tensor:
        packing = Packing(batch, self.model.device)
        self.tokens_read += packing.size
        return packing.hidden_states(self.model)[[int(nodes[-1]) for nodes in packing.nodes]]

    def alone(self, sequence: Tokens) -> Tensor:
        self.tokens_read += len(sequence)
        token_1T = torch.tensor([sequence], device=self.model.device)
        return backbone(self.model)(input_ids=token_1T, use_cache=False).last_hidden_state[:, -1]
