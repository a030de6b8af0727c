"""The program inside the sandbox. It is passed as text, and so is any module that its job needs.

For cases with an input and an output, `supervisor.py` runs the job once for each, in a child.
Assert-style tests take two sandboxes: `server.py` holds the solution, and `judge.py` the tests.
"""

import atexit
import builtins
import datetime
import gc
import io
import json
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, TextIO

# LiveCodeBench and verl import these for a solution. Builtins come last to win back `pow`.
STARRED = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools "
    "operator io sys json typing builtins"
)
PRELUDE = "".join(f"from {name} import *\n" for name in STARRED.split())
PRELUDE += f"import {', '.join(STARRED.split())}"
STACK_BYTES = 512 * 2**20
THREAD_STACK_BYTES = 8 * 2**20


class Datetime(ModuleType):
    """Solutions that import nothing use `datetime` both as the module and as its class."""

    def __getattr__(self, name: str) -> object:
        return getattr(datetime if hasattr(datetime, name) else datetime.datetime, name)

    def __call__(self, *arguments: int, **keywords: object) -> object:
        return datetime.datetime(*arguments, **keywords)  # type: ignore[arg-type]


def private_streams() -> tuple[TextIO, TextIO]:
    """Takes over stdin and stdout, so that `input` and `print` do not disturb the messages."""
    streams = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return streams


@cache
def prelude_names() -> dict:
    names: dict = {}
    exec(PRELUDE, names)
    return names | {"datetime": Datetime("datetime")}


def load(name: str, *sources: str, prelude: bool = False) -> dict:
    module = sys.modules[name] = ModuleType(name)
    if prelude:
        vars(module).update(prelude_names())
    for source in sources:
        exec(source, vars(module))
    return vars(module)


def start_clock(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)


def script(code: str) -> None:
    load("__main__", code, prelude=True)


def call(starter: str, code: str, function: str) -> None:
    lines, result = private_streams()
    arguments = [json.loads(line) for line in lines if line.strip()]
    names = load("solution", starter, code, prelude=True)
    if hasattr(names.get("Solution"), function):
        value = getattr(names["Solution"](), function)(*arguments)
    else:
        value = names[function](*arguments)
    print(json.dumps(value, default=lambda array: array.tolist()), file=result)


def serve(starter: str, code: str) -> None:
    from pair.tasks.code.server import Server

    # A signal that the solution sends to its own group must not pass for the machine's doing.
    os.setpgid(0, 0)
    streams = private_streams()
    Server(*streams, load("solution", starter, code), start_clock).serve()


def judge(**job: Any) -> None:
    from pair.tasks.code.judge import run_tests

    # A traceback could carry the solution's words into the verdicts.
    sys.excepthook = lambda *_: None
    run_tests(*private_streams(), start_clock, **job)


def set_limits(bounds: dict) -> None:
    for kind, bound in (
        (resource.RLIMIT_CPU, int(bounds["total_seconds"]) + 2),
        (resource.RLIMIT_AS, bounds["memory"] + STACK_BYTES),
        (resource.RLIMIT_FSIZE, bounds["file"]),
        (resource.RLIMIT_NPROC, bounds["processes"] + 1),
        (resource.RLIMIT_NOFILE, 32),
        (resource.RLIMIT_CORE, 0),
        # A message queue would outlast the case that made it.
        (resource.RLIMIT_MSGQUEUE, 0),
    ):
        # A scheduler may have set a lower limit already, which cannot be raised.
        inherited = resource.getrlimit(kind)[1]
        bound = bound if inherited == resource.RLIM_INFINITY else min(bound, inherited)
        resource.setrlimit(kind, (bound, bound))


def on_own_stack(run: Callable[[], None]) -> None:
    """Call `run` in a new thread, whose stack size we choose. The host sets the main thread's."""
    raised: list[BaseException] = []

    def guarded() -> None:
        threading.stack_size(THREAD_STACK_BYTES)
        try:
            run()
        except BaseException as error:
            raised.append(error)

    threading.stack_size(STACK_BYTES)
    thread = threading.Thread(target=guarded)
    thread.start()
    thread.join()
    if raised:
        raise raised[0]


def exit_early() -> None:
    """Do what a solution can observe of Python's exit, in the same order, and skip the rest.

    Taking the other modules apart would copy all the supervisor's pages, and double a case's time.
    """

    def flush() -> None:
        if sys.stdout is not None and not getattr(sys.stdout, "closed", False):
            sys.stdout.flush()

    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    flush()
    sys.stdout = sys.__stdout__
    for name in ("__main__", "solution"):
        sys.modules.pop(name, None)
    gc.collect()
    try:
        flush()
    except ValueError:
        # The solution detached its buffer, to wrap it in a writer of its own.
        sys.stdout = None
    # A writer that something else keeps alive may still hold output.
    if not any(isinstance(each, io.IOBase) for each in gc.get_objects()):
        os._exit(0)


def main() -> None:
    descriptor = int(sys.argv.pop())
    with os.fdopen(descriptor, closefd=False) as orders:
        bounds, folders, modules, job = json.load(orders)
    sys.path += folders
    sys.setrecursionlimit(50_000)
    sys.set_int_max_str_digits(0)
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    for name, source in modules.items():
        load(name, source)
    roles: dict[str, Callable] = {"script": script, "call": call, "serve": serve, "judge": judge}

    def announce() -> None:
        # This tells the grader that the sandbox works. Once it is closed, no solution can undo it.
        os.ftruncate(descriptor, 0)
        os.close(descriptor)

    begin: Callable[[], None] = announce
    if is_supervised := "channel" in job:
        from pair.tasks.code.supervisor import supervise

        os.close(descriptor)
        prelude_names()
        # A child that collects garbage would otherwise copy every page of this process.
        gc.freeze()
        begin = supervise(job.pop("channel"))
    set_limits(bounds)

    def run() -> None:
        begin()
        start_clock(bounds["seconds"])
        roles[job.pop("role")](**job)

    on_own_stack(run)
    if is_supervised:
        exit_early()


if __name__ == "__main__":
    main()
