"""What counts when two jobs are compared: their settings, and the content of the user's files."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from functools import cache
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.settings import Generation, Grading, Model, ProblemSet, Training
from pair.core.syntax import syntax_digest
from pair.methods.losses import GroupSettings
from pair.methods.registry import METHODS, method_class
from pair.study.config.schema import Audit, Data, Evaluation

Recipe = dict[str, Any]
"""Values by dotted key."""

HELPERS = "modules imported by "
# Where a job runs, how fast, and under what name do not affect its result.
_UNCOUNTED = ("compute", "wandb", "labels", "user_code")
_SECTIONS = {
    "audit": Audit,
    "evaluation": Evaluation,
    "generation": Generation,
    "grading": Grading,
    "model": Model,
    "prompts": Data,
    "set": ProblemSet,
    "training": Training,
}


def recipe_of(kind: str, settings: Mapping[str, Any]) -> Recipe:
    """A setting at its default is left out, so that a release which adds a key changes nothing."""
    counted = {key: value for key, value in settings.items() if key not in _UNCOUNTED}
    for name, schema in _SECTIONS.items():
        if isinstance(counted.get(name), dict):
            counted[name] = _set_by_user(counted[name], schema)
    if "method" in counted:
        method = counted["method"]
        schema = method_class(method).Settings if method in METHODS else GroupSettings
        if kind == "replay":
            variants = counted["variants"].items()
            counted["variants"] = {name: _set_by_user(each, schema) for name, each in variants}
        else:
            counted["method_settings"] = _set_by_user(counted["method_settings"], schema)
    if kind == "audit":
        counted["order"] = list(counted["arms"])
    if kind == "generate":
        # Training chooses the checkpoints, and this job takes whichever it finds.
        counted["evaluation"] = without(counted["evaluation"], "fractions", "matched_steps")
    if "files" in counted and kind == "model":
        del counted["model"]
    elif "files" in counted:
        if len(counted["files"]) == 1:
            # A lone file may be renamed. Only its ending, which gives its format, is read.
            ((name, content),) = counted["files"].items()
            ending = "".join(Path(name).suffixes[-2 if name.endswith(".gz") else -1 :])
            counted["files"] = {ending: content}
        counted["set"] = without(counted["set"], "path" if "path" in counted["set"] else "source")
    return dict(_flatten(counted, "", settings["user_code"]))


def differences(before: Recipe, after: Recipe) -> list[str]:
    return [key for key in before | after if before.get(key, MISSING) != after.get(key, MISSING)]


def without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in keys}


def _set_by_user(section: Mapping[str, Any], schema: type) -> dict[str, Any]:
    defaults = _defaults(schema)
    return {key: value for key, value in section.items() if value != defaults.get(key, MISSING)}


@cache
def _defaults(schema: type) -> dict[str, Any]:
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(schema)
    }


def _flatten(value: Any, key: str, texts: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    # Within a section, an empty mapping is a value, such as an audited arm with all its defaults.
    if isinstance(value, dict) and (value or "." not in key):
        for name, item in value.items():
            yield from _flatten(item, f"{key}.{name}" if key else str(name), texts)
    elif isinstance(value, list | tuple):
        yield key, [dict(_flatten(item, "", texts)) for item in value]
    elif usercode.is_reference(value):
        # Identify user code by its syntax and not its path, so that the file may move and
        # colleagues may share results.
        own, helpers = _meaning(value, tuple(texts.items()))
        yield key, own
        if helpers:
            yield HELPERS + key, helpers
    else:
        yield key, value


@cache
def _meaning(reference: str, texts: tuple[tuple[str, str], ...]) -> tuple[str, dict[str, str]]:
    file, _, name = reference.rpartition(":")
    by_file = dict(texts)
    return f"{name}@{syntax_digest(by_file[file])}", usercode.helper_digests(reference, by_file)
