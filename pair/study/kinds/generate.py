"""Samples benchmark responses from each checkpoint of a run, or from the untrained model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pair.study.config.schema import Evaluation
from pair.study.jobs.deadline import make_parts
from pair.study.jobs.job import without
from pair.study.kinds._sampling import SamplingJob
from pair.study.kinds.model import starting_model
from pair.study.planning.graph import JobGraph, once

# Enough to fill the engine's batches, and few enough to lose little when a job is killed.
RESPONSES_PER_PART = 1024
# Each of these has an instance of the environment to itself.
EPISODES_PER_PART = 256


@dataclass(frozen=True, kw_only=True)
class GenerateJob(SamplingJob):
    saves_work = True

    seed: int
    evaluation: Evaluation

    def deciding_settings(self) -> dict[str, Any]:
        settings = super().deciding_settings()
        # Training chooses the checkpoints, and this job takes whichever it finds.
        unread = ("fractions", "matched_steps", "grading")
        return settings | {"evaluation": without(settings["evaluation"], *unread)}

    def run(self) -> None:
        import polars as pl

        from pair.analysis.evaluation.responses import (
            load_benchmarks,
            plan_attempts,
            read_run_record,
            sample_responses,
        )
        from pair.backends.engines.factory import make_engine
        from pair.backends.engines.truncation import Truncation
        from pair.backends.engines.turns import with_tools
        from pair.backends.models.loading import load_model, load_tokenizer
        from pair.backends.models.responses import ResponseReader
        from pair.core.storage.tables import read_table, write_table

        evaluation, compute, untrained = self.evaluation, self.compute, self.starting_model
        generation = replace(
            self.generation,
            max_tokens=evaluation.max_tokens or self.generation.max_tokens,
            temperature=evaluation.temperature or 1.0,
        )
        truncation = Truncation(evaluation.top_k if evaluation.temperature else 1, evaluation.top_p)
        model_at_step = {0: untrained}
        if "train" in self.inputs:
            checkpoints = read_run_record(self.inputs["train"]).checkpoints
            model_at_step = {checkpoint.step: checkpoint.model for checkpoint in checkpoints}

        benchmarks = load_benchmarks(self.inputs)
        attempts = plan_attempts(
            benchmarks,
            seed=self.seed,
            samples=lambda name: evaluation.samples_of(name, len(benchmarks[name])),
            max_tokens=generation.max_tokens,
        )
        longest = self.prompt_room(each for prompts in benchmarks.values() for each in prompts)
        engine = make_engine(untrained, generation, compute, longest, truncation=truncation)
        engine = with_tools(engine, self.load_environment(), generation.max_tokens)
        has_instances = self.environment and self.environment.factory
        size = EPISODES_PER_PART if has_instances else RESPONSES_PER_PART
        to_text, loaded = ResponseReader(load_tokenizer(untrained)), untrained
        bar = tqdm(total=len(model_at_step) * len(attempts), desc="evaluate", unit=" responses")

        def sample(step: int, start: int, path: Path) -> None:
            nonlocal loaded
            if model_at_step[step] != loaded:
                loaded = model_at_step[step]
                # Read on the CPU, since the engine may fill the GPU.
                model = load_model(loaded, generation, replace(compute, device="cpu"))
                engine.load_weights(model.state_dict())
            part = attempts[start : start + size]
            write_table(path, sample_responses(engine, to_text, part, step))
            bar.update(len(part))

        makers: dict[str, Callable[[Path], None]] = {
            f"step-{step}-responses-{start}+{size}": partial(sample, step, start)
            for step in model_at_step
            for start in range(0, len(attempts), size)
        }
        with bar:
            parts = make_parts(self.folder / "resume", makers)
        responses = pl.concat(map(read_table, parts))
        write_table(self.folder / "responses.parquet", responses)


def plan_generate(
    graph: JobGraph, title: str, run: Path | None, seed: int, benchmarks: dict[str, Path]
) -> Path:
    """With no `run`, it samples from the untrained model."""
    job = GenerateJob(
        title=title,
        inputs={"model": starting_model(graph), **benchmarks} | ({"train": run} if run else {}),
        seed=seed,
        evaluation=_sampling_of(graph, *benchmarks),
        generation=graph.study.generation,
        environment=graph.study.environment or None,
    )
    return graph.add(job)


@once
def _sampling_of(graph: JobGraph, *benchmarks: str) -> Evaluation:
    """With only these benchmarks' sample counts. Otherwise a change to another's would rerun the
    learning-rate search, and so the training."""
    evaluation = graph.study.evaluation
    counts = evaluation.samples_by_benchmark.items()
    return replace(
        evaluation,
        responses=None if evaluation.samples else evaluation.responses,
        samples_by_benchmark={name: n for name, n in counts if f"benchmark:{name}" in benchmarks},
        grading={},
    )
