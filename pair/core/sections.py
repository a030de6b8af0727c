"""Settings are dataclasses whose fields carry their bounds, and pydantic checks them.

Each mistake becomes one line that opens with the dotted key.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, asdict, fields, is_dataclass
from decimal import Decimal
from difflib import get_close_matches
from enum import EnumMeta
from functools import cache
from operator import index
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError, PydanticKnownError
from typing_extensions import TypedDict, is_typeddict

from pair.errors import UserError, first_line

Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
GroupSize = Annotated[int, Field(ge=2)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]

# The metadata of a field that the program fills in, and that a user cannot set.
DERIVED = {"derived": True}

Section = TypeVar("Section")

_EXPONENT_FORM = re.compile(r"[-+]?\d+(\.\d*)?[eE]\+?\d{1,2}")


class Checked:
    """The base of a settings dataclass. Its bounds hold however it is made, even by `replace`.

    A subclass checks how its fields relate in its own `__post_init__`, after calling this one.
    """

    def __post_init__(self) -> None:
        schema: Any = type(self)
        bounded = _bounded_fields(schema)
        given = {name: getattr(self, name) for name in bounded.__annotations__}
        for name, value in checked(bounded, given, "").items():
            # A default of 1 must not become 1.0, since results are found by a digest of the JSON.
            if value != given[name]:
                setattr(self, name, value)


def build_section(schema: type[Section], raw: object, key: str = "") -> Section:
    """Build any dataclass from plain data. `key` says where the data stood, for errors."""
    return checked(schema, raw, key)


def checked(hint: Any, raw: object, key: str) -> Any:
    """`raw` as a value of the type `hint`, within its bounds."""
    try:
        return _adapter(hint).validate_python(raw)
    except ValidationError as failure:
        # A mistyped key often explains the other errors.
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise UserError(_explain(error, hint, key)) from None


def must(wording: str, holds: Callable[[Any], object]) -> AfterValidator:
    """A bound that `Field` cannot state. Its error reads "KEY must WORDING, not VALUE"."""

    def check(value: Any) -> Any:
        if not holds(value):
            raise PydanticCustomError("must", "{wording}", {"wording": wording})
        return value

    return AfterValidator(check)


@cache
def field_types(schema: Any) -> dict[str, Any]:
    """The keys that a user may set, each with its type and bounds."""
    if not is_dataclass(schema):
        return {}
    hints = get_type_hints(schema, include_extras=True)
    return {each.name: hints[each.name] for each in fields(schema) if each.metadata != DERIVED}


def without_none(hint: Any) -> Any:
    options = [each for each in get_args(hint) if each is not NoneType]
    return options[0] if _is_union(hint) and len(options) == 1 else hint


def as_mapping(raw: object, key: str) -> dict[str, Any]:
    mapping = _keys_as_text(raw)
    if not isinstance(mapping, dict):
        raise UserError(f"{key} must hold keys and values, not {raw!r}")
    return mapping


def check_keys(given: Iterable[str], known: list[str], key: str) -> None:
    for name in given:
        if name not in known:
            raise UserError(_unknown_key(name, known, key))


@contextmanager
def located(key: str, names: Iterable[str] = ()) -> Iterator[None]:
    """Prefix a `UserError` with `key`, joined by a dot if it starts with one of `names`."""
    try:
        yield
    except UserError as error:
        raise UserError(_prefixed(str(error), key, names)) from None


# From types to pydantic's validators.


@cache
def _adapter(hint: Any) -> TypeAdapter:
    return TypeAdapter(_readable(hint))


@cache
def _bounded_fields(schema: Any) -> Any:
    """A field that a subclass declares again, for another default, keeps its bounds."""
    hints = {name: hint for name, hint in field_types(schema).items() if _has(Literal, hint)}
    for base in reversed(schema.__mro__):
        hints |= {name: hint for name, hint in field_types(base).items() if _has(Annotated, hint)}
    return _record({name: _readable(hint) for name, hint in hints.items()})


def _readable(hint: Any) -> Any:
    """The same type, made to accept what a study file or the command line gives for it."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        plain, *bounds = parts
        if plain in _READERS:
            # Pydantic runs the last of these first, so text is read before its bounds are checked.
            return Annotated[plain, *bounds, BeforeValidator(_READERS[plain])]
        return Annotated[_readable(plain), *bounds]
    if is_dataclass(hint):
        return _section(hint)
    if (inner := without_none(hint)) is not hint:
        return _readable(inner) | None
    if origin in (list, tuple, dict) and parts:
        return origin[tuple(map(_readable, parts))]
    if isinstance(hint, EnumMeta):
        members: Any = hint.__members__
        return Annotated[hint, BeforeValidator(lambda name: members.get(str(name), name))]
    return Annotated[hint, BeforeValidator(_READERS[hint])] if hint in _READERS else hint


def _section(schema: Any) -> Any:
    keys, hints = {}, field_types(schema)
    for field in (each for each in fields(schema) if each.name in hints):
        hint, factory = hints[field.name], field.default_factory
        readable: Any
        if get_origin(hint) is dict and field.default is not None:
            item = get_args(hint)[1]
            # Plain items stay as they were written, and so does the digest of their JSON.
            hint = hint if is_dataclass(item) or _has(Annotated, item) else dict[str, Any]
            readable = Annotated[_readable(hint), BeforeValidator(_keys_as_text)]
        elif is_dataclass(hint) and factory is not MISSING:
            readable = Annotated[_readable(hint), _over_defaults(factory)]
        else:
            readable = _readable(hint)
        is_required = field.default is MISSING and factory is MISSING
        keys[field.name] = readable if is_required else NotRequired[readable]
    construct = AfterValidator(lambda values: schema(**values))
    return Annotated[_record(keys), BeforeValidator(_keys_as_text), construct]


