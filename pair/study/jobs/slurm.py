"""What is asked of Slurm: before any job is queued, from within a job, and after one has ended."""

import getpass
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pair.errors import UserError, require
from pair.study.jobs.job import JOB_FILE, Job

# Slurm's messages with cgroups (before and after 23.02), and with polled memory limits.
_OUT_OF_MEMORY = re.compile(r"oom[-_]kill event|exceeded memory limit|Exceeded \w+ memory limit")
_WHERE = "in slurm/config.yaml"


def job_id() -> str | None:
    """The id of the Slurm allocation that this process runs in."""
    return os.environ.get("SLURM_JOB_ID")


def on_every_node(nodes: int, command: list[str]) -> list[str]:
    """One task on each node, with all that the job holds there. If one fails, all are ended."""
    tasks = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--cpu-bind=none"]
    return ["srun", *tasks, "--kill-on-bad-exit=1", "--export=ALL", *command]


def requeue_if_preempted() -> None:
    """Some clusters cancel a pre-empted job, and Snakemake would wait for it for ever."""
    if (number := job_id()) and _record(number).get("PreemptTime", "None") != "None":
        _scontrol("requeue", number)


def has_faulted(job: Job) -> bool:
    """For a job that is not running: whether it met a fault under the current command.

    Another attempt would end as that one did. Repeating the command allows one, since every
    command writes the job's file again as it starts.
    """
    try:
        was_attempted = job.log.stat().st_mtime_ns > (job.folder / JOB_FILE).stat().st_mtime_ns
    except FileNotFoundError:
        return False
    if not was_attempted or job.manifest.exists():
        return False
    # A job that Slurm killed at a limit could not record the cause itself.
    if not job.failure() and (cause := _exceeded_limit(job)):
        job.record_failure(cause)
    return job.failure() is not None


def _exceeded_limit(job: Job) -> str | None:
    """The cause, if Slurm ended the last attempt at a limit that the next would meet again."""
    number = job.state().slurm_job
    record = _record(number) if number else {}
    state, output = record.get("JobState"), ""
    # If only a step of the job runs out of memory, the job's state does not say so.
    with suppress(KeyError, OSError):
        output = Path(record["StdOut"]).read_text("utf-8", "replace")
    if state == "OUT_OF_MEMORY" or _OUT_OF_MEMORY.search(output):
        return f"the job ran out of memory; raise cluster.memory_gb.{job.kind}"
    if state == "TIMEOUT" and not job.saves_work:
        return f"the job reached its time limit; raise cluster.hours.{job.kind}"
    return None


def _record(number: str) -> dict[str, str]:
    """Empty if Slurm has forgotten the job, or does not answer."""
    text = _scontrol("show", "job", number)
    # A path has its line to itself, and may hold spaces.
    return dict(re.findall(r"(\w+)=(\S*)", text) + re.findall(r"(StdOut)=(.*)", text))


def _scontrol(*arguments: str) -> str:
    try:
        command = ["scontrol", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def check_queues(requests: Iterable[Mapping[str, Any]]) -> None:
    """Check the accounts and partitions in the Snakemake resources of each job.

    The Slurm plugin looks at them only as it submits, and before version 2.8 a bad one makes it
    hang without a word. The commands here are the ones that it asks.
    """
    accounts: set[str] = set()
    partitions: dict[str | None, set[str]] = {}
    for request in requests:
        accounts |= _names(request.get("slurm_account"))
        cluster = request.get("cluster") or request.get("clusters") or request.get("slurm_cluster")
        partitions.setdefault(cluster, set()).update(_names(request.get("slurm_partition")))
    for cluster, named in partitions.items():
        _check_partitions(named, cluster)
    if accounts:
        _check_accounts(accounts)


def check_options(jobs: Iterable[Any]) -> None:
    """Puts Snakemake's jobs through the plugin's own checks of `slurm_extra` and `gres`."""
    from snakemake_executor_plugin_slurm.utils import set_gres_string
    from snakemake_executor_plugin_slurm.validation import validate_slurm_extra
    from snakemake_interface_common.exceptions import WorkflowError

    for job in jobs:
        try:
            validate_slurm_extra(job)
            set_gres_string(job)
        except WorkflowError as error:
            raise UserError(f"a resource {_WHERE} cannot be used: {error}") from error


def _check_partitions(named: set[str], cluster: str | None) -> None:
    clusters = [f"--clusters={cluster}"] if cluster else []
    listed = _ask("sinfo", "--all", "--noheader", "-o", "%P", *clusters)
    # A star marks the default partition.
    known = {name.rstrip("*") for name in listed}
    for name in sorted(named):
        require(
            name in known,
            f"Slurm has no partition {name!r}; set slurm_partition {_WHERE} "
            f"to one of: {', '.join(sorted(known))}",
        )


def _check_accounts(named: set[str]) -> None:
    try:
        known = _ask(
            "sacctmgr", "-n", "-s", "list", "user", getpass.getuser(), "format=account%256"
        )
    except UserError as error:
        if isinstance(error.__cause__, OSError):
            raise
        known = []
    try:
        known = known or _ask("sshare", "-U", "--format", "Account%256", "--noheader")
    except UserError as error:
        raise UserError(
            f"the account {min(named)!r} cannot be checked, since {error}; "
            f"if the cluster keeps no accounts, remove slurm_account {_WHERE}"
        ) from error
    for name in sorted(named):
        require(
            not known or name.lower() in map(str.lower, known),
            f"you have no Slurm account {name!r}; set slurm_account {_WHERE} "
            f"to one of: {', '.join(sorted(set(known)))}",
        )


def _names(value: object) -> set[str]:
    return set(re.findall(r"[^,\s]+", str(value or "")))


def _ask(*command: str) -> list[str]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except OSError as error:
        raise UserError(f"Slurm's {command[0]} does not start: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise UserError(f"Slurm's {command[0]} does not answer") from error
    said = " ".join(done.stderr.split())
    require(done.returncode == 0, f"Slurm's {command[0]} failed ({said})")
    return done.stdout.split()
