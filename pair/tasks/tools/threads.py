"""The threads on which tools run. They are daemons, so a hung tool cannot keep a process alive."""

import asyncio
import re
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from inspect import isawaitable
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from pair.core.retries import described
from pair.errors import UserError

Value = TypeVar("Value")
_STARTING = Lock()
THREAD_ERROR = re.compile(
    "signal only works in main thread|SQLite objects created in a thread"
    "|no current event loop in thread|support threaded environment"
)


class Lane:
    """Makes its calls in order, on the caller's own thread."""

    def submit(self, call: Callable[[], Value]) -> Future[Value]:
        _fulfil(future := Future[Value](), call)
        return future


class ThreadLane(Lane):
    """Makes its calls in order, on one thread, since a connection may refuse any other."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Any] = SimpleQueue()
        Thread(target=_serve, args=(self._calls,), name="pair-tools", daemon=True).start()
        weakref.finalize(self, self._calls.put, None)

    def submit(self, call: Callable[[], Value]) -> Future[Value]:
        self._calls.put((future := Future[Value](), call))
        return future


class WrongThread(UserError):
    """The model could learn nothing from such an error, since every call would give it."""

    def __init__(self, who: str, cause: str, key_prefix: str) -> None:
        super().__init__(
            f"{who} cannot share its work between threads ({cause:.100}); set "
            f"{key_prefix}concurrency to 1"
        )


@contextmanager
def needing_no_thread(who: str, key_prefix: str) -> Iterator[None]:
    """Words the errors of code that is bound to the main thread, or to another than its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not THREAD_ERROR.search(str(error)):
            raise
        raise WrongThread(who, described(error), key_prefix) from error


def awaited(result: Any, loop: asyncio.AbstractEventLoop | None = None) -> Any:
    """All coroutines share one loop, since an async client is bound to the first that uses it."""
    if not isawaitable(result):
        return result

    async def value_of(pending: Awaitable[Any]) -> Any:
        return await pending

    with _STARTING:
        loop = loop or _loop()
    return asyncio.run_coroutine_threadsafe(value_of(result), loop).result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="pair-async-tools", daemon=True).start()
    return loop


def _serve(calls: SimpleQueue[Any]) -> None:
    while work := calls.get():
        _fulfil(*work)
        # The call refers to its lane, which could otherwise never be collected.
        del work


def _fulfil(future: Future[Value], call: Callable[[], Value]) -> None:
    try:
        future.set_result(call())
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        future.set_exception(error)
