"""Samples a model's responses to benchmark problems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from pair.engines.contract import Ending, Engine, Request
from pair.sampling.keys import derive_key
from pair.tasks.problem import Prompt

# Enough to fill the engine's batches, and few enough for a progress bar to move.
REQUESTS_PER_CALL = 4096


@dataclass(frozen=True)
class Attempt:
    benchmark: str
    problem_id: str
    sample: int
    request: Request


def plan_attempts(
    benchmarks: Mapping[str, Sequence[Prompt]], *, seed: int, samples: int, max_tokens: int
) -> list[Attempt]:
    """Keys leave out the arm and the step, so that all of a seed's checkpoints share their luck."""
    attempts = []
    for benchmark, prompts in benchmarks.items():
        for prompt in prompts:
            for sample in range(samples):
                key = derive_key("evaluation", seed, benchmark, prompt.id, sample)
                request = Request(key, prompt.tokens, max_tokens)
                attempts.append(Attempt(benchmark, prompt.id, sample, request))
    return attempts


def sample_responses(
    engine: Engine,
    decode: Callable[[list[list[int]]], list[str]],
    attempts: Sequence[Attempt],
    step: int,
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `responses.parquet` for the engine's present weights, a part at a time."""
    for start in range(0, len(attempts), REQUESTS_PER_CALL):
        part = attempts[start : start + REQUESTS_PER_CALL]
        responses = engine.extend([attempt.request for attempt in part])
        yield pl.DataFrame(
            {
                "step": [step] * len(part),
                "benchmark": [attempt.benchmark for attempt in part],
                "id": [attempt.problem_id for attempt in part],
                "sample": [attempt.sample for attempt in part],
                "response": decode([response.tokens for response in responses]),
                "tokens": [len(response.tokens) for response in responses],
                "truncated": [response.ending != Ending.EOS for response in responses],
            }
        )
