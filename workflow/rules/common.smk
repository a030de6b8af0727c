# Connects the rules to the study's plan, through pair/study/schedule.py.
#
# Only the main process plans. A cluster job parses these files again, perhaps after the user has
# edited the code or the study, so it reads its job.json and does not plan.

import json
import os
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

SLURM_RESOURCES = (
    "cpus_per_task",
    "gpu",
    "gpu_model",
    "mem_mb",
    "nodes",
    "runtime",
    "tasks_per_gpu",
)
# Only these rules set them, so a profile's defaults for them hold for the other rules.
MULTI_NODE_RULES, MULTI_NODE_RESOURCES = ("preflight", "train"), (
    "gres",
    "mpi",
    "tasks",
)
# Snakemake's own default for --max-jobs-per-timespan: 100 jobs in one second.
DEFAULT_RATE_LIMIT = (100, 1)
SCHEDULES = {}


@contextmanager
def one_line_errors():
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")


if workflow.is_main_process:
    from pair.errors import UserError, require
    from pair.study.accounts import check_options, check_queues
    from pair.study.config.files import read_settings
    from pair.study.naming import open_study
    from pair.study.planning.resources import takes_local_gpu
    from pair.study.schedule import Schedule, study_command

    # The files are read again, since Snakemake drops a repeated key and reads `no` as false.
    STUDY_FILES = [Path(file) for file in dict.fromkeys(workflow.configfiles)]
    OVERRIDES = list(workflow.config_settings.config_args or [])
    DEFAULT_FILES = Path(workflow.basedir, "config")
    with one_line_errors():
        files = STUDY_FILES or [DEFAULT_FILES / "config.yaml"]
        STUDY, SETTINGS = open_study(files, OVERRIDES), read_settings(files, OVERRIDES)
    SETTINGS["study"] = STUDY.study
    config.update(SETTINGS)

    # Snakemake cannot tell a local job which GPU is free, so such jobs take turns.
    if "local_gpu_jobs" not in workflow.global_resources:
        workflow.register_resource("local_gpu_jobs", 1)


wildcard_constraints:
    study="[^/]+",
    # The name of a job's folder: its title, such as pair-seed-0, and a hash.
    run="[^/]*[0-9a-f]{16}",


def schedule(name=None):
    """The schedule of the configured study, or of the study under config/ with this name."""
    name = name or STUDY.study
    if name not in SCHEDULES:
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
                not workflow.touch,
                "--touch has no use here, since the age of a file makes no job run",
            )
            SCHEDULES[name] = Schedule(
                study,
                study_command(sys.argv[1:]),
                forced_rules={rule.name for rule in workflow.dag.forcerules},
                forced_files=set(workflow.dag.forcefiles),
                on_cluster=workflow.non_local_exec,
            )
    return SCHEDULES[name]


def study_targets(wildcards):
    return unaged(schedule().targets())


def unaged(paths):
    """Ignore modification times, which copying a study changes and which must rerun nothing."""
    return [ancient(str(path)) for path in paths]


def planned(answer):
    """Make an input function. In a cluster job it is empty: the main process checked the inputs."""
    if not workflow.is_main_process:
        return []
    return lambda wildcards: unaged(answer(schedule(wildcards.study), wildcards))


class Retries(int):
    """As many as --retries gives, but none after a fault.

    Snakemake takes one integer per rule, and evaluates `retries > attempts used` when a job fails.
    At that moment the job is listed as neither running nor failed, which is how it is found here.
    """

    def __gt__(self, used):
        scheduler = workflow.scheduler
        if workflow.execution_settings.retries <= int(used):
            return False
        idle = set(workflow.dag.needrun_jobs()) - scheduler.running - scheduler.failed
        return not any(
            schedule(job.wildcards.study).is_beyond_retry(Path(job.output[0]).parent)
            for job in idle
            if job.rule.restart_times is self
        )


