"""Runs one planned job, as the only writer of its folder."""

import faulthandler
import gc
import logging
import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from pair.core import usercode
from pair.errors import DamagedFile, UserError
from pair.study.jobs import deadline, lease, slurm
from pair.study.jobs.compile_caches import compile_caches
from pair.study.jobs.faults import has_faulted, is_lost_contact
from pair.study.jobs.handover import THREAD_LIMITS
from pair.study.jobs.job import ON_GPU, SLURM_ATTEMPT, Job
from pair.study.jobs.launch import (
    AS_NODE,
    AS_RANK,
    RanksFailed,
    Terminated,
    end_with_torchrun,
    layout,
    start_nodes,
    start_ranks,
)
from pair.study.jobs.manifest import restore_manifest, write_manifest
from pair.study.jobs.reuse import copy_result
from pair.study.jobs.source import Source
from pair.study.jobs.used_code import used_code

log = logging.getLogger("pair.steps")


def main(folder: Path, role: str | None = None) -> int:
    """Run a job. The process with no `role` holds the lease, for itself and all that it starts."""
    try:
        job = Job.read(folder)
    except UserError as error:
        sys.exit(f"Error: {error}")
    leads = role is None or (role == AS_RANK and os.environ["RANK"] == "0")
    _start_logging(job, leads)
    try:
        if role == AS_RANK:
            lease.watch()
            end_with_torchrun()
            _run(job, leads)
            return 0
        signal.signal(signal.SIGTERM, _terminate)
        if role == AS_NODE:
            _run_on_node(job, int(os.environ["SLURM_NODEID"]))
        else:
            _hold_and_run(job)
    except deadline.OutOfTime:
        if role is None:
            log.warning(
                "stopped before the time limit, with its work saved; run it again to carry on"
            )
        return deadline.TRY_AGAIN
    except KeyboardInterrupt:
        if role is None:
            log.warning("interrupted; give the same command again to carry on")
        return 128 + signal.SIGINT
    except Terminated:
        if role is None and _on_cluster():
            slurm.requeue_if_preempted()
        return 128 + signal.SIGTERM
    except RanksFailed as error:
        if role is None and not job.failure():
            log.warning("a rank or its node was lost; run the job again to carry on")
            # On several nodes, the warning of pre-emption may reach only the tasks of srun.
            if _on_cluster():
                slurm.requeue_if_preempted()
        return error.status
    except DamagedFile as error:
        log.error("%s; %s", error, _mending(job, error.path))
        return 1
    except UserError as error:
        log.error("%s", " ".join(str(error).splitlines()))
        return 1
    except (Exception, SystemExit) as error:
        _log_unexpected(job, error)
        return 1
    return 0


def _hold_and_run(job: Job) -> None:
    deadline.start_clock()
    _set_threads(job)
    os.environ[usercode.READS_VARIABLE] = str(job.reads.absolute())
    with lease.holding(job.folder):
        if not job.saved_work:
            job.reads.unlink(missing_ok=True)
        if _on_cluster():
            log.info("%s %s", SLURM_ATTEMPT, slurm.job_id())
        if restore_manifest(job):
            log.info("an earlier attempt has finished this job")
        elif layout(job)[0] > 1:
            start_nodes(job)
        else:
            _run_on_node(job, 0)


def _run_on_node(job: Job, node: int) -> None:
    with compile_caches(job, node) if _on_cluster() and job.kind in ON_GPU else nullcontext():
        if layout(job) == (1, 1):
            _run(job, leads=True)
        else:
            start_ranks(job)


def _run(job: Job, leads: bool) -> None:
    job.settings["compute"]["threads"] = int(os.environ["OMP_NUM_THREADS"])
    usercode.pin(job.settings["user_code"])
    source, start = Source(), time.monotonic()
    log.info("%s job %s starts, with code version %s", job.kind, job.folder.name, source.version)
    if job.reused_from:
        return copy_result(job)
    # Imports make a million lasting objects, and scanning them again and again costs seconds.
    gc.disable()
    step = import_module(f"pair.study.steps.{job.kind}")
    gc.freeze()
    gc.enable()
    step.run(job)
    if leads:
        lease.confirm()
        write_manifest(job, source.version, time.monotonic() - start, used_code(job, source))
        shutil.rmtree(job.folder / "resume", ignore_errors=True)
        log.info("finished")


def _mending(job: Job, damaged: Path) -> str:
    if damaged.is_relative_to(job.folder):
        return f"to start this job afresh, run: rm -r {shlex.quote(str(job.folder / 'resume'))}"
    return "to make it again, add `--config rerun=damaged` to the study's command"


def _on_cluster() -> bool:
    return deadline.LIMIT in os.environ and slurm.job_id() is not None


def _terminate(number: int, _: object) -> NoReturn:
    # Slurm and the shell may both send it, and the second must not cut the tidying short.
    signal.signal(number, lambda *_: None)
    raise Terminated(128 + number)


def _log_unexpected(job: Job, error: BaseException) -> None:
    # If a preflight's ranks lose contact, the network between the nodes may be the fault.
    if is_lost_contact(error) and (job.kind != "preflight" or has_faulted(job)):
        log.warning("lost contact with another rank: %s", error)
    else:
        log.error("unexpected failure", exc_info=error)


def _start_logging(job: Job, leads: bool) -> None:
    """Everything goes to the job's log; warnings and errors go to the terminal too."""
    file = logging.FileHandler(job.log, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    terminal.setFormatter(logging.Formatter(f"%(levelname)s in {job.kind}: %(message)s"))
    logging.basicConfig(handlers=[file, terminal])
    logging.getLogger("pair").setLevel(logging.INFO if leads else logging.ERROR)
    logging.captureWarnings(True)
    # A crash in compiled code would otherwise leave no trace, and pass for a lost node.
    faulthandler.enable(file.stream or sys.stderr)


def _set_threads(job: Job) -> None:
    """Libraries read these as they load. Snakemake sets the first to what it could grant."""
    wanted, (_, ranks) = job.settings["compute"]["threads"], layout(job)
    granted = int(os.environ.get("OMP_NUM_THREADS", wanted * ranks)) // ranks
    os.environ.update(dict.fromkeys(THREAD_LIMITS, str(max(1, min(wanted, granted)))))
