"""Trains one arm with one seed, to the study's budget."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from typing import Any

import polars as pl
from tqdm import tqdm

from pair.backends.parallel.collective import FailureAsGrades
from pair.backends.training.checkpoints import Milestones
from pair.backends.training.health import Alarms, health_warnings
from pair.backends.training.records import LiveFiles, StepRow
from pair.backends.training.run import Run
from pair.core.metered import Ledger
from pair.core.retries import GradingError
from pair.core.settings import Grading
from pair.core.storage.documents import read_document, write_document
from pair.core.storage.tables import write_table
from pair.core.storage.trees import read_tree
from pair.methods.base import Context
from pair.methods.registry import method_class
from pair.study.jobs import lease
from pair.study.jobs.deadline import OutOfTime, Pace
from pair.study.jobs.job import Job
from pair.study.steps.actor import load_actor, load_pool
from pair.study.tracking.live import live_metrics
from pair.tasks.grading import make_grader

log = logging.getLogger(__name__)


def run(job: Job) -> None:
    seed, prompts = job.settings["seed"], load_pool(job)
    if "tune" in job.inputs:
        chosen = read_document(job.inputs["tune"] / "search.json")["learning_rate"]
        job.settings["training"]["learning_rate"] = chosen
    pretrained: dict[str, Any] = {"heads": None, "ledger": asdict(Ledger())}
    if "heads" in job.inputs:
        pretrained = read_tree(job.inputs["heads"] / "heads.safetensors")
    actor, kind = load_actor(job, prompts), method_class(job.settings["method"])
    context = Context(seed, actor.generation.max_tokens, prompts, pretrained["heads"])
    method = kind(job.section("method_settings", kind.Settings), context)
    milestones = Milestones(job.settings["fractions"], job.settings["matched_steps"])
    label = f"{job.settings['method']} seed {seed}"

    def progress() -> tuple[int, float]:
        return sampler.step - 1, sampler.progress

    grading = job.section("grading", Grading)
    with closing(FailureAsGrades(make_grader(grading, progress))) as grader:
        sampler = actor.sampler(prompts, grader, actor.training.budget_tokens, seed)
        if "heads" in job.inputs:
            sampler.load_ledger(pretrained)
        training = Run(job.folder, actor, method, sampler, milestones)
        if training.resume():
            log.info("resumed from step %d", sampler.step)
        alarms = Alarms()
        watch = _watcher(training, alarms, label)
        with live_metrics(job, actor.ranks.leads, training.steps) as track:
            try:
                _finish(training, label, watch, track)
            except GradingError as error:
                # Saving takes every rank.
                can_save = error.is_on_every_rank or actor.ranks.size == 1
                if can_save and len(training.steps) > training.saved_step:
                    lease.confirm()
                    training.save()
                raise
    if actor.ranks.leads:
        _write_records(training, pretrained["ledger"], alarms, label)


def _watcher(training: Run, alarms: Alarms, label: str) -> Callable[[StepRow], None]:
    """Gives the function that warns of each new step's alarms, and adds it to the live files."""
    if not training.actor.ranks.leads:
        return lambda row: None
    earlier = [row | {"warnings": alarms.see(row)} for row in training.steps]
    files = LiveFiles(training.folder, training.actor.compute.response_megabytes, earlier)

    def watch(row: StepRow) -> None:
        warnings = alarms.see(row)
        for warning in warnings:
            with tqdm.external_write_mode():
                log.warning("%s: %s", label, warning)
        # A job that has been replaced must not add to files that its successor has hashed.
        lease.confirm()
        files.add(row | {"warnings": warnings}, training.sampler)

    return watch


def _finish(training: Run, label: str, *listeners: Callable[[StepRow], None]) -> None:
    actor, sampler = training.actor, training.sampler
    budget = sampler.budget_steps or sampler.budget_tokens
    unit, spent = ("step", "step") if sampler.budget_steps else ("token", "generated_tokens")
    pace, saved = Pace(), time.monotonic()
    hidden = not actor.ranks.leads
    with tqdm(total=budget, desc=label, unit=unit, mininterval=2, disable=hidden) as bar:
        for row in training:
            log.info("step %(step)d: %(generated_tokens)d tokens, reward %(reward)s", row)
            for listener in listeners:
                listener(row)
            bar.set_postfix(reward=row["reward"], refresh=False)
            bar.update(min(row[spent], budget) - bar.n)

            due = time.monotonic() - saved > 60 * actor.compute.checkpoint_minutes
            # Clocks differ between ranks, so the first decides for all.
            due, stop = actor.ranks.gather((due, pace.out_of_time()))[0]
            if (due or stop) and row[spent] < budget:
                lease.confirm()
                training.save()
                saved = time.monotonic()
                if stop:
                    raise OutOfTime


def _write_records(training: Run, pretraining: dict[str, Any], alarms: Alarms, label: str) -> None:
    warnings, folder = health_warnings(training.steps, training.method), training.folder
    for warning in warnings:
        log.warning("%s: %s", label, warning)
    warnings = [*alarms.raised.values(), *warnings]
    rollouts = [pl.DataFrame(columns, strict=False) for columns in training.rollouts]
    write_table(folder / "steps.parquet", pl.DataFrame(training.steps, infer_schema_length=None))
    write_table(folder / "rollouts.parquet", pl.concat(rollouts, how="diagonal_relaxed"))
    flops_from = training.sampler.flops_from
    record = {"pretraining": pretraining, "warnings": warnings, "flops_from": flops_from}
    write_document(
        folder / "checkpoints.json", record | {"checkpoints": training.milestones.reached}
    )
