"""The token loop: sample, end or pause some rows, feed the rest."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.engines.transformers.cache import Batch, Decoder
from pair.backends.engines.transformers.padded import PaddedDecoder
from pair.backends.engines.transformers.slots import SlotDecoder
from pair.backends.engines.truncation import WHOLE, Truncation
from pair.backends.models.attention import enable_layouts
from pair.backends.models.memory import enough_cache_on_cpu
from pair.backends.models.policy import log_probabilities
from pair.core.engine import Continuation, Ending, Request
from pair.core.keys import uniforms


class TransformersEngine:
    """Samples from the whole distribution, unless it is given a `truncation`."""

    def __init__(
        self,
        model: Any,
        end_tokens: Collection[int],
        temperature: float = 1.0,
        *,
        cache_tokens: int = 65_536,
        truncation: Truncation = WHOLE,
    ) -> None:
        """A batch holds at most `cache_tokens` in its KV cache, and so do paused sequences."""
        self.model = model
        self.temperature = temperature
        self.truncation = truncation
        self.ends_V = np.zeros(model.get_output_embeddings().weight.shape[0], dtype=bool)
        self.ends_V[[token for token in end_tokens if token < len(self.ends_V)]] = True
        decoder = SlotDecoder if enable_layouts(model) else PaddedDecoder
        # Only these families are known to have the same keys and values in every layer.
        if decoder is SlotDecoder and model.device.type == "cpu":
            cache_tokens = min(cache_tokens, enough_cache_on_cpu(model))
        self.decoder: Decoder = decoder(model, cache_tokens)

    @property
    def prefill_tokens(self) -> int:
        return self.decoder.prefill_tokens

    @torch.inference_mode()
    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        results: dict[int, Continuation] = {}
        with closing(self.decoder.batches(requests)) as batches:
            for indices, batch in batches:
                continuations = self.generate(batch, [requests[index] for index in indices])
                results.update(zip(indices, continuations, strict=True))
                # Its cache must go before the next is allocated.
                del batch
        return [results[index] for index in range(len(requests))]

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self.model.load_state_dict(weights)
        self.release()

    def release(self) -> None:
        self.decoder.release()

    def generate(self, batch: Batch, requests: Sequence[Request]) -> list[Continuation]:
        results = [Continuation() for _ in requests]
        quota_R = np.array([request.new_tokens for request in requests])
        pauses_R = np.array([request.pause for request in requests])
        key_R = np.array([request.key for request in requests])
        begun_R = np.array([len(request.response) for request in requests])
        uniform_RT = uniforms(key_R[:, None], begun_R[:, None] + np.arange(quota_R.max()))
        token_RT = np.zeros(uniform_RT.shape, np.int64)
        logprob_RT = np.zeros(uniform_RT.shape, np.float32)
        length_R = np.zeros(len(requests), np.int64)
        watched = {
            index: list(request.response)
            for index, request in enumerate(requests)
            if request.stop_rule
        }

        live = np.arange(len(requests))
        for position in range(quota_R.max() + 1):
            spent = quota_R[live] == position
            if spent.any():
                rows = np.flatnonzero(spent).tolist()
                sequences = [
                    (*requests[index].sequence, *token_RT[index, :position].tolist())
                    for index in live[rows]
                ]
                for index, state_H in zip(live[rows], batch.pause(rows, sequences), strict=True):
                    results[index].state_H = state_H
                if spent.all():
                    break
                batch.keep(~spent)
                live = live[~spent]

            logprob_RV = self.truncation(log_probabilities(batch.logits(), self.temperature))
            tokens, logprobs = draw(logprob_RV, uniform_RT[live, position])
            token_RT[live, position], logprob_RT[live, position] = tokens, logprobs
            length_R[live] += 1
            ended = self.ends_V[tokens]
            for index in live[ended]:
                results[index].ending = Ending.EOS
            if watched:
                best_two = logprob_RV.topk(2).values.exp().tolist()
                for row, index in enumerate(live.tolist()):
                    if (rule := requests[index].stop_rule) and not ended[row]:
                        watched[index].append(int(tokens[row]))
                        results[index].ending = rule(watched[index], *best_two[row])
                        ended[row] = results[index].ending is not None

            # A row that will pause reads its last token too, to have a state and a full cache.
            going = ~ended & (pauses_R[live] | (quota_R[live] > position + 1))
            if not going.any():
                break
            if not going.all():
                batch.keep(going)
                live, tokens = live[going], tokens[going]
            batch.feed(tokens)

        for index, result in enumerate(results):
            result.tokens = token_RT[index, : length_R[index]].tolist()
            result.logprobs = logprob_RT[index, : length_R[index]].tolist()
        return results


def draw(logprob_RV: Tensor, uniform_R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert each row's cumulative distribution. Returns tokens and their log-probabilities."""
    cumulative_RV = logprob_RV.exp().cumsum_(1)
    level_R1 = torch.as_tensor(uniform_R, device=logprob_RV.device)[:, None] * cumulative_RV[:, -1:]
    token_R1 = torch.searchsorted(cumulative_RV, level_R1, right=True)
    token_R1.clamp_(max=logprob_RV.shape[1] - 1)
    return token_R1[:, 0].cpu().numpy(), logprob_RV.gather(1, token_R1)[:, 0].cpu().numpy()
