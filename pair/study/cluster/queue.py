"""Gets each job into Slurm's queue once, and finds out how it ended.

Nothing is stored about a queued job. Its name says what it makes, so it is found in Slurm's own
list, even by another process, and even if `sbatch` queued it and then reported a failure.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pair.core.digests import digest
from pair.errors import UserError
from pair.study.cluster.commands import Entry, Refused, cancelling, sbatch, scancel, squeue
from pair.study.cluster.request import PROFILE, Request
from pair.study.jobs.slurm import job_id

OUTPUTS = Path(".snakemake/slurm_logs")
# A refusal is lasting after this long, with no job of the user's that will make room.
PATIENCE_MINUTES = 60
MAX_PAUSE_SECONDS = 300
# A list may be cached, and a file may take a while to show on another host.
UNLISTED_SECONDS = 90
# An unusual reason for pending is told once it has lasted this long.
PENDING_MINUTES = 5

# Refusals that say nothing against the request: a submit limit, an outage, or nodes that are away.
_PASSING = re.compile(
    r"(Max|Grp)Submit|temporarily|try again|Unable to contact|timed out|Zero Bytes|standby"
    r"|not available now|nodes are busy|down, drained|inactive or drain",
    re.IGNORECASE,
)
# Slurm accepts a job with one of these reasons, and by default keeps it pending for ever.
_NEVER_STARTS = re.compile(r"PartitionTimeLimit|(QOS|Assoc)(Max\w+Per(Job|Node)|Min)")
# Refusals that no wait will lift.
_PERMANENT = re.compile(
    r"[Ii]nvalid (account|partition|qos|generic resource|feature)|group not permitted"
    r"|time limit is invalid|node configuration is not available|More processors requested"
    f"|unrecognized option|{_NEVER_STARTS.pattern}"
)
# A job that waits for a person, a date or another job will not make room by itself.
_PARKED = re.compile(
    r"JobHeld|requeued.held|Dependency|BeginTime|Invalid|NotAllowed|BadConstraints"
    f"|{_NEVER_STARTS.pattern}"
)
_USUAL_REASONS = ("Priority", "Resources", "None", "")
_ADVICE = f"check {PROFILE} and the study's cluster settings"


@dataclass(frozen=True)
class Ending:
    state: str
    """Slurm's word for it, or LOST if Slurm has forgotten the job, or REFUSED."""
    words: str = ""


@dataclass(eq=False)
class Ticket:
    """One attempt at a job."""

    title: str
    name: str
    """The same for every attempt at this job, and for no other job."""
    request: Request
    script: str
    proof: Path
    """A file that exists once the job has succeeded."""
    number: str | None = None
    listed_at: float = 0
    usual_at: float = 0
    """When it last ran, or only waited its turn."""
    ending: Ending | None = None

    @property
    def slurm_name(self) -> str:
        return f"{self.name}.{digest(self.request.options)[:4]}"

    @property
    def output(self) -> Path:
        return OUTPUTS / f"{self.name}-{self.number}.log"

    def has_succeeded(self) -> bool:
        # Listing a folder makes NFS forget that a file was missing.
        with suppress(OSError):
            return self.proof.name in os.listdir(self.proof.parent)  # noqa: PTH208
        return False


@dataclass
class _Refusal:
    since: float
    pause: float = 1
    next_try: float = 0


