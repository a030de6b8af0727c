"""The token loop: sample, end or pause some rows, feed the rest."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pair.backends.engines.transformers.cache import Batch, Decoder, Reached
from pair.backends.engines.transformers.padded import PaddedDecoder
from pair.backends.engines.transformers.slots import SlotDecoder
from pair.backends.engines.transformers.stats import StatsLog
from pair.backends.engines.truncation import WHOLE, Truncation
from pair.backends.models.attention import enable_layouts
from pair.backends.models.policy import log_probabilities
from pair.core.engine import Continuation, Ending, Request
from pair.core.keys import uniforms


class TransformersEngine:
    """A `truncation` changes which tokens are drawn, and not the log-probabilities reported."""

    def __init__(
        self,
        model: Any,
        end_tokens: Collection[int],
        temperature: float = 1.0,
        *,
        cache_tokens: int | None = None,
        dtype: torch.dtype = torch.float32,
        truncation: Truncation = WHOLE,
    ) -> None:
        """A batch holds at most `cache_tokens` in its KV cache, and so do paused sequences.

        By default that follows from free memory. A `dtype` below float32 acts as autocast does.
        """
        self.model = model
        self.temperature = temperature
        self.truncation = truncation
        self.ends_V = np.zeros(model.get_output_embeddings().weight.shape[0], dtype=bool)
        self.ends_V[[token for token in end_tokens if token < len(self.ends_V)]] = True
        decoder = SlotDecoder if enable_layouts(model) else PaddedDecoder
        self.decoder: Decoder = decoder(model, cache_tokens, dtype)

    @property
    def prefill_tokens(self) -> int:
        return self.decoder.prefill_tokens

    @torch.inference_mode()
    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        results = [Continuation() for _ in requests]
        left, is_first = dict(enumerate(requests)), True
        while left:
            asked, left = left, {}
            parts = self.run_a_stride(list(asked.values()), is_first)
            for (index, request), part in zip(asked.items(), parts, strict=True):
                result = results[index]
                result.tokens += part.tokens
                result.logprobs += part.logprobs
                if part.ending is None and (rest := request.new_tokens - len(part.tokens)):
                    response = (*request.response, *part.tokens)
                    left[index] = replace(request, response=response, new_tokens=rest)
                else:
                    result.ending, result.state_H = part.ending, part.state_H
            is_first = False
        return results

    def run_a_stride(self, requests: list[Request], keeps_starts: bool) -> list[Continuation]:
        stride = self.decoder.stride(requests)
        requests = [
            replace(each, new_tokens=stride, pause=True) if each.new_tokens > stride else each
            for each in requests
        ]
        results: dict[int, Continuation] = {}
        with closing(self.decoder.batches(requests, keeps_starts)) as batches:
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
        resumes_R = np.array([request.resumes for request in requests])
        may_resume = resumes_R.any()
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

        seen = Seen(requests) if self.truncation.repetition_penalty != 1 else None
        log = StatsLog() if any(request.on_stats for request in requests) else None

        live, admitted = np.empty(0, np.int64), 0

        def keep(kept_R: np.ndarray) -> np.ndarray:
            if not kept_R.all() and (kept_R.any() or admitted < len(requests)):
                batch.keep(kept_R)
            return live[kept_R]

        def reached(rows: list[int]) -> list[Reached]:
            return [
                (requests[at], (*requests[at].sequence, *token_RT[at, : length_R[at]].tolist()))
                for at in live[rows]
            ]

        while len(live) or admitted < len(requests):
            if count := batch.admit():
                live = np.concatenate([live, admitted + np.arange(count)])
                admitted += count
            spent = quota_R[live] == length_R[live]
            if spent.any():
                rows = np.flatnonzero(spent).tolist()
                state_RH = batch.pause(rows, reached(rows))
                for index, state_H in zip(live[rows], state_RH, strict=True):
                    results[index].state_H = state_H
                live = keep(~spent)
                continue

            hidden_RH, places = batch.hidden(), (live, length_R[live])
            logit_RV = batch.logits(hidden_RH)
            logprob_RV = policy_RV = log_probabilities(logit_RV, self.temperature)
            if seen:
                seen_RT = torch.as_tensor(seen.token_RT[live], device=logit_RV.device)
                logit_RV = self.truncation.penalised(logit_RV, seen_RT)
                logprob_RV = log_probabilities(logit_RV, self.temperature)
            logprob_RV = self.truncation(logprob_RV)
            token_R1 = draw(logprob_RV, uniform_RT[places])
            token_RT[places] = tokens = token_R1[:, 0].cpu().numpy()
            logprob_RT[places] = policy_RV.gather(1, token_R1)[:, 0].cpu().numpy()
            if seen:
                seen.add(live, tokens)
            if log:
                log.add(live, hidden_RH, policy_RV, token_R1)
            ended = self.ends_V[tokens]
            for index in live[ended]:
                results[index].ending = Ending.EOS
            if may_resume and (rows := np.flatnonzero(ended & resumes_R[live]).tolist()):
                batch.end_turn(rows, reached(rows))
            length_R[live] += 1
            if watched:
                best_two = logprob_RV.topk(2).values.exp().tolist()
                for row, index in enumerate(live.tolist()):
                    if (rule := requests[index].stop_rule) and not ended[row]:
                        watched[index].append(int(tokens[row]))
                        results[index].ending = rule(watched[index], *best_two[row])
                        ended[row] = results[index].ending is not None

            # A row that will pause reads its last token too, to have a state and a full cache.
            going = ~ended & (pauses_R[live] | (quota_R[live] > length_R[live]))
            live = keep(going)
            if len(live):
                batch.feed(tokens[going])

        for index, result in enumerate(results):
            result.tokens = token_RT[index, : length_R[index]].tolist()
            result.logprobs = logprob_RT[index, : length_R[index]].tolist()
        if log:
            log.hand_over(requests, length_R)
        return results


class Seen:
    """Each request's tokens so far. Its first also fills the places that are still empty."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.length_R = np.array([len(each.sequence) for each in requests])
        longest = max(len(each.sequence) + each.new_tokens for each in requests)
        self.token_RT = np.array([each.sequence[:1] for each in requests]).repeat(longest, 1)
        for token_T, each in zip(self.token_RT, requests, strict=True):
            token_T[: len(each.sequence)] = each.sequence

    def add(self, rows: np.ndarray, tokens: np.ndarray) -> None:
        self.token_RT[rows, self.length_R[rows]] = tokens
        self.length_R[rows] += 1


def draw(logprob_RV: Tensor, uniform_R: np.ndarray) -> Tensor:
    """Invert each row's cumulative distribution. Returns a column of tokens."""
    cumulative_RV = logprob_RV.exp().cumsum_(1)
    level_R1 = torch.as_tensor(uniform_R, device=logprob_RV.device)[:, None] * cumulative_RV[:, -1:]
    token_R1 = torch.searchsorted(cumulative_RV, level_R1, right=True)
    return token_R1.clamp_(max=logprob_RV.shape[1] - 1)
