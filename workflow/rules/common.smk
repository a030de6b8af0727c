# Joins the planner to the rules.
#
# Only the main process plans. A cluster job parses these files again, perhaps after the user has
# edited the code or the study, so it reads its job.json and imports nothing from the package.

import json
import shlex
import sys
from pathlib import Path
from uuid import uuid4

from snakemake.settings.enums import RerunTrigger

if workflow.is_main_process:
    from pair.config.load import load_study
    from pair.errors import UserError
    from pair.workflow.plan import plan_study
    from pair.workflow.stage import links_are_current, stage

    try:
        PLAN = plan_study(load_study(config))
        LINKED = links_are_current(PLAN)
    except UserError as error:
        sys.exit(f"Error: {error}")


wildcard_constraints:
    study="[^/]+",
    identity="[0-9a-f]+",


def manifest(kind):
    return f"results/{{study}}/versions/{kind}/{{identity}}/manifest.json"


def job_log(kind):
    return f"results/{{study}}/versions/{kind}/{{identity}}/log.txt"


def job_folder(kind, wildcards):
    return Path(manifest(kind).format(**wildcards)).parent


def staged_job(folder):
    return json.loads((folder / "job.json").read_bytes())


def job_inputs(kind):
    """A job's identity is in its path, so no file's age and no edit to a rule may rerun it."""

    def find(wildcards):
        folder = job_folder(kind, wildcards)
        if workflow.is_main_process:
            # Snakemake creates these settings only after it has parsed the workflow.
            workflow.dag_settings.rerun_triggers = frozenset({RerunTrigger.MTIME})
            paths = PLAN.prerequisites(folder)
            if folder in PLAN.forced:
                # Snakemake skips a forced job if its only rerun inputs are ancient.
                return [str(path) for path in paths]
        else:
            names = set(staged_job(folder)["inputs"].values())
            paths = [folder.parents[1] / name / "manifest.json" for name in names]
        return [ancient(str(path)) for path in paths]

    return find


def job_threads(kind):
    def find(wildcards):
        folder = job_folder(kind, wildcards)
        if workflow.is_main_process:
            return PLAN.jobs[folder].settings["compute"]["threads"]
        return staged_job(folder)["settings"]["compute"]["threads"]

    return find


def job_command(wildcards, output):
    """Run the step from the job's snapshot of the code, never from the working folder."""
    folder = shlex.quote(str(Path(output[0]).parent))
    path = f'"$(cd {folder}/code && pwd -P)${{PYTHONPATH:+:$PYTHONPATH}}"'
    python = shlex.quote(sys.executable)
    return f"PYTHONSAFEPATH=1 PYTHONPATH={path} {python} -m pair.steps {folder}"


def study_targets(wildcards):
    workflow.dag.forcefiles.update(
        str(PLAN.jobs[each].manifest) for each in PLAN.forced
    )
    targets = [str(job.manifest) for job in PLAN.jobs.values()]
    if not LINKED:
        targets.append(f"{PLAN.root}/versions/linked-{uuid4().hex}")
    return targets


def stage_jobs():
    for marker in PLAN.root.glob("versions/linked-*"):
        marker.unlink()
    outputs = (Path(path) for job in workflow.dag.needrun_jobs() for path in job.output)
    stage(PLAN, [path.parent for path in outputs if path.parent in PLAN.jobs])


def announce_report():
    page = PLAN.root / "report" / "index.html"
    if page.exists():
        print(f"The report is {page}", file=sys.stderr)


def repeat_errors():
    """Snakemake's own account of a failure pushes the cause off the screen."""
    for job in PLAN.jobs.values():
        path = job.folder / "log.txt"
        if path.exists() and not job.manifest.exists():
            _, failed, cause = path.read_text().rpartition(" ERROR pair.steps: ")
            if failed:
                print(f"Error: {cause.splitlines()[-1]} ({path})", file=sys.stderr)
