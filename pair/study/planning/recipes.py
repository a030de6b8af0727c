"""What counts when two jobs are compared: their settings, and the content of the user's files."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING
from functools import cache
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.python_source import syntax_digest
from pair.core.storage.migrations.jobs import UNRECORDED

Recipe = dict[str, Any]
"""Values by dotted key."""

# These say what to do about a reward that fails. They decide nothing in a job where none may.
FAILURE_KEYS = ("grading.on_error", "grading.reward_seconds")
# Where a job runs, how fast, and under what name do not affect its result.
_UNCOUNTED: tuple[str, ...] = (
    "compute",
    "wandb",
    "labels",
    "user_code",
    "user_digests",
    UNRECORDED,
)
# These only tell a `data` job what to check.
_UNCOUNTED += ("scored", "limits", "model_was_unknown")


def recipe_of(kind: str, settings: Mapping[str, Any]) -> Recipe:
    counted = without(settings, *_UNCOUNTED)
    if kind == "audit":
        counted["order"] = list(counted["arms"])
    if kind == "report":
        counted["arms"] = {name: without(arm, "summary") for name, arm in counted["arms"].items()}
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
        counted["set"] = without(counted["set"], "path" if counted["set"]["path"] else "source")
    return dict(_flatten(counted, "", settings["user_code"]))


def serves(stored: Recipe, wanted: Recipe) -> bool:
    """Whether a job of the first recipe gives the result of the second."""
    if stored.get("grading.on_error") is None:
        return without(stored, *FAILURE_KEYS) == without(wanted, *FAILURE_KEYS)
    return stored == wanted


def differences(before: Recipe, after: Recipe) -> list[str]:
    return [key for key in before | after if before.get(key, MISSING) != after.get(key, MISSING)]


def without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in keys}


def _flatten(value: Any, key: str, texts: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    # Within a section, an empty mapping is a value, such as an arm's `weights: {}`.
    if isinstance(value, dict) and (value or "." not in key):
        for name, item in value.items():
            yield from _flatten(item, f"{key}.{name}" if key else str(name), texts)
    elif isinstance(value, list | tuple):
        yield key, [dict(_flatten(item, "", texts)) for item in value]
    elif usercode.is_reference(value) and value.rpartition(":")[0] in texts:
        # Identify user code by its syntax and not its path, so that the file may move and
        # colleagues may share results.
        own, helpers = _meaning(value, tuple(texts.items()))
        yield key, own
        if helpers:
            yield f"modules imported by {key}", helpers
    else:
        yield key, value


@cache
def _meaning(reference: str, texts: tuple[tuple[str, str], ...]) -> tuple[str, dict[str, str]]:
    file, _, name = reference.rpartition(":")
    by_file = dict(texts)
    return f"{name}@{syntax_digest(by_file[file])}", usercode.helper_digests(reference, by_file)
