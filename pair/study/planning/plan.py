"""Which jobs a study needs, which are due, and where its links lead. Planning writes nothing."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pair.core.digests import digest
from pair.core.settings import UNTRAINED, Model
from pair.core.storage.migrations.jobs import RELEASED_STUDY_NAME, is_released
from pair.errors import UserError
from pair.study.config.arms import Arm, pick_arms, resolve_arms
from pair.study.config.defaults import with_values
from pair.study.config.files import read_study
from pair.study.config.load import repeated_states
from pair.study.config.schema import Study
from pair.study.input_files import FileDigests
from pair.study.installed import RESULTS
from pair.study.jobs.job import Job
from pair.study.jobs.source import Source
from pair.study.kinds.audit import plan_audit, study_checkpoints
from pair.study.kinds.data import benchmarks
from pair.study.kinds.freeze import Checkpoint
from pair.study.kinds.generate import plan_generate
from pair.study.kinds.grade import plan_grade
from pair.study.kinds.model import plan_model
from pair.study.kinds.preflight import PreflightJob, preflight_of
from pair.study.kinds.probe import plan_probe
from pair.study.kinds.report import report_of
from pair.study.kinds.train import TrainJob, can_be_extended
from pair.study.kinds.tune import plan_run
from pair.study.links import Links, links_on_disk
from pair.study.planning.cache import Disk, PlannedJob, Reruns, ResultCache
from pair.study.planning.earlier_defaults import history, study_wide
from pair.study.planning.graph import JobGraph, Kind, Wait
from pair.study.planning.mixed_code import unequally_graded
from pair.study.planning.runs import Seeds, declared_seeds, links_of, run_links, wanted_seeds
from pair.study.planning.stored import StoredJobs, other_studies

Goal = Callable[[JobGraph], Links]
"""Adds the jobs that a command wants to an empty graph."""
NO_RERUNS = Reruns()


def whole_study(graph: JobGraph) -> Links:
    """The goal of `snakemake`."""
    study = graph.study
    if study.only:
        links, seeds = _chosen_runs(graph)
    else:
        links = links_of(graph, seeds := wanted_seeds(graph))
    links |= _audit(graph)
    if study.probe:
        probe = plan_probe(graph)
        # A study that is under way is past the point where the probe could save it anything.
        if graph.planned[probe].due and _begun_runs(graph.planned.values()):
            del graph.planned[probe]
    return links | {"report": graph.add(report_of(graph, links, seeds))}


def _chosen_runs(graph: JobGraph) -> tuple[Links, Seeds]:
    """Those of `only`. The other arms' runs stay in the report, if they need only grading."""
    whole, links = graph.emptied(), Links()
    chosen = {arm.name for arm in pick_arms(list(graph.arms.values()), graph.study.only, "only")}
    seeds = wanted_seeds(whole, graph.arms.keys() - chosen)
    for name, seed in [(arm, seed) for arm in seeds for seed in seeds[arm]]:
        jobs = (whole.planned[each] for each in run_links(whole, name, seed).values())
        is_ready = not any(each.due and each.job.kind != "grade" for each in jobs)
        if is_ready or name in (UNTRAINED, *chosen):
            links |= run_links(graph, name, seed)
    graph.waits += [each for each in whole.waits if graph.planned.keys() >= set(each)]
    return links, seeds


def _audit(graph: JobGraph) -> Links:
    is_wanted = graph.study.audit.enabled
    return {"audit": plan_audit(graph, study_checkpoints(graph))} if is_wanted else {}


