"""Samples benchmark responses from each checkpoint of a run, or from the untrained model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
from tqdm import tqdm

from pair.analysis.evaluation.responses import (
    load_benchmarks,
    plan_attempts,
    read_run_record,
    sample_responses,
)
from pair.backends.engines.factory import make_engine
from pair.backends.engines.truncation import Truncation
from pair.backends.models.loading import load_model, load_tokenizer
from pair.backends.models.responses import ResponseReader
from pair.core.settings import Compute, Generation
from pair.core.storage.tables import read_table, write_table
from pair.study.config.schema import Evaluation
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import Job

# Enough to fill the engine's batches, and few enough to lose little when a job is killed.
RESPONSES_PER_PART = 1024


def run(job: Job) -> None:
    evaluation = job.section("evaluation", Evaluation)
    generation = job.section("generation", Generation)
    generation.max_tokens = evaluation.max_tokens or generation.max_tokens
    generation.temperature = evaluation.temperature or 1.0
    truncation = Truncation(evaluation.top_k if evaluation.temperature else 1, evaluation.top_p)
    compute = job.section("compute", Compute)
    untrained = job.inputs["model"] / "model"
    model_at_step = {0: untrained}
    if "train" in job.inputs:
        checkpoints = read_run_record(job.inputs["train"]).checkpoints
        model_at_step = {checkpoint.step: checkpoint.model for checkpoint in checkpoints}

    benchmarks = load_benchmarks(job.inputs)
    attempts = plan_attempts(
        benchmarks,
        seed=job.settings["seed"],
        samples=lambda name: evaluation.samples_of(name, len(benchmarks[name])),
        max_tokens=generation.max_tokens,
    )
    longest = max(len(attempt.request.prompt) for attempt in attempts)
    engine = make_engine(untrained, generation, compute, longest, truncation=truncation)
    to_text, loaded = ResponseReader(load_tokenizer(untrained)), untrained
    bar = tqdm(total=len(model_at_step) * len(attempts), desc="evaluate", unit=" responses")

    def sample(step: int, start: int, path: Path) -> None:
        nonlocal loaded
        if model_at_step[step] != loaded:
            loaded = model_at_step[step]
            # Read on the CPU, since the engine may fill the GPU.
            model = load_model(loaded, generation, replace(compute, device="cpu"))
            engine.load_weights(model.state_dict())
        part = attempts[start : start + RESPONSES_PER_PART]
        write_table(path, sample_responses(engine, to_text, part, step))
        bar.update(len(part))

    makers: dict[str, Callable[[Path], None]] = {
        f"step-{step}-responses-{start}+{RESPONSES_PER_PART}": partial(sample, step, start)
        for step in model_at_step
        for start in range(0, len(attempts), RESPONSES_PER_PART)
    }
    with bar:
        parts = make_parts(job.folder / "resume", makers)
    responses = pl.concat(map(read_table, parts))
    write_table(job.folder / "responses.parquet", responses)
