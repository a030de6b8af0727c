"""What the terminal says of a plan before any job starts."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from pair.errors import UserError
from pair.study.config.arms import resolve_arms
from pair.study.planning.code_notes import cause_of
from pair.study.planning.freshness import State, listed
from pair.study.planning.plan import Plan

Command = Callable[[str], str]
"""Tells the user to give the study's own command, with one more `--config` word."""


def any_command(word: str) -> str:
    """For where the study's command is not known."""
    return f"add `--config {word}` to the study's command"


def notices(plan: Plan, command: Command) -> Iterator[str]:
    states = [state for state in plan.states.values() if state.job.kind not in ("probe", "report")]
    for state in states:
        if state.damage and not state.lacks_only_weights:
            yield f"Warning: {_damage_notice(plan, state, command)}"
    if bare := [_damaged_path(plan, state) for state in states if state.lacks_only_weights]:
        yield (
            f"Warning: weights are missing: {listed(bare)}. The results of these runs stand. "
            f"To train them again, {command('rerun=deleted')}"
        )
    made = [state for state in states if state.result or state.changed_code]
    if outdated := [state for state in made if state.outdated_by]:
        counts = Counter(state.job.kind for state in outdated)
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        cause = cause_of(sorted({each for state in outdated for each in state.outdated_by}))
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
    if kept := [
        state.job.title for state in states if state.provisional and state.job.kind == "train"
    ]:
        yield (
            f"Note: the training problems and the model are checked again first. {len(kept)} "
            f"finished runs ({listed(kept, '; ')}) are kept if both come out as before, and are "
            "trained again if not."
        )


def require_whole_inputs(plan: Plan, command: Command) -> None:
    """Refuse a plan in which a job would read a damaged file."""
    for folder in plan.needed_and_damaged:
        raise UserError(_damage_notice(plan, plan.states[folder], command))


def _left_out(plan: Plan) -> list[str]:
    study = plan.planner.study
    listed_runs = {
        f"{arm.name}, seed {seed}" for arm in resolve_arms(study) for seed in study.seeds
    }
    finished = (each.job for each in plan.stored.of_kind("train") if each.manifest)
    runs = [job for job in finished if not job.settings["labels"]["trial"]]
    # A renamed arm's runs are still in the plan.
    listed_runs |= {job.title for job in runs if job.folder in plan.states}
    return sorted({job.title for job in runs} - listed_runs)


def _damage_notice(plan: Plan, state: State, command: Command) -> str:
    fault = "is damaged" if state.damage and state.damage.exists() else "is missing"
    return (
        f"{_damaged_path(plan, state)} {fault}. To run the job {state.job.name} again, "
        f"with all that follows from it, {command('rerun=damaged')}"
    )


def _damaged_path(plan: Plan, state: State) -> str:
    """By the documented path, where there is one."""
    folder, path = state.job.folder, Path(str(state.damage))
    link = next((link for link, target in plan.links.items() if target == folder), None)
    return str(
        link / path.relative_to(folder)
        if link and path.is_relative_to(folder) and link.exists()
        else path
    )