@dataclass(frozen=True)
class Plan:
    graph: JobGraph
    links: dict[Path, Path]
    """From each documented path to the folder of its current job."""
    planner: "Planner"
    reruns: Reruns

    @property
    def study(self) -> Study:
        return self.graph.study

    @property
    def root(self) -> Path:
        return self.planner.root

    @property
    def disk(self) -> Disk:
        return self.graph.cache.disk

    @property
    def planned(self) -> dict[Path, PlannedJob]:
        """By folder, each after its inputs."""
        return self.graph.planned

    @cached_property
    def jobs(self) -> dict[Path, Job]:
        return {folder: each.job for folder, each in self.planned.items()}

    @cached_property
    def link_to(self) -> dict[Path, Path]:
        """The first documented path that leads to each folder."""
        return {folder: link for link, folder in reversed(self.links.items())}

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [job for job in self.jobs.values() if isinstance(job, kind)]

    @cached_property
    def due(self) -> list[Path]:
        return [folder for folder, each in self.planned.items() if each.due]

    @cached_property
    def is_provisional(self) -> bool:
        """Whether a finished result stands only if a due model or problem set is unchanged."""
        return any(each.provisional for each in self.planned.values())

    @cached_property
    def waits(self) -> list[Wait]:
        """The plan must be made again whenever all jobs of one of these have finished."""
        if self.is_provisional:
            return [tuple(folder for folder in self.due if self.jobs[folder].prepares)]
        # A job that follows a search may yet be replaced, and then it is too soon to wait for it.
        waits = dict.fromkeys(self.graph.waits)
        return [each for each in waits if not any(map(self._searches_before.get, each))]

    def waits_before(self, folder: Path) -> list[Wait]:
        """Those that may replace a due job with another, so that it must not start yet."""
        job = self.jobs.get(folder)
        if job is None or job.prepares:
            return []
        if self.is_provisional or job.kind == "report":
            return self.waits
        return [(each,) for each in self._searches_before[folder]]

    @cached_property
    def _searches_before(self) -> dict[Path, set[Path]]:
        """For each job, the undecided rounds of a search that it follows."""
        rounds = {at for wait in self.graph.waits for at in wait if self.jobs[at].kind == "tune"}
        found: dict[Path, set[Path]] = {}
        for folder, job in self.jobs.items():
            inputs = job.inputs.values()
            found[folder] = rounds.intersection(inputs).union(*(found[each] for each in inputs))
        return found

    @cached_property
    def unextendable(self) -> list[Path]:
        """The finished stages that lack the state from which a due stage must carry on."""
        later = (job for job in self.of_kind(TrainJob) if "train" in job.inputs)
        found = []
        for job in (each for each in later if not self.planned[each.folder].has_begun):
            earlier = self.planned[job.inputs["train"]]
            if earlier.result and not can_be_extended(earlier):
                found.append(job.inputs["train"])
        return found

    @cached_property
    def probe(self) -> Job | None:
        return next((job for job in self.jobs.values() if job.kind == "probe"), None)

    @cached_property
    def preflight(self) -> PreflightJob:
        return preflight_of(self.graph)

    @cached_property
    def needed_and_damaged(self) -> list[Path]:
        """The jobs with a damaged file that a due job would read."""
        found = []
        for job in (self.jobs[folder] for folder in self.due):
            reads_weights = job.kind != "report" and not job.reused_from
            for folder in (job.folder, *job.inputs.values()):
                each = self.planned[folder]
                if each.damage and (reads_weights or not each.lacks_only_weights):
                    found.append(folder)
        return found

    def remade(self) -> "Plan":
        """From what is on disk now, as after one of its `waits`."""
        plan = self.planner.plan(self.reruns)
        if plan.unextendable and "deleted" in repeated_states(self.study):
            # These are of seeds that the first plan did not know that it would need.
            repaired = {*self.reruns.repaired, *_stored(plan.graph, plan.unextendable)}
            return self.planner.plan(replace(self.reruns, repaired=repaired), plan.disk)
        return plan

    def at_most(self) -> "Plan":
        """With every job that its searches and its contrasts may yet call for."""

        def goal(graph: JobGraph) -> Links:
            graph.assumes_the_most = True
            return self.planner.goal(graph)

        return replace(self.planner, goal=goal).plan(self.reruns, self.disk)

    def again(self, forced: Collection[Path] = (), repaired: Collection[Path] = ()) -> "Plan":
        """The plan in which the jobs of these folders run once more."""
        reruns = Reruns(_stored(self.graph, forced), _stored(self.graph, repaired))
        return self.planner.plan(reruns, self.disk) if reruns.forced or reruns.repaired else self


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A plan makes millions of lasting objects, and scanning them takes a quarter of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class Planner:
    todays: Study
    """The study under today's defaults."""
    root: Path
    goal: Goal
    source: Source = field(default_factory=Source)
    kept: Mapping[str, Any] = field(default_factory=dict)
    """The earlier defaults that the whole study keeps."""

    @_collector_paused()
    def plan(self, reruns: Reruns = NO_RERUNS, disk: Disk | None = None) -> Plan:
        """From what is on disk now."""
        disk = disk or self._read_disk()
        study = with_values(self.todays, self.kept) if self.kept else self.todays

        def make(reruns: Reruns) -> tuple[JobGraph, Links]:
            unaffected = _every_job(self.todays, disk, reruns).keys() if self.kept else ()
            graph = JobGraph(study, ResultCache(disk, reruns, self.kept, unaffected))
            return graph, self.goal(graph)

        graph, links = make(reruns)
        if regraded := unequally_graded(graph.planned):
            graph, links = make(replace(reruns, regraded=_stored(graph, regraded)))
        return Plan(
            graph, {self.root / path: folder for path, folder in links.items()}, self, reruns
        )

    @_collector_paused()
    def plan_keeping_defaults(self) -> Plan:
        """Under the earlier defaults with which most of the study's runs are stored, if any."""
        disk = self._read_disk()
        return replace(self, kept=_defaults_to_keep(self.todays, disk)).plan(disk=disk)

    def _read_disk(self) -> Disk:
        own, others = StoredJobs(self.root), other_studies(self.todays.reuse, self.root)
        defaults = history(self.root)
        for each in others:
            try:
                defaults += history(each.root)
            except UserError as error:
                each.skipped.append(str(error))
        linked = own.with_inputs(links_on_disk(self.root).values())
        digests = FileDigests(self.root / "versions" / "digests.json")
        return Disk(own, others, linked, defaults, self.source, digests)


