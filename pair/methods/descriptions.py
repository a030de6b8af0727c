"""Asks a method what it is, for pages that are made from stored jobs.

A built-in method is asked when the page is made. A user's is asked when its job is planned, and its
answers are stored, since by then its file may have changed or gone.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from pair.core import usercode
from pair.methods.base import Method, MethodSettings
from pair.methods.losses import GroupSettings, Loss
from pair.methods.registry import METHODS, headline, method_class

# The arm that the others are compared with, if the study has it and declares no other.
DEFAULT_REFERENCE = "grpo"
BATCH_SHAPE = tuple(each.name for each in fields(MethodSettings))

StoredArm = Mapping[str, Any]
"""Its `method` and `settings`, and the keys that `stored_description` gave."""


@dataclass(frozen=True)
class Description:
    summary: str = ""
    is_control: bool = False
    has_fixed_groups: bool = False
    monitors_heads: bool = False


def stored_description(method: str, settings: MethodSettings) -> dict[str, Any]:
    """What a job must store for `describe_arm`."""
    if method in METHODS:
        return {"summary": ""}
    summary = usercode.summary(method, usercode.sources(method))
    answers = asdict(_ask(method_class(method), settings, summary))
    return {key: answer for key, answer in answers.items() if answer is not False}


def describe_arm(arm: StoredArm) -> Description:
    method = arm["method"]
    if method not in METHODS:
        told = Description(**{key: arm[key] for key in asdict(Description()) if key in arm})
        summary = f"{told.summary} It is the study's own method, {method}."
        return replace(told, summary=summary.strip())
    kind = method_class(method)
    # Stored settings are not checked again, since today's checks may refuse what once ran.
    settings = copy(defaults := kind.Settings())
    vars(settings).update(arm["settings"])
    told = _ask(kind, settings, headline(method))
    return replace(told, summary=told.summary + _change_of_loss(settings, defaults))


def changed_settings(arm: StoredArm) -> dict[str, Any]:
    """Those that are not its method's defaults. Of a user's method, all the settings."""
    defaults = asdict(method_class(arm["method"]).Settings()) if arm["method"] in METHODS else {}
    return {
        key: value
        for key, value in sorted(arm["settings"].items())
        if key not in BATCH_SHAPE and (key not in defaults or value != defaults[key])
    }


def _ask(kind: type[Method], settings: MethodSettings, summary: str) -> Description:
    return Description(
        kind.describe_arm(settings, summary),
        bool(kind.is_control(settings)),
        kind.has_fixed_groups(),
        kind.monitors_heads,
    )


def _change_of_loss(settings: Any, defaults: MethodSettings) -> str:
    if not isinstance(defaults, GroupSettings):
        return ""
    if settings.loss == "pair" and defaults.make_loss() != Loss():
        return " Here it trains with PAIR's loss."
    if settings.advantage != defaults.advantage:
        return f" Here its advantages are of the kind {settings.advantage} instead."
    return ""
