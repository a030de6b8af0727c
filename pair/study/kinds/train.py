"""Trains one arm with one seed, to the end of one stage of the study's budget.

A later stage carries on from the state that the one before has left. A fresh study runs the same
chain of jobs, so it ends with the same weights as one that was extended.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tqdm import tqdm

from pair.core.metered import Ledger
from pair.core.retries import GradingError
from pair.core.sections import Positive, build_section
from pair.core.settings import Grading, Training
from pair.core.storage.documents import read_document, write_document
from pair.core.storage.lines import read_lines
from pair.core.storage.migrations.jobs import runnable
from pair.core.storage.trees import read_tree
from pair.errors import DamagedFile
from pair.methods.base import Context
from pair.methods.registry import METHODS, method_class
from pair.study.config.arms import Arm
from pair.study.jobs import lease
from pair.study.jobs.deadline import OutOfTime, Pace
from pair.study.jobs.handover import is_silenced
from pair.study.jobs.job import KEPT_STATE, without
from pair.study.kinds._actor import ActorJob
from pair.study.kinds._sampling import nominal_tokens
from pair.study.kinds.data import training_inputs
from pair.study.kinds.embed import plan_embed
from pair.study.kinds.heads import plan_heads
from pair.study.planning.cache import Option, PlannedJob
from pair.study.planning.earlier_defaults import PER_JOB, Defaults, method_defaults, method_keys
from pair.study.planning.graph import JobGraph
from pair.tasks.loading.locations import is_chains

if TYPE_CHECKING:
    from pair.backends.training.health import Alarms
    from pair.backends.training.records import StepRow
    from pair.backends.training.run import Run

log = logging.getLogger(__name__)


@dataclass
class ArmTraining(Training):
    learning_rate: Positive | None = None  # type: ignore[assignment]
    """None until the search has chosen it."""


@dataclass(frozen=True)
class Labels:
    """For people and W&B. Arms with equal settings share a job, and the first names it."""

    study: str
    arm: str
    trial: bool
    """Whether the run is one of the learning-rate search."""
    stage: int = 1


@dataclass(frozen=True, kw_only=True)
class TrainJob(ActorJob):
    saves_work = is_sharded = has_weights = True

    seed: int
    method: str
    method_settings: dict[str, Any]
    """As plain data, since reading a job must not run the file of a user's method."""
    training: ArmTraining
    grading: Grading
    fractions: list[float]
    """The shares of the budget at which it keeps a snapshot."""
    matched_steps: int | None
    labels: Labels
    keeps_state: bool = False
    """Whether it leaves the optimiser's state, from which a later stage can carry on."""

    def deciding_settings(self) -> dict[str, Any]:
        settings = without(super().deciding_settings(), "labels", "keeps_state")
        if self.method in METHODS:
            # As in any section, a setting that was added after the run takes its default.
            settings["method_settings"] = method_defaults(self.method) | self.method_settings
        if "tune" in self.inputs:
            settings["training"] = settings["training"] | {"learning_rate": None}
        return settings

    def user_facing_key(self, key: str) -> str:
        return super().user_facing_key(key.replace("method_settings.", "the arm's "))

    def resolved(self) -> Self:
        if "tune" not in self.inputs:
            return self
        chosen = read_document(self.inputs["tune"] / "search.json")["learning_rate"]
        return replace(self, training=replace(self.training, learning_rate=chosen))

    def progress(self) -> str:
        with suppress(DamagedFile, IndexError):
            row = list(read_lines(self.folder / "steps.jsonl"))[-1]
            step, tokens = row["step"], row["generated_tokens"]
            if last := self.training.budget_steps:
                return f"at step {step} of {last} ({step / last:.0%}), {tokens:,} tokens"
            budget = self.training.budget_tokens
            return (
                f"at step {step}, {tokens:,} of {budget:,} tokens ({min(1, tokens / budget):.0%})"
            )
        return super().progress()

    def run(self) -> None:
        from pair.backends.parallel.collective import FailureAsGrades
        from pair.backends.training.checkpoints import Milestones
        from pair.backends.training.health import Alarms
        from pair.backends.training.run import Run
        from pair.study.tracking.live import live_metrics
        from pair.tasks.grading import make_grader

        seed, prompts = self.seed, self.load_pool()
        pretrained: dict[str, Any] = {"heads": None, "ledger": asdict(Ledger())}
        if "heads" in self.inputs:
            pretrained = read_tree(self.inputs["heads"] / "heads.safetensors")
        actor, kind = self.load_actor(prompts, seed, self.training), method_class(self.method)
        is_dense = bool(self.training.kl_weight or self.training.loss_function)
        context = Context(seed, actor.generation.max_tokens, prompts, pretrained["heads"], is_dense)
        settings = runnable(self.method, self.method_settings)
        method = kind(build_section(kind.Settings, settings, "method_settings"), context)
        milestones = Milestones(self.fractions, self.matched_steps)
        label = self.title

        def progress() -> tuple[int, float]:
            return sampler.step - 1, sampler.progress

        with closing(FailureAsGrades(make_grader(self.grading, progress))) as grader:
            budget, concurrency = actor.training.budget_tokens, self.grading.concurrency
            sampler = actor.sampler(prompts, grader, budget, seed, concurrency)
            if "heads" in self.inputs:
                sampler.load_ledger(pretrained)
            training = Run(self.folder, actor, method, sampler, milestones)
            if training.resume():
                log.info("resumed from step %d", sampler.step)
            elif "train" in self.inputs:
                training.extend(self.inputs["train"] / KEPT_STATE)
            alarms = Alarms(
                has_tools=bool(self.environment) and any(each.problem.tools for each in prompts)
            )
            watch = _watcher(training, alarms, label)
            with live_metrics(self, actor.ranks.leads, training.steps) as track:
                try:
                    _finish(training, label, watch, track)
                except GradingError as error:
                    # Saving takes every rank.
                    can_save = error.is_on_every_rank or actor.ranks.size == 1
                    if can_save and len(training.steps) > training.saved_step:
                        lease.confirm()
                        training.save()
                    raise
        if self.keeps_state:
            lease.confirm()
            training.save(KEPT_STATE)
        if actor.ranks.leads:
            _write_records(training, pretrained["ledger"], alarms, label)


