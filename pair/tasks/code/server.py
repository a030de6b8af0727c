"""Holds a solution in its sandbox, and does with it what the judge of assert-style tests asks."""

import copy
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TextIO

from pair.tasks.code.peer import ACTIONS, Peer
from pair.tasks.code.surroundings import Folder, patched
from pair.tasks.code.values import can_be_shared, name_of


class Server(Peer):
    def __init__(
        self, requests: TextIO, replies: TextIO, names: dict, start_clock: Callable[[float], None]
    ) -> None:
        super().__init__(requests, replies, is_judge=False)
        self._names, self._start_clock = names, start_clock
        self._seconds: float | None = None
        self._after_each: Callable[[], None] = lambda: None
        self.wire.on_class = self._adopt
        self._actions: dict[str, Callable] = ACTIONS | {
            "begin": self._begin,
            "relay": self._relay,
            "names": self._offered,
            "define": names.__setitem__,
            "undefine": names.__delitem__,
            "clock": start_clock,
            "patched": self._patched,
            "library": in_library,
            "await": lambda coroutine: import_module("asyncio").run(coroutine),
            "commit": commitment,
            "equals_anything": equals_anything,
        }

    def act(self, action: str, *arguments: Any) -> Any:
        if self._seconds:
            self._start_clock(self._seconds)
        try:
            return self._actions[action](*arguments)
        finally:
            self._after_each()

    def _begin(self, classes: list[str], seconds: float | None, shares_files: bool) -> str:
        """Names the starter code's classes that are still fit to be copied."""
        self._seconds, self.shares_changes = seconds, seconds is None
        self.folder = Folder() if shares_files else None
        kinds: dict[str, Any] = {name: self._names.get(name) for name in classes}
        self.wire.shared |= {name: kind for name, kind in kinds.items() if can_be_shared(kind)}
        return " ".join(self.wire.shared)

    def _relay(self, channel: str, tell: Callable) -> None:
        """Tells the judge of each warning, log record or write to a file descriptor."""
        if channel == "warnings":
            warnings: Any = import_module("warnings")
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, *_: tell(message)
        elif channel == "logs":
            logger = import_module("logging").Logger
            logger.isEnabledFor = lambda *_: True
            logger.handle = lambda _, record: tell(record.name, record.levelno, record.getMessage())
        else:
            for descriptor in (1, 2):
                os.dup2(os.memfd_create("output"), descriptor)
            self._after_each = partial(relay_descriptors, tell)

    def _patched(self, patches: list, action: str, *arguments: Any) -> Any:
        with patched(patches):
            return self._actions[action](*arguments)

    def _offered(self, wanted: list[str]) -> dict:
        offered = {name: self._names[name] for name in wanted if name in self._names}
        # A builtin type would cross by name, and the judge would not see that it was called.
        return {
            name: partial(value) if is_data_class(value) and value.__name__ != name else value
            for name, value in offered.items()
        }

    def _adopt(self, kind: type) -> None:
        """As in one script, a class that the tests define takes its name in the solution too."""
        if kind.__module__ == "__main__":
            self._names[kind.__name__] = kind


def is_data_class(value: object) -> bool:
    return isinstance(value, type) and bool(name_of(value)) and not issubclass(value, Exception)


def in_library(module: str, name: str, arguments: tuple, keywords: dict) -> Any:
    return getattr(import_module(module), name)(*arguments, **keywords)


def relay_descriptors(tell: Callable) -> None:
    for descriptor, stream in enumerate((sys.__stdout__, sys.__stderr__), start=1):
        if stream:
            stream.flush()
        if size := os.lseek(descriptor, 0, os.SEEK_CUR):
            os.lseek(descriptor, 0, os.SEEK_SET)
            tell(descriptor, os.pread(descriptor, size, 0))


def equals_anything(value: object) -> bool:
    with suppress(Exception):
        return bool(value == object())
    return False


def commitment(value: Any, kind: type | None, as_items: bool) -> tuple[list, object]:
    """The value of this class that the object equals, if one is found, and the object as it is."""
    found = []
    if as_items:
        found = [list(value)]
    elif kind and not equals_anything(value):
        for candidate in candidates(value, kind):
            with suppress(Exception):
                if value == candidate:
                    found = [candidate]
                    break
    with suppress(Exception):
        value = copy.deepcopy(value)
    return found, value


def candidates(value: Any, kind: type) -> Iterator:
    slots = [name for name in getattr(value, "__slots__", ()) if hasattr(value, name)]
    held = getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in slots}
    for source in (value, *held.values(), [*held.values()], held):
        with suppress(Exception):
            yield source if type(source) is kind else kind(source)
