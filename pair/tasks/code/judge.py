"""Runs assert-style tests, in a sandbox of their own. The solution is reached through a pipe.

Each line on stderr is a case's status, or one of two facts: `used` once the tests have used the
solution, and `checked` once they have reached a check. The solution cannot write to that stream.
Besides `correct` and `wrong`, a status is `error` if no solution is to blame, or `early` if the
tests failed before they used the solution. A cause follows either.
"""

import ast
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from inspect import isroutine
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn, TextIO

from pair.tasks.code.wire import Exchange, exception_class, lineage

MAX_REPLY_CHARACTERS = 2**28
CHECKED = "__checked__"
FORGIVING = "__forgiving__"


class Link:
    """The pipe to the solution, and the stream of verdicts."""

    def __init__(self, replies: TextIO, requests: TextIO, call_seconds: float | None) -> None:
        self._replies, self._requests, self._call_seconds = replies, requests, call_seconds
        self._verdicts, sys.stderr = sys.stderr, sys.stdout
        self._facts: set[str] = set()
        self._functions: list[Callable] = []
        self.uses = 0

    def say(self, word: str) -> None:
        print(word, file=self._verdicts, flush=True)

    def note(self, fact: str) -> None:
        if fact not in self._facts:
            self._facts.add(fact)
            self.say(fact)

    def stop(self, status: str) -> NoReturn:
        """Report the status and exit. A test could catch an exception, and then seem to pass."""
        self.say(status)
        os._exit(0)

    def count_use(self) -> None:
        self.uses += 1
        self.note("used")

    def use(self, action: str, *arguments: object) -> Any:
        self.count_use()
        return self.ask(action, *arguments)

    def ask(self, action: str, *arguments: object) -> Any:
        exchange = self._exchange()
        # EvalPlus gives each call its own time, and its own copy of the input.
        share_changes = self._call_seconds is None
        request = [action, exchange.encode(arguments), self._call_seconds, share_changes]
        try:
            reply = self._send(request)
            while isinstance(reply, dict):
                reply = self._send(self._call_back(**reply))
            changes, data, raised = reply
            exchange.apply(changes if share_changes else [])
            if raised is None:
                return exchange.decode(data)
            kind, message = exception_class(*raised[0]), str(raised[1])
        except Exception:
            os._exit(1)
        # StopIteration would quietly end a test's loop, as in `all(map(solution, inputs))`.
        if issubclass(kind, StopIteration) and action != "next":
            kind = RuntimeError
        raise kind.__new__(kind, message)

    def _send(self, message: object) -> Any:
        print(json.dumps(message), file=self._requests)
        return json.loads(self._replies.readline(MAX_REPLY_CHARACTERS))

    def _call_back(self, number: int, data: object) -> dict:
        """The solution may call a function that a test passed to it, and do nothing else to it."""
        exchange = self._exchange()
        arguments, keywords = exchange.decode(data)
        try:
            return {"value": exchange.encode(self._functions[-number - 1](*arguments, **keywords))}
        except Exception as error:
            return {"raised": lineage(type(error))}

    def _exchange(self) -> Exchange:
        return Exchange(self._refer, lambda number: Remote(self, number), self._is_copied)

    def _is_copied(self, kind: type) -> bool:
        """Whether instances are sent by value, as the nodes of a linked list or a tree are.

        That holds for the starter code's classes, and for the tests' classes that have no methods.
        """
        if kind is Remote or kind.__module__ not in ("starter", "__main__"):
            return False
        return kind.__module__ == "starter" or not any(
            callable(getattr(kind, name)) for name in dir(kind) if not name.startswith("__")
        )

    def _refer(self, value: object) -> int:
        if type(value) is Remote:
            return value._number
        if not isroutine(value):
            self.stop(
                f"error they pass a {type(value).__name__!a}, which cannot reach the solution"
            )
        self._functions.append(value)
        return -len(self._functions)


