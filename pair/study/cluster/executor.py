"""The Snakemake executor behind `executor: slurm`, on Snakemake's interface for executors.

Snakemake's own plugin takes a refused submission for a failed job, waits for ever for a job that
Slurm has forgotten, and cannot pick up the jobs of a process that was killed.
"""

import re
import shlex
import threading
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from pair.core.digests import digest
from pair.errors import require
from pair.study.cluster.endings import cause_of, exceeded_limit
from pair.study.cluster.queue import OUTPUTS, Queue, Ticket
from pair.study.cluster.request import check_profile, request_for
from pair.study.jobs.deadline import LIMIT
from pair.study.jobs.job import Job
from pair.study.schedule import Schedule

# A study's job needs no Snakemake on its node. Files may take a while to show there.
_SCRIPT = """\
#!/bin/bash
for file in {files}; do
    while [[ ! -e $file ]] && ((SECONDS < {latency})); do sleep 1; done
done
export HF_HUB_OFFLINE=1 OMP_NUM_THREADS={threads} {limit}={minutes}
{command}
"""


class SlurmExecutor(RemoteExecutor):
    schedules: ClassVar[Mapping[str, Schedule]]
    """By study. The workflow supplies them."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts the thread that uses these.
        self._queue, self._turn = Queue(logger.warning), threading.Lock()
        self._news, self._is_closing = threading.Event(), False
        super().__init__(workflow, logger)

    def check(self, jobs: Iterable[Any]) -> None:
        """Stop now, if Slurm would refuse one of these jobs of Snakemake's."""
        check_profile(vars(self.executor_settings))
        if tickets := [self._ticket(job) for job in jobs]:
            plans = [each.latest for each in self.schedules.values()]
            planned = {_name_in_study(job) for plan in plans for job in plan.jobs.values()}
            with self._turn:
                self._queue.check(tickets, map(_mark, self.schedules), planned)

    def run_jobs(self, jobs: list[Any]) -> None:
        super().run_jobs(jobs)
        self._news.set()

    def run_job(self, job: Any) -> None:
        """The job waits here for room in the queue, and Snakemake counts it as running."""
        ticket = self._ticket(job)
        if planned := self._planned(job):
            planned[0].note_attempt(planned[1].folder)
            for log in job.log:
                Path(log).parent.mkdir(parents=True, exist_ok=True)
            ticket.script = self._script(job)
        else:
            ticket.proof.unlink(missing_ok=True)
            command = f"{self.format_job_exec(job)} && touch {shlex.quote(str(ticket.proof))}"
            ticket.script = f"#!/bin/sh\n{command}\n"
        aux = {"ticket": ticket, "planned": planned}
        self.report_job_submission(SubmittedJobInfo(job, aux=aux))

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        with self._turn:
            if active_jobs and not self._is_closing:
                self._queue.advance([each.aux["ticket"] for each in active_jobs])
        for each in active_jobs:
            ticket = each.aux["ticket"]
            each.external_jobid = ticket.number
            if ticket.ending is None:
                yield each
            elif ticket.ending.state == "COMPLETED":
                if not self.executor_settings.keep_successful_logs:
                    ticket.output.unlink(missing_ok=True)
                self.report_job_success(each)
            else:
                self.report_job_error(each)

    def print_job_error(self, job_info: Any, msg: str | None = None, **kwargs: Any) -> None:
        ticket, planned = job_info.aux["ticket"], job_info.aux["planned"]
        if not planned:
            return super().print_job_error(job_info, f"{cause_of(ticket)}. ", **kwargs)
        schedule, job = planned
        # A job that Slurm killed at a limit could not record the cause itself.
        if not job.failure() and (limit := exceeded_limit(ticket, job)):
            job.record_failure(limit)
        schedule.note_ending(job.folder, cause_of(ticket), ticket.ending.state == "REFUSED")
        self.logger.warning(f"{cause_of(ticket)} ({job.log})")

    async def sleep(self) -> None:
        """A new job is queued at once, and not at the next look at the queue."""
        if not self._is_closing:
            self._news.wait(self.next_seconds_between_status_checks)
            self._news.clear()

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        with self._turn:
            self._is_closing = True
            self._queue.cancel()

    def shutdown(self) -> None:
        self._is_closing = True
        self._news.set()
        super().shutdown()

    def _planned(self, job: Any) -> tuple[Schedule, Job] | None:
        """None for a rule of the user's own."""
        for path in map(Path, job.output):
            match path.parts:
                case ("results", study, "versions", _, _, "manifest.json"):
                    require(not job.is_group(), "a study's rules cannot be put into --groups")
                    return self.schedules[study], self.schedules[study].job(path.parent)
        return None

    def _ticket(self, job: Any) -> Ticket:
        planned = self._planned(job)
        title = planned[1].name if planned else job.name
        name = _name_in_study(planned[1]) if planned else _name(title, job.get_target_spec())
        # Before a rule's inputs exist, Snakemake may not know its resources.
        known = {key: value for key, value in job.resources.items() if str(value) != "<TBD>"}
        request = request_for(known, job.threads, vars(self.executor_settings))
        proof = planned[1].manifest if planned else OUTPUTS / f"{name}.done"
        return Ticket(title, name, request, "", proof)

    def _script(self, job: Any) -> str:
        cpus = job.resources.get("cpus_per_task") or 0
        return _SCRIPT.format(
            files=shlex.join(map(str, job.input)),
            latency=self.workflow.execution_settings.latency_wait,
            threads=cpus if cpus > 0 else job.threads,
            limit=LIMIT,
            minutes=job.resources.get("runtime"),
            command=job.format_wildcards("{params.command}"),
        )


def _name(title: str, made: object) -> str:
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", title)[:60].strip("-")
    return f"{readable}-{digest([str(Path.cwd()), str(made)])[:12]}"


def _name_in_study(job: Job) -> str:
    return _name(job.name, job.folder.parts) + _mark(job.folder.parents[2].name)


def _mark(study: str) -> str:
    return f"-{digest([str(Path.cwd()), study])[:8]}"
