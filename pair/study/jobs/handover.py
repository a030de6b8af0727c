"""Starts the job server of `server.py`, and hands jobs to it. It imports little, to be quick."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

# Holds the path of the server's socket, which is named after the snapshot whose code it runs.
VARIABLE = "PAIR_JOB_SERVER"
THREAD_LIMITS = [
    f"{library}_THREADS"
    for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "POLARS_MAX", "RAYON_NUM")
]
CLEAR_LINE = "\r\x1b[K"


def silence_jobs() -> None:
    """The jobs that this process starts show no progress bars, and only their warnings."""
    os.environ["PAIR_QUIET"] = os.environ["TQDM_DISABLE"] = "1"


def is_silenced() -> bool:
    return "PAIR_QUIET" in os.environ


def start_server(snapshot: Path) -> None:
    """Serve the jobs that this process starts, for as long as it lives."""
    # The system libraries of macOS do not survive a fork.
    if sys.platform != "linux" or Path(os.environ.get(VARIABLE, "")).name == snapshot.name:
        return
    address = Path(mkdtemp(prefix="pair-"), snapshot.name)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(address))
        except OSError:
            # A socket's path may have about a hundred bytes, and TMPDIR can be longer.
            return address.parent.rmdir()
        listener.listen()
        paths = filter(None, [str(snapshot.resolve()), os.environ.get("PYTHONPATH")])
        environment = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(paths)}
        arguments = [str(listener.fileno()), str(os.getpid())]
        subprocess.Popen(
            [sys.executable, "-m", "pair.study.jobs.server", *arguments],
            env=os.environ | environment | dict.fromkeys(THREAD_LIMITS, "1"),
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    os.environ[VARIABLE] = str(address)


def hand_over(folder: str) -> int | None:
    """Have the server run the job, and return its exit status. None if it will not."""
    address = Path(os.environ.get(VARIABLE, ""))
    if address.name != Path(__file__).parents[3].name:
        return None
    order = {"folder": folder, "directory": str(Path.cwd()), "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        try:
            connection.connect(str(address))
            connection.sendall(json.dumps(order).encode() + b"\n")
            if not replies.readline():
                return None
        except OSError:
            return None
        # Ctrl-C reaches the fork too, which says how to carry on.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        return int(replies.readline() or 128 + signal.SIGKILL)
