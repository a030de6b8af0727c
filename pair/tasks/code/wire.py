"""How values cross between the solution's sandbox and that of the tests. It runs inside both.

Data is copied, as JSON. Any other object stays where it is, and the other side gets a proxy. Both
sides know a value by one number for as long as both hold it. So it keeps its identity, and each
message carries the changes made to it.
"""

import operator
import sys
from collections.abc import Callable
from enum import Enum
from importlib import import_module
from itertools import count
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    ModuleType,
    NoneType,
    TracebackType,
)
from typing import Any

from pair.tasks.code.proxies import Mirror, core_of, description, mirror
from pair.tasks.code.values import (
    ARGUMENTS,
    EMPTY_ARGUMENTS,
    class_named,
    contents,
    is_numpy,
    name_of,
    refill,
)

PLAIN = {NoneType, bool, int, float, str}
CONSTANTS = (NotImplemented, Ellipsis, NoneType, object, type)
# An argument of `getrefcount`, and the entry in `Wire._values`.
OWN_REFERENCES = 2
BARE: dict[type, Callable] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
    tuple: lambda value: [*tuple.__iter__(value)],
    frozenset: lambda value: [*frozenset.__iter__(value)],
}
"""What an instance of a subclass holds, whatever the subclass overrides."""


class Wire:
    def __init__(self, peer: object, is_judge: bool) -> None:
        self._peer, self._is_judge = peer, is_judge
        self._next = count(1) if is_judge else count(-1, -1)
        self._values: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._snapshots: dict[int, list] = {}
        self._copies: dict[int, None] = {}
        """The numbers that can be forgotten, outer values first."""
        self._lent: set[int] = set()
        self.shared: dict[str, type] = {}
        """The starter code's classes. Each side has its own copy of them."""
        self.on_class: Callable[[type], object] = lambda _: None

    def is_lent(self, value: object) -> bool:
        """Whether the other side was given a proxy for it."""
        return self._numbers.get(id(value)) in self._lent

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in PLAIN:
            return value
        if kind is bytes:
            return ["bytes", value.hex()]
        if issubclass(kind, type) and (name := self._class_name(value)):
            return ["named", name]
        for place, constant in enumerate(CONSTANTS):
            if value is constant:
                return ["constant", place]
        if (number := self._numbers.get(id(value))) is not None:
            return ["same", number]
        # These lead to the text of the tests.
        if kind is TracebackType or (self._is_judge and kind in (FrameType, CodeType)):
            return None
        number = next(self._next)
        if (name := self._class_name(kind)) or is_numpy(value):
            self._copies[number] = None
            return self._copied(number, value, name)
        if self._is_judge and (path := library_path(value)):
            # A class takes a number only as a mirror, for its instances' proxies.
            if not issubclass(kind, type):
                self._keep(number, value)
            return ["library", number, *path]
        if issubclass(kind, type):
            return self._class(value)
        return self._lend(number, value)

    def encode_all(self, values: Any) -> list:
        return [each if type(each) in PLAIN else self.encode(each) for each in values]

    def _class_name(self, kind: type) -> str:
        return kind.__name__ if self.shared.get(kind.__name__) is kind else name_of(kind)

    def _copied(self, number: int, value: Any, name: str) -> list:
        if not name:
            is_array = type(value).__name__ == "ndarray"
            self._keep(number, value)
            if is_array:
                self._snapshot(number)
            return ["numpy", number, value.dtype.str, value.shape, value.tobytes().hex(), is_array]
        if name in ARGUMENTS or isinstance(value, tuple | Enum):
            if isinstance(value, Enum):
                data = ["member", number, name, self.encode(value.value)]
            elif name in ARGUMENTS and type(value) is not tuple:
                data = ["value", number, name, self.encode_all(ARGUMENTS[name](value))]
            else:
                data = ["tuple", number, name, self.encode_all(value)]
            self._keep(number, value)
            return data
        if isinstance(value, BaseException):
            state = [value.__reduce__()[1], value.args, {**vars(value)}, value.__cause__]
            data = ["error", number, name, *self.encode_all(state)]
            self._keep(number, value)
            return data
        self._keep(number, value)
        arguments = EMPTY_ARGUMENTS[name](value) if name in EMPTY_ARGUMENTS else ()
        items = self._snapshot(number)
        return ["mutable", number, name, self.encode_all(arguments), self.encode_all(items)]

    def _class(self, kind: type) -> list:
        if kind is object or self._class_name(kind) or id(kind) in self._numbers:
            return self.encode(kind)
        bases = [self._class(base) for base in kind.__bases__]
        self._keep(number := next(self._next), kind)
        self._lent.add(number)
        return ["class", number, description(kind), bases]

    def _lend(self, number: int, value: Any) -> list:
        kind, core = self._class(type(value)), core_of(type(value))
        bare = self.encode_all([BARE[core](value)] if core in BARE else [])
        self._keep(number, value)
        self._lent.add(number)
        items = self.encode_all(self._snapshot(number)) if core and core not in BARE else None
        return ["object", number, kind, bare, items]

    def decode(self, data: Any) -> Any:
        if type(data) is not list:
            return data
        tag, first, *rest = data
        if tag == "same":
            return self._values[first]
        if tag == "bytes":
            return bytes.fromhex(first)
        if tag == "named":
            return self._named(first)
        if tag == "constant":
            return CONSTANTS[first]
        if tag == "library" and not self._is_judge:
            value = getattr(import_module(rest[0]), rest[1]) if rest[1] else import_module(rest[0])
            return value if isinstance(value, type) else self._keep(first, value)
        if first in self._values or (first < 0) != self._is_judge:
            raise ValueError(first)
        if tag not in ("class", "object"):
            self._copies[first] = None
        return self._keep(first, getattr(self, f"_read_{tag}")(first, *rest))

    def decode_all(self, data: list) -> list:
        return [self.decode(each) if type(each) is list else each for each in data]

    def _named(self, name: str) -> Any:
        if (kind := self.shared.get(name) or class_named(name)) is None:
            raise ValueError(name)
        return kind

    def _read_value(self, _: int, name: str, arguments: list) -> Any:
        return self._named(name if name in ARGUMENTS else "")(*self.decode_all(arguments))

    def _read_tuple(self, _: int, name: str, items: list) -> Any:
        return tuple.__new__(self._named(name), self.decode_all(items))

    def _read_member(self, _: int, name: str, value: Any) -> Any:
        return self.shared[name](self.decode(value))

    def _read_error(self, _: int, name: str, *state: Any) -> Any:
        kind = self._named(name)
        given, arguments, attributes, cause = self.decode_all([*state])
        if not issubclass(kind, BaseException):
            raise TypeError(name)
        try:
            error = kind(*given)
        except Exception:
            error = kind.__new__(kind)
        error.args, error.__cause__ = arguments, cause
        vars(error).update(attributes)
        return error

    def _read_mutable(self, number: int, name: str, arguments: list, items: list) -> Any:
        if name in EMPTY_ARGUMENTS:
            value = self._named(name)(*self.decode_all(arguments))
        else:
            value = object.__new__(self.shared[name])
        return self._fill(number, value, items)

    def _read_numpy(self, number: int, dtype: str, shape: list, raw: str, is_array: bool) -> Any:
        import numpy

        array = numpy.frombuffer(bytearray.fromhex(raw), dtype).reshape(shape)
        if is_array:
            self._keep(number, array)
            self._snapshot(number)
        return array if is_array else array[()]

    def _read_class(self, _: int, described: dict, bases: list) -> Any:
        self.on_class(kind := mirror(self._peer, described, self.decode_all(bases), self.shared))
        return kind

    def _read_object(self, number: int, described: Any, bare: list, items: list | None) -> Any:
        kind: Any = self.decode(described)
        build = kind.__new__
        if type(kind) is not Mirror and kind is not object:
            raise TypeError(kind)
        value = build(kind, *self.decode_all(bare))
        return value if items is None else self._fill(number, value, items)

    def changes(self) -> list:
        changed = []
        for number, before in [*self._snapshots.items()]:
            after = contents(value := self._values[number])
            same = operator.eq if is_numpy(value) else operator.is_
            if len(before) != len(after) or not all(map(same, before, after)):
                self._snapshots[number] = after
                changed.append([number, self.encode_all(after)])
        return changed

    def apply(self, changes: list) -> None:
        for number, items in changes:
            if number not in self._snapshots:
                raise ValueError(number)
            self._fill(number, self._values[number], items)

    def forget_unused(self) -> list[int]:
        """A copy that nothing here refers to can neither change nor be sent again."""
        unused = []
        for number in [*self._copies]:
            if sys.getrefcount(self._values[number]) <= OWN_REFERENCES:
                self.forget([number])
                unused.append(number)
        return unused

    def forget(self, numbers: list[int] | None = None) -> None:
        for number in [*self._copies] if numbers is None else numbers:
            del self._copies[number]
            self._snapshots.pop(number, None)
            if self._numbers.get(key := id(self._values.pop(number))) == number:
                del self._numbers[key]

    def _fill(self, number: int, value: Any, items: list) -> Any:
        refill(self._keep(number, value), self.decode_all(items))
        self._snapshot(number)
        return value

    def _snapshot(self, number: int) -> list:
        self._snapshots[number] = contents(self._values[number])
        return self._snapshots[number]

    def _keep(self, number: int, value: Any) -> Any:
        self._values[number], self._numbers[id(value)] = value, number
        return value


def library_path(value: Any) -> list[str] | None:
    """Where the solution finds its own copy. In the judge, `eval` or `open` would reach tests."""
    if issubclass(type(value), ModuleType):
        return [value.__name__, ""]
    if not issubclass(type(value), type | FunctionType | BuiltinFunctionType):
        return None
    module, name = str(value.__module__), value.__name__
    is_library = module.partition(".")[0] in {*sys.stdlib_module_names, "numpy", "sortedcontainers"}
    is_found = is_library and getattr(sys.modules.get(module), name, None) is value
    return [module, name] if is_found else None
