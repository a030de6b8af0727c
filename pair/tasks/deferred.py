"""Code problems whose tests stay on disk. One benchmark's tests can be gigabytes.

They wait in a `Spool` while a problem file is read, and in the stored set afterwards.
"""

import json
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, Literal

from pair.core.problems import Problem
from pair.errors import UserError

# Smaller tests take about as much memory as their prompt's tokens do.
HELD_CHARACTERS = 2**13


class Deferred(ABC):
    """A value that is read whenever it is needed. Two are equal only if their values are."""

    @abstractmethod
    def read(self) -> Any: ...


class _ReadOnUse:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, problem: Problem | None, owner: type) -> Any:
        if problem is None:
            return self
        value = vars(problem)[self._name]
        return value.read() if isinstance(value, Deferred) else value

    def __set__(self, problem: Problem, value: Any) -> None:
        vars(problem)[self._name] = value


class DeferredProblem(Problem):
    """A `Problem` whose gold and columns are read on use. Graders and rewards see no difference."""

    gold: Any = _ReadOnUse()
    columns: Any = _ReadOnUse()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and all(
            getattr(self, each.name) == getattr(other, each.name)
            for each in fields(Problem)
            if each.compare
        )

    __hash__ = Problem.__hash__

    def __reduce__(self) -> tuple[type[Problem], tuple[Any, ...]]:
        """A copy may go where the file is not, so it holds everything."""
        return Problem, tuple(getattr(self, each.name) for each in fields(Problem))


class Spool:
    """A nameless file of large values. It lasts as long as any of them is in use."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def defer(self, problem: Problem, name: Literal["gold", "columns"]) -> Problem:
        """The problem with this field moved to the file, if it is large."""
        value = getattr(problem, name)
        text, parse = (value, str) if name == "gold" else (json.dumps(value), json.loads)
        if len(text) <= HELD_CHARACTERS:
            return problem
        return DeferredProblem(**vars(problem)).replace(**{name: self._add(text, parse)})

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)

    def _add(self, text: str, parse: Callable[[str], Any]) -> Deferred:
        content = text.encode(errors="surrogatepass")
        try:
            start = self._file.tell()
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"large tests are kept in {self._folder or gettempdir()} while they are read, "
                f"and it cannot be written: {error.strerror}"
            ) from error
        return _Spooled(sha256(content).digest(), self, start, len(content), parse)

    @cached_property
    def _file(self) -> IO[bytes]:
        if self._folder:
            self._folder.mkdir(exist_ok=True)
        file = TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


@dataclass(frozen=True)
class _Spooled(Deferred):
    digest: bytes
    spool: Spool = field(compare=False)
    start: int = field(compare=False)
    size: int = field(compare=False)
    parse: Callable[[str], Any] = field(compare=False)

    def read(self) -> Any:
        return self.parse(self.spool.read(self.start, self.size).decode(errors="surrogatepass"))
