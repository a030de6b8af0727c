"""Runs one planned job, as the only writer of its folder."""

import ast
import faulthandler
import gc
import inspect
import logging
import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from traceback import format_exception_only
from typing import NoReturn

from pair.core import usercode
from pair.errors import DamagedFile, UserError
from pair.study.jobs import deadline, lease, slurm
from pair.study.jobs.handover import CLEAR_LINE, THREAD_LIMITS, is_silenced
from pair.study.jobs.job import CRASH_FILE, Job, JobState
from pair.study.jobs.launch import (
    AS_NODE,
    AS_RANK,
    RanksFailed,
    Terminated,
    compile_caches,
    end_with_torchrun,
    start_nodes,
    start_ranks,
)
from pair.study.jobs.manifest import copy_result, restore_manifest, write_manifest
from pair.study.jobs.source import Source, used_code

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
        if role:
            _trace_crashes(job)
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
        return 128 + signal.SIGTERM
    except RanksFailed as error:
        if role is None and not job.failure():
            log.warning("a rank or its node was lost; run the job again to carry on")
        return error.status
    except DamagedFile as error:
        return _fail(job, f"{error}; {_repair(job, error.path)}")
    except UserError as error:
        return _fail(job, " ".join(str(error).splitlines()))
    except (Exception, SystemExit) as error:
        _record_unexpected(job, error)
        return 1
    return 0


def _hold_and_run(job: Job) -> None:
    deadline.start_clock()
    _set_threads(job)
    os.environ[usercode.READS_VARIABLE] = str(job.reads.absolute())
    with lease.holding(job.folder):
        job.record(JobState(began=time.time(), slurm_job=slurm.job_id() if _on_cluster() else None))
        (job.folder / CRASH_FILE).unlink(missing_ok=True)
        _trace_crashes(job)
        if not job.saved_work:
            job.reads.unlink(missing_ok=True)
        if _on_cluster():
            log.info("runs as Slurm job %s", slurm.job_id())
        if restore_manifest(job):
            log.info("an earlier attempt has finished this job")
        elif job.layout[0] > 1:
            start_nodes(job)
        else:
            _run_on_node(job, 0)
        (job.folder / CRASH_FILE).unlink(missing_ok=True)


def _run_on_node(job: Job, node: int) -> None:
    with compile_caches(job, node) if _on_cluster() and job.uses_gpu else nullcontext():
        if job.layout == (1, 1):
            _run(job, leads=True)
        else:
            start_ranks(job)


def _run(job: Job, leads: bool) -> None:
    granted = replace(job.compute, threads=int(os.environ["OMP_NUM_THREADS"]))
    job = replace(job, compute=granted)
    usercode.pin(job.user_code)
    source, start = Source(), time.monotonic()
    log.info("%s job %s starts, with code version %s", job.kind, job.folder.name, source.version)
    if job.reused_from:
        return copy_result(job)
    job = job.resolved()
    if not job.prepares:
        import_libraries(type(job))
    job.run()
    if leads:
        lease.confirm()
        write_manifest(job, source.version, time.monotonic() - start, used_code(job, source))
        shutil.rmtree(job.folder / "resume", ignore_errors=True)
        log.info("finished")


def import_libraries(kind: type[Job]) -> None:
    """Import what a kind of job, and those that it derives from, import only as they run."""
    # Imports make a million lasting objects, and scanning them again and again costs seconds.
    was_enabled = gc.isenabled()
    gc.disable()
    for each in kind.__mro__[: kind.__mro__.index(Job)]:
        for node in ast.walk(ast.parse(inspect.getsource(sys.modules[each.__module__]))):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("pair."):
                import_module(str(node.module))
    gc.freeze()
    if was_enabled:
        gc.enable()


def _trace_crashes(job: Job) -> None:
    """A crash in compiled code would otherwise leave no trace, and pass for a lost node."""
    faulthandler.enable((job.folder / CRASH_FILE).open("a"))


def _fail(job: Job, cause: str) -> int:
    log.error("%s", cause)
    job.record_failure(cause)
    return 1


def _repair(job: Job, damaged: Path) -> str:
    if damaged.is_relative_to(job.folder):
        return f"to start this job afresh, run: rm -r {shlex.quote(str(job.folder / 'resume'))}"
    return "to make it again, add `--config rerun=damaged` to the study's command"


def _on_cluster() -> bool:
    return deadline.LIMIT in os.environ and slurm.job_id() is not None


def _terminate(number: int, _: object) -> NoReturn:
    # Slurm and the shell may both send it, and the second must not cut the tidying short.
    signal.signal(number, lambda *_: None)
    raise Terminated(128 + number)


def _record_unexpected(job: Job, error: BaseException) -> None:
    # If a preflight's ranks lose contact, the network between the nodes may be the fault.
    if _is_lost_contact(error) and (job.kind != "preflight" or job.failure()):
        log.warning("lost contact with another rank: %s", error)
    else:
        log.error("unexpected failure", exc_info=error)
        job.record_failure("".join(format_exception_only(error)).rstrip().rpartition("\n")[2])


def _is_lost_contact(error: BaseException) -> bool:
    """Whether a process failed only because another one has gone."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    # Gloo raises a plain RuntimeError, which names the source file of its transport.
    is_distributed = kinds & {"DistError", "RendezvousError"} or "gloo/transport" in str(error)
    return bool(is_distributed) and "out of memory" not in str(error)


def _start_logging(job: Job, leads: bool) -> None:
    """Everything goes to the job's log; warnings and errors go to the terminal too."""
    file = logging.FileHandler(job.log, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    start = end = ""
    if is_silenced() and not _on_cluster():
        # The workflow gives the cause of a fault, and may be showing a line of progress.
        terminal.addFilter(lambda record: record.levelno < logging.ERROR)
        start, end = CLEAR_LINE * sys.stderr.isatty(), f" ({job.log})"
    layout = f"{start}%(levelname)s in {job.kind}: %(message)s%(end)s"
    terminal.setFormatter(logging.Formatter(layout, defaults={"end": end}))
    logging.basicConfig(handlers=[file, terminal])
    logging.getLogger("pair").setLevel(logging.INFO if leads else logging.ERROR)
    logging.captureWarnings(True)


def _set_threads(job: Job) -> None:
    """Libraries read these as they load. Snakemake sets the first to what it could grant."""
    wanted, (_, ranks) = job.compute.threads, job.layout
    granted = int(os.environ.get("OMP_NUM_THREADS", wanted * ranks)) // ranks
    os.environ.update(dict.fromkeys(THREAD_LIMITS, str(max(1, min(wanted, granted)))))
