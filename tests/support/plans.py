"""Plans of a small study, whose jobs are finished by stand-ins for their `run`."""

from collections import Counter
from uuid import uuid4

import yaml

from pair.core.problems import Problem, Prompt
from pair.core.storage.documents import write_document
from pair.study.config.load import load_study
from pair.study.jobs.manifest import copy_result, write_manifest
from pair.study.jobs.source import Source, used_code
from pair.study.links import update_links
from pair.study.local import stage
from pair.study.planning.plan import plan_study
from pair.study.planning.status import notices, statuses
from pair.tasks.store import save_prompts

SOURCE = Source()
ONE_RUN = {"train": 1, "generate": 1, "grade": 1, "report": 1}


def study(text=""):
    raw = {"arms": {"pair": None, "grpo": None}, "audit": {"enabled": False}, "probe": False}
    return load_study(raw | (yaml.safe_load(text) or {}))


def plan(text="", source=SOURCE):
    return plan_study(study(text), source=source)


def finish(planned, only=None, kind="chain", held_out=(), rate=1e-4):
    """Stand in for the jobs. Like theirs, only a model's and a set's files come out the same."""
    source = planned.planner.source
    stage(planned, [])
    for job in (planned.jobs[folder] for folder in planned.due):
        if only and job.kind not in only:
            continue
        job.folder.mkdir(parents=True, exist_ok=True)
        job.write()
        if job.reused_from:
            copy_result(job)
            continue
        if job.kind == "data":
            dropped = list(held_out) if "overlap" in job.inputs else []
            names = [name for name in ("a", "b", str(job.files)) if name not in dropped]
            save_prompts(job.folder, [Prompt(Problem(name, "", "", kind), (1,)) for name in names])
            summary = {"overlapping_ids": dropped, "settings": str(job.set)}
            write_document(job.folder / "summary.json", summary)
        elif job.kind == "overlap":
            found = {name: {"matches": {"x": list(held_out)}} for name in job.inputs}
            write_document(job.folder / "overlap.json", {"benchmarks": found})
        elif job.kind == "tune":
            write_document(
                job.folder / "search.json",
                {"next_trials": [], "learning_rate": rate, "by": uuid4().hex},
            )
        else:
            (job.folder / "model").mkdir(exist_ok=True)
            for name in ("table.txt", "model/weights.txt"):
                (job.folder / name).write_text("" if job.kind == "model" else uuid4().hex)
        write_manifest(job, source.version, 0, used_code(job, source))
    update_links(planned.root, planned.links)
    return planned


def due(planned):
    return Counter(planned.jobs[folder].kind for folder in planned.due)


def run_of(planned, arm="grpo", top="runs"):
    return planned.links[planned.root / top / arm / "seed-0"]


def edited(file, text="\nEDITED = True\n"):
    """The package with a line added to one file."""
    source = Source()
    source.files[f"pair/{file}"] += text.encode()
    source.version = source.digest_of(source.files)
    return source


def outdated(planned):
    return {row.name for row in statuses(planned) if row.state == "outdated"}


def said(planned):
    return "\n".join(notices(planned, lambda word: f"COMMAND {word}"))


def report_of(planned):
    return planned.jobs[planned.links[planned.root / "report"]]