def open_study(files: Sequence[Path], overrides: Sequence[str]) -> Study:
    """One with no name takes its file's, unless an earlier release has stored it under another."""

    def begun(study: Study) -> list[Path]:
        return _begun_runs(plan_as_it_stands(replace(study, reuse=[])).planned.values())

    study = read_study(files, overrides)
    earlier = replace(study, study=RELEASED_STUDY_NAME)
    records = history(RESULTS / earlier.study) if study.file_stem else []
    if not records or begun(study):
        return study
    is_moved_in = any(each.file_stem == study.file_stem for each in records)
    return earlier if is_moved_in or any(map(is_released, begun(earlier))) else study


def plan_study(
    study: Study,
    results: Path = RESULTS,
    source: Source | None = None,
    *,
    forces: Callable[[Plan], Collection[Path]] = lambda plan: (),
) -> Plan:
    """`forces` picks the jobs that must run again, besides those that the key `rerun` names."""
    wanted = repeated_states(study)
    planner = Planner(study, results / study.study, whole_study, source or Source())
    plan = planner.plan() if "outdated" in wanted else planner.plan_keeping_defaults()
    named = [name for name in study.rerun if name not in wanted]
    repeated = pick_arms(resolve_arms(study), named, "rerun")
    names = {arm.name for arm in repeated}
    runs = (link for link in plan.links if link.parts[-3:-2] == ("runs",))
    forced = [*(plan.links[run] for run in runs if run.parent.name in names), *forces(plan)]
    repaired = [
        folder
        for folder, each in (plan.planned.items() if wanted else ())
        if ("outdated" in wanted and (each.changed_code or each.changed_defaults))
        or (each.damage and ("deleted" if each.lacks_only_weights else "damaged") in wanted)
    ]
    repaired += plan.unextendable if "deleted" in wanted else []
    redone = plan.again(forced, repaired)
    if "damaged" in wanted and redone.needed_and_damaged:
        # Deleted weights are made again only where a job needs them.
        needed = plan.planned.keys() & redone.needed_and_damaged
        redone = plan.again(forced, [*repaired, *needed])
    return redone


def plan_as_it_stands(study: Study) -> Plan:
    """Plan every arm, ignoring `only` and `rerun`."""
    return plan_study(replace(study, only=[], rerun=[]))


