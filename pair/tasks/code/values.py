"""The classes whose instances are copied between the sandboxes. It runs inside both.

The judge builds nothing else from what a solution sends, so no solution's code runs there.
"""

import sys
from collections.abc import Callable
from enum import Enum
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from pair.tasks.code.proxies import core_of


def reduced(value: Any) -> tuple:
    return value.__reduce_ex__(4)[1]


def as_text(value: Any) -> tuple:
    return (str(value),)


ARGUMENTS: dict[str, Callable[[Any], tuple]] = {
    **{f"builtins.{name}": lambda value: ([*value],) for name in ("tuple", "frozenset")},
    **{f"datetime.{name}": reduced for name in ("date", "time", "datetime", "timedelta")},
    **dict.fromkeys(["datetime.timezone", "builtins.range", "builtins.slice"], reduced),
    **dict.fromkeys(["fractions.Fraction", "time.struct_time"], reduced),
    **dict.fromkeys(["builtins.complex", "decimal.Decimal", "uuid.UUID"], as_text),
    **dict.fromkeys(["pathlib.PosixPath", "pathlib.PurePosixPath", "zoneinfo.ZoneInfo"], as_text),
    **{f"ipaddress.IPv{n}{name}": as_text for n in "46" for name in ("Address", "Network")},
}
"""The immutable classes, each with the arguments that build a value again."""
EMPTY_ARGUMENTS: dict[str, Callable[[Any], tuple]] = {
    **{f"builtins.{name}": lambda _: () for name in ("list", "dict", "set", "bytearray")},
    **{f"collections.{name}": lambda _: () for name in ("Counter", "OrderedDict")},
    "types.SimpleNamespace": lambda _: (),
    "collections.deque": lambda value: ((), value.maxlen),
    "collections.defaultdict": lambda value: (value.default_factory,),
    "array.array": lambda value: (value.typecode,),
}
"""The mutable classes, each with the arguments that build an empty one."""
SCALARS = {f"builtins.{name}" for name in ("bool", "int", "float", "str", "bytes")}
# A test runner takes some of its own exceptions for success, so those are not among these.
RAISING_PACKAGES = (
    "builtins argparse asyncio binascii calendar configparser copy csv dataclasses decimal "
    "graphlib io ipaddress json pickle queue re shutil sqlite3 statistics struct subprocess zlib"
)


@cache
def class_named(name: str) -> type | None:
    package, _, last = name.partition(".")
    if name in {*ARGUMENTS, *EMPTY_ARGUMENTS, *SCALARS}:
        return getattr(import_module(package), last)
    if package not in RAISING_PACKAGES.split():
        return None
    kind = getattr(import_module(package), last, None)
    is_error = isinstance(kind, type) and issubclass(kind, Exception | SystemExit)
    return kind if is_error or kind is BaseException else None


@cache
def name_of(kind: type) -> str:
    """Empty unless both sides know the class by a name."""
    name = f"{str(kind.__module__).partition('.')[0].lstrip('_')}.{kind.__name__}"
    return name if class_named(name) is kind else ""


def can_be_shared(kind: object) -> bool:
    """Whether instances of this class from the starter code can be copied."""
    return isinstance(kind, type) and (
        issubclass(kind, Enum | tuple | Exception)
        or (kind.__dictoffset__ != 0 and core_of(kind) is None)
    )


def is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return (
        numpy is not None
        and (type(value) is numpy.ndarray or issubclass(type(value), numpy.generic))
        and value.dtype.kind in "biufcSUmM"
        and value.dtype.itemsize > 0
    )


def storage(value: Any) -> tuple[Any, Any]:
    """The container that holds a mutable value's state, and the class whose methods reach it."""
    kind: type = type(value)
    if name_of(kind) and kind is not SimpleNamespace:
        return value, kind
    return (value, core) if (core := core_of(kind)) else (vars(value), dict)


def contents(value: Any) -> list:
    if type(value) is list:
        return value.copy()
    if is_numpy(value):
        return [value.tobytes()]
    held, kind = storage(value)
    if issubclass(kind, dict):
        return [part for item in kind.items(held) for part in item]
    return [*kind.__iter__(held)]


def refill(value: Any, items: list) -> None:
    if is_numpy(value):
        value[...] = sys.modules["numpy"].frombuffer(items[0], value.dtype).reshape(value.shape)
        return
    held, kind = storage(value)
    if issubclass(kind, dict):
        kind.clear(held)
        for key, item in zip(items[::2], items[1::2], strict=True):
            kind.__setitem__(held, key, item)
    elif kind is set:
        set.clear(held)
        set.update(held, items)
    else:
        kind.__imul__(held, 0)
        kind.extend(held, items)
