"""Resolves a study's arms: each is a named method with every setting filled in."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from pair.config.schema import Study, Training
from pair.config.sections import as_mapping, build_section, check_keys, located
from pair.methods.registry import method_class


@dataclass(frozen=True)
class Arm:
    name: str
    method: str
    settings: Any
    """An instance of the method's `Settings`."""
    learning_rate: float
    head_prefix: int | None
    """The prefix length of the pretrained heads that it needs, if any."""


def resolve_arms(study: Study) -> list[Arm]:
    return [_resolve(name, raw, study) for name, raw in study.arms.items()]


def _resolve(name: str, raw: object, study: Study) -> Arm:
    key = f"arms.{name}"
    given = as_mapping(raw, key)
    method = str(given.get("method", name))
    with located(f"{key}.method"):
        method_type = method_class(method)
    names = [field.name for field in fields(method_type.Settings)]
    check_keys(given, ["method", "learning_rate", *names], key)

    given = asdict(study.training) | given
    rate = build_section(Training, {"learning_rate": given["learning_rate"]}, key).learning_rate
    own = {setting: given[setting] for setting in names if setting in given}
    settings = build_section(method_type.Settings, own, key)
    with located(key, names):
        head_prefix = method_type.head_prefix(settings, study.generation)
    return Arm(name, method, settings, rate, head_prefix)