def _record(keys: dict[str, Any]) -> Any:
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    return with_config(config)(TypedDict("record", keys))  # type: ignore[operator]


def _over_defaults(factory: Callable[[], Any]) -> BeforeValidator:
    def fill(raw: object) -> object:
        given = _keys_as_text(raw)
        return asdict(factory()) | given if isinstance(given, dict) else given

    return BeforeValidator(fill)


def _keys_as_text(raw: object) -> object:
    """A heading with nothing under it is null in YAML, and means the defaults."""
    if raw is None:
        return {}
    return {str(name): value for name, value in raw.items()} if isinstance(raw, Mapping) else raw


def _read_whole(raw: Any) -> int:
    """`1e6` is whole. `100.000` is refused, since it may mean a hundred thousand."""
    if isinstance(raw, str) and _EXPONENT_FORM.fullmatch(raw):
        raw = int(number) if (number := Decimal(raw)) == int(number) else raw
    with suppress(TypeError, ValueError):
        if not isinstance(raw, bool):
            return int(raw) if isinstance(raw, str) else index(raw)
    raise PydanticKnownError("int_type")


def _read_number(raw: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(raw, bool):
            return float(raw)
    raise PydanticKnownError("float_type")


def _read_text(raw: Any) -> Any:
    return raw if raw is None or isinstance(raw, Mapping | list | tuple) else str(raw)


def _read_switch(raw: Any) -> Any:
    return int(raw) != 0 if str(raw).lstrip("-").isdecimal() else raw


_READERS: dict[Any, Callable[[Any], Any]] = {
    int: _read_whole,
    float: _read_number,
    str: _read_text,
    bool: _read_switch,
}


def _is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, UnionType)


def _has(origin: object, hint: Any) -> bool:
    return get_origin(hint) is origin or any(_has(origin, each) for each in get_args(hint))


# From pydantic's errors to one line.


def _explain(error: Mapping[str, Any], hint: Any, key: str) -> str:
    # `hint` is the type of the whole setting, and `item` that of the part that failed.
    item = hint
    for step in error["loc"]:
        outer = _bare(item)
        known = _keys_of(outer)
        if known and step not in known:
            return _unknown_key(step, list(known), key)
        if known or get_origin(outer) is dict:
            hint = item = known[step] if known else get_args(outer)[1]
            key = _join(key, step)
        elif get_origin(outer) in (list, tuple):
            item = get_args(outer)[0]

    kind, context, value = error["type"], error.get("ctx", {}), error["input"]
    if "error" in context:
        return _prefixed(first_line(context["error"]), key, _keys_of(_bare(item)))
    if kind == "missing" and isinstance(value, dict):
        return f"{key} is required"
    if kind == "must":
        demand = context["wording"]
    elif kind == "dict_type":
        demand = "hold keys and values"
    elif kind.startswith(("greater_than", "less_than", "finite_number")):
        demand = f"be {_describe_bounds(item)}"
    elif kind.endswith(("_type", "_parsing", "literal_error")):
        demand = f"be {_describe(hint)}"
    else:
        return f"{key}: {error['msg']}"
    return f"{key} must {demand}, not {value!r}"


def _bare(hint: Any) -> Any:
    hint = without_none(hint)
    return _bare(get_args(hint)[0]) if get_origin(hint) is Annotated else hint


def _keys_of(hint: Any) -> dict[str, Any]:
    return hint.__annotations__ if is_typeddict(hint) else field_types(hint)


def _describe(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _describe(parts[0])
    if origin is Literal:
        return "one of " + ", ".join(map(str, parts))
    if origin in (list, tuple):
        return f"a list, each item {_describe(parts[0])}"
    if _is_union(hint):
        return " or ".join(map(_describe, parts))
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    return (words | {NoneType: "null"}).get(hint, f"a {getattr(hint, '__name__', hint)}")


def _describe_bounds(hint: Any) -> str:
    notes = FieldInfo.from_annotation(without_none(hint)).metadata
    above, least, below, most = (
        next((getattr(each, name) for each in notes if hasattr(each, name)), None)
        for name in ("gt", "ge", "lt", "le")
    )
    low = f"({above}" if above is not None else least is not None and f"[{least}"
    high = f"{below})" if below is not None else most is not None and f"{most}]"
    if low and high:
        return f"in {low}, {high}"
    if low:
        words = f"at least {least}" if least else "zero or more"
        return f"above {above or 'zero'}" if least is None else words
    if high:
        return f"below {below}" if most is None else f"at most {most}"
    return "finite"


def _unknown_key(name: str, known: list[str], key: str) -> str:
    close = get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
    section, dot, inner = name.partition(".")
    if dot and section in known:
        hint = f"nest the keys, as in {section}={{{inner}: VALUE}}"
    return f"{_join(key, name)} is not a setting; {hint}"


def _prefixed(message: str, key: str, names: Iterable[str]) -> str:
    separator = "." if message.partition(" ")[0] in names else ": "
    return f"{key}{separator}{message}" if key else message


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name
