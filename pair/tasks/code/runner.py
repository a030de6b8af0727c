"""The program inside the sandbox. It is passed as text, and has only the standard library.

Assert-style tests take two sandboxes: `serve` holds the solution and `judge` the tests. Plain data
crosses by value. Any other object stays with the solution, and the judge gets a `Remote` for it.
"""

import builtins
import json
import os
import resource
import signal
import sys
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from io import TextIOBase
from types import ModuleType

# Contest solutions use these without importing them. Builtins come last to win back `pow`.
STARRED = "string re collections heapq bisect copy math random itertools functools operator typing"
PRELUDE = "".join(f"from {name} import *\nimport {name}\n" for name in STARRED.split())
PRELUDE += "import sys, io, json, builtins\nfrom builtins import *"
CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
SCALARS = (bool, int, float, complex, str, bytes)
TYPES = {kind.__name__: kind for kind in (*CONTAINERS.values(), dict, *SCALARS)}
HONEST_EQUALS = [
    kind.__eq__ for kind in (*CONTAINERS.values(), dict, Counter, OrderedDict, int, float, str)
]


def encode(value: object, refer: Callable) -> object:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is complex:
        return ["complex", [value.real, value.imag]]
    if type(value) is bytes or type(value) is bytearray:
        return ["bytes", value.hex()]
    if type(value) is type and value in TYPES.values():
        return ["type", value.__name__]
    if type(value).__eq__ in HONEST_EQUALS:
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, dict):
            return ["dict", [encode(item, refer) for item in value.items()]]
        for name, kind in CONTAINERS.items():
            if isinstance(value, kind):
                return [name, [encode(item, refer) for item in value]]
    return ["object", refer(value)]


def decode(data: object, find: Callable) -> object:
    if not isinstance(data, list):
        return data
    tag, content = data
    if tag == "object":
        return find(content)
    if tag == "type":
        return TYPES[content]
    if tag == "complex":
        return complex(*content)
    if tag == "bytes":
        return bytes.fromhex(content)
    kind: Callable = dict if tag == "dict" else CONTAINERS[tag]
    return kind(decode(item, find) for item in content)


def private_streams() -> tuple[TextIOBase, TextIOBase]:
    """Takes over stdin and stdout, so that `input` and `print` do not disturb the messages."""
    streams = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return streams


def load(name: str, *sources: str) -> dict:
    module = sys.modules[name] = ModuleType(name)
    for source in sources:
        exec(source, vars(module))
    return vars(module)


def start_clock(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)


def script(code: str) -> None:
    load("__main__", PRELUDE, code)


def call(starter: str, code: str, function: str) -> None:
    lines, result = private_streams()
    arguments = [json.loads(line) for line in lines if line.strip()]
    names = load("solution", PRELUDE, starter, code)
    if hasattr(names.get("Solution"), function):
        value = getattr(names["Solution"](), function)(*arguments)
    else:
        value = names[function](*arguments)
    print(json.dumps(value), file=result)


def serve(starter: str, code: str) -> None:
    requests, replies = private_streams()
    names = load("solution", starter, code)
    objects: list = []

    def refer(value: object) -> int:
        objects.append(value)
        return len(objects) - 1

    actions: dict[str, Callable] = {
        "names": lambda wanted: {name: names[name] for name in wanted if name in names},
        "call": lambda function, arguments, keywords: function(*arguments, **keywords),
        "get": getattr,
        "set": setattr,
        "list": list,
        "bool": bool,
        "clock": start_clock,
    }
    for line in requests:
        action, *arguments = json.loads(line)
        try:
            value = actions[action](*(decode(each, objects.__getitem__) for each in arguments))
            reply = [None, encode(value, refer)]
        except Exception as error:
            reply = [type(error).__name__, None]
        print(json.dumps(reply), file=replies)


class Remote:
    """An object of the solution's. It equals only itself, whatever its own class says."""

    _ask: Callable

    def __init__(self, ask: Callable, number: int) -> None:
        vars(self).update(_ask=ask, _number=number)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self._ask("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> object:
        return self._ask("get", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._ask("set", self, name, value)

    def __iter__(self) -> object:
        return iter(self._ask("list", self))

    def __bool__(self) -> bool:
        return self._ask("bool", self) is True


def judge(
    starter: str, setup: str, cases: list, wanted: list, modules: list, function: str, limit: float
) -> None:
    """Writes a line to stderr for each case. The solution has no way to reach that stream."""
    replies, requests = private_streams()

    def ask(action: str, *arguments: object) -> dict:
        message = [action, *(encode(each, lambda remote: remote._number) for each in arguments)]
        try:
            print(json.dumps(message), file=requests)
            error, data = json.loads(replies.readline(2**26))
            value = decode(data, lambda number: Remote(ask, number))
        except Exception:
            # An exception could be caught by a test, and the solution's death taken for a pass.
            os._exit(1)
        if error is None:
            return value  # type: ignore[return-value]
        # StopIteration would quietly end a test's loop, as in `all(map(solution, inputs))`.
        kind = None if error == "StopIteration" else vars(builtins).get(error)
        raise kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError

    offered = ask("names", wanted)
    names = {name: offered[name] for name in wanted if name in offered}
    names.update({name: __import__(name) for name in modules})
    # The starter's helpers may be part of the check, so the solution's copies do not count.
    exec(starter, names)
    if function:
        names[function] = offered[function]
    exec(setup, names)
    verdicts, sys.stderr = sys.stderr, sys.stdout
    give_up = float("inf")
    for case in cases:
        if time.monotonic() > give_up:
            break
        start_clock(limit)
        ask("clock", limit)
        try:
            exec(case, names)
            print("correct", file=verdicts)
        except Exception:
            print("wrong", file=verdicts)
            give_up = min(give_up, time.monotonic() + limit)


def main() -> None:
    descriptor = int(sys.argv.pop())
    with os.fdopen(descriptor, closefd=False) as orders:
        bounds, job = json.load(orders)
    for kind, bound in (
        (resource.RLIMIT_CPU, int(bounds["total_seconds"]) + 2),
        (resource.RLIMIT_AS, bounds["memory"]),
        (resource.RLIMIT_FSIZE, bounds["file"]),
        (resource.RLIMIT_NPROC, bounds["processes"]),
        (resource.RLIMIT_NOFILE, 32),
        (resource.RLIMIT_CORE, 0),
    ):
        # A scheduler may have set a lower limit already, which cannot be raised.
        inherited = resource.getrlimit(kind)[1]
        bound = bound if inherited == resource.RLIM_INFINITY else min(bound, inherited)
        resource.setrlimit(kind, (bound, bound))
    # A traceback could carry the solution's words into the judge's verdicts.
    if job["role"] == "judge":
        sys.excepthook = lambda *_: None
    sys.setrecursionlimit(50_000)
    sys.set_int_max_str_digits(0)
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    roles: dict[str, Callable] = {"script": script, "call": call, "serve": serve, "judge": judge}
    # This tells the grader that the sandbox works. Once it is closed, no solution can undo that.
    os.ftruncate(descriptor, 0)
    os.close(descriptor)
    start_clock(bounds["seconds"])
    roles[job.pop("role")](**job)


if __name__ == "__main__":
    main()