def plan_partial_report(study: Study) -> Plan:
    """Its one link leads to a report that reads only what has finished."""

    def goal(graph: JobGraph) -> Links:
        links = links_of(graph, seeds := wanted_seeds(graph)) | _audit(graph)
        return {"partial-report": graph.add(report_of(graph, links, seeds, partial=True))}

    return Planner(study, RESULTS / study.study, goal).plan_keeping_defaults()


def plan_one_run(study: Study, arm: Arm, seed: int) -> Plan:
    """Its one link leads to the first stage of the arm's training."""

    def goal(graph: JobGraph) -> Links:
        return {f"runs/{arm.name}/seed-{seed}": plan_run(graph, arm, seed)[0]}

    return Planner(study, RESULTS / study.study, goal).plan_keeping_defaults()


def plan_audit_alone(study: Study, later_models: Sequence[Model], root: Path) -> Plan:
    """An audit of the study's model, and of any others, with no training."""

    def goal(graph: JobGraph) -> Links:
        models = {each.name: plan_model(graph, each) for each in (study.model, *later_models)}
        return {"audit": plan_audit(graph, {name: Checkpoint(models[name]) for name in models})}

    return _up_to_date(Planner(study, root, goal).plan())


def plan_evaluation_alone(study: Study, root: Path) -> Plan:
    """The study's model on its benchmarks, with no training."""

    def goal(graph: JobGraph) -> Links:
        seed = study.seeds[0]
        responses = plan_generate(graph, f"seed {seed}", None, seed, benchmarks(graph))
        return {"responses": responses, "grades": plan_grade(graph, responses)}

    return _up_to_date(Planner(study, root, goal).plan())


def _up_to_date(plan: Plan) -> Plan:
    """Rerun outdated and damaged results automatically, for commands that train nothing."""
    planned = plan.planned.items()
    stale = [
        at for at, each in planned if each.changed_code or each.changed_defaults or each.damage
    ]
    return plan.again(repaired=stale)


def _defaults_to_keep(study: Study, disk: Disk) -> Mapping[str, Any]:
    choices = study_wide(disk.history, study)
    if len(choices) == 1:
        return {}
    found: dict[str, list[PlannedJob]] = {}

    def stored(values: Mapping[str, Any]) -> list[PlannedJob]:
        if (key := digest(values)) not in found:
            found[key] = []
            # The user's own settings may not fit these values.
            with suppress(UserError):
                planned = _every_job(with_values(study, values), disk, NO_RERUNS).values()
                found[key] = [each for each in planned if each.stored]
        return found[key]

    def weight(values: Mapping[str, Any]) -> tuple[bool, int]:
        jobs = [each.job for each in stored(values) if isinstance(each.job, TrainJob)]
        runs = sum(not job.labels.trial for job in jobs)
        return not values or bool(_begun_runs(stored(values))), runs + bool(jobs)

    def begun(values: Mapping[str, Any]) -> set[Path]:
        return {each.job.folder for each in stored(values) if each.has_begun}

    kept = max(choices, key=weight)
    results = begun(kept) if kept else set()
    # A section from which no result has come, such as a new search, takes today's defaults.
    for section in dict.fromkeys(key.partition(".")[0] for key in kept):
        fewer = {key: each for key, each in kept.items() if not key.startswith(f"{section}.")}
        has_searched = section == "search" and any(
            each.manifest for each in disk.own.of_kind("tune")
        )
        if not has_searched and begun(fewer) >= results:
            kept = fewer
    return kept


def _every_job(study: Study, disk: Disk, reruns: Reruns) -> Mapping[Path, PlannedJob]:
    graph = JobGraph(study, ResultCache(disk, reruns))
    links_of(graph, declared_seeds(graph))
    _audit(graph)
    return graph.planned


def _begun_runs(planned: Iterable[PlannedJob]) -> list[Path]:
    return [each.job.folder for each in planned if each.job.kind == "train" and each.has_begun]


def _stored(graph: JobGraph, folders: Iterable[Path]) -> set[Path]:
    """Where these jobs' stored results are, which for a reused one is in another study."""
    found = (graph.planned[folder].stored for folder in folders)
    return {each.job.folder for each in found if each}
