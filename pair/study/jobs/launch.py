"""Starts the ranks of a job, each node with a private cache for what it compiles.

srun gives each node one task, and torchrun there starts its ranks.
"""

import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4
from zipfile import BadZipFile, ZipFile

from pair.backends.parallel.processes import torchrun_options
from pair.errors import require
from pair.study.jobs import slurm
from pair.study.jobs.deadline import TRY_AGAIN, OutOfTime
from pair.study.jobs.job import Job

log = logging.getLogger(__name__)

_CACHE_FOLDERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "VLLM_CACHE_ROOT": "vllm",
}
# These mark the processes that srun and torchrun start for us.
AS_NODE, AS_RANK = "--as-node", "--as-rank"
# The host and port at which the nodes meet.
_MEETING = "PAIR_MEETING"


class Terminated(SystemExit):
    """The process received SIGTERM."""


class RanksFailed(Exception):
    """If one of them met a fault, it has recorded the cause."""

    def __init__(self, status: int) -> None:
        self.status = status


def start_nodes(job: Job) -> None:
    nodes, _ = job.layout
    require(slurm.job_id() is not None, f"compute.nodes is {nodes}, which needs --profile slurm")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = f"{socket.gethostname()}:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "pair.steps", str(job.folder), AS_NODE]
    environment = os.environ | {_MEETING: meeting}
    with subprocess.Popen(slurm.on_every_node(nodes, command), env=environment) as srun:
        try:
            srun.wait()
        finally:
            # The lease must not be given up while a rank may still write.
            srun.terminate()
    _check(srun.returncode)


def start_ranks(job: Job) -> None:
    import torch
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    (nodes, ranks), device = job.layout, job.compute.device
    gpus = torch.cuda.device_count()
    require(
        device == "cpu" or gpus >= ranks or (device, gpus) == ("auto", 0),
        f"on the node {socket.gethostname()}, torch sees {gpus} GPUs, and the study needs {ranks}: "
        "check compute.ranks, the partition, the driver and the build of torch",
    )
    options = torchrun_options(ranks, nodes, os.environ[_MEETING] if nodes > 1 else None)
    try:
        torchrun([*options, "-m", "pair.steps", str(job.folder), AS_RANK])
    except ChildFailedError as error:
        _check(error.get_first_failure()[1].exitcode or 1)
    except SignalException as error:
        if error.sigval == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise Terminated(128 + error.sigval) from None


def end_with_torchrun() -> None:
    """End this rank if torchrun is killed. Otherwise it would train on, with nothing to stop it."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _check(status: int) -> None:
    if status == TRY_AGAIN:
        raise OutOfTime
    if status:
        raise RanksFailed(status if status > 0 else 128 - status)


@contextmanager
def compile_caches(job: Job, node: int = 0) -> Iterator[None]:
    """Keep what Triton, Inductor and vLLM compile from one cluster job to the next.

    On a shared file system their caches are slow, and jobs corrupt each other's. So a job compiles
    in a private folder on its node, which it fills from an archive. The first job of each kind
    leaves an archive for each node, since vLLM files its work by rank. Nothing writes into one.
    """
    store = job.folder.parents[1] / ".compiled"
    own, first = (store / f"{kind}-{node}.zip" for kind in (job.kind, "preflight"))
    with TemporaryDirectory(prefix="pair-compiled-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        os.environ.update({key: str(folder / part) for key, part in _CACHE_FOLDERS.items()})
        if job.kind == "preflight":
            # The preflight starts with no cache, to prove that the node can compile. It runs
            # whenever the study has changed, so it also deletes the old archives.
            for archive in store.glob(f"*-{node}.zip"):
                archive.unlink(missing_ok=True)
        else:
            _unpack(own if own.exists() else first, folder)
        try:
            yield
        except OutOfTime:
            _pack(folder, own)
            raise
        # A job that failed or was killed may have left a file half written.
        _pack(folder, own)


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with ZipFile(archive) as packed:
            packed.extractall(folder)
        for index in folder.rglob("__grp__*.json"):
            # Triton lists a kernel's files by absolute path, and compiles again if they are gone.
            group = json.loads(index.read_bytes())
            group["child_paths"] = {
                name: str(index.with_name(name)) for name in group["child_paths"]
            }
            index.write_text(json.dumps(group))
        log.info("starting from the compiled code in %s", archive)
    except (BadZipFile, EOFError, KeyError, OSError, ValueError) as error:
        shutil.rmtree(folder)
        folder.mkdir(mode=0o700)
        if not isinstance(error, FileNotFoundError):
            log.warning("compiling afresh, since %s cannot be unpacked: %s", archive, error)
            archive.unlink(missing_ok=True)


def _pack(folder: Path, archive: Path) -> None:
    files = [path for path in folder.rglob("*") if path.is_file()]
    if archive.exists() or not files:
        return
    # Jobs on two nodes may have the same process id.
    scratch = archive.with_name(f".{uuid4().hex}-{archive.name}")
    try:
        archive.parent.mkdir(exist_ok=True)
        with ZipFile(scratch, "w", strict_timestamps=False) as packed:
            for path in files:
                packed.write(path, path.relative_to(folder))
        scratch.replace(archive)
    except OSError as error:
        log.warning("the compiled code was not kept: %s", error)
    finally:
        scratch.unlink(missing_ok=True)
