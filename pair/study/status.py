"""The state of each run of a study, as `pair status` shows it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pair.study.jobs import lease
from pair.study.jobs.job import Job
from pair.study.planning.code_notes import cause_of
from pair.study.planning.freshness import with_inputs
from pair.study.planning.plan import Plan

_STEP = re.compile(r"step (\d+): (\d+) tokens")


class Status(NamedTuple):
    name: str
    state: str
    detail: str = ""


def statuses(plan: Plan) -> Iterator[Status]:
    """Each run's status, which covers its upstream jobs and its evaluation too."""
    if plan.probe and plan.probe.failure():
        yield Status("probe", *_state(plan, plan.probe.folder))
    for link, folder in plan.links.items():
        top, *run = link.relative_to(plan.root).parts
        if top == "evaluations":
            yield Status(" ".join(run), *_state(plan, folder))
        elif not run:
            yield Status(top, *_state(plan, folder, alone=top == "report"))


def _state(plan: Plan, last: Path, alone: bool = False) -> tuple[str, str]:
    needed = {state.job.folder for state in with_inputs(plan.states, last)}
    states = [
        plan.states[each] for each in plan.states if each == last or (each in needed and not alone)
    ]
    due = [state for state in states if state.due]
    for state in due:
        if lease.is_held(state.job.folder):
            return "running", f"{state.job.kind}{_progress(state.job)}"
    for state in due:
        if cause := state.job.failure():
            return "failed", f"{state.job.kind}: {cause} ({state.job.log})"
    for state in states:
        if state.damage and not state.lacks_only_weights:
            return "damaged", str(state.damage)
    if due:
        title = plan.jobs[last].title
        first = next((state for state in due if state.job.title == title), due[0])
        return "due", f"{first.job.kind}: {first.due}{'' if first.result else _progress(first.job)}"
    if changes := plan.states[last].outdated_by:
        return ("done", "with outdated results") if alone else ("outdated", cause_of(changes))
    return "done", "its weights are missing" if any(each.damage for each in states) else ""


def _progress(job: Job) -> str:
    steps = _STEP.findall(job.last_attempt()) if job.kind == "train" else []
    if not steps:
        return f", {len(job.saved_work)} parts saved" if job.saved_work else ""
    step, tokens = map(int, steps[-1])
    if last := job.settings["training"].get("budget_steps"):
        return f", at step {step} of {last} ({step / last:.0%}), {tokens:,} tokens"
    budget = job.settings["training"]["budget_tokens"]
    return f", at step {step}, {tokens:,} of {budget:,} tokens ({min(1, tokens / budget):.0%})"