class Remote:
    """A proxy for an object in the solution. It equals only itself, whatever its class defines."""

    _link: Link
    _number: int

    def __init__(self, link: Link, number: int) -> None:
        vars(self).update(_link=link, _number=number)

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        return self._link.use("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> object:
        # NumPy would treat the reply as a memory address in this process.
        if name.startswith("__array"):
            raise AttributeError(name)
        return self._link.use("getattr", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._link.use("setattr", self, name, value)

    def __getitem__(self, key: object) -> object:
        return self._link.use("getitem", self, key)

    def __setitem__(self, key: object, value: object) -> None:
        self._link.use("setitem", self, key, value)

    def __iter__(self) -> Iterator:
        return iter(self._link.use("list", self))

    def __next__(self) -> object:
        return self._link.use("next", self)

    def __len__(self) -> int:
        return self._link.use("len", self)

    def __str__(self) -> str:
        return self._link.use("str", self)

    def __bool__(self) -> bool:
        return self._link.use("bool", self) is True

    def __instancecheck__(self, value: object) -> bool:
        return type(value) is Remote and self._link.use("isinstance", value, self) is True


class Tests:
    """The namespace of the tests, and the rule that says whose fault a failure is."""

    def __init__(self, link: Link, unasked: list[str], is_trial: bool) -> None:
        self.link, self._unasked, self._is_trial = link, unasked, is_trial
        self.names: dict[str, Any] = {CHECKED: lambda: link.note("checked"), "__name__": "starter"}
        self.names[FORGIVING] = self._forgiving
        self.lacks_a_name = False
        solution = sys.modules["solution"] = ModuleType("solution")
        vars(solution).update(__getattr__=self._imported, __all__=[])

    def _imported(self, name: str) -> object:
        if not name.startswith("__"):
            if name in (offered := self.link.ask("names", [name])):
                return offered[name]
            self.lacks_a_name = True
        raise AttributeError(name)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """In a trial the tests go on past a failed check, as they would for a right solution."""
        try:
            yield
        except BaseException as error:
            if self.status_of(error) != "wrong":
                raise

    def status_of(self, error: BaseException) -> str:
        # An exception that came from the solution has no `name`.
        if isinstance(error, ModuleNotFoundError) and error.name:
            return f"error they import {error.name!a}, which the sandbox lacks"
        if isinstance(error, NameError) and error.name:
            if error.name in (*self._unasked, "candidate"):
                return f"error they use {error.name!a}, which the problem never mentions"
            return "wrong"
        if self.link.uses or self.lacks_a_name:
            return "wrong"
        return f"early they raise {type(error).__name__!a} before they use the solution"

    def run(self, source: str, check_lines: list[int], uncalled: list[str]) -> str:
        try:
            try:
                exec(compiled(source, check_lines, self._is_trial), self.names)
            except SystemExit as leaving:
                # A script may end by reporting its success.
                if leaving.code:
                    raise
            for statement in uncalled:
                exec(statement, self.names)
        except BaseException as error:
            return self.status_of(error)
        return "correct"


class Pytest:
    """Runs test functions and classes under pytest, as whose plugin it hears the outcomes."""

    def __init__(self, tests: Tests) -> None:
        self._tests = tests
        self._failures: list[str] = []
        self._uses_before = 0

    def run(self, collected: list[str]) -> str:
        import pytest
        from _pytest.config import main

        path = Path("/tmp/test_suite.py")
        path.touch()
        module = sys.modules[path.stem] = ModuleType(path.stem)
        names = self._tests.names
        vars(module).update(
            {name: names[name] for name in collected if name in names}, __file__=str(path)
        )
        options = "-q -x -s --tb=no --assert=plain -p no:cacheprovider -p no:faulthandler"
        # A class with test methods is run whatever its name.
        code = main([*options.split(), "-o", "python_classes=*", str(path)], [self])
        if self._failures:
            return self._failures[0]
        if code == pytest.ExitCode.TESTS_FAILED:
            return "wrong"
        return (
            "correct"
            if code in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
            else "early pytest cannot run them"
        )

    def pytest_runtest_logstart(self) -> None:
        self._uses_before = self._tests.link.uses

    def pytest_exception_interact(self, call: Any) -> None:
        is_malformed = call.when == "collect"
        self._failures.append(
            "early pytest cannot collect them"
            if is_malformed
            else self._tests.status_of(call.excinfo.value)
        )

    def pytest_runtest_logreport(self, report: Any) -> None:
        # A test that is skipped because of what the solution did has not been passed.
        used = self._tests.link.uses > self._uses_before
        if report.skipped and used and not hasattr(report, "wasxfail"):
            self._failures.append("wrong")


def compiled(source: str, check_lines: list[int], forgives: bool) -> CodeType:
    """Each statement that starts on one of these lines first reports that it was reached."""
    tree = ast.parse(source)
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            block = getattr(node, field, [])
            pending += block
            for place, statement in reversed([*enumerate(block)]):
                if isinstance(statement, ast.stmt) and statement.lineno in check_lines:
                    if forgives:
                        wrapper: Any = ast.parse(f"with {FORGIVING}(): pass").body[0]
                        block[place], wrapper.body = wrapper, [statement]
                    block.insert(place, ast.parse(f"{CHECKED}()").body[0])
    return compile(tree, "<tests>", "exec")


def run_tests(
    replies: TextIO,
    requests: TextIO,
    start_clock: Callable[[float], None],
    starter: str,
    plan: dict[str, Any],
    unasked: list[str],
    seconds: float,
    is_trial: bool,
) -> None:
    link = Link(replies, requests, seconds if plan["is_evalplus"] else None)
    tests = Tests(link, unasked, is_trial)
    names, function = tests.names, plan["function"]
    try:
        exec(starter, names)
        exec(plan["imports"], {})
        for name, module in plan["modules"].items():
            with suppress(ImportError):
                names[name] = import_module(module)
        if plan["needs_pytest"]:
            # These would end the process, or hide failures. The tests are run below instead.
            for runner in ("unittest", "pytest"):
                vars(import_module(runner))["main"] = lambda *_, **__: 0
    except Exception as error:
        link.stop(f"error their imports or the starter code raise {error!a:.200}")
    offered = link.ask("names", plan["wanted"])
    # The starter's helpers may be part of the check, so the solution's copies do not count.
    names |= {name: offered[name] for name in plan["wanted"] if name in offered} | names
    if function:
        if function not in offered:
            link.stop("wrong")
        names[function] = names["candidate"] = offered[function]
    needed = {*plan["called"], function} - {"", *unasked}
    tests.lacks_a_name = not all(callable(offered.get(name)) for name in needed)
    if any(name in offered for name in plan["constants"]):
        link.count_use()
    names["__name__"] = "__main__"

    for number, piece in enumerate(plan["pieces"]):
        start_clock(seconds * piece["shares"])
        link.ask("clock", seconds * piece["shares"])
        status = tests.run(piece["source"], piece["check_lines"], piece["uncalled"])
        if status == "correct" and piece["collected"]:
            status = Pytest(tests).run(piece["collected"])
        # The first piece is the setup, which is no case.
        if number > 0:
            link.say(status)
        elif status != "correct":
            link.stop(status)
