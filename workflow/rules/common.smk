# Connects the rules to the study's plan, through pair/study/schedule.py.
#
# Only the main process plans. A job that runs Snakemake on a node, as a user's own rule does, parses
# these files again. The code or the study may have been edited by then, so it does not plan.

import atexit
import json
import os
import shlex
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

FOLDER = "results/{study}/versions/{kind}/{run}"
# A link to the job's log.txt, since Snakemake deletes this file before every attempt.
LOG = "results/{study}/versions/logs/{kind}-{run}.txt"
# The profile's `default-resources` cannot give these, so `gres` must not be among them.
RESOURCES = ("nodes", "cpus_per_task", "mem_mb", "runtime")
RESOURCES += ("gpu", "gpus_per_node", "gpu_model")
SCHEDULES, EXECUTORS = {}, []


@contextmanager
def one_line_errors():
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")


if IS_MAIN_PROCESS:
    from pair.errors import UserError, require
    from pair.study.cluster.executor import SlurmExecutor
    from pair.study.config.files import read_settings
    from pair.study.jobs import lease
    from pair.study.jobs.job import has_local_gpu
    from pair.study.planning.plan import open_study
    from pair.study.schedule import Schedule, study_command

    STUDY_FILES, OVERRIDES = study_arguments()
    DEFAULT_FILES = RULES_FOLDER / "config"
    with one_line_errors():
        files = STUDY_FILES or [DEFAULT_FILES / "config.yaml"]
        STUDY, SETTINGS = open_study(files, OVERRIDES), read_settings(files, OVERRIDES)
    SETTINGS["study"] = STUDY.study
    config.update(SETTINGS)
    take_turns_on_gpus()

    class StudyExecutor(SlurmExecutor):
        schedules = SCHEDULES

        def __post_init__(self):
            EXECUTORS.append(self)

    use_for_slurm(StudyExecutor)


wildcard_constraints:
    study="[^/]+",
    # The name of a job's folder: its title, such as pair-seed-0, and a hash.
    run="[^/]*[0-9a-f]{16}",


def schedule(name=None):
    """The schedule of the configured study, or of the study under config/ with this name."""
    name = name or STUDY.study
    if name not in SCHEDULES:
        lift_default_rate_limit()
        go_on_between_until_jobs()
        with one_line_errors():
            study, files = STUDY, STUDY_FILES
            if name != study.study and not files:
                files = list(DEFAULT_FILES.glob(f"{name}.yaml"))
                study = open_study(files, OVERRIDES) if files else study
            require(
                name == study.study,
                f"results/{name} is not of the study {study.study}; name its file with --configfile",
            )
            require(
                not is_touching(),
                "--touch has no use here, since the age of a file makes no job run",
            )
            SCHEDULES[name] = Schedule(
                study,
                study_command(sys.argv[1:]),
                *forced_rules_and_files(),
                on_cluster=is_on_cluster(),
            )
    return SCHEDULES[name]


def study_targets(wildcards):
    return ignore_mtime(schedule().targets())


def ignore_mtime(paths):
    """Ignore modification times, which copying a study changes and which must rerun nothing."""
    return [ancient(str(path)) for path in paths]


def planned(answer, is_due=lambda study, wildcards: False):
    """Make an input function. In a cluster job it is empty: the main process checked the inputs.

    The inputs of a due job must not be ancient. If one has just appeared as a checkpoint ends,
    Snakemake takes all that follows from it for done, and exits with the study unfinished.
    """
    if not IS_MAIN_PROCESS:
        return []

    def inputs(wildcards):
        # The study may be planned again here.
        with one_line_errors():
            study = schedule(wildcards.study)
            paths = list(map(str, answer(study, wildcards)))
            return paths if is_due(study, wildcards) else ignore_mtime(paths)

    return inputs


def job_is_due(study, wildcards):
    return study.is_due(folder_of(wildcards))


def folder_of(wildcards):
    return Path(FOLDER.format(**wildcards))


def asked(wildcards):
    """The job's resources."""
    folder = folder_of(wildcards)
    if IS_MAIN_PROCESS:
        return schedule(wildcards.study).job(folder).resources
    return json.loads((folder / "job.json").read_bytes())["resources"]


def asked_threads(wildcards):
    return asked(wildcards).get("cpus_per_task", 1)


def asked_resources(*names):
    """A local run heeds only `local_gpu_jobs`, and any limit given with --resources."""

    def asked_for(name):
        return lambda wildcards: asked(wildcards).get(name)

    def local_gpu_jobs(wildcards):
        if IS_MAIN_PROCESS and not is_on_cluster():
            job = schedule(wildcards.study).job(folder_of(wildcards))
            return 1 if job.uses_gpu and has_local_gpu(job.compute) else None

    return {name: asked_for(name) for name in names} | {
        "local_gpu_jobs": local_gpu_jobs
    }


def description(wildcards, input):
    """This takes `input` so that Snakemake ignores changes in its value."""
    folder = folder_of(wildcards)
    return (
        schedule(wildcards.study).describe(folder) if IS_MAIN_PROCESS else str(folder)
    )


def job_command(wildcards, resources):
    """Run the job from its snapshot of the code, never from the working folder."""
    place = folder_of(wildcards)
    folder, log = map(shlex.quote, (str(place), LOG.format(**wildcards)))
    setup = f"ln -sf ../{place.parent.name}/{place.name}/log.txt {log}; "
    if not IS_MAIN_PROCESS:
        # Another executor than Slurm's runs Snakemake on the node.
        setup += (
            f"export HF_HUB_OFFLINE=1 PAIR_TIME_LIMIT_MINUTES={resources.runtime}; "
        )
    path = f'"$(cd {folder}/code && pwd -P)${{PYTHONPATH:+:$PYTHONPATH}}"'
    python = shlex.quote(sys.executable)
    return f"{setup}PYTHONSAFEPATH=1 PYTHONPATH={path} exec {python} -m pair.steps {folder}"


def link_of(study, wildcards):
    path = Path("results", wildcards.study, wildcards.path)
    if link := study.link_of(path):
        return link
    sys.exit(f"Error: the study {wildcards.study} has no arm and seed for {path}")


def linked_result(study, wildcards):
    folder = study.plan.links[link_of(study, wildcards)]
    return [folder / "manifest.json", *study.replanning(folder)]


def link_command(wildcards, input):
    link = Path("results", wildcards.study, wildcards.path)
    target = os.path.relpath(Path(input.result[0]).parent, link.parent)
    return shlex.join(["ln", "-sfn", target, str(link)])


def behind_path(wildcards):
    study = schedule(wildcards.study)
    link = link_of(study, wildcards)
    if study.is_stale(link):
        return str(study.link_marker(link))
    return ignore_mtime(linked_result(study, wildcards))


def start_studies():
    jobs = jobs_to_run()
    if is_on_cluster():
        # The data jobs run here, on the login node, which need not have the sandbox.
        os.environ["PAIR_ON_CLUSTER"] = "1"
    held = ExitStack()
    atexit.register(held.close)
    for name in SCHEDULES:
        # Refuse a second Snakemake, which would queue every job again. A dead one blocks nothing.
        folder = Path("results", name, lease.CONTROLLER)
        held.enter_context(lease.alone(folder, f"running the study {name}"))
    for executor in EXECUTORS:
        executor.check(job for job in jobs if not job.is_local)
    for each in SCHEDULES.values():
        each.start(Path(path) for job in jobs for path in job.output)
        each.share_start_up()
