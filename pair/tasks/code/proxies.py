"""Stand-ins for the objects and classes of the other sandbox. It runs inside both.

A proxy's class mirrors the real one: its name, its bases and the operators that it defines. So
Python's own rules decide which operator is tried, and `type` and `isinstance` need no special case.
"""

import sys
import types
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
BINARY = {f"__{side}{name}__" for name in ARITHMETIC.split() for side in ("", "r", "i")}
BINARY |= {f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "contains")}
PROTOCOLS = (
    "call getitem setitem delitem iter next reversed len bool hash str repr format bytes int float "
    "complex index round trunc floor ceil abs neg pos invert enter exit fspath"
)
SPECIAL = BINARY | {f"__{name}__" for name in PROTOCOLS.split()}
CORES = (int, float, str, bytes, tuple, frozenset, list, dict, set, deque)
"""A proxy for an instance of a subclass of one of these holds a copy of its contents."""
LOCAL = SPECIAL | {"__copy__", "__deepcopy__", "__mro_entries__", "add_note", "with_traceback"}
LOCAL |= {"__traceback__", "__context__", "__cause__", "__suppress_context__", "__notes__"}


class Mirror(type):
    """The class of every proxy's class."""

    _peer: Any
    _ancestors: list[type | None]
    """For each class in the real one's lineage, this side's copy of it, if there is one."""

    def __new__(cls, name: str, bases: tuple[type, ...], names: dict[str, Any]) -> "Mirror":
        if "_peer" not in names:
            next(base for base in bases if type(base) is Mirror)._peer.refuse_subclass()
        return super().__new__(cls, name, bases, names)

    def __getattr__(cls, name: str) -> Any:
        return attribute(cls._peer, cls, name)

    def __setattr__(cls, name: str, value: object) -> None:
        cls._peer.use("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls._peer.use("delattr", cls, name)

    def __call__(cls, /, *arguments: object, **keywords: object) -> Any:
        return cls._peer.use("special", cls, "__call__", arguments, keywords)

    def __bool__(cls) -> bool:
        return True

    # An enum's class has these.
    def __iter__(cls) -> Any:
        return cls._peer.use("special", cls, "__iter__", (), {})

    def __len__(cls) -> Any:
        return cls._peer.use("special", cls, "__len__", (), {})

    def __getitem__(cls, key: object) -> Any:
        return cls._peer.use("special", cls, "__getitem__", (key,), {})


class Proxy:
    def __getattribute__(self, name: str) -> Any:
        kind: Any = type(self)
        if name == "__class__":
            return kind._ancestors[0] or kind
        if name in LOCAL:
            return object.__getattribute__(self, name)
        return attribute(kind._peer, self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in LOCAL:
            object.__setattr__(self, name, value)
        else:
            peer_of(self).use("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        peer_of(self).use("delattr", self, name)

    def __copy__(self) -> Any:
        return peer_of(self).use("copy", self)

    def __deepcopy__(self, _: object) -> Any:
        return peer_of(self).use("deepcopy", self)

    def __mro_entries__(self, _: object) -> NoReturn:
        raise peer_of(self).refuse_subclass()


def peer_of(proxy: Any) -> Any:
    return type(proxy)._peer


def is_proxy(value: object) -> bool:
    return type(type(value)) is Mirror


def attribute(peer: Any, owner: object, name: str) -> Any:
    # NumPy would treat the reply as a memory address in this process.
    if name.startswith("__array"):
        raise AttributeError(name)
    return peer.use("getattr", owner, name)


def core_of(kind: type) -> Any:
    return next((each for each in kind.__mro__ if each in CORES), None)


def description(kind: type) -> dict[str, Any]:
    owners = [each for each in kind.__mro__ if each not in (*CORES, object)]
    defined = {name: each for owner in owners[::-1] for name, each in vars(owner).items()}
    return {
        "lineage": [[str(each.__module__), each.__name__] for each in kind.__mro__],
        "doc": kind.__doc__ if type(kind.__doc__) is str else None,
        "special": {name: defined[name] is not None for name in SPECIAL & defined.keys()},
    }


def mirror(peer: Any, described: dict[str, Any], bases: list[type], shared: dict) -> type:
    module, name = described["lineage"][0]
    ancestors = [shared.get(each[1]) or library_class(*each) for each in described["lineage"]]
    names: dict[str, Any] = {"_peer": peer, "_ancestors": [*ancestors]}
    names["_ancestors"][0] = library_class(module, name)
    names |= {"__module__": str(module), "__doc__": described["doc"]}
    for special, is_defined in described["special"].items():
        if special in SPECIAL:
            names[special] = forwarded(peer, special) if is_defined else None
    usable: list[type] = [
        base
        for base in bases
        if type(base) is Mirror or base in CORES or issubclass(base, BaseException)
    ]
    core = next(filter(None, (core_of(base) for base in bases)), None)
    if core and not any(issubclass(base, core) for base in usable):
        usable.append(core)
    if not any(type(base) is Mirror for base in usable):
        usable.insert(0, Proxy)
    else:
        usable.sort(key=lambda base: type(base) is not Mirror)
    return Mirror(name, tuple(usable), names)


def forwarded(peer: Any, name: str) -> Callable:
    def special(self: object, /, *arguments: object, **keywords: object) -> Any:
        return peer.special(self, name, arguments, keywords)

    return special


def library_class(module: str, name: str) -> type | None:
    """Only for `isinstance`, so a module that this side has not imported is of no use."""
    if module.partition(".")[0] not in {*sys.stdlib_module_names, "sortedcontainers"}:
        return None
    found = [getattr(sys.modules.get(module), "__dict__", {}).get(name)]
    if module == "builtins":
        found += vars(types).values()
    return next((each for each in found if isinstance(each, type) and each.__name__ == name), None)


def is_subclass(kind: Any, classes: Any) -> bool:
    """`issubclass`, which also knows a mirror's ancestors that it does not inherit from."""
    ancestors = kind._ancestors if type(kind) is Mirror else []
    return any(issubclass(each, classes) for each in (kind, *filter(None, ancestors)))


def is_instance(value: object, classes: Any) -> bool:
    return isinstance(value, classes) or (is_proxy(value) and is_subclass(type(value), classes))
