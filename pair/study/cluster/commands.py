"""Slurm's commands: `sbatch`, `squeue` and `scancel`."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

ANSWER_SECONDS = 180
_FIELDS = "JobID:40,State:40,PreemptTime:40,Name:250,Reason:250"
_ROW = re.compile(r"(?m)^(\d\S*) +([A-Z_]+) +(\S+) +(\S+) *(.*?) *$")
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)
# A user's defaults for these would hide jobs from us, or change how they are listed.
_DISPLAY = re.compile(r"SQUEUE_|SCANCEL_|SLURM_TIME_FORMAT|SBATCH_WAIT$")
# If Snakemake itself runs as a job, what describes that job must not reach those that it queues.
_ALLOCATION = re.compile(r"SLURM_(?!CONF|CLUSTERS$|JWT$)|SRUN_")


class Refused(Exception):
    """A command failed. The message has Slurm's own words, on one line."""


@dataclass(frozen=True)
class Entry:
    """One job in Slurm's list."""

    number: str
    state: str
    was_preempted: bool
    name: str
    reason: str
    cluster: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


def sbatch(options: Sequence[str], script: str) -> str:
    """The new job's number. It is empty if the options hold `--test-only`."""
    said = _call("sbatch", "--parsable", *options, script=script)
    # Sites add banners of their own.
    return "".join(re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", said)[-1:])


def squeue(clusters: Iterable[str]) -> list[Entry]:
    """All of this user's jobs that Slurm remembers, in hidden partitions too."""
    options = [
        "--all",
        "--states=all",
        f"--user={os.getuid()}",
        "--noheader",
        f"--Format={_FIELDS}",
    ]
    return [
        Entry(number, state, preempted[0].isdigit(), name, reason, cluster)
        for cluster in clusters
        for number, state, preempted, name, reason in _ROW.findall(
            _call("squeue", *options, *_on(cluster))
        )
    ]


def scancel(entries: Sequence[Entry]) -> None:
    for command in cancelling(entries):
        _call(*command)


def cancelling(entries: Sequence[Entry]) -> list[list[str]]:
    """The commands that cancel these jobs."""
    return [
        ["scancel", *_on(cluster), *(one.number for one in entries if one.cluster == cluster)]
        for cluster in sorted({each.cluster for each in entries})
    ]


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _call(program: str, *arguments: str, script: str = "") -> str:
    is_in_job = "SLURM_JOB_ID" in os.environ
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (_DISPLAY.match(name) or (is_in_job and _ALLOCATION.match(name)))
    }
    try:
        done = subprocess.run(
            [program, *arguments],
            input=script,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=ANSWER_SECONDS,
        )
    except OSError as error:
        raise Refused(f"{program} does not start: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise Refused(f"{program} timed out") from None
    if done.returncode:
        said = re.sub(rf"(?m)^{program}: (error: )?", "", done.stderr or done.stdout)
        lines = filter(None, map(str.strip, said.splitlines()))
        raise Refused(f"{program}: {'; '.join(lines) or f'exit status {done.returncode}'}")
    return done.stdout
