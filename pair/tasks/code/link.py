"""The judge's end of the pipe. It limits what the solution can learn, do and claim.

A solution that is shown an expected value can claim to equal it. So an object that meets one of the
tests' values in an operator first commits to a plain value, unseen, and the judge works out the
result from that. Once the case is over the object is asked too, and must agree.
"""

import copy
import operator
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from os import _exit
from types import CoroutineType, FunctionType
from typing import Any, NoReturn, TextIO

from pair.tasks.code.peer import ACTIONS, Peer
from pair.tasks.code.proxies import BINARY, SPECIAL, is_proxy
from pair.tasks.code.surroundings import Folder, Patches
from pair.tasks.code.values import can_be_shared, name_of

EQUALITY = ("__eq__", "__ne__")
READABLE = ("__name__", "__qualname__", "__doc__", "__module__")
OWN_MODULES = ("__main__", "starter")
OF_DATACLASSES = ("asdict", "astuple", "fields", "replace")
RELAYS: dict[str, Callable] = {
    "warnings": lambda warning: import_module("warnings").warn(warning),
    "logs": lambda name, level, text: import_module("logging").getLogger(name).log(level, text),
    "descriptors": lambda descriptor, data: os.write(1 if descriptor == 1 else 2, data),
}


class Link(Peer):
    """The pipe to the solution, and the stream of verdicts."""

    def __init__(self, replies: TextIO, requests: TextIO, classes_asked: list[str]) -> None:
        super().__init__(replies, requests, is_judge=True)
        self._verdicts = os.fdopen(os.dup(2), "w", buffering=1)
        os.dup2(1, 2)
        self._classes_asked = set(classes_asked)
        self._facts: set[str] = set()
        self._patches = Patches([])
        self._expects_stop = False
        self._unconfirmed: list[tuple[object, str, object, object]] = []
        self._errors: dict[int, BaseException] = {}
        self.uses = 0
        self.after_use: Callable[[], None] = lambda: None

    def begin(self, starter: dict[str, Any], plan: dict[str, Any], seconds: float) -> None:
        classes = {
            name: kind
            for name, kind in starter.items()
            if can_be_shared(kind) and kind.__module__ == "starter" and name != plan["function"]
        }
        # EvalPlus gives each call its own time, and its own copy of the input.
        self.shares_changes = not plan["is_evalplus"]
        observed = set(plan["observed"])
        self.folder = Folder() if "files" in observed else None
        each_call = seconds if plan["is_evalplus"] else None
        agreed = self.ask("begin", [*classes], each_call, bool(self.folder)).split()
        self.wire.shared |= {name: classes[name] for name in classes if name in agreed}
        self._expects_stop = "stops" in observed
        for channel in sorted(observed & RELAYS.keys()):
            self.ask("relay", channel, RELAYS[channel])
        for name in OF_DATACLASSES if "dataclasses" in plan["patchable"] else ():
            self._delegate("dataclasses", name, lambda given: is_proxy(given[0]))
        if "seeds" in observed:
            self._delegate("random", "seed", lambda _: True, also_here=True)
        self._patches = Patches(plan["patchable"])

    def _delegate(self, module: str, name: str, applies: Callable, also_here: bool = False) -> None:
        original = getattr(import_module(module), name)

        def delegated(*arguments: object, **keywords: object) -> Any:
            if applies(arguments):
                result = self.ask("library", module, name, arguments, keywords)
                if not also_here:
                    return result
            return original(*arguments, **keywords)

        setattr(import_module(module), name, delegated)

    def say(self, word: str) -> None:
        self._verdicts.write(f"{word}\n")

    def note(self, fact: str) -> None:
        if fact not in self._facts:
            self._facts.add(fact)
            self.say(fact)

    def stop(self, status: str) -> NoReturn:
        """Report the status and exit. A test could catch an exception, and then seem to pass."""
        self.say(status)
        _exit(0)

    def refuse_subclass(self) -> NoReturn:
        self.stop("error they inherit from a class of the solution, which cannot leave its sandbox")

    def count_use(self) -> None:
        self.uses += 1
        self.note("used")

    def came_from_solution(self, error: BaseException) -> bool:
        return id(error) in self._errors

    def raised(self, error: BaseException) -> BaseException:
        self._errors[id(error)] = error
        return error

    def use(self, action: str, *arguments: Any) -> Any:
        self.count_use()
        patches = self._patches.current()
        request: tuple = ("patched", patches, action) if patches else (action,)
        try:
            result = self.ask(*request, *arguments)
        except StopIteration as error:
            # It would quietly end a test's loop, as in `all(map(solution, inputs))`.
            if self._expects_stop or (action == "special" and arguments[1] == "__next__"):
                raise
            raise RuntimeError("the solution raised StopIteration") from error
        self.after_use()
        is_coroutine = is_proxy(result) and result.__class__ is CoroutineType
        return self._awaited(result) if is_coroutine else result

    async def _awaited(self, coroutine: object) -> Any:
        return self.use("await", coroutine)

    def special(self, subject: object, name: str, arguments: tuple, keywords: dict) -> Any:
        if name in BINARY and arguments and not is_proxy(arguments[0]):
            # The operators of a class that the problem asks for are tested like its methods.
            lineage = {kind.__name__ for kind in type(subject).__mro__}
            if name in EQUALITY or not lineage & self._classes_asked:
                return self._by_commitment(subject, name, arguments[0])
        result = super().special(subject, name, arguments, keywords)
        if name == "__eq__" and result is not False and self.ask("equals_anything", subject):
            self.stop("wrong")
        return result

    def _by_commitment(self, subject: object, name: str, ours: Any) -> Any:
        as_items = name == "__contains__"
        kind: Any = list if as_items else type(ours)
        kind = kind if name_of(kind) else None
        try:
            found, frozen = self.use("commit", subject, kind, as_items)
            theirs = [each for each in found if type(each) is kind][:1]
        except Exception:
            self.stop("wrong")
        if name in EQUALITY:
            is_equal = bool(theirs) and theirs[0] == ours
            expected = is_equal == (name == "__eq__")
            # The tests' value may have its own say, as `pytest.approx` does.
            result = expected if is_equal else NotImplemented
        elif theirs and hasattr(kind, name) and not name.startswith("__i"):
            result = expected = getattr(theirs[0], name)(ours)
        else:
            self.stop("wrong")
        with suppress(Exception):
            ours = copy.deepcopy(ours)
        self._unconfirmed.append((frozen, name, ours, expected))
        return result

    def confirms(self) -> bool:
        """Whether the solution's own operators give what was worked out for them."""
        while self._unconfirmed:
            subject, name, ours, expected = self._unconfirmed.pop()
            try:
                answer = self.ask("special", subject, name, (ours,), {})
                if answer is NotImplemented and name in EQUALITY:
                    answer = name == "__ne__"
                if operator.ne(bool(answer) if type(expected) is bool else answer, expected):
                    return False
            except BaseException:
                return False
        return True

    def act(self, action: str, *arguments: Any) -> Any:
        """The solution may use what the tests gave it, and reach nothing else through that."""
        subject, name = (*arguments, "")[:2]
        kind = subject if isinstance(subject, type) else type(subject)
        is_own = kind.__module__ in OWN_MODULES
        if not self.wire.is_lent(subject) or type(name) is not str:
            raise TypeError(action)
        if name == "__dict__" and action == "getattr":
            return vars(subject) if kind is FunctionType or (is_own and kind is not subject) else {}
        if action == "special":
            is_allowed = name in SPECIAL
        elif name in READABLE:
            is_allowed = action == "getattr"
        else:
            is_hidden = name.startswith("__" if is_own else "_") or is_of_mock(kind, name)
            is_allowed = not is_hidden
        if not is_allowed or (kind is subject and not is_own):
            raise AttributeError(name)
        return ACTIONS[action](*arguments)


def is_of_mock(kind: type, name: str) -> bool:
    """Whether the attribute is part of a mock's own record of its calls, or checks that record."""
    mock = getattr(sys.modules.get("unittest.mock"), "NonCallableMock", None)
    is_mock = mock is not None and issubclass(kind, mock)
    return is_mock and (hasattr(mock, name) or name == "method_calls")
