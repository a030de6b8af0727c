"""Samples benchmark responses from each checkpoint of a run, or from the untrained model."""

from dataclasses import replace
from functools import partial

import polars as pl
from tqdm import tqdm

from pair.config.schema import Compute, Evaluation, Generation
from pair.engines.factory import make_engine
from pair.evaluation.benchmarks import load_benchmarks
from pair.evaluation.checkpoints import read_run_record
from pair.evaluation.responses import plan_attempts, sample_responses
from pair.models.loading import decode, load_model, load_tokenizer
from pair.storage.tables import write_table
from pair.workflow.job import Job


def run(job: Job) -> None:
    evaluation = job.section("evaluation", Evaluation)
    generation = replace(job.section("generation", Generation), temperature=evaluation.temperature)
    compute = job.section("compute", Compute)
    untrained = job.inputs["model"] / "model"
    model_at_step = {0: untrained}
    if "train" in job.inputs:
        checkpoints = read_run_record(job.inputs["train"]).checkpoints
        model_at_step = {checkpoint.step: checkpoint.model for checkpoint in checkpoints}

    attempts = plan_attempts(
        load_benchmarks(job.inputs),
        seed=job.settings["seed"],
        samples=evaluation.samples,
        max_tokens=generation.max_tokens,
    )
    engine = make_engine(untrained, generation, compute, 1024)
    to_text = partial(decode, load_tokenizer(untrained))
    parts = []
    with tqdm(total=len(model_at_step) * len(attempts), desc="evaluate", unit=" responses") as bar:
        for step, model in model_at_step.items():
            if model != untrained:
                engine.load_weights(load_model(model, generation, compute).state_dict())
            for part in sample_responses(engine, to_text, attempts, step):
                parts.append(part)
                bar.update(part.height)
    write_table(job.folder / "responses.parquet", pl.concat(parts))
