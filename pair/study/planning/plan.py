"""Which jobs a study needs, which are due, and where its links lead. Planning writes nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.digests import digest, text_digests
from pair.core.settings import Model
from pair.core.storage.migrations.jobs import runnable
from pair.errors import UserError
from pair.study.config.arms import Arm, pick_arms, resolve_arms
from pair.study.config.defaults import with_values
from pair.study.config.load import repeated_states
from pair.study.config.schema import Study
from pair.study.installed import RESULTS
from pair.study.jobs.digests import FileDigests
from pair.study.jobs.job import PREPARING, Job
from pair.study.jobs.source import Source
from pair.study.planning.audits import Checkpoint, plan_audit, study_checkpoints
from pair.study.planning.earlier_defaults import Defaults, history, study_wide
from pair.study.planning.freshness import Freshness, Kept, Repeats, State
from pair.study.planning.graph import JobGraph
from pair.study.planning.mixed_code import unequally_graded
from pair.study.planning.reports import plan_report
from pair.study.planning.resources import job_resources
from pair.study.planning.versions import Versions, other_studies

NO_REPEATS = Repeats()
Goal = Callable[[Callable[[], JobGraph]], tuple[JobGraph, dict[str, Path]]]
"""Takes a factory of empty graphs, and returns a graph of the wanted jobs and their links."""


class Disk:
    """What a study's folder, and those that it reuses, hold at one moment."""

    def __init__(self, study: Study, root: Path, source: Source) -> None:
        self.own, self.others = Versions(root), other_studies(study.reuse, root)
        self.digests = FileDigests(root / "versions" / "digests.json")
        self.history: list[Defaults] = history(root)
        for each in self.others:
            try:
                self.history += history(each.root)
            except UserError as error:
                each.skipped.append(str(error))
        self._source = source

    def graph(self, study: Study, repeats: Repeats, kept: Kept) -> JobGraph:
        freshness = Freshness(self.own, self.others, self._source, self.digests, repeats, kept)
        return JobGraph(study, freshness, self.history)

    def whole(self, study: Study, repeats: Repeats = NO_REPEATS) -> Mapping[Path, State]:
        """The jobs of every arm, and of the audit."""
        graph = self.graph(study, repeats, Kept())
        _links(graph, resolve_arms(study))
        return graph.states

    def defaults_to_keep(self, study: Study) -> Mapping[str, Any]:
        """The earlier defaults under which most of the study's runs are stored, if any."""
        choices = study_wide(self.history, study)
        if len(choices) == 1:
            return {}

        planned: dict[str, list[State]] = {}

        def stored(values: Mapping[str, Any]) -> list[State]:
            if (key := digest(values)) not in planned:
                planned[key] = []
                # The user's own settings may not fit these values.
                with suppress(UserError):
                    states = self.whole(with_values(study, values)).values()
                    planned[key] = [each for each in states if each.version]
            return planned[key]

        def weight(values: Mapping[str, Any]) -> tuple[bool, int]:
            jobs = [each for each in stored(values) if each.job.kind == "train"]
            runs = sum(not each.job.settings["labels"]["trial"] for each in jobs)
            is_usable = not values or any(each.has_begun for each in jobs)
            return is_usable, runs + bool(jobs)

        def begun(values: Mapping[str, Any]) -> set[Path]:
            return {each.job.folder for each in stored(values) if each.has_begun}

        kept = max(choices, key=weight)
        found = begun(kept) if kept else set()
        # A section from which no result has come, such as a new search, takes today's defaults.
        for section in dict.fromkeys(key.partition(".")[0] for key in kept):
            fewer = {key: each for key, each in kept.items() if not key.startswith(f"{section}.")}
            if begun(fewer) >= found:
                kept = fewer
        return kept


@dataclass(frozen=True)
class Planner:
    todays: Study
    """The study under today's defaults."""
    root: Path
    goal: Goal
    source: Source
    kept: Mapping[str, Any] = field(default_factory=dict)
    """The earlier defaults that the whole study keeps."""

    @cached_property
    def study(self) -> Study:
        return with_values(self.todays, self.kept) if self.kept else self.todays

    def plan(self, repeats: Repeats = NO_REPEATS) -> "Plan":
        """From what is on disk now."""
        disk = Disk(self.study, self.root, self.source)

        def make(repeats: Repeats) -> tuple[JobGraph, dict[str, Path]]:
            kept = Kept(self.kept, disk.whole(self.todays, repeats).keys() if self.kept else ())
            return self.goal(lambda: disk.graph(self.study, repeats, kept))

        graph, links = make(repeats)
        if regraded := unequally_graded(graph.states):
            versions = (graph.states[folder].version for folder in regraded)
            stored = {each.job.folder for each in versions if each}
            graph, links = make(replace(repeats, regraded=stored))
        placed = {self.root / path: folder for path, folder in links.items()}
        return Plan(self, graph.states, placed, disk)