def plan_train(
    graph: JobGraph, arm: Arm, seed: int, search: Path | None = None, trial: str | None = None
) -> list[Path]:
    """A job for each stage. `search` chooses the rate. `trial` is the title of one of its runs,
    which has the search's share of the first stage and keeps only its last checkpoint."""
    study, inputs = graph.study, training_inputs(graph) | ({"tune": search} if search else {})
    common = _shortened(study.training, study.search.budget_share) if trial else study.training
    head_tokens = int(study.heads.budget_share * nominal_tokens(common, study))
    if arm.head_prefix is not None and head_tokens:
        inputs["heads"] = plan_heads(graph, arm.head_prefix, head_tokens, seed, arm.head_turns)
    if arm.embedder and not is_chains(study.data.train):
        inputs["embed"] = plan_embed(graph, arm.embedder, inputs["data"])
    own = {"prompts": arm.settings.prompts, "group_size": arm.settings.group_size}
    own |= {"learning_rate": arm.learning_rate}
    job = TrainJob(
        title=trial or f"{arm.name}, seed {seed}",
        inputs=inputs,
        seed=seed,
        method=arm.method,
        method_settings=asdict(arm.settings),
        training=ArmTraining(**vars(common) | arm.training | own),
        generation=study.generation,
        environment=study.environment or None,
        grading=study.grading,
        fractions=[1.0] if trial else sorted({*study.evaluation.fractions, 1.0}),
        matched_steps=None if trial else study.evaluation.matched_steps,
        labels=Labels(study.study, arm.name, bool(trial)),
    )
    stages, folders = () if trial else study.stages, list[Path]()
    may_go_on = not trial and job.training.lr_decay == "none"
    for stage in range(len(stages) or 1):
        each = later_stage(job, folders[-1], stages[: stage + 1]) if folders else job
        if may_go_on and (study.extendable or stage + 1 < len(stages)):
            each = replace(each, keeps_state=True)
        folders.append(graph.add(each, [_under(was, graph, arm, each) for was in graph.history]))
    return folders


