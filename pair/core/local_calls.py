"""Calls a user's function in this process, with retries. Calls that wait overlap.

Coroutines overlap on one event loop. A plain function runs on the caller's thread until it is seen
to wait, and then on other threads too, unless it turns out to need the caller's.
"""

import asyncio
import logging
import os
import re
import signal
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from inspect import isawaitable, iscoroutine
from threading import get_native_id
from types import FrameType
from typing import Any, TypeVar

from pair.core.overlap import Overlap, is_computing
from pair.core.problems import Problem
from pair.core.retries import HALT_SECONDS, Retries, described

log = logging.getLogger(__name__)

Value = TypeVar("Value")
Call = Callable[[], Any]

# What signal, sqlite3, asyncio, greenlet and tokenizers say when they are used from two threads.
THREAD_ERROR = re.compile(
    "(main|same|different) thread|event loop in thread|loop is already running|Already borrowed"
)


class LocalCalls:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._overlap = Overlap(1, concurrency)
        self._retries = Retries()
        self._thread_error = ""

    def make(
        self,
        who: str,
        calls: Sequence[Call],
        about: Callable[[int], tuple[Problem, str]],
        read: Callable[[Any], Value],
    ) -> list[Value]:
        """What `read` makes of each call's result. Stops if either keeps raising.

        `about` gives the problem and the response that the error shows, from the call's place.
        """
        results = self._retries.run(partial(self._attempt, who, read), calls, _fault_of)
        for place, result in enumerate(results):
            if isinstance(result, Exception):
                raise self._retries.stop(who, described(result), *about(place), None) from result
        return results

    def _attempt(self, who: str, read: Callable[[Any], Any], calls: list[Call]) -> list[Any]:
        """A failed call's result is its exception."""
        failures, threads = _Failures(), {0: get_native_id()}

        def is_void() -> bool:
            # The function may have caught the error, and returned a wrong value.
            return bool(self._thread_error) and len(threads) > 1

        def make(lane: int, call: Call) -> Any:
            if failures.halt or is_void():
                return failures.halt
            if lane:
                threads[lane] = get_native_id()
                sys.settrace(self._trace)
                sys.setprofile(self._profile)
            began = time.monotonic()
            try:
                result = call()
                return result if isawaitable(result) else read(result)
            except Exception as error:
                return failures.add(error, began)

        def is_waiting(lane: int) -> bool:
            others = [thread for other, thread in threads.copy().items() if other != lane]
            return not is_computing(os.getpid(), {get_native_id(), *others})

        results = self._overlap.map(make, calls, is_waiting)
        if is_void():
            log.warning("%s needs one thread, so no calls overlap: %s", who, self._thread_error)
            return self._attempt(who, read, calls)
        if rows := deque(row for row, each in enumerate(results) if isawaitable(each)):
            self._run(partial(self._await_all, results, rows, read, failures))
        return results

    async def _await_all(
        self,
        results: list[Any],
        rows: deque[int],
        read: Callable[[Any], Any],
        failures: "_Failures",
    ) -> None:
        async def serve() -> None:
            while rows:
                pending, began = results[row := rows.popleft()], time.monotonic()
                try:
                    results[row] = failures.halt or read(await pending)
                except Exception as error:
                    results[row] = failures.add(error, began)
                if iscoroutine(pending):
                    pending.close()

        await asyncio.gather(*(serve() for _ in range(min(self._concurrency, len(rows)))))

    def _run(self, work: Callable[[], Any]) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            # A notebook's thread has a running loop already.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(self._run, work).result()
        self._runner.run(work())

    @cached_property
    def _runner(self) -> asyncio.Runner:
        """One loop for all calls, since an async client is bound to the loop that first uses it."""
        loop = asyncio.new_event_loop()
        weakref.finalize(self, loop.close)
        return asyncio.Runner(loop_factory=lambda: loop)

    def _trace(self, frame: FrameType, event: str, detail: Any) -> Any:
        """Sees each exception on another thread, even one that the function catches."""
        frame.f_trace_lines = False
        for text in detail[1].args[:1] if event == "exception" else ():
            if isinstance(text, str) and THREAD_ERROR.search(text):
                self._give_up_threads(text)
        return self._trace

    def _profile(self, frame: FrameType, event: str, detail: Any) -> None:
        """An alarm that another thread sets raises nothing there, and interrupts the main one."""
        if event == "c_call" and detail in (signal.alarm, signal.setitimer):
            self._give_up_threads("it sets an alarm")
            raise RuntimeError(self._thread_error)

    def _give_up_threads(self, cause: str) -> None:
        self._thread_error, self._overlap.most = cause, 1


class _Failures:
    def __init__(self) -> None:
        self.halt: Exception | None = None
        """Once this is set, the remaining calls fail with it, unmade."""
        self._seconds = 0.0

    def add(self, error: Exception, began: float) -> Exception:
        self._seconds += time.monotonic() - began
        if self._seconds > HALT_SECONDS:
            self.halt = error
        return error


def _fault_of(result: object) -> str:
    return described(result) if isinstance(result, Exception) else ""
