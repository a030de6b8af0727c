"""Drives a vLLM in this process one pass at a time, so that a stop rule sees every token."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from pair.backends.engines.vllm.sampling import Sampling
from pair.core.engine import Continuation, Ending, Request

PASSES_IN_FLIGHT = 2


class Stepper:
    def __init__(self, llm: Any, sampling: Sampling) -> None:
        self.llm = llm
        self.sampling = sampling
        self.prefill_tokens = 0
        """The tokens that the prefix cache did not hold."""

    def generate(self, requests: Sequence[Request]) -> list[Continuation]:
        results = [Continuation() for _ in requests]
        pairs = [each for each in zip(requests, results, strict=True) if each[0].new_tokens]
        if pairs:
            self.run(pairs)
        return results

    def run(self, pairs: Sequence[tuple[Request, Continuation]]) -> None:
        core = self.llm.llm_engine
        running: dict[str, tuple[Request, Continuation, list[int]]] = {}
        try:
            for index, (request, result) in enumerate(pairs):
                prompt = {"type": "token", "prompt_token_ids": list(request.sequence)}
                core.add_request(str(index), prompt, self.parameters(request))
                running[str(index)] = request, result, list(request.response)
            while running:
                # The CPU sampler draws from the global generator even for seeded requests.
                with torch.random.fork_rng([]):
                    outputs = core.step()
                for output in outputs:
                    request, result, response = running[output.request_id]
                    if not result.tokens:
                        self.prefill_tokens += len(request.sequence) - output.num_cached_tokens
                    self.record(output.outputs[0], request, result, response)
                    if result.ending and not output.finished:
                        core.abort_request([output.request_id])
                    if result.ending or output.finished:
                        del running[output.request_id]
        finally:
            # A stop rule may raise, and the next call must not inherit the unfinished requests.
            core.abort_request(list(running))
            # Finish any forward pass that vLLM scheduled ahead, before it takes new weights or
            # sleeps.
            with torch.random.fork_rng([]):
                for _ in range(PASSES_IN_FLIGHT):
                    core.step()

    def record(
        self, so_far: Any, request: Request, result: Continuation, response: list[int]
    ) -> None:
        """Take the tokens that are new. With a stop rule, this runs for each row of each pass."""
        flat = so_far.logprobs
        for place in range(len(result.tokens), len(so_far.token_ids)):
            if result.ending:
                raise RuntimeError("vLLM generated past the end of a response")
            token = so_far.token_ids[place]
            response.append(token)
            result.tokens.append(token)
            # A place holds the sampled token's log-probability, then the highest ones in order.
            if request.wants_logprobs:
                result.logprobs.append(flat.logprobs[flat.start_indices[place]])
            if token in self.sampling.end_tokens:
                result.ending = Ending.EOS
            elif request.stop_rule:
                _, top, second = flat.logprobs[flat.start_indices[place] : flat.end_indices[place]]
                result.ending = request.stop_rule(response, math.exp(top), math.exp(second))

    def parameters(self, request: Request) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        # A cumulative output shares vLLM's own lists, while a delta copies a slice of each.
        kind = RequestOutputKind.CUMULATIVE if request.stop_rule else RequestOutputKind.FINAL_ONLY
        return SamplingParams(
            **self.sampling.options(request),
            detokenize=False,
            output_kind=kind,
            # Otherwise each token leaves a dict of objects for the garbage collector to visit.
            flat_logprobs=True,
        )