def can_be_extended(run: PlannedJob) -> bool:
    """Whether it has kept its optimiser's state, or will."""
    if run.result:
        return any((run.result.job.folder / KEPT_STATE).glob("step-*"))
    return isinstance(run.job, TrainJob) and run.job.keeps_state


def later_stage(first: TrainJob, previous: Path, budgets: Sequence[int]) -> TrainJob:
    *_, start, end = budgets
    is_in_steps = bool(first.training.budget_steps)
    budget: dict[str, Any] = {"budget_steps" if is_in_steps else "budget_tokens": end}
    return replace(
        first,
        title=f"{first.title}, stage {len(budgets)}",
        inputs=first.inputs | {"train": previous},
        # Warm-up is a share of the first stage, and so is over.
        training=replace(first.training, lr_warmup_ratio=0.0, **budget),
        fractions=[(start + share * (end - start)) / end for share in first.fractions],
        matched_steps=end if is_in_steps else first.matched_steps,
        labels=replace(first.labels, stage=len(budgets)),
    )


def _under(defaults: Defaults, graph: JobGraph, arm: Arm, job: TrainJob) -> Option:
    shared, own = graph.changed_since(defaults), defaults.of_method(arm)
    names = {key: key.removeprefix("training.") for key in PER_JOB}
    kept = {key: shared[key] for key in names if key in shared and names[key] not in arm.given}
    if not (kept or own):
        return Option(job, {})
    training = replace(job.training, **{names[key]: kept[key] for key in kept})
    earlier = replace(job, training=training, method_settings=job.method_settings | own)
    return Option(earlier, kept | method_keys(arm.method, own))


def _shortened(training: Training, share: float) -> Training:
    """Warm-up and decay are shares of the budget, so they keep their shape."""
    if training.budget_steps:
        return replace(training, budget_steps=max(1, round(share * training.budget_steps)))
    return replace(training, budget_tokens=max(1, round(share * training.budget_tokens)))


def _watcher(training: "Run", alarms: "Alarms", label: str) -> Callable[["StepRow"], None]:
    """Gives the function that warns of each new step's alarms, and adds it to the live files."""
    from pair.backends.training.records import LiveFiles

    if not training.actor.ranks.leads:
        return lambda row: None
    earlier = [row | {"warnings": alarms.see(row)} for row in training.steps]
    files = LiveFiles(training.folder, training.actor.compute.response_megabytes, earlier)

    def watch(row: "StepRow") -> None:
        warnings = alarms.see(row)
        for warning in warnings:
            with tqdm.external_write_mode():
                log.warning("%s: %s", label, warning)
        # A job that has been replaced must not add to files that its successor has hashed.
        lease.confirm()
        files.add(row | {"warnings": warnings}, training.sampler)

    return watch


def _finish(training: "Run", label: str, *listeners: Callable[["StepRow"], None]) -> None:
    actor, sampler = training.actor, training.sampler
    budget = sampler.budget_steps or sampler.budget_tokens
    unit, spent = ("step", "step") if sampler.budget_steps else ("token", "generated_tokens")
    pace, saved = Pace(), time.monotonic()
    hidden = not actor.ranks.leads or is_silenced()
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


def _write_records(
    training: "Run", pretraining: dict[str, Any], alarms: "Alarms", label: str
) -> None:
    import polars as pl

    from pair.backends.training.health import health_warnings
    from pair.core.storage.tables import write_table

    warnings = health_warnings(training.steps, training.method, training.sampler.budget_steps)
    folder = training.folder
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
