"""Trains one arm with one seed, to the study's budget."""

import logging
from contextlib import closing
from dataclasses import asdict
from typing import Any

import polars as pl
from tqdm import tqdm

from pair.config.schema import Grading, Training
from pair.methods.base import Context
from pair.methods.registry import method_class
from pair.models.embedding import with_features
from pair.sampling.ledger import Ledger
from pair.steps.rig import load_rig
from pair.storage.documents import write_document
from pair.storage.tables import write_table
from pair.storage.trees import read_tree
from pair.tasks.grading import make_grader
from pair.tasks.store import load_prompts
from pair.training.learner import Learner
from pair.training.loop import train
from pair.training.milestones import Milestones
from pair.training.records import health_warnings, rollout_rows
from pair.workflow.job import Job

log = logging.getLogger(__name__)


def run(job: Job) -> None:
    seed, training = job.settings["seed"], job.section("training", Training)
    prompts, rig = load_prompts(job.inputs["data"]), load_rig(job)
    if "embed" in job.inputs:
        prompts = with_features(prompts, read_tree(job.inputs["embed"] / "features.safetensors"))
    pretrained: dict[str, Any] = {"heads": None, "ledger": asdict(Ledger())}
    if "heads" in job.inputs:
        pretrained = read_tree(job.inputs["heads"] / "heads.safetensors")
    kind = method_class(job.settings["method"])
    context = Context(seed, rig.generation.max_tokens, prompts, pretrained["heads"])
    method = kind(job.section("method_settings", kind.Settings), context)
    milestones = Milestones(job.settings["fractions"], job.settings["matched_steps"])

    steps, rollouts = [], []
    label = f"{job.settings['method']} seed {seed}"
    bar = tqdm(total=training.budget_tokens, desc=label, unit="token", mininterval=2)
    with closing(make_grader(job.section("grading", Grading))) as grader, bar:
        sampler = rig.sampler(prompts, grader, training.budget_tokens, seed)
        sampler.ledger = Ledger(**pretrained["ledger"])
        for row in train(method, sampler, rig.engine, Learner(rig.policy, training)):
            steps.append(row)
            rollouts.append(pl.DataFrame(rollout_rows(sampler), infer_schema_length=None))
            if path := milestones.reach(sampler):
                rig.save(job.folder / path)
            log.info("step %(step)d: %(generated_tokens)d tokens, reward %(reward)s", row)
            bar.set_postfix(reward=row["reward"], refresh=False)
            bar.update(min(row["generated_tokens"], training.budget_tokens) - bar.n)

    warnings = health_warnings(steps)
    for warning in warnings:
        log.warning("%s: %s", label, warning)
    write_table(job.folder / "steps.parquet", pl.DataFrame(steps, infer_schema_length=None))
    write_table(job.folder / "rollouts.parquet", pl.concat(rollouts, how="diagonal_relaxed"))
    write_document(
        job.folder / "checkpoints.json",
        {
            "pretraining": pretrained["ledger"],
            "warnings": warnings,
            "checkpoints": milestones.reached,
        },
    )
