"""Runs assert-style tests, in a sandbox of their own. The solution is reached through a pipe.

Each line on stderr is a case's status, or one of two facts: `used` once the tests have used the
solution, and `checked` once they have reached a check. The solution cannot write to that stream.
Besides `correct` and `wrong`, a status is `error` if no solution is to blame, or `early` if the
tests failed before they used the solution. A cause follows either.
"""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TextIO

from pair.tasks.code.link import Link
from pair.tasks.code.proxies import is_instance, is_subclass
from pair.tasks.code.surroundings import PRIVATE

CHECKED = "__checked__"
FORGIVING = "__forgiving__"


class SolutionModule(ModuleType):
    """What the tests import as `solution`. A patch of it changes the solution's own names."""

    _tests: "Tests"

    def __getattr__(self, name: str) -> object:
        if not name.startswith("__"):
            if name in (offered := self._tests.link.ask("names", [name])):
                return offered[name]
            self._tests.lacks_a_name = True
        raise AttributeError(name)

    def __setattr__(self, name: str, value: object) -> None:
        self._tests.link.ask("define", name, value)

    def __delattr__(self, name: str) -> None:
        self._tests.link.ask("undefine", name)


class Tests:
    """The namespace of the tests, and the rule that says whose fault a failure is."""

    def __init__(self, link: Link, unasked: list[str], is_trial: bool) -> None:
        self.link, self._unasked, self._is_trial = link, unasked, is_trial
        self.names: dict[str, Any] = {CHECKED: lambda: link.note("checked"), "__name__": "starter"}
        self.names |= {FORGIVING: self._forgiving}
        self.names |= {"isinstance": is_instance, "issubclass": is_subclass}
        self.lacks_a_name = False
        solution = sys.modules["solution"] = SolutionModule("solution")
        vars(solution).update(_tests=self, __all__=[])

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """In a trial the tests go on past a failed check, as they would for a right solution."""
        try:
            yield
        except BaseException as error:
            if self.status_of(error) != "wrong":
                raise

    def status_of(self, error: BaseException) -> str:
        if self.link.came_from_solution(error):
            return "wrong"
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
                if self.link.came_from_solution(leaving) or leaving.code:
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

        path, settings = Path(PRIVATE, "test_suite.py"), Path(PRIVATE, "pytest.ini")
        path.parent.mkdir(exist_ok=True)
        path.touch()
        # A class with test methods is run whatever its name.
        settings.write_text("[pytest]\npython_classes = *")
        module = sys.modules[path.stem] = ModuleType(path.stem)
        names = self._tests.names
        vars(module).update(
            {name: names[name] for name in collected if name in names}, __file__=str(path)
        )
        options = "-q -x -s --tb=no --assert=plain -p no:cacheprovider -p no:faulthandler"
        code = main([*options.split(), "--noconftest", "-c", str(settings), str(path)], [self])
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
    classes_asked: list[str],
    seconds: float,
    is_trial: bool,
) -> None:
    link = Link(replies, requests, classes_asked)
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
    link.begin(names, plan, seconds)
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
    # In one script, the tests would see the solution rebind its global variables.
    variables = [
        name for name in plan["constants"] if name in offered and not callable(names[name])
    ]
    variables = [name for name in variables if names[name] is offered[name]]
    if variables and not any("from solution" in piece["source"] for piece in plan["pieces"]):
        link.after_use = lambda: names.update(
            (name, value)
            for name, value in link.ask("names", [*variables]).items()
            if name in variables
        )
    names["__name__"] = "__main__"

    for number, piece in enumerate(plan["pieces"]):
        start_clock(seconds * piece["shares"])
        link.ask("clock", seconds * piece["shares"])
        status = tests.run(piece["source"], piece["check_lines"], piece["uncalled"])
        if status == "correct" and piece["collected"]:
            status = Pytest(tests).run(piece["collected"])
        if status == "correct" and not link.confirms():
            status = "wrong"
        # The first piece is the setup, which is no case.
        if number > 0:
            link.say(status)
        elif status != "correct":
            link.stop(status)