class Queue:
    def __init__(
        self, warn: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._warn, self._clock = warn, clock
        self._said: set[str] = set()
        self._names: set[str] = set()
        self._clusters: set[str] = set()
        self._refusals: dict[Request, _Refusal] = {}
        self._live: dict[str, list[Entry]] = {}
        self._numbers: set[str] = set()
        self._expects_room = False
        self._marks: tuple[str, ...] = ()

    def check(
        self, tickets: Sequence[Ticket], marks: Iterable[str] = (), planned: Collection[str] = ()
    ) -> None:
        """Before any job is queued, ask Slurm whether it would take each kind of request.

        The name of every job of our studies, under any settings, ends with one of the `marks`.
        `planned` has the names that their present settings give.
        """
        self._marks = tuple(marks)
        try:
            self._list(tickets)
        except Refused as refusal:
            raise UserError(f"Slurm cannot be reached ({refusal})") from None
        for ticket in {each.request: each for each in reversed(tickets)}.values():
            try:
                sbatch([*ticket.request.options, "--test-only"], "#!/bin/sh\n")
            except Refused as refusal:
                # The user's jobs may fill a submit limit, which sites refuse in words of their own.
                may_pass = self._live or _PASSING.search(str(refusal))
                if _PERMANENT.search(str(refusal)) or not may_pass:
                    raise UserError(_refused(ticket.title, ticket.request, refusal)) from None
        if count := sum(each.name in self._live for each in tickets):
            self._warn(f"Picking up this study's jobs from Slurm's queue: {count}")
        if strays := self._ours(apart_from={*planned, *self._names}):
            self._warn(
                "Slurm's queue holds jobs of this study that its present settings do not need; "
                f"to end them, run: {'; '.join(map(' '.join, cancelling(strays)))}"
            )

    def advance(self, tickets: Sequence[Ticket]) -> None:
        """One round: queue those that wait, and give an `ending` to those that have one."""
        try:
            listed = self._list(tickets)
            for ticket in tickets:
                if ticket.number:
                    self._follow(ticket, listed.get((ticket.name, ticket.number)))
                if not (ticket.number or ticket.ending):
                    self._place(ticket)
        except Refused as refusal:
            self._say(f"Waiting for Slurm, which does not answer ({refusal})")
            # Queued jobs outlive an outage, however long it is.
            if not any(each.number for each in tickets):
                requests = {each.request for each in tickets}
                endings = {each: self._note_refusal(each, refusal) for each in requests}
                for ticket in tickets:
                    ticket.ending = ticket.ending or endings[ticket.request]

    def cancel(self) -> None:
        """Cancel the study's jobs, even those of an earlier process that are not followed."""
        try:
            self._list([])
            scancel(self._ours())
        except Refused as refusal:
            self._warn(f"The study's jobs may still be in Slurm's queue ({refusal})")

    def _ours(self, apart_from: Collection[str] = ()) -> list[Entry]:
        names = (name for name in self._live if name in self._names or name.endswith(self._marks))
        return [entry for name in names if name not in apart_from for entry in self._live[name]]

    def _list(self, tickets: Iterable[Ticket]) -> dict[tuple[str, str], Entry]:
        """By name and number, since clusters and restarted controllers may reuse a number."""
        for ticket in tickets:
            self._names.add(ticket.name)
            self._clusters.update(ticket.request.clusters)
        self._live, self._expects_room = {}, False
        entries = squeue(sorted(self._clusters))
        listed = {(each.name.rpartition(".")[0], each.number): each for each in entries}
        for (name, _), entry in listed.items():
            # Snakemake may itself run as a job, which will not end and make room.
            if not entry.has_ended and entry.number != job_id():
                self._live.setdefault(name, []).append(entry)
                self._expects_room |= entry.state == "RUNNING" or not _PARKED.search(entry.reason)
        before, self._numbers = self._numbers, {one.number for one in entries if not one.has_ended}
        if before - self._numbers:
            # A job has left the queue, so there may be room.
            for refusal in self._refusals.values():
                refusal.next_try = 0
        return listed

    def _place(self, ticket: Ticket) -> None:
        for entry in self._live.get(ticket.name, ()):
            if entry.state == "PENDING" and entry.name != ticket.slurm_name:
                # The study now asks for something else.
                scancel([entry])
            elif entry.state != "COMPLETING":
                return self._note_queued(ticket, entry.number)
        if ticket.has_succeeded():
            ticket.ending = Ending("COMPLETED")
            return
        request = ticket.request
        if request in self._refusals and self._clock() < self._refusals[request].next_try:
            return
        OUTPUTS.mkdir(parents=True, exist_ok=True)
        ours = [f"--job-name={ticket.slurm_name}", f"--output={OUTPUTS / ticket.name}-%j.log"]
        ours += ["--open-mode=append", "--export=ALL", f"--chdir={Path.cwd()}"]
        try:
            if not (number := sbatch([*ours, *request.options], ticket.script)):
                raise Refused("sbatch gave no job number")
        except Refused as refusal:
            ticket.ending = self._note_refusal(request, refusal)
            if not ticket.ending:
                self._say(
                    f"Waiting to queue more jobs, since Slurm refuses them for now ({refusal})"
                )
        else:
            self._expects_room = True
            self._note_queued(ticket, number)

    def _note_queued(self, ticket: Ticket, number: str) -> None:
        ticket.number = number
        ticket.listed_at = ticket.usual_at = self._clock()
        self._numbers.add(number)
        self._refusals.pop(ticket.request, None)

    def _note_refusal(self, request: Request, cause: Refused) -> Ending | None:
        """None while it is worth waiting."""
        if _PERMANENT.search(str(cause)):
            return Ending("REFUSED", _refused("jobs", request, cause))
        now = self._clock()
        refusal = self._refusals.setdefault(request, _Refusal(now))
        if self._expects_room:
            refusal.since = now
        if now - refusal.since >= 60 * PATIENCE_MINUTES:
            words = f"Slurm has refused jobs for {PATIENCE_MINUTES} minutes ({cause})"
            return Ending("REFUSED", words)
        refusal.pause = min(MAX_PAUSE_SECONDS, 2 * refusal.pause)
        refusal.next_try = now + refusal.pause
        return None

    def _follow(self, ticket: Ticket, entry: Entry | None) -> None:
        is_over = entry is None or entry.has_ended or entry.state == "COMPLETING"
        if is_over and (ticket.has_succeeded() or (entry and entry.state == "COMPLETED")):
            ticket.ending = Ending("COMPLETED")
        elif entry is None:
            if self._clock() - ticket.listed_at > UNLISTED_SECONDS:
                ticket.ending = Ending("LOST")
        elif not entry.has_ended:
            ticket.listed_at = self._clock()
            if entry.state == "PENDING" and entry.reason not in _USUAL_REASONS:
                self._see_why_pending(ticket, entry)
            else:
                ticket.usual_at = ticket.listed_at
        elif entry.state == "PREEMPTED" or entry.was_preempted:
            # Slurm has not requeued it. This is no failure, so it uses no retry.
            ticket.number = None
        else:
            ticket.ending = Ending(entry.state)

    def _see_why_pending(self, ticket: Ticket, entry: Entry) -> None:
        # With several partitions, the reason is of only one of them.
        has_choice = any(re.match(r"--partition=.*,", each) for each in ticket.request.options)
        if _NEVER_STARTS.match(entry.reason) and not has_choice:
            scancel([entry])
            asked = " ".join(ticket.request.options)
            words = f"Slurm would never start a job with {asked} ({entry.reason}); {_ADVICE}"
            ticket.ending = Ending("REFUSED", words)
        elif re.search(r"requeued.held", entry.reason):
            scancel([entry])
            ticket.ending = Ending("BOOT_FAIL")
        elif self._clock() - ticket.usual_at >= 60 * PENDING_MINUTES:
            # The list of nodes keeps changing.
            reason = re.sub(r",.UnavailableNodes.*", "", entry.reason)
            self._say(f"Slurm holds jobs back for the reason {reason}; see squeue")

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._warn(line)


def _refused(what: str, request: Request, cause: Refused) -> str:
    return f"Slurm refuses {what} with {' '.join(request.options)} ({cause}); {_ADVICE}"