class Kind:
    """The parts of a rule that are alike for every kind of job."""

    def __init__(self, name):
        self.name = name
        self.folder = f"results/{{study}}/versions/{name}/{{run}}"
        self.manifest = f"{self.folder}/manifest.json"
        # A link to the job's log.txt, since Snakemake deletes this file before every attempt.
        self.log = f"results/{{study}}/versions/logs/{name}-{{run}}.txt"
        self.retries = Retries(1)

    def folder_of(self, wildcards):
        return Path(self.folder.format(**wildcards))

    def reads(self, kind):
        """The manifests of the job's inputs of one kind."""
        return planned(lambda study, found: study.inputs(self.folder_of(found), kind))

    def checks(self):
        return planned(lambda study, found: study.checks(self.folder_of(found)))

    def asked(self, wildcards):
        folder = self.folder_of(wildcards)
        if workflow.is_main_process:
            return schedule(wildcards.study).job(folder).resources
        return json.loads((folder / "job.json").read_bytes())["resources"]

    def threads(self, wildcards):
        return self.asked(wildcards).get("cpus_per_task", 1)

    def resources(self):
        """A local run heeds only `local_gpu_jobs`, and any limit given with --resources."""

        def asked_for(name):
            return lambda wildcards: self.asked(wildcards).get(name)

        def local_gpu_jobs(wildcards):
            if workflow.is_main_process and workflow.local_exec:
                compute = schedule(wildcards.study).study.compute
                return 1 if takes_local_gpu(self.name, compute) else None

        extra = MULTI_NODE_RESOURCES if self.name in MULTI_NODE_RULES else ()
        resources = {name: asked_for(name) for name in (*SLURM_RESOURCES, *extra)}
        return resources | {"local_gpu_jobs": local_gpu_jobs}

    def params(self):
        return {"command": self.command, "what": self.describe}

    def describe(self, wildcards, input):
        """Describe the job. This takes `input` so that Snakemake ignores changes in its value."""
        if workflow.is_main_process:
            return schedule(wildcards.study).describe(self.folder_of(wildcards))
        return str(self.folder_of(wildcards))

    def command(self, wildcards, resources):
        """Run the step from the job's snapshot of the code, never from the working folder."""
        place = self.folder_of(wildcards)
        folder, log = map(shlex.quote, (str(place), self.log.format(**wildcards)))
        setup = f"ln -sf ../{place.parent.name}/{place.name}/log.txt {log}; "
        if workflow.remote_exec:
            setup += (
                f"export HF_HUB_OFFLINE=1 PAIR_TIME_LIMIT_MINUTES={resources.runtime}; "
            )
        path = f'"$(cd {folder}/code && pwd -P)${{PYTHONPATH:+:$PYTHONPATH}}"'
        python = shlex.quote(sys.executable)
        return (
            f"{setup}PYTHONSAFEPATH=1 PYTHONPATH={path} {python} -m pair.steps {folder}"
        )


def link_of(study, wildcards):
    path = Path("results", wildcards.study, wildcards.path)
    if link := study.link_of(path):
        return link
    sys.exit(f"Error: the study {wildcards.study} has no arm and seed for {path}")


def linked_result(study, wildcards):
    folder = study.plan.links[link_of(study, wildcards)]
    return [folder / "manifest.json", *study.replanning()]


def link_command(wildcards, input):
    link = Path("results", wildcards.study, wildcards.path)
    target = os.path.relpath(Path(input.result[0]).parent, link.parent)
    return shlex.join(["ln", "-sfn", target, str(link)])


def behind_path(wildcards):
    study = schedule(wildcards.study)
    link = link_of(study, wildcards)
    if study.is_stale(link):
        return str(study.link_marker(link))
    return unaged(linked_result(study, wildcards))


def check_cluster():
    if workflow.executor_plugin.name == "slurm":
        # Include checkpoints: they have the profile's defaults, and stand in for jobs that they may
        # make due.
        due = workflow.dag.needrun_jobs()
        queued = [job for job in due if job.is_checkpoint or not job.is_local]
        with one_line_errors():
            check_options(queued)
            check_queues(dict(job.resources.items()) for job in queued)


def drop_default_rate_limit():
    """Under a rate limit, each finished job leaves a timer that wakes the scheduler every second.

    After some hundreds of jobs those timers take much of a core, and so slow the jobs being timed.
    Snakemake has no flag for no limit. A limit that the user set is kept.
    """
    limiter = workflow.scheduler.job_rate_limiter
    if limiter and (limiter.max_jobs, limiter.timespan) == DEFAULT_RATE_LIMIT:
        workflow.scheduler.job_rate_limiter = None


def start_jobs():
    if workflow.non_local_exec:
        # The data jobs run here, on the login node, which need not have the sandbox.
        os.environ["PAIR_ON_CLUSTER"] = "1"
    outputs = [Path(path) for job in workflow.dag.needrun_jobs() for path in job.output]
    for each in SCHEDULES.values():
        each.start(outputs)
        each.share_start_up()


def announce_reports():
    for each in SCHEDULES.values():
        link = Path("results", each.study.study, "report")
        if link.resolve() == each.plan.links[link].resolve():
            print(f"The report is {link / 'index.html'}", file=sys.stderr)


def repeat_errors():
    """Print the errors again, since Snakemake's own messages push the cause off the screen."""
    for each in SCHEDULES.values():
        for line in each.failures():
            print(line, file=sys.stderr)
