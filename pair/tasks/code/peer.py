"""One end of the pipe between the tests and the solution. It runs inside both sandboxes.

The ends take turns. While one waits for an answer it serves the other, so calls nest as in Python.
"""

import copy
from collections.abc import Callable
from json import dumps, loads
from os import _exit
from threading import RLock
from typing import Any, TextIO

from pair.tasks.code.surroundings import Folder
from pair.tasks.code.wire import Wire

MAX_MESSAGE_CHARACTERS = 2**28


def special(subject: object, name: str, arguments: tuple, keywords: dict) -> Any:
    if name == "__call__" and callable(subject):
        return subject(*arguments, **keywords)
    for owner in type(subject).__mro__:
        if name in vars(owner):
            method = vars(owner)[name]
            if hasattr(type(method), "__get__"):
                method = method.__get__(subject, type(subject))
            return method(*arguments, **keywords)
    raise TypeError(f"{type(subject).__name__!r} object has no {name}")


ACTIONS: dict[str, Callable] = {
    "special": special,
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


class Peer:
    def __init__(self, incoming: TextIO, outgoing: TextIO, is_judge: bool) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._turn = RLock()
        self.wire = Wire(self, is_judge)
        self.shares_changes = True
        self.folder: Folder | None = None
        self.is_busy = False
        """Whether a message is half read or written. A proxy may then be asked for its hash."""

    def act(self, action: str, *arguments: Any) -> Any:
        raise NotImplementedError

    def refuse_subclass(self) -> Exception:
        raise TypeError("a class cannot inherit from one in the other sandbox")

    def raised(self, error: BaseException) -> BaseException:
        return error

    def special(self, subject: object, name: str, arguments: tuple, keywords: dict) -> Any:
        return self.use("special", subject, name, arguments, keywords)

    def use(self, action: str, *arguments: object) -> Any:
        return self.ask(action, *arguments)

    def ask(self, action: str, *arguments: object) -> Any:
        with self._turn:
            self._send("ask", [action, *arguments], self.is_busy)
            return self.serve()

    def serve(self) -> Any:
        """Answers the other end's questions, until it answers ours."""
        while True:
            kind, body, is_aside = self._receive()
            if kind == "value":
                return body[0]
            if kind == "raised":
                raise self.raised(body[0])
            try:
                kind, body = "value", [self.act(*body)]
            except BaseException as error:
                kind, body = "raised", [error]
            self._send(kind, body, is_aside)

    def _send(self, kind: str, body: list, is_aside: bool) -> None:
        """A failure ends the process, since a test could catch it and then seem to pass."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            shares = self.shares_changes and not is_aside
            changes = self.wire.changes() if shares else []
            data = self.wire.encode_all(body)
            unused = self.wire.forget_unused() if shares else []
            files = self.folder.changes() if self.folder else {}
            self._outgoing.write(dumps([kind, is_aside, changes, data, unused, files]) + "\n")
            if not (self.shares_changes or is_aside):
                self.wire.forget()
        except BaseException:
            _exit(1)
        finally:
            self.is_busy = was_busy

    def _receive(self) -> tuple[str, list, bool]:
        was_busy, self.is_busy = self.is_busy, True
        try:
            line = self._incoming.readline(MAX_MESSAGE_CHARACTERS)
            kind, is_aside, changes, data, unused, files = loads(line)
            if self.folder:
                self.folder.apply(files)
            self.wire.apply(changes if self.shares_changes else [])
            body = self.wire.decode_all(data)
            self.wire.forget(unused if self.shares_changes or is_aside or was_busy else None)
            if kind not in ("ask", "value", "raised") or not body:
                raise ValueError(kind)
            if kind == "raised" and not issubclass(type(body[0]), BaseException):
                raise TypeError(kind)
            return kind, body, is_aside
        except BaseException:
            _exit(1)
        finally:
            self.is_busy = was_busy
