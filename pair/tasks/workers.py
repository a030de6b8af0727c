"""A pool of worker processes in which a call that overruns is killed.

Workers are fresh interpreters that import only the function's module. A fork would copy the
trainer's threads and CUDA state, and multiprocessing's spawn would import the caller's main script.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any, Literal

import psutil

from pair.core.overlap import Overlap, is_computing
from pair.core.retries import HALT_SECONDS, described

log = logging.getLogger(__name__)

ORPHAN_GRACE_SECONDS = 10
MAX_WORKERS = 16
TICK_SECONDS = 0.5
STALL_SECONDS = 30
"""A worker that gets no processor time at all for this long has stalled."""
START_SECONDS = 600
MEGABYTES_PER_CALL = 128
"""Workers beyond a pool's `size` share this much memory for each call that may be in flight."""

Arguments = Sequence[Any] | Callable[[], Sequence[Any]]
"""A call's arguments, or a function that makes them, so that large ones are held only briefly."""


def usable_cores() -> int:
    """On a cluster a job is given only some of its node's cores."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(MAX_WORKERS, cores or 1)


@dataclass(frozen=True)
class CallResult:
    status: Literal["done", "timeout", "error"]
    """Only a call that has used up its processor time is a `timeout`."""
    value: Any = None
    """What the function returned, or the text of its error."""

    @property
    def fault(self) -> str:
        return self.value if self.status == "error" else ""


class CannotStart(Exception):
    pass


class WorkerPool:
    """Calls the named function of a module on arguments that JSON can carry.

    With `setup`, the function is called once on those arguments, and returns the one to call.
    A worker starts when a call first needs it. Its start-up does not count against `timeout`,
    which is processor time. For a function that waits for a service, `wall_key` names the setting
    that gives `timeout`. It is then time on the clock, and to overrun it is an error.

    A call to `map` with an `Overlap` may use up to `most` workers, as far as memory allows.
    """

    def __init__(
        self,
        module: str,
        function: str,
        *,
        timeout: float,
        size: int,
        most: int = 0,
        setup: Any = None,
        wall_key: str = "",
    ) -> None:
        self._timeout, self._size, self._room = timeout, size, max(size, most)
        self._workers = [Worker(f"{module}:{function}", setup, wall_key) for _ in range(self._room)]

    def map(
        self,
        calls: Sequence[Arguments],
        timeout: float | None = None,
        *,
        halts: bool = False,
        overlap: Overlap | None = None,
    ) -> list[CallResult]:
        """With `halts`, once failed calls have taken `HALT_SECONDS` the rest fail unmade."""
        halted: list[CallResult] = []
        wasted: list[float] = []

        def call(lane: int, arguments: Arguments) -> CallResult:
            if halted:
                return halted[0]
            began = time.monotonic()
            try:
                result = self._workers[lane].call(arguments, timeout or self._timeout)
            except CannotStart as error:
                halted.append(result := CallResult("error", str(error)))
                if lane >= self._size:
                    self._limit(self._size, str(error))
            if halts and result.fault:
                wasted.append(time.monotonic() - began)
                if sum(wasted) > HALT_SECONDS:
                    halted.append(result)
            return result

        overlap = overlap or Overlap(self._size, self._size)
        results = overlap.map(call, calls, lambda lane: self._workers[lane].is_waiting(), self._fit)
        if any(worker.is_started for worker in self._workers[self._size :]):
            # A function may have loaded more since they started.
            for worker in self._workers[self._fit() :]:
                worker.stop()
        return results

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _fit(self) -> int:
        """The most workers that may run."""
        started = (worker.megabytes() for worker in self._workers if worker.is_started)
        megabytes = next(started, 0)
        fitting = self._size + MEGABYTES_PER_CALL * len(self._workers) // max(1, megabytes)
        cause = f"each takes {megabytes} MB. A higher grading.concurrency allows more memory"
        self._limit(fitting, cause)
        return self._room

    def _limit(self, room: int, cause: str) -> None:
        if room < self._room:
            self._room = room
            log.warning("At most %d workers run your reward at once, since %s", room, cause)


class Worker:
    """Time is counted in ticks, so that none passes while the whole job is suspended."""

    def __init__(self, function: str, setup: Any, wall_key: str) -> None:
        self._setup = setup
        self._function = function
        self._wall_key = wall_key
        self._connection: Connection | None = None
        self._is_asked = False

    @property
    def is_started(self) -> bool:
        return self._connection is not None

    def call(self, arguments: Arguments, timeout: float) -> CallResult:
        connection = self._connection or self._start()
        fault, on_wall = "", bool(self._wall_key)
        try:
            send(connection, [arguments() if callable(arguments) else arguments, timeout, on_wall])
            self._is_asked = True
            answers = answers_within(connection, timeout) if on_wall else self._answers(connection)
            self._is_asked = False
            if answers:
                return CallResult(*receive(connection))
            fault = "its worker stalled"
            if on_wall:
                fault = f"it ran past {self._wall_key}: no result in {timeout:g} s"
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            # Python closes its connections a moment before it has an exit status.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        except BaseException:
            # After an interrupt, its answer would be taken for the next call's.
            self.stop()
            raise
        self.stop()
        status = self._process.returncode
        if status == -signal.SIGPROF and not on_wall:
            return CallResult("timeout")
        return CallResult("error", fault or f"its worker died: exit status {status}")

    def stop(self) -> None:
        if self._connection:
            self._kill()
            self._connection, self._is_asked = None, False

    def is_waiting(self) -> bool | None:
        """Whether it is in a call and wants no processor. None until it has started."""
        if connection := self._connection:
            with suppress(OSError):
                is_idle = self._is_asked and not is_computing(self._process.pid)
                return is_idle and not connection.poll() and self._is_asked
        return None

    def megabytes(self) -> int:
        """The memory of its own, and of the processes that it started."""
        with suppress(psutil.Error):
            family = [own := psutil.Process(self._process.pid), *own.children(recursive=True)]
            sizes = [each.memory_info() for each in family]
            return sum(each.rss - getattr(each, "shared", 0) for each in sizes) >> 20
        return 0

    def _answers(self, connection: Connection) -> bool:
        """Waits for as long as the worker gets any processor time."""
        spent, stalled = None, 0.0
        while not connection.poll(TICK_SECONDS):
            before, spent = spent, psutil.Process(self._process.pid).cpu_times()
            stalled = stalled + TICK_SECONDS if spent == before else 0.0
            if stalled > STALL_SECONDS:
                return False
        return True

    def _start(self) -> Connection:
        try:
            ours, theirs = Pipe()
            with theirs:
                arguments = [self._function, str(theirs.fileno())]
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )
        except OSError as error:
            raise CannotStart(f"a worker could not start: {described(error)}") from None
        self._kill = weakref.finalize(self, kill, self._process, ours)
        fault = "it died or hung"
        with suppress(EOFError, ConnectionError):
            send(ours, self._setup)
            if answers_within(ours, START_SECONDS) and not (fault := receive(ours)):
                self._connection = ours
                return ours
        self._kill()
        raise CannotStart(f"a worker could not load {self._function}: {fault}")


def answers_within(connection: Connection, seconds: float) -> bool:
    ticks = ceil(seconds / TICK_SECONDS)
    return any(connection.poll(seconds / ticks) for _ in range(ticks))


def kill(process: subprocess.Popen[bytes], connection: Connection) -> None:
    process.kill()
    process.wait()
    connection.close()


def send(connection: Connection, message: Any) -> None:
    connection.send_bytes(json.dumps(message, default=str).encode())


def receive(connection: Connection) -> Any:
    return json.loads(connection.recv_bytes())


def serve(name: str, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    setup = receive(connection)
    try:
        function = resolve_name(name)
        if setup is not None:
            function = function(*setup)
    except Exception as error:
        return send(connection, described(error))
    send(connection, "")
    while True:
        arguments, timeout, on_wall = receive(connection)
        # Either timer ends this process, even if the parent has been killed.
        timer = signal.ITIMER_REAL if on_wall else signal.ITIMER_PROF
        signal.setitimer(timer, 2 * timeout + ORPHAN_GRACE_SECONDS if on_wall else timeout)
        try:
            reply = ["done", function(*arguments)]
        except Exception as error:
            reply = ["error", described(error)]
        signal.setitimer(timer, 0)
        send(connection, reply)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(sys.argv[1], Connection(int(sys.argv[2])))
