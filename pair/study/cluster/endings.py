"""Why an attempt failed, from Slurm's word for it and from the job's output."""

import re
from contextlib import suppress

from pair.study.cluster.queue import Ticket
from pair.study.jobs.job import Job

# Slurm's messages with cgroups (before and after 23.02), and with polled memory limits.
_OUT_OF_MEMORY = re.compile(r"oom[-_]kill event|exceeded memory limit|Exceeded \w+ memory limit")
_WORDS = {
    "BOOT_FAIL": "could not be launched",
    "CANCELLED": "was cancelled",
    "LOST": "left the queue unfinished",
    "NODE_FAIL": "lost a node",
    "OUT_OF_MEMORY": "ran out of memory",
    "SAVED": "saved its work before its time limit",
    "TIMEOUT": "reached its time limit",
}


def cause_of(ticket: Ticket) -> str:
    if ticket.ending and ticket.ending.words:
        return ticket.ending.words
    last_line = _output(ticket).strip().rpartition("\n")[2]
    said = f"stopped, and {ticket.output} ends with {last_line!r}"
    # Slurm cannot start a job whose output it cannot write.
    silent = "stopped with no output, as it does on a node that cannot write to this folder"
    what = _WORDS.get(_state(ticket)) or (said if ticket.output.exists() else silent)
    return f"{ticket.title} (Slurm job {ticket.number}) {what}"


def exceeded_limit(ticket: Ticket, job: Job) -> str | None:
    """The cause, if Slurm ended the attempt at a limit that the next would meet again."""
    state = _state(ticket)
    if state == "OUT_OF_MEMORY":
        return f"the job ran out of memory; raise cluster.memory_gb.{job.kind}"
    if state == "TIMEOUT" and not job.saves_work:
        return f"the job reached its time limit; raise cluster.hours.{job.kind}"
    return None


def _state(ticket: Ticket) -> str:
    """The output outlasts Slurm's memory of a job, and tells of a step that ran out of memory."""
    output = _output(ticket)
    if _OUT_OF_MEMORY.search(output):
        return "OUT_OF_MEMORY"
    if "DUE TO TIME LIMIT" in output:
        return "TIMEOUT"
    if "stopped before the time limit" in output:
        return "SAVED"
    return ticket.ending.state if ticket.ending else ""


def _output(ticket: Ticket) -> str:
    with suppress(OSError):
        return ticket.output.read_text("utf-8", "replace")
    return ""
