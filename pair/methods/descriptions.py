"""Asks a method what it is, for pages that are made from stored jobs.

A built-in method is asked when the page is made. A user's is asked when its job is planned, and its
answers are stored, since by then its file may have changed or gone.
"""

from collections.abc import Mapping, Sequence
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
    batch: Sequence[int] = ()
    """A step's prompts and the rollouts of each, if those are not its `BATCH_SHAPE`."""
    featured_as: str = ""
    """Its method's title, if a report always says how that did."""


def stored_description(method: str, settings: MethodSettings) -> dict[str, Any]:
    """What a job must store for `describe_arm`."""
    if method in METHODS:
        return {"summary": ""}
    summary = usercode.summary(method, usercode.sources(method))
    answers = asdict(_ask(method_class(method), settings, summary))
    return {key: answer for key, answer in answers.items() if answer or key == "summary"}


def describe_arm(arm: StoredArm, usual: Mapping[str, Any] | None = None) -> Description:
    """`usual` has the study's `BATCH_SHAPE`. Fixed groups of another shape are a control."""
    told = _described(arm)
    shape = [arm["settings"][key] for key in BATCH_SHAPE]
    told = replace(told, batch=told.batch or shape)
    if usual and told.has_fixed_groups and shape != (full := [usual[key] for key in BATCH_SHAPE]):
        change = f"This control takes {batch_in_words(shape)} in place of {full[0]} × {full[1]}."
        return replace(told, is_control=True, summary=f"{change} {told.summary}")
    return told


def batch_in_words(batch: Sequence[int]) -> str:
    prompts, size = batch
    return f"{prompts:,} prompt{'s' * (prompts > 1)} × {size:,} rollout{'s' * (size > 1)}"


def _described(arm: StoredArm) -> Description:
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
    summary = told.summary + _change_of_loss(settings, defaults)
    return replace(told, summary=summary, featured_as=kind.title * kind.is_featured)


def changed_settings(arm: StoredArm) -> dict[str, Any]:
    """Those that are not its method's defaults. Of a user's method, all the settings."""
    defaults = asdict(method_class(arm["method"]).Settings()) if arm["method"] in METHODS else {}
    return {
        key: value
        for key, value in sorted(arm["settings"].items())
        if key not in BATCH_SHAPE and (key not in defaults or value != defaults[key])
    }


def _ask(kind: type[Method], settings: MethodSettings, summary: str) -> Description:
    batch = kind.batch(settings)
    return Description(
        kind.describe_arm(settings, summary),
        bool(kind.is_control(settings)),
        kind.has_fixed_groups(),
        kind.monitors_heads,
        () if batch == Method.batch(settings) else list(batch),
    )


def _change_of_loss(settings: Any, defaults: MethodSettings) -> str:
    if not isinstance(defaults, GroupSettings):
        return ""
    if settings.loss == "pair" and defaults.make_loss() != Loss():
        return " Here it trains with PAIR's loss."
    if settings.advantage != defaults.advantage:
        return f" Here its advantages are of the kind {settings.advantage} instead."
    return ""
