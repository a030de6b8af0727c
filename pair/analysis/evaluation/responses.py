"""Samples a model's responses to benchmark problems."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from pair.core.engine import Ending, Engine, Request
from pair.core.keys import derive_key
from pair.core.metered import Decode
from pair.core.problems import Prompt, Response


@dataclass(frozen=True)
class Attempt:
    benchmark: str
    problem_id: str
    sample: int
    request: Request


def plan_attempts(
    benchmarks: Mapping[str, Sequence[Prompt]],
    *,
    seed: int,
    samples: Callable[[str], int],
    max_tokens: int,
) -> list[Attempt]:
    """Keys leave out the arm and the step, so a seed's checkpoints get common random numbers."""
    attempts = []
    for benchmark, prompts in benchmarks.items():
        for prompt in prompts:
            for sample in range(samples(benchmark)):
                key = derive_key("evaluation", seed, benchmark, prompt.id, sample)
                request = Request(key, prompt.tokens, max_tokens, wants_logprobs=False)
                attempts.append(Attempt(benchmark, prompt.id, sample, request))
    return attempts


def sample_responses(
    engine: Engine,
    decode: Decode,
    attempts: Sequence[Attempt],
    step: int,
) -> pl.DataFrame:
    """Rows of `responses.parquet` for the engine's present weights."""
    responses = engine.extend([attempt.request for attempt in attempts])
    texts = decode([each.tokens for each in responses], [each.request.prompt for each in attempts])
    return pl.DataFrame(
        {
            "step": [step] * len(attempts),
            "benchmark": [attempt.benchmark for attempt in attempts],
            "id": [attempt.problem_id for attempt in attempts],
            "sample": [attempt.sample for attempt in attempts],
            "response": [str(text) for text in texts],
            "tokens": [len(response.tokens) for response in responses],
            "truncated": [response.ending != Ending.EOS for response in responses],
            "after_thought": pl.Series(
                [None if text.after_thought == text else text.after_thought for text in texts],
                dtype=pl.String,
            ),
            "token_ids": pl.Series([each.tokens for each in responses], dtype=pl.List(pl.Int32)),
        }
    )


def stored_responses(table: pl.DataFrame) -> list[Response]:
    """The responses in rows of `responses.parquet`. Some may have only their text."""
    return [
        Response(row["response"])
        if row["token_ids"] is None
        else Response.of(
            row["response"],
            tuple(row["token_ids"]),
            row["response"] if row["after_thought"] is None else row["after_thought"],
        )
        for row in table.iter_rows(named=True)
    ]
