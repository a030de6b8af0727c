"""Measures the time that sandboxes take by their own doing, whatever else the machine runs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

TICK_SECONDS = 0.25
STALL_SECONDS = 600


class SandboxFault(Exception):
    """The machine failed to run a program, which says nothing of the program."""


class Watch:
    """Counts processor time, and time asleep or blocked. A wait for a processor does not count.

    Sleep is counted in ticks, so that none passes while the grader itself is suspended.
    """

    def __init__(self) -> None:
        self.roots: list[int] = []
        """The first process of each sandbox."""
        self.seconds = 0.0
        self.saw_stop = False
        """Whether a process was stopped by a signal. It may have sent that itself."""
        self._processor = 0.0
        self._stalled = 0.0
        self._next_look = time.monotonic() + TICK_SECONDS

    def until_next_look(self) -> float:
        return max(self._next_look - time.monotonic(), 0.001)

    def look(self) -> None:
        """Call at least once a tick."""
        if time.monotonic() < self._next_look:
            return
        processor, states = 0.0, set[str]()
        for process in self._processes():
            with suppress(psutil.Error):
                times = process.cpu_times()
                processor += times.user + times.system + times.children_user + times.children_system
                states.update(thread_states(process.pid))
        worked, self._processor = round(processor - self._processor, 6), processor
        self.saw_stop |= "T" in states
        if worked:
            # The total falls when a sandbox ends.
            self.seconds += max(worked, 0.0)
            self._stalled = 0.0
        elif states & {"R", "D"}:
            self._stalled += TICK_SECONDS
            if self._stalled > STALL_SECONDS:
                raise SandboxFault(f"a sandbox stalled: no processor time in {STALL_SECONDS} s")
        else:
            self.seconds += TICK_SECONDS
        self._next_look = time.monotonic() + TICK_SECONDS

    def _processes(self) -> list[psutil.Process]:
        found = []
        for pid in self.roots:
            with suppress(psutil.Error):
                root = psutil.Process(pid)
                found += [root, *root.children(recursive=True)]
        return found


def thread_states(pid: int) -> Iterator[str]:
    """R is ready to run, D waits for a disk and T is stopped. psutil gives only one thread's."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                yield (thread / "stat").read_bytes().rpartition(b") ")[2][:1].decode()
