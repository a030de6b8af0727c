"""Tries a training run on its real ranks, before the study's jobs queue only to fail."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pair.core.digests import digest
from pair.core.problems import Prompt
from pair.core.sections import build_section
from pair.core.settings import Grading, Training
from pair.core.storage.documents import write_document
from pair.core.storage.migrations.jobs import runnable
from pair.methods.base import Context, Method
from pair.methods.registry import method_class
from pair.study.config.schema import Study
from pair.study.jobs.job import MEMORY_GB, Job
from pair.study.kinds._actor import ActorJob
from pair.study.kinds.train import ArmTraining, TrainJob
from pair.study.planning.graph import JobGraph

if TYPE_CHECKING:
    from pair.backends.training.preflight import Preflight
    from pair.study.jobs.node import Stages

log = logging.getLogger(__name__)

STAND_IN_FEATURES = 8


@dataclass(frozen=True)
class TriedArm:
    method: str
    training: ArmTraining
    method_settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class PreflightJob(ActorJob):
    is_sharded = True

    grading: Grading
    training: Training
    arms: dict[str, TriedArm]

    def hours(self, study: Study) -> float:
        return 0.5

    def memory_gb(self, study: Study) -> float:
        # It is a valid test only with the same memory as training.
        return study.cluster.memory_gb.get("train", MEMORY_GB)

    def run(self) -> None:
        from pair.backends.training.preflight import Preflight
        from pair.study.jobs.node import Stages, check_node, summary
        from pair.tasks.grading import make_grader

        arms, stages, scratch = self.arms, Stages(), self.folder / ".scratch"
        with stages.stage("checking the node"):
            check_node(self, self.generation.engine == "vllm")
        with stages.stage("starting the model"):
            # A KL penalty in any arm puts a reference model beside the policy.
            weight = max((arm.training.kl_weight for arm in arms.values()), default=0.0)
            prompts = self.load_pool()
            actor = self.load_actor(prompts, 0, replace(self.training, kl_weight=weight))
        try:
            with closing(make_grader(self.grading, lambda: (0, 0.0))) as grader:
                preflight = Preflight(actor, prompts, grader, scratch)
                with stages.stage("generating, pausing and grading"):
                    preflight.generate()
                if arms:
                    _train(preflight, arms, stages)
            ranks = actor.ranks.gather(stages.peaks())
        finally:
            if actor.ranks.leads:
                shutil.rmtree(scratch, ignore_errors=True)
        if actor.ranks.leads:
            said = summary(ranks, self.resources.get("mem_mb"))
            write_document(
                self.folder / "preflight.json", {"ranks": ranks, "seconds": stages.seconds}
            )
            (self.folder / "summary.txt").write_text(said + "\n", encoding="utf-8")
            log.info("%s", said)


def preflight_of(graph: JobGraph) -> PreflightJob:
    """It has no place in the graph, since it is new whenever the due work changes."""
    study = graph.study
    jobs: Mapping[Path, Job] = {folder: each.job for folder, each in graph.planned.items()}
    runs = [job for job in jobs.values() if isinstance(job, TrainJob)]
    due = [job for job in runs if graph.planned[job.folder].due and not job.reused_from]
    arms: dict[str, TriedArm] = {}
    for run in due:
        tried = TriedArm(run.method, run.training, runnable(run.method, run.method_settings))
        # The first point of a grid stands for the others.
        arms.setdefault(run.labels.arm.partition("+")[0], tried)
    sets = {f"data:{each.name}": each for each in jobs if jobs[each].kind == "data"}
    job = graph.filled(
        PreflightJob(
            title="of a training run",
            inputs={name: (due or runs)[0].inputs[name] for name in ("model", "data")} | sets,
            generation=study.generation,
            environment=study.environment or None,
            grading=study.grading,
            training=study.training,
            arms=arms,
        )
    )
    work = [each.name for each in jobs if graph.planned[each].due and not jobs[each].prepares]
    inputs = [folder.name for folder in job.inputs.values()]
    name = digest([job.stored_settings, job.resources, work, inputs])
    return replace(job, folder=graph.cache.disk.own.root / "versions" / job.kind / name)


def _train(preflight: "Preflight", arms: dict[str, TriedArm], stages: "Stages") -> None:
    from pair.backends.training.preflight import LEARNING_RATE

    with stages.stage("updating on the longest responses"):
        preflight.update_on_longest()
    with stages.stage("loading new weights into the engine"):
        preflight.load_new_weights()
    for name, arm in arms.items():
        with stages.stage(f"trying the arm {name}"):
            # A search may not have chosen the rate yet.
            training = replace(arm.training, learning_rate=LEARNING_RATE)
            preflight.step(_method(arm, preflight), training)
    with stages.stage("saving and restoring a checkpoint"):
        preflight.checkpoint()


def _method(arm: TriedArm, preflight: "Preflight") -> Method:
    """Build the arm's method with a small batch, untrained heads and random embeddings."""
    from pair.backends.models.embedding import with_features
    from pair.backends.training.preflight import PROMPTS
    from pair.methods.pair.heads import Heads

    kind, generation = method_class(arm.method), preflight.actor.generation
    settings = build_section(kind.Settings, arm.method_settings, "method_settings")
    prompts: Sequence[Prompt] = preflight.prompts
    if kind.embedder(settings) and not all(each.problem.features for each in prompts):
        feature_PF = np.random.default_rng(0).normal(size=(len(prompts), STAND_IN_FEATURES))
        prompts = with_features(prompts, feature_PF)
    heads = None
    if kind.head_prefix(settings, generation) is not None:
        # A turn's state has the prompt's appended.
        states = 2 if preflight.actor.environment and kind.head_turns(settings) else 1
        heads = Heads(states * preflight.state_width, seed=0).state_dict()
    context = Context(0, generation.max_tokens, prompts, heads)
    try:
        return kind(replace(settings, prompts=min(settings.prompts, PROMPTS)), context)
    except ValueError:
        # Its other settings need the whole batch.
        return kind(settings, context)
