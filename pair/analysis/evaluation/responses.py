"""Finds a job's benchmarks and a run's checkpoints, and samples a model's responses."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from pair.core.engine import Continuation, Ending, Engine, Request, TokenSequence
from pair.core.keys import derive_key
from pair.core.metered import Decode, read_responses
from pair.core.problems import Episode, Prompt, Response
from pair.core.storage.documents import read_document
from pair.core.transcripts import token_ids, written
from pair.tasks.store import load_prompts

PREFIX = "benchmark:"


def benchmark_folders(inputs: Mapping[str, Path]) -> dict[str, Path]:
    return {
        name.removeprefix(PREFIX): folder
        for name, folder in inputs.items()
        if name.startswith(PREFIX)
    }


def load_benchmarks(inputs: Mapping[str, Path]) -> dict[str, list[Prompt]]:
    return {name: load_prompts(folder) for name, folder in benchmark_folders(inputs).items()}


def count_too_long(folder: Path) -> int:
    """The problems that a score leaves out, since their prompts do not fit."""
    return read_document(folder / "summary.json")["too_long"]


@dataclass(frozen=True)
class EvaluatedCheckpoint:
    step: int
    model: Path
    fractions: tuple[float, ...]
    """The shares of the budget that it stands for."""
    matched: bool
    """Whether it is at the study's `matched_steps`."""
    generated_tokens: int
    """This, `flops` and `seconds` all include head pretraining."""
    flops: float
    seconds: float


@dataclass(frozen=True)
class RunRecord:
    checkpoints: list[EvaluatedCheckpoint]
    pretraining_tokens: int
    pretraining_seconds: float
    warnings: list[str]
    flops_from: Literal["attention", "requests", "partly_attention", "engine", "both"]
    """How FLOPs were counted. docs/formats.md explains each value."""
    other_load: float | None
    """The share of the machine that other processes used. None if it was not measured."""


def read_run_record(folder: Path) -> RunRecord:
    stored = read_document(folder / "checkpoints.json")
    checkpoints = [
        EvaluatedCheckpoint(
            step=entry["step"],
            model=folder / entry["path"],
            fractions=tuple(entry["fractions"]),
            matched=entry["matched"],
            generated_tokens=entry["ledger"]["generated_tokens"],
            flops=entry["ledger"]["flops"],
            seconds=entry["ledger"]["seconds"],
        )
        for entry in stored["checkpoints"]
    ]
    flops_from, ledger = stored["flops_from"], stored["checkpoints"][-1]["ledger"]
    is_measured = flops_from not in ("engine", "both") and ledger["seconds"]
    return RunRecord(
        checkpoints,
        stored["pretraining"]["generated_tokens"],
        stored["pretraining"]["seconds"],
        stored["warnings"],
        flops_from,
        max(0, ledger["contended_seconds"] / ledger["seconds"]) if is_measured else None,
    )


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
                request = Request(
                    key, prompt.tokens, max_tokens, wants_logprobs=False, problem=prompt.problem
                )
                attempts.append(Attempt(benchmark, prompt.id, sample, request))
    return attempts


def respond(
    engine: Engine, decode: Decode, requests: Sequence[Request]
) -> tuple[list[Continuation], Sequence[Response]]:
    """Whole responses, and what a grader reads of each."""
    responses = engine.extend(requests)
    exchanges = [
        TokenSequence(response.prompt or request.prompt, response.tokens)
        for request, response in zip(requests, responses, strict=True)
    ]
    episodes = [each.episode for each in responses]
    if any(episodes):
        # Until then, each rollout holds an instance of the environment.
        engine.release()
    return responses, read_responses(decode, exchanges, episodes)


def sample_responses(
    engine: Engine,
    decode: Decode,
    attempts: Sequence[Attempt],
    step: int,
) -> pl.DataFrame:
    """Rows of `responses.parquet` for the engine's present weights."""
    responses, texts = respond(engine, decode, [attempt.request for attempt in attempts])
    table = pl.DataFrame(
        {
            "step": [step] * len(attempts),
            "benchmark": [attempt.benchmark for attempt in attempts],
            "id": [attempt.problem_id for attempt in attempts],
            "sample": [attempt.sample for attempt in attempts],
            "response": [str(text) for text in texts],
            "tokens": [len(written(response.tokens)) for response in responses],
            "truncated": [response.ending != Ending.EOS for response in responses],
            "after_thought": pl.Series(
                [None if text.after_thought == text else text.after_thought for text in texts],
                dtype=pl.String,
            ),
            "token_ids": pl.Series(
                [token_ids(each.tokens) for each in responses], dtype=pl.List(pl.Int32)
            ),
        }
    )
    if not (episodes := [each.episode for each in responses if each.episode]):
        return table
    return table.with_columns(
        tool_calls=pl.Series([each.tool_calls for each in responses]),
        observation_tokens=pl.Series([len(each.tokens) for each in responses]) - table["tokens"],
        episode=pl.Series([json.dumps(asdict(each)) for each in episodes]),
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
            Episode(**json.loads(row["episode"])) if "episode" in row else None,
        )
        for row in table.iter_rows(named=True)
    ]
