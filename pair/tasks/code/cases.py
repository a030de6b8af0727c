"""Runs a solution on a suite's cases, and gives a status for each case that was reached."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import IO, Any

from pair.core.problems import Status
from pair.tasks.code.sandbox import (
    PYTEST,
    Ending,
    Sandbox,
    SandboxLimits,
    SharedSandbox,
    ending_of,
    file_of,
    launched,
)
from pair.tasks.code.suite import JudgePlan, Suite
from pair.tasks.code.watch import SandboxFault, Watch
from pair.tasks.fences import parsed

SandboxRequest = dict[str, Any]
Run = Callable[[], list[Status]]
# What a stand-in for the solution returns. Tests may check only a result that holds something.
STAND_IN_RESULTS = ("None", "[1]")
POLL_SECONDS = 0.01


class FaultyTests(Exception):
    """The tests are at fault, whatever the solution."""


class Unchecked(Exception):
    """The tests did not get to check the solution. Either may be to blame."""


class Disturbed(Exception):
    """A program was killed or stopped. It has the statuses of the cases before that one."""


def prepare(
    suite: Suite, plan: JudgePlan | None, prompt: str, code: str, limits: SandboxLimits
) -> Run:
    """Parses what must be parsed, which is not safe in threads, and returns the run itself."""
    starter = suite.starter if parsed(suite.starter) else ""
    if suite.style == "assert" and plan and suite.cases:
        run = partial(run_asserts, *assert_jobs(suite, plan, prompt, code, limits), plan, limits)
        return partial(blamed, run, prepare_trial(suite, plan, prompt, limits))
    if suite.style == "assert" or not suite.cases:
        return partial(refuse, unreadable(suite, plan))
    if suite.style == "stdin":
        job, same = {"role": "script", "code": code}, same_lines
    else:
        job = {"role": "call", "starter": starter, "code": code, "function": suite.function}
        same = same_json
    return partial(undisturbed, partial(run_each, job, suite, same, limits))


def prepare_trial(
    suite: Suite, plan: JudgePlan | None, prompt: str, limits: SandboxLimits
) -> Callable[[], str]:
    """The trial says why the tests are at fault, if they are. It runs them on stand-ins."""
    if (cause := unreadable(suite, plan)) or plan is None:
        return lambda: cause
    empty, judge = assert_jobs(suite, plan, prompt, "", limits)
    names = sorted(set(plan.wanted) - ({*judge["unasked"], "candidate"} - {plan.function}))
    # `pytest.raises` takes nothing but an exception's class.
    errors = [name for name in {*names} - {*plan.called, plan.function} if name[0].isupper()]
    code = "globals().update(dict.fromkeys({}, lambda *_, **__: {}))\n"
    classes = "".join(f"class {name}(Exception): pass\n" for name in errors)
    servers = [empty | {"code": code.format(names, each) + classes} for each in STAND_IN_RESULTS]

    def trial() -> str:
        for server in servers:
            try:
                undisturbed(partial(run_asserts, server, judge | {"is_trial": True}, plan, limits))
            except (FaultyTests, Unchecked) as error:
                cause = str(error)
            else:
                return ""
        return cause

    return trial


def unreadable(suite: Suite, plan: JudgePlan | None) -> str:
    if not suite.cases:
        return "they have no case"
    if suite.style == "assert" and plan is None:
        return "they are not valid Python"
    if suite.style == "functional" and not all(is_json_case(*case[:2]) for case in suite.cases):
        return "a case is not valid JSON"
    return ""


def refuse(cause: str) -> list[Status]:
    raise FaultyTests(cause)


def assert_jobs(
    suite: Suite, plan: JudgePlan, prompt: str, code: str, limits: SandboxLimits
) -> tuple[SandboxRequest, SandboxRequest]:
    starter = suite.starter if parsed(suite.starter) else ""
    server = {"role": "serve", "starter": f"{starter}\n{plan.shared_imports}", "code": code}
    judge = {
        "role": "judge",
        "starter": starter,
        "plan": asdict(plan),
        "unasked": plan.unasked(f"{prompt}\n{suite.setup}\n{suite.function}"),
        "classes_asked": plan.classes_asked(prompt),
        "seconds": limits.seconds,
        "is_trial": False,
    }
    return server, judge


def blamed(run: Run, trial: Callable[[], str]) -> list[Status]:
    """A solution is wrong if it escapes tests that do check a stand-in."""
    try:
        return undisturbed(run)
    except Unchecked:
        if cause := trial():
            raise FaultyTests(cause) from None
        return ["wrong"]


def undisturbed(run: Run) -> list[Status]:
    """A program that is killed or stopped in two runs is taken to do that itself."""
    with suppress(Disturbed):
        return run()
    try:
        return run()
    except Disturbed as again:
        return [*again.args[0], "timeout"]


def run_each(
    job: SandboxRequest, suite: Suite, same: Callable[[str, str], bool], limits: SandboxLimits
) -> list[Status]:
    statuses: list[Status] = []
    give_up = float("inf")
    with closing(SharedSandbox(job, limits)) as sandbox:
        for given, *accepted in suite.cases:
            run = sandbox.run(given)
            if run.ending == "disturbed":
                raise Disturbed(statuses)
            if run.ending == "timeout":
                return [*statuses, "timeout"]
            passed = run.ending == "success" and any(map(partial(same, run.output), accepted))
            if not passed and suite.style == "functional" and not is_json_case(given, accepted[0]):
                raise FaultyTests("a case is not valid JSON")
            statuses.append("correct" if passed else "wrong")
            if not passed:
                give_up = min(give_up, sandbox.watch.seconds + limits.seconds)
            if sandbox.watch.seconds > give_up:
                break
    return statuses


def run_asserts(
    solution: SandboxRequest, tests: SandboxRequest, plan: JudgePlan, limits: SandboxLimits
) -> list[Status]:
    cases = plan.pieces[1:]
    shares = sum(case.shares for case in cases)
    start = partial(launched, limits=limits, cases=shares)
    packages = PYTEST if plan.needs_pytest else ()
    with file_of("") as verdicts, ExitStack() as running:
        # Our ends must close, or neither side would notice the other's death.
        with ExitStack() as ends:
            requests, replies = os.pipe(), os.pipe()
            for end in (*requests, *replies):
                ends.callback(os.close, end)
            server = running.enter_context(start(solution, stdin=requests[0], stdout=replies[1]))
            judge = running.enter_context(
                start(
                    tests,
                    stdin=replies[0],
                    stdout=requests[1],
                    stderr=verdicts,
                    extra_packages=packages,
                )
            )
        watch, limit = Watch(), limits.wall_seconds(shares)
        watch.roots = [judge.pid, server.pid]

        def ending(sandbox: Sandbox) -> Ending:
            nonlocal limit
            while not sandbox.ends_within(POLL_SECONDS):
                watch.look()
                if "wrong" in lines_of(verdicts) and not tests["is_trial"]:
                    limit = min(limit, watch.seconds + limits.seconds)
                if watch.seconds > limit:
                    return ending_of(None, watch)
            return ending_of(sandbox.wait(), watch)

        ended = of_judge = ending(judge)
        if of_judge == "failure":
            ended = ending(server)
        lines = lines_of(verdicts)
        # Unless it is itself at fault, the judge waits for the solution's first reply.
        has_error = any(line.startswith("error ") for line in lines)
        if not (judge.began() and (server.began() or has_error)):
            raise SandboxFault("a sandbox did not start")
        statuses = statuses_in(lines, tests["is_trial"])
        if of_judge != "success" and len(statuses) < len(cases):
            if ended == "disturbed":
                raise Disturbed(statuses)
            if of_judge == "timeout" and judge.ends_within(0) and "used" not in lines:
                raise Unchecked("they use up their time before they reach the solution")
            statuses.append("timeout" if ended == "timeout" else "wrong")
        if set(statuses) == {"correct"} and not {"used", "checked"} <= set(lines):
            raise Unchecked("they finish without checking the solution")
        return statuses


def lines_of(verdicts: IO[bytes]) -> list[str]:
    """The judge may still be writing, so the position that we share with it must not move."""
    size = os.fstat(verdicts.fileno()).st_size
    return os.pread(verdicts.fileno(), size, 0).decode(errors="replace").splitlines()


def statuses_in(lines: list[str], is_trial: bool) -> list[Status]:
    statuses: list[Status] = []
    for word, _, cause in (line.partition(" ") for line in lines):
        # A solution that has failed a sound case is wrong, whatever the later cases are.
        if word in ("error", "early") and (is_trial or "wrong" not in statuses):
            raise (FaultyTests if word == "error" else Unchecked)(cause)
        if word in ("correct", "wrong", "error", "early"):
            statuses.append("correct" if word == "correct" else "wrong")
    return statuses


def is_json_case(given: str, expected: str) -> bool:
    try:
        for text in (*filter(str.strip, given.split("\n")), expected):
            json.loads(text, parse_int=Decimal)
    except (ValueError, RecursionError):
        return False
    return True


def same_lines(output: str, expected: str) -> bool:
    ours, theirs = output.strip(), expected.strip()
    return ours.count("\n") == theirs.count("\n") and all(
        map(same_line, ours.split("\n"), theirs.split("\n"))
    )


def same_line(ours: str, theirs: str) -> bool:
    if ours.strip() == theirs.strip():
        return True
    numbers = theirs.split()
    try:
        return [*map(Decimal, ours.split(maxsplit=len(numbers)))] == [*map(Decimal, numbers)]
    except InvalidOperation:
        return False


def same_json(output: str, expected: str) -> bool:
    # Parsed JSON takes many times its size, and this process has no memory limit.
    if len(output) > 100 * len(expected) + 1000:
        return False
    try:
        return json.loads(output, parse_int=Decimal) == json.loads(expected, parse_int=Decimal)
    except (ValueError, RecursionError):
        return False
