"""Builds a settings dataclass from plain data. Each error is one line that names the dotted key."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, asdict, fields, is_dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pair.errors import UserError, first_line, require

Section = TypeVar("Section")

_EXPONENT_FORM = re.compile(r"[-+]?\d+(\.\d*)?[eE]\+?\d{1,2}")


def build_section(schema: type[Section], raw: object, key: str = "") -> Section:
    return _build(schema, as_mapping(raw, key), key)


def as_mapping(raw: object, key: str) -> dict[str, Any]:
    """A heading with nothing under it is null in YAML, and means the defaults."""
    if raw is None:
        return {}
    if not isinstance(raw, Mapping):
        raise UserError(f"{key} must hold keys and values, not {raw!r}")
    return {str(name): value for name, value in raw.items()}


def check_keys(given: Iterable[str], known: list[str], key: str) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            section, dot, inner = name.partition(".")
            if dot and section in known:
                hint = f"nest the keys, as in {section}={{{inner}: VALUE}}"
            raise UserError(f"{_join(key, name)} is not a setting; {hint}")


@contextmanager
def located(key: str, names: Iterable[str] = ()) -> Iterator[None]:
    """Prefix a `UserError` with `key`, joined by a dot if it starts with one of `names`."""
    try:
        yield
    except UserError as error:
        separator = "." if str(error).split()[0] in names else ": "
        raise UserError(f"{key}{separator}{error}" if key else str(error)) from None


def _build(schema: Any, given: dict[str, Any], key: str) -> Any:
    hints = get_type_hints(schema)
    declared = {
        each.name: each for each in fields(schema) if not each.metadata.get("omegaconf_ignore")
    }
    check_keys(given, list(declared), key)
    try:
        typed = OmegaConf.structured(schema)
    except OmegaConfBaseException as error:
        raise UserError(f"{key}: {schema.__name__}: {first_line(error)}") from None
    OmegaConf.set_readonly(typed, False)

    values: dict[str, Any] = {}
    for name, field in declared.items():
        hint, inner = hints[name], _join(key, name)
        factory = field.default_factory
        if name not in given:
            require(field.default is not MISSING or factory is not MISSING, f"{inner} is required")
        elif is_dataclass(hint):
            defaults = {} if factory is MISSING else asdict(factory())
            values[name] = _build(hint, defaults | as_mapping(given[name], inner), inner)
        elif given[name] is not None and (section := _optional_section(hint)):
            values[name] = _build(section, as_mapping(given[name], inner), inner)
        elif get_origin(hint) is dict:
            item = get_args(hint)[1]
            values[name] = {
                label: _build(item, as_mapping(raw, f"{inner}.{label}"), f"{inner}.{label}")
                if is_dataclass(item)
                else raw
                for label, raw in as_mapping(given[name], inner).items()
            }
        else:
            try:
                plain = _escape(_expand_exponents(given[name], hint))
                OmegaConf.update(typed, name, plain, merge=False)
                value = typed[name]
                values[name] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
            except OmegaConfBaseException:
                raise UserError(f"{inner} must be {_describe(hint)}, not {given[name]!r}") from None
    with located(key, declared):
        return schema(**values)


def _optional_section(hint: Any) -> Any:
    options = get_args(hint) if type(None) in get_args(hint) else ()
    return next((option for option in options if is_dataclass(option)), None)


def _expand_exponents(value: Any, hint: Any) -> Any:
    """Convert text such as `1e6` to an integer, for a setting that takes only integers."""
    options = set(get_args(hint) or [hint]) - {type(None), ...}
    if isinstance(value, list) and len(options) == 1:
        return [_expand_exponents(item, *options) for item in value]
    if options == {int} and isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):
        number = Decimal(value)
        return int(number) if number == int(number) else value
    return value


def _escape(value: Any) -> Any:
    """Keep `${...}` as text: OmegaConf would evaluate it."""
    if isinstance(value, list | tuple):
        return [_escape(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _describe(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return "one of " + ", ".join(map(str, get_args(hint)))
    if get_origin(hint) in (list, tuple):
        return f"a list, each item {_describe(get_args(hint)[0])}"
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    return " or ".join(words.get(option, "null") for option in get_args(hint) or [hint])


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name
