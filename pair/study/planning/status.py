"""What the terminal says of a plan: each run's status, and the notices before any job starts."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pair.errors import UserError
from pair.study.config.arms import resolve_arms
from pair.study.jobs import lease
from pair.study.jobs.job import Job
from pair.study.kinds.train import TrainJob
from pair.study.planning.cache import PlannedJob, cause_of, listed, with_inputs
from pair.study.planning.plan import Plan


class Status(NamedTuple):
    name: str
    state: str
    detail: str = ""


def statuses(plan: Plan) -> Iterator[Status]:
    """Each run's status, which covers its upstream jobs and its evaluation too."""
    order = {folder: index for index, folder in enumerate(plan.planned)}
    read = {each for job in plan.jobs.values() for each in job.inputs.values()}
    for job in map(plan.jobs.__getitem__, plan.due):
        # No other line covers a job that nothing reads and no path leads to, such as the probe.
        if job.folder not in read and job.folder not in plan.link_to and job.failure():
            yield Status(job.kind, *_state(plan, job.folder, order))
    for link, folder in plan.links.items():
        parts = link.parts[len(plan.root.parts) :]
        if len(parts) == 1 or parts[-3] == "evaluations":
            yield Status(" ".join(parts[-2:] + parts[:-3]), *_state(plan, folder, order))


def _state(plan: Plan, folder: Path, order: Mapping[Path, int]) -> tuple[str, str]:
    last = plan.planned[folder]
    # The report has every run upstream, and each of those has a line of its own.
    is_alone = last.job.kind == "report"
    jobs = [last] if is_alone else with_inputs(plan.planned, folder)
    jobs.sort(key=lambda each: order[each.job.folder])
    due = [each for each in jobs if each.due]
    for each in due:
        if lease.is_held(each.job.folder):
            return "running", f"{each.job.kind}{_progress(each.job)}"
    for each in due:
        if cause := each.job.failure():
            return "failed", f"{each.job.kind}: {cause} ({each.job.log})"
    for each in jobs:
        if each.damage and not each.lacks_only_weights:
            return "damaged", str(each.damage)
    if due:
        first = next((each for each in due if each.job.title == last.job.title), due[0])
        return "due", f"{first.job.kind}: {first.due}{'' if first.result else _progress(first.job)}"
    if changes := last.outdated_by:
        return ("done", "with outdated results") if is_alone else ("outdated", cause_of(changes))
    return "done", "its weights are missing" if any(each.damage for each in jobs) else ""


def _progress(job: Job) -> str:
    return f", {progress}" if (progress := job.progress()) else ""


Command = Callable[..., str]
"""Tells the user to give the study's own command, with more `--config` words."""


def any_command(word: str) -> str:
    """For where the study's command is not known."""
    return f"add `--config {word}` to the study's command"


def notices(plan: Plan, command: Command) -> Iterator[str]:
    jobs = [each for each in plan.planned.values() if each.job.kind not in ("probe", "report")]
    for each in jobs:
        if each.damage and not each.lacks_only_weights:
            yield f"Warning: {_damage_notice(plan, each, command)}"
    if bare := [_damaged_path(plan, each) for each in jobs if each.lacks_only_weights]:
        yield (
            f"Warning: weights are missing: {listed(bare)}. The results of these runs stand. "
            f"To train them again, {command('rerun=deleted')}"
        )
    made = [each for each in jobs if each.result or each.changed_code]
    if outdated := [each for each in made if each.outdated_by]:
        counts = Counter(each.job.kind for each in outdated)
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        cause = cause_of(sorted({change for each in outdated for change in each.outdated_by}))
        yield (
            f"Warning: {len(outdated)} results are outdated ({kinds}), since they were {cause}. "
            f"They are kept. To redo them, {command('rerun=outdated')}"
        )
    if plan.planner.kept and any(plan.jobs[folder].kind == "train" for folder in plan.due):
        yield (
            "Note: so that the arms stay comparable, new runs also take the earlier defaults of "
            f"{', '.join(plan.planner.kept)}."
        )
    if left := _left_out(plan):
        yield (
            f"Note: {len(left)} finished runs are not in the report, since the study does not list "
            f"their arm or seed: {listed(left, '; ')}. They are kept."
        )
    if skipped := [cause for each in plan.disk.others for cause in each.skipped]:
        yield f"Note: reuse skips what it cannot read: {listed(skipped, '; ')}"
    if kept := [each.job.title for each in jobs if each.provisional and each.job.kind == "train"]:
        yield (
            f"Note: the training problems and the model are checked again first. {len(kept)} "
            f"finished runs ({listed(kept, '; ')}) are kept if both come out as before, and are "
            "trained again if not."
        )


def require_whole_inputs(plan: Plan, command: Command) -> None:
    """Refuse a plan in which a job would read a damaged or missing file."""
    if stages := [plan.jobs[folder].title for folder in plan.unextendable]:
        raise UserError(
            f"{len(stages)} runs cannot be extended, since they have not kept their optimiser's "
            f"state ({listed(stages, '; ')}). To train them again, {command('rerun=deleted')}"
        )
    for folder in plan.needed_and_damaged:
        raise UserError(_damage_notice(plan, plan.planned[folder], command))


def _left_out(plan: Plan) -> list[str]:
    study = plan.study
    listed_runs = {
        f"{arm.name}, seed {seed}" for arm in resolve_arms(study) for seed in study.seeds
    }
    finished = (each.job for each in plan.disk.own.of_kind("train") if each.manifest)
    runs = [job for job in finished if isinstance(job, TrainJob) and not job.labels.trial]
    if study.max_seeds and plan.waits:
        # A contrast may yet ask for any seed of the study's arms.
        runs = [job for job in runs if job.labels.arm not in plan.graph.arms]
    # A renamed arm's runs are still in the plan.
    listed_runs |= {job.title for job in runs if job.folder in plan.planned}
    return sorted({job.title for job in runs} - listed_runs)


def _damage_notice(plan: Plan, each: PlannedJob, command: Command) -> str:
    fault = "is damaged" if each.damage and each.damage.exists() else "is missing"
    return (
        f"{_damaged_path(plan, each)} {fault}. To run the job {each.job.name} again, "
        f"with all that follows from it, {command('rerun=damaged')}"
    )


def _damaged_path(plan: Plan, each: PlannedJob) -> str:
    """By the documented path, where there is one."""
    folder, path = each.job.folder, Path(str(each.damage))
    link = plan.link_to.get(folder)
    return str(
        link / path.relative_to(folder)
        if link and path.is_relative_to(folder) and link.exists()
        else path
    )
