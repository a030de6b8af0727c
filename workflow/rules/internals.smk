# All that the workflow asks of Snakemake and that its manual does not offer. No other rule file
# names `workflow`. pyproject.toml caps Snakemake at the version that these were tested with.

from pathlib import Path

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

# A cluster job of a user's own rule parses the rules again, and must not plan.
IS_MAIN_PROCESS = workflow.is_main_process
RULES_FOLDER = Path(workflow.basedir)


def study_arguments():
    """The files of --configfile and the words of --config, as the user gave them.

    `config` will not do, since Snakemake drops a repeated key and reads `no` as false.
    """
    files = [Path(file) for file in dict.fromkeys(workflow.configfiles)]
    return files, list(workflow.config_settings.config_args or [])


def use_for_slurm(executor):
    """The plugin still gives `executor: slurm` its name and its options, so any profile works."""
    if ExecutorPluginRegistry().is_installed("slurm"):
        ExecutorPluginRegistry().get_plugin("slurm").executor = executor


def is_on_cluster():
    """Whether this process queues jobs."""
    return workflow.non_local_exec


def is_touching():
    return workflow.touch


def is_verbose():
    return workflow.output_settings.verbose or workflow.output_settings.printshellcmds


def is_quiet():
    quiet = workflow.output_settings.quiet or ()
    return any(each.name in ("ALL", "PROGRESS") for each in quiet)


def filter_terminal(keeps):
    """It sees every record, even those that --quiet hides. The log file still gets them all."""
    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.filters.insert(0, keeps)


def job_of_record(record):
    """The outputs of the job that a log record is about, and whether it says that it starts."""
    outputs = list(map(str, getattr(record, "output", None) or ()))
    return outputs, getattr(record, "event", None) == "job_info"


def answers_sigterm(record):
    """Snakemake says that it waits for the running jobs, and again as each of them ends."""
    return str(record.msg).startswith("Will exit after finishing")


def when_nothing_is_due(action):
    def watch(record):
        if record.msg == NOTHING_TO_BE_DONE_MSG:
            action()
        return True

    logger.addFilter(watch)


def forced_rules_and_files():
    """A stored result is never overwritten, so the plan gives a forced job a new folder."""
    return {rule.name for rule in workflow.dag.forcerules}, set(workflow.dag.forcefiles)


def jobs_to_run():
    """Only these are put on disk, so that a job which --until leaves out does not begin."""
    return list(workflow.dag.needrun_jobs())


def take_turns_on_gpus():
    """Snakemake cannot tell a local job which GPU is free. A study folder's profile may be old."""
    if "local_gpu_jobs" not in workflow.global_resources:
        workflow.register_resource("local_gpu_jobs", 1)


def lift_default_rate_limit():
    """Under a limit, each finished job leaves a timer that wakes the scheduler every second, and
    some hundreds of those take a core. The API accepts no limit, but no flag can say so.
    """
    settings = workflow.scheduling_settings
    limit = settings and settings.max_jobs_per_timespan
    if limit and (limit.max_jobs, limit.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


def go_on_between_until_jobs():
    """Snakemake starts no job that reads one which --until names, even if another named job needs
    it, as the training problems need the benchmarks. It has already dropped all other jobs.
    """
    dag = workflow.dag
    dag.until_jobs = lambda: (job for job in dag.jobs if type(dag).in_until(dag, job))
    dag.in_until = lambda job: False


class RetriesUntilFault(int):
    """As many as --retries gives, but none after a fault.

    Snakemake retries every failure alike, so a typo in a reward would queue for GPUs ten more
    times. It evaluates `retries > attempts used` when a job fails. At that moment the job is listed
    as neither running nor failed, which is how it is found here.
    """

    def __gt__(self, used):
        if workflow.execution_settings.retries <= int(used):
            return False
        idle = (
            set(jobs_to_run()) - workflow.scheduler.running - workflow.scheduler.failed
        )
        return not any(
            schedule(job.wildcards.study).is_beyond_retry(folder_of(job.wildcards))
            for job in idle
            if job.rule.restart_times is self
        )
