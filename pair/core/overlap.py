"""Makes more calls of a function at once only while its calls are seen to wait.

A function that computes gains nothing from running on more lanes than there are processors, and
its own time limits would run out. So a watcher samples whether the calls in flight want a
processor. Their processor time would not tell, since a busy machine gives them little of it.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Any, Generic, TypeVar

import psutil

Item = TypeVar("Item")
Result = TypeVar("Result")

TICK_SECONDS = 0.01
WATCHING_SHARE = 0.05
"""The most of one processor that the watcher uses."""
TELLING_SECONDS = 2.0
"""A call counts once it has ended or is this old. Until then it may yet compute or load a model."""
CALLS_REMEMBERED_PER_LANE = 4


@dataclass
class _Samples:
    """Those of one call."""

    since: float
    waiting: int = 0
    computing: int = 0


class Overlap:
    """Runs one function's calls on numbered lanes. Lane 0 is the caller's own thread."""

    def __init__(self, processors: int, most: int) -> None:
        self.least, self.most = min(processors, most), most
        self._width = self.least
        self._ended: deque[_Samples] = deque(maxlen=CALLS_REMEMBERED_PER_LANE * most)

    @property
    def width(self) -> int:
        return min(self._width, self.most)

    def map(
        self,
        call: Callable[[int, Item], Result],
        items: Sequence[Item],
        is_waiting: Callable[[int], bool | None],
        room: Callable[[], int] | None = None,
    ) -> list[Result]:
        """`call` and `is_waiting` take a lane. The latter gives None if its call has not begun.

        `room` gives the most lanes that there is memory for.
        """
        lanes, done = _Lanes(self, call, items), Event()
        watcher = Thread(target=self._watch, args=(lanes, done, is_waiting, room), daemon=True)
        if is_watched := self.least < min(self.most, len(items)):
            self._fit(room if self.width > self.least else None)
        lanes.fill()
        if is_watched:
            watcher.start()
        try:
            lanes.serve(0)
            lanes.join()
        finally:
            lanes.pending.clear()
            done.set()
            if is_watched:
                watcher.join()
            lanes.join()
        if lanes.errors:
            raise lanes.errors[0]
        return lanes.results

    def _watch(
        self,
        lanes: "_Lanes[Any, Any]",
        done: Event,
        is_waiting: Callable[[int], bool | None],
        room: Callable[[], int] | None,
    ) -> None:
        by_row: dict[int, _Samples] = {}
        pause = TICK_SECONDS
        for tick in count():
            is_over, began = done.wait(pause), time.thread_time()
            in_flight, now = lanes.in_flight.copy(), time.monotonic()
            if in_flight:
                lane, row = sorted(in_flight.items())[tick % len(in_flight)]
                if (waits := is_waiting(lane)) is not None:
                    samples = by_row.setdefault(row, _Samples(now))
                    if waits and lanes.in_flight.get(lane) == row:
                        samples.waiting += 1
                    else:
                        samples.computing += 1
            self._ended += [by_row.pop(row) for row in by_row.keys() - in_flight.values()]
            old = [each for each in by_row.values() if now - each.since >= TELLING_SECONDS]
            waiting = sum(each.waiting for each in (*self._ended, *old))
            computing = sum(each.computing for each in (*self._ended, *old))
            wanted = max(self.least, self.least * waiting // max(1, computing))
            self._fit(room if min(wanted, self.most) > self.width else None)
            self._width = wanted
            if is_over:
                return
            lanes.fill()
            pause = max(TICK_SECONDS, (time.thread_time() - began) / WATCHING_SHARE)

    def _fit(self, room: Callable[[], int] | None) -> None:
        if room:
            self.most = min(self.most, room())


class _Lanes(Generic[Item, Result]):
    def __init__(
        self, overlap: Overlap, call: Callable[[int, Item], Result], items: Sequence[Item]
    ) -> None:
        self._overlap, self._call, self._context = overlap, call, copy_context()
        self._threads: dict[int, Thread] = {}
        self.pending = deque(enumerate(items))
        self.in_flight: dict[int, int] = {}
        """The row of each lane's call."""
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []

    def fill(self) -> None:
        for lane in range(1, min(self._overlap.width, len(self.in_flight) + len(self.pending))):
            if self.pending and not (lane in self._threads and self._threads[lane].is_alive()):
                run = self._context.copy().run
                thread = Thread(target=run, args=(self._serve_aside, lane), daemon=True)
                thread.start()
                self._threads[lane] = thread

    def serve(self, lane: int) -> None:
        while lane == 0 or lane < self._overlap.width:
            try:
                row, item = self.pending.popleft()
            except IndexError:
                return
            self.in_flight[lane] = row
            try:
                self.results[row] = self._call(lane, item)
            finally:
                del self.in_flight[lane]

    def join(self) -> None:
        for thread in list(self._threads.values()):
            thread.join()

    def _serve_aside(self, lane: int) -> None:
        try:
            self.serve(lane)
        except BaseException as error:
            self.errors.append(error)
            self.pending.clear()


def is_computing(process: int, ignored_threads: Collection[int] = ()) -> bool:
    """Whether any thread of a process, or of one that it started, wants a processor or the disk."""
    if not _HAS_THREAD_STATES:
        return _uses_processor(process)
    with suppress(OSError):
        for thread in Path(f"/proc/{process}/task").iterdir():
            if int(thread.name) not in ignored_threads and _is_thread_computing(thread):
                return True
        return False
    return True


_HAS_THREAD_STATES = Path(f"/proc/self/task/{os.getpid()}/children").exists()


def _is_thread_computing(thread: Path) -> bool:
    """One that has only just ended must have been."""
    with suppress(OSError, IndexError):
        state = (thread / "stat").read_bytes().rpartition(b")")[2].split()[0]
        children = map(int, (thread / "children").read_bytes().split())
        return state in (b"R", b"D") or any(map(is_computing, children))
    return True


def _uses_processor(process: int) -> bool:
    def seconds() -> float:
        return sum(sum(each.cpu_times()[:4]) for each in family)

    with suppress(psutil.Error):
        family = [root := psutil.Process(process), *root.children(recursive=True)]
        before = seconds()
        time.sleep(2 * TICK_SECONDS)
        return seconds() - before > TICK_SECONDS / 2
    return True
