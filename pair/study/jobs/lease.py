"""One writer for a folder, without file locks, which fail on shared file systems.

The holder is whoever made the highest-numbered file in `lease/`, and it rewrites that file as a
heartbeat. Another process measures the time since the last heartbeat on its own clock, so clocks
need not agree.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from math import inf
from pathlib import Path
from tempfile import TemporaryFile

from pair.errors import UserError

log = logging.getLogger(__name__)

BEAT_SECONDS = 5.0
SILENCE_SECONDS = 60.0
RELEASED = "released"
# Names the lease in the environment, so that the job's other processes can check it.
VARIABLE = "PAIR_LEASE"
# Within a study's results, the folder that the running Snakemake holds.
CONTROLLER = "versions/.controller"


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Wait until the folder's current writer has finished or died, then take the lease."""
    with _beating(_acquire(folder / "lease")) as path:
        os.environ[VARIABLE] = str(path)
        try:
            yield
        finally:
            del os.environ[VARIABLE]


@contextmanager
def alone(folder: Path, work: str) -> Iterator[None]:
    """Take the lease for a command, which is refused while another is alive and at this `work`."""
    folder.mkdir(parents=True, exist_ok=True)
    with _beating(_acquire(folder / "lease", work)):
        yield


@contextmanager
def _beating(path: Path) -> Iterator[Path]:
    stop = threading.Event()
    heart = threading.Thread(target=_keep, args=(stop, path), daemon=True)
    heart.start()
    try:
        yield path
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            path.write_text(RELEASED)


def watch() -> None:
    """For a holder's child process, which must not outlive the lease."""
    threading.Thread(target=_keep, args=(threading.Event(), None), daemon=True).start()


def confirm(path: Path | None = None) -> None:
    """Exit at once if another process has presumed this one dead and taken over its folder."""
    if path is None and VARIABLE in os.environ:
        path = Path(os.environ[VARIABLE])
    # NFS remembers for a minute that a file was missing, but lists a folder afresh.
    if path and _latest(path.parent) > int(path.name):
        log.error("another job has taken over this folder")
        os._exit(1)


def is_held(folder: Path) -> bool:
    """Whether a job seems to be running in the folder, judged without waiting."""
    path = folder / "lease" / str(_latest(folder / "lease"))
    if not path.exists():
        return False
    if (text := path.read_text()) == RELEASED or _died_here(text):
        return False
    beat = path.stat().st_mtime
    return time.time() - beat < SILENCE_SECONDS or _file_time(path.parent) - beat < SILENCE_SECONDS


def _file_time(folder: Path) -> float:
    """The time on the file server, whose clock dates the heartbeat and may be behind ours."""
    with suppress(OSError), TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_mtime
    return time.time()


def _latest(parent: Path) -> int:
    return max((int(path.name) for path in parent.glob("*") if path.name.isdecimal()), default=0)


def _acquire(parent: Path, work: str | None = None) -> Path:
    parent.mkdir(exist_ok=True)
    while True:
        number = _latest(parent)
        if number:
            _outlast(parent / str(number), work)
        path = parent / str(number + 1)
        with suppress(FileExistsError), path.open("x") as file:
            file.write(_beat(0))
            return path


def _outlast(path: Path, work: str | None) -> None:
    heard, since = None, 0.0
    # A command says that it waits only once it is clear that it will not be refused.
    quiet_until = time.monotonic() + (2 * BEAT_SECONDS if work else 0)
    while (text := path.read_text()) != RELEASED and not _died_here(text):
        if work and heard and text and text != heard:
            host, process, *_ = text.split()
            raise UserError(
                f"another command is {work} (process {process} on {host}); wait for it or stop it"
            )
        if time.monotonic() >= quiet_until:
            log.warning("waiting for another job that holds this folder: %s", text)
            quiet_until = inf
        if text != heard:
            heard, since = text, time.monotonic()
        elif time.monotonic() - since > SILENCE_SECONDS:
            return
        time.sleep(BEAT_SECONDS / 5)


def _died_here(text: str) -> bool:
    # The text is empty for a moment while it is rewritten.
    host, process, _, namespace, *_ = [*text.split(), "", "", "", ""]
    is_here = host == socket.gethostname() and namespace in ("", _namespace())
    if not (is_here and process.isdecimal()):
        return False
    try:
        os.kill(int(process), 0)
    except OSError as error:
        # Permission is refused only for a process that exists, and is another user's.
        return isinstance(error, ProcessLookupError)
    return False


def _namespace() -> str:
    """Containers may share a host's name, and yet not see each other's processes."""
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").stat().st_ino)
    return ""


def _keep(stop: threading.Event, path: Path | None) -> None:
    for number in count(1):
        if stop.wait(BEAT_SECONDS):
            return
        # A file system that fails for a moment must not end the heartbeat.
        with suppress(OSError):
            confirm(path)
            if path:
                path.write_text(_beat(number))


def _beat(number: int) -> str:
    return f"{socket.gethostname()} {os.getpid()} {number} {_namespace()}"
