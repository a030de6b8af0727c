"""What a request asks of vLLM, in this process or on a server."""

from dataclasses import dataclass
from typing import Any

from pair.core.engine import Request
from pair.core.keys import derive_key
from pair.errors import require

# vLLM raises a lower temperature to this one, which the trainer would not know.
LOWEST_TEMPERATURE = 0.01


@dataclass(frozen=True)
class Sampling:
    end_tokens: tuple[int, ...]
    temperature: float
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        require(
            self.temperature >= LOWEST_TEMPERATURE,
            f"vLLM needs a temperature of at least {LOWEST_TEMPERATURE}, not {self.temperature}",
        )

    def options(self, request: Request) -> dict[str, Any]:
        """Every option is named, so that no default of a checkpoint or a server applies."""
        return {
            "n": 1,
            # Of equal logits, a top_k of 1 would keep all.
            "temperature": 0.0 if self.top_k == 1 else self.temperature,
            "top_p": self.top_p,
            "top_k": self.top_k,
            "min_p": self.min_p,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "repetition_penalty": self.repetition_penalty,
            # With the key alone as the seed, a suffix could reuse its prefix's random numbers.
            "seed": derive_key(request.key, len(request.response)),
            "min_tokens": 0,
            "max_tokens": request.new_tokens,
            # Stop only on our own end tokens.
            "ignore_eos": True,
            "stop_token_ids": list(self.end_tokens),
            # Zero returns only the sampled token's log-probability.
            "logprobs": 2 if request.stop_rule else 0 if request.wants_logprobs else None,
        }
