"""Generation on a vLLM server, with one call for each rollout, which has its own seed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pair.backends.engines.vllm.sampling import Sampling
from pair.core.engine import Continuation, Ending, Request

# Each call holds a socket, and a process may often open only 1,024 files.
CALLS_AT_ONCE = 512


@dataclass
class Server:
    """A paused rollout resumes by sending its prefix again. Stop rules are not applied."""

    complete: Callable[[list[int], dict[str, Any]], tuple[list[int], list[float]]]
    """Takes token ids and vLLM's options, and returns new tokens and their log-probabilities."""
    sampling: Sampling
    prefill_tokens: int = 0
    """The tokens sent. The server's prefix cache may have held some."""

    def generate(self, requests: Sequence[Request]) -> list[Continuation]:
        self.prefill_tokens += sum(len(each.sequence) for each in requests if each.new_tokens)
        with ThreadPoolExecutor(CALLS_AT_ONCE) as calls:
            return list(calls.map(self._continuation, requests))

    def _continuation(self, request: Request) -> Continuation:
        if not request.new_tokens:
            return Continuation()
        tokens, logprobs = self.complete(list(request.sequence), self.sampling.options(request))
        has_ended = tokens[-1] in self.sampling.end_tokens
        return Continuation(tokens, logprobs, Ending.EOS if has_ended else None)