@dataclass(frozen=True)
class Plan:
    planner: Planner
    states: dict[Path, State]
    """By folder, each after its inputs."""
    links: dict[Path, Path]
    """From each fixed path to the folder of its current version."""
    disk: Disk

    @property
    def stored(self) -> Versions:
        return self.disk.own

    @property
    def digests(self) -> FileDigests:
        return self.disk.digests

    @property
    def root(self) -> Path:
        return self.planner.root

    @cached_property
    def jobs(self) -> dict[Path, Job]:
        return {folder: state.job for folder, state in self.states.items()}

    @cached_property
    def due(self) -> list[Path]:
        return [folder for folder, state in self.states.items() if state.due]

    @cached_property
    def preparing(self) -> list[Path]:
        """The due jobs that come first, so that bad input shows before compute is spent."""
        return [folder for folder in self.due if self.jobs[folder].kind in PREPARING]

    @cached_property
    def probe(self) -> Job | None:
        return next((job for job in self.jobs.values() if job.kind == "probe"), None)

    @cached_property
    def is_provisional(self) -> bool:
        """Whether the plan must be made again once the `preparing` jobs have finished."""
        return any(state.provisional for state in self.states.values())

    @cached_property
    def needed_and_damaged(self) -> list[Path]:
        """The jobs with a damaged file that a due job would read."""
        found = []
        for job in (self.jobs[folder] for folder in self.due):
            reads_weights = job.kind != "report" and not job.reused_from
            for folder in (job.folder, *job.inputs.values()):
                state = self.states[folder]
                if state.damage and (reads_weights or not state.lacks_only_weights):
                    found.append(folder)
        return found

    @cached_property
    def preflight(self) -> Job:
        """The job that rehearses training on a run's ranks.

        It is new whenever the due work changes.
        """
        study = self.planner.study
        runs = [job for job in self.jobs.values() if job.kind == "train"]
        due = [job for job in runs if self.states[job.folder].due and not job.reused_from]
        arms: dict[str, dict[str, Any]] = {}
        for job in due:
            # The first point of a grid stands for the others.
            entry = job.settings["labels"]["arm"].partition("+")[0]
            arm = {key: job.settings[key] for key in ("method", "training")}
            arm["method_settings"] = runnable(arm["method"], job.settings["method_settings"])
            arms.setdefault(entry, arm)
        sections = ("generation", "compute", "grading", "training")
        settings: dict[str, Any] = {name: asdict(getattr(study, name)) for name in sections}
        settings["arms"] = arms
        texts = usercode.sources(settings)
        settings |= {"seed": 0, "user_code": texts, "user_digests": text_digests(texts)}
        sets = {f"data:{each.name}": each for each in self.jobs if self.jobs[each].kind == "data"}
        inputs = {name: (due or runs)[0].inputs[name] for name in ("model", "data")} | sets
        resources = job_resources("preflight", study)
        work = [folder.name for folder in self.due if folder not in self.preparing]
        name = digest([settings, resources, work, [folder.name for folder in inputs.values()]])
        folder = self.root / "versions" / "preflight" / name
        return Job("preflight", folder, settings, inputs, resources, "of a training run")

    def again(self, forced: Collection[Path] = (), mended: Collection[Path] = ()) -> "Plan":
        """The plan in which the jobs of these folders run once more."""

        def stored(folders: Collection[Path]) -> set[Path]:
            versions = (self.states[folder].version for folder in folders)
            return {version.job.folder for version in versions if version}

        repeats = Repeats(stored(forced), stored(mended))
        return self.planner.plan(repeats) if repeats.forced or repeats.mended else self


