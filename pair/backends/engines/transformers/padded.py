"""The plain decoder: left-padded batches and the model's own cache. It suits any causal model."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Generator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pair.backends.engines.transformers.cache import Batch, Reached, batches_that_fit
from pair.backends.engines.transformers.room import Room
from pair.backends.models.policy import computing_in
from pair.core.engine import Request


class PaddedDecoder:
    def __init__(
        self, model: Any, cache_tokens: int | None, dtype: torch.dtype = torch.float32
    ) -> None:
        self.model, self.dtype = model, dtype
        self.accepts = set(inspect.signature(model.forward).parameters)
        self.recurrent = not hasattr(model.config.get_text_config(), "num_attention_heads")
        self.cache_tokens = cache_tokens
        self.prefill_tokens = 0
        self.paused: dict[tuple[int, ...], tuple[PaddedBatch, int]] = {}
        self.paused_tokens = 0

    @cached_property
    def room(self) -> Room:
        return Room.of(self.model, self.dtype, self.cache_tokens)

    def stride(self, requests: Sequence[Request]) -> int:
        return max(request.new_tokens for request in requests)

    def batches(
        self, requests: Sequence[Request], keeps_starts: bool
    ) -> Generator[tuple[list[int], Batch], None, None]:
        # Caches of different shapes cannot be joined, so rows resume with those they paused with.
        places = [self.paused.get(request.sequence, (None, 0)) for request in requests]
        by_source = defaultdict(list)
        for index, (source, _) in enumerate(places):
            by_source[source].append(index)
        for source, members in by_source.items():
            for indices in batches_that_fit(requests, members, self.room):
                if source is None:
                    sequences = [requests[index].sequence for index in indices]
                    self.prefill_tokens += sum(map(len, sequences))
                    yield indices, PaddedBatch(self, sequences)
                else:
                    yield indices, source.copied([places[index][1] for index in indices])

    def release(self) -> None:
        self.paused, self.paused_tokens = {}, 0
        vars(self).pop("room", None)


class PaddedBatch:
    def __init__(self, decoder: PaddedDecoder, sequences: Sequence[tuple[int, ...]]) -> None:
        def padded(rows: list[Tensor]) -> Tensor:
            return pad_sequence(rows, batch_first=True, padding_side="left").to(
                decoder.model.device
            )

        rows = [torch.tensor(sequence) for sequence in sequences]
        self.decoder = decoder
        self.token_RT = padded(rows)
        self.mask_RT = padded([torch.ones_like(row) for row in rows])
        self.cache: Any = None
        self.waiting = len(rows)
        self.run()

    def admit(self) -> int:
        count, self.waiting = self.waiting, 0
        return count

    def run(self) -> None:
        # A model that returns no cache reads its whole sequence again.
        unread = slice(None) if self.cache is None else slice(-1, None)
        optional = {
            "position_ids": (self.mask_RT.cumsum(1) - 1).clamp(min=0)[:, unread],
            "logits_to_keep": 1,
        }
        inputs = {name: value for name, value in optional.items() if name in self.decoder.accepts}
        if self.cache is not None:
            inputs["cache" if "cache" in self.decoder.accepts else "past_key_values"] = self.cache
        # A purely recurrent model applies the mask to its new tokens alone.
        masked = unread if self.decoder.recurrent else slice(None)
        with computing_in(self.decoder.dtype, self.token_RT.device):
            output = self.decoder.model(
                input_ids=self.token_RT[:, unread],
                attention_mask=self.mask_RT[:, masked],
                use_cache=True,
                output_hidden_states=True,
                **inputs,
            )
        # The name changed within the versions of transformers that we accept.
        self.cache = output.get("cache", output.get("past_key_values"))
        self.logit_RV = output.logits[:, -1].to(self.token_RT.device)
        self.state_RH = output.hidden_states[-1][:, -1].to(self.token_RT.device)

    def hidden(self) -> Tensor:
        return self.state_RH

    def logits(self, state_RH: Tensor) -> Tensor:
        return self.logit_RV

    def feed(self, token_R: np.ndarray) -> None:
        column = torch.as_tensor(token_R, device=self.token_RT.device)[:, None]
        self.token_RT = torch.cat([self.token_RT, column], dim=1)
        self.mask_RT = torch.cat([self.mask_RT, torch.ones_like(column)], dim=1)
        self.run()

    def keep(self, kept_R: np.ndarray) -> None:
        self.select(np.flatnonzero(kept_R).tolist())

    def select(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows, dtype=torch.long, device=self.token_RT.device)
        self.token_RT, self.mask_RT = self.token_RT[index], self.mask_RT[index]
        self.logit_RV, self.state_RH = self.logit_RV[index], self.state_RH[index]
        if self.cache is not None:
            self.cache.reorder_cache(index)

    def copied(self, rows: Sequence[int]) -> "PaddedBatch":
        twin = copy.copy(self)
        twin.cache = copy.deepcopy(self.cache)
        twin.select(rows)
        twin.waiting = len(rows)
        return twin

    def pause(self, rows: Sequence[int], reached: Sequence[Reached]) -> np.ndarray:
        decoder, tokens = self.decoder, len(rows) * self.token_RT.shape[1]
        if decoder.paused_tokens + tokens <= decoder.room.tokens:
            saved = self.copied(rows)
            decoder.paused |= {sequence: (saved, row) for row, (_, sequence) in enumerate(reached)}
            decoder.paused_tokens += tokens
        return self.state_RH[list(rows)].float().cpu().numpy()

    def end_turn(self, rows: Sequence[int], reached: Sequence[Reached]) -> None:
        """A model's own cache cannot grow by another length in each row, so nothing is kept."""