def plan_study(
    study: Study,
    results: Path = RESULTS,
    source: Source | None = None,
    *,
    forces: Callable[[Plan], Collection[Path]] = lambda plan: (),
) -> Plan:
    """`forces` picks the jobs that must run again, besides those that the key `rerun` names."""

    def goal(new_graph: Callable[[], JobGraph]) -> tuple[JobGraph, dict[str, Path]]:
        graph = new_graph()
        arms = resolve_arms(graph.study)
        chosen = pick_arms(arms, study.only, "only") or arms
        links = _links(graph, chosen)
        if study.only:
            # The other arms' runs stay in the report, if they need no more than grading.
            whole = new_graph()
            for arm, seed in product(arms, study.seeds):
                states = (whole.states[each] for each in whole.run(arm, seed).values())
                if not any(each.due and each.job.kind != "grade" for each in states):
                    links |= graph.run(arm, seed)
        runs = [each for each in graph.states.values() if each.job.kind == "train"]
        if study.probe:
            probe = graph.probe()
            # A study that is under way is past the point where the probe could save it anything.
            if graph.states[probe].due and any(each.has_begun for each in runs):
                del graph.states[probe]
        return graph, links | {"report": plan_report(graph, links)}

    arms, wanted = resolve_arms(study), repeated_states(study)
    plan = _planner(study, results, goal, source, keeps="outdated" not in wanted).plan()
    repeated = pick_arms(arms, [name for name in study.rerun if name not in wanted], "rerun")
    runs = (plan.root / f"runs/{arm.name}/seed-{seed}" for arm in repeated for seed in study.seeds)
    forced = [*(plan.links[run] for run in runs), *forces(plan)]
    mended = [
        folder
        for folder, state in plan.states.items()
        if ("outdated" in wanted and (state.changed_code or state.changed_defaults))
        or (state.damage and ("deleted" if state.lacks_only_weights else "damaged") in wanted)
    ]
    redone = plan.again(forced, mended)
    if "damaged" in wanted and redone.needed_and_damaged:
        # Deleted weights are made again only where a job needs them.
        needed = plan.states.keys() & redone.needed_and_damaged
        redone = plan.again(forced, [*mended, *needed])
    return redone


def plan_as_it_stands(study: Study) -> Plan:
    """Plan every arm, ignoring `only` and `rerun`."""
    return plan_study(replace(study, only=[], rerun=[]))


def plan_partial_report(study: Study) -> Plan:
    """Its one link leads to a report that reads only what has finished."""

    def goal(new_graph: Callable[[], JobGraph]) -> tuple[JobGraph, dict[str, Path]]:
        graph = new_graph()
        folder = plan_report(graph, _links(graph, resolve_arms(graph.study)), finished_only=True)
        return graph, {"partial-report": folder}

    return _planner(study, RESULTS, goal).plan()


def plan_audit_alone(study: Study, later_models: Sequence[Model], root: Path) -> Plan:
    """An audit of the study's model, and of any others, with no training."""

    def goal(new_graph: Callable[[], JobGraph]) -> tuple[JobGraph, dict[str, Path]]:
        graph = new_graph()
        checkpoints = {study.model.name: Checkpoint(graph.training_inputs["model"])}
        checkpoints |= {model.name: Checkpoint(graph.model(model)) for model in later_models}
        return graph, {"audit": plan_audit(graph, checkpoints)}

    return _up_to_date(Planner(study, root, goal, Source()).plan())


def plan_evaluation_alone(study: Study, root: Path) -> Plan:
    """The study's model on its benchmarks, with no training."""

    def goal(new_graph: Callable[[], JobGraph]) -> tuple[JobGraph, dict[str, Path]]:
        graph, seed = new_graph(), study.seeds[0]
        responses, grades = graph.evaluate(f"seed {seed}", None, seed, graph.benchmarks)
        return graph, {"responses": responses, "grades": grades}

    return _up_to_date(Planner(study, root, goal, Source()).plan())


def plan_one_run(study: Study, arm: Arm, seed: int) -> Plan:
    """Its one link leads to the arm's training job."""

    def goal(new_graph: Callable[[], JobGraph]) -> tuple[JobGraph, dict[str, Path]]:
        graph = new_graph()
        return graph, {f"runs/{arm.name}/seed-{seed}": graph.train(arm, seed)}

    return _planner(study, RESULTS, goal).plan()


def _planner(
    study: Study, results: Path, goal: Goal, source: Source | None = None, keeps: bool = True
) -> Planner:
    root, source = results / study.study, source or Source()
    kept = Disk(study, root, source).defaults_to_keep(study) if keeps else {}
    return Planner(study, root, goal, source, kept)


def _up_to_date(plan: Plan) -> Plan:
    """Rerun outdated and damaged results automatically, for commands that train nothing."""
    stale = [
        folder
        for folder, state in plan.states.items()
        if state.changed_code or state.changed_defaults or state.damage
    ]
    return plan.again(mended=stale)


def _links(graph: JobGraph, arms: Sequence[Arm]) -> dict[str, Path]:
    links: dict[str, Path] = {}
    for seed, arm in product(graph.study.seeds, (None, *arms)):
        links |= graph.run(arm, seed)
    if graph.study.audit.enabled:
        links["audit"] = plan_audit(graph, study_checkpoints(graph))
    return links
