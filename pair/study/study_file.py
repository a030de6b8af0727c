"""Writes a reported study back as the one file that makes it again."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import yaml

from pair.core.settings import Compute, ProblemSet
from pair.core.storage.documents import FORMAT_VERSION
from pair.core.storage.migrations.jobs import runnable


def study_file(settings: Mapping[str, Any]) -> str:
    """`settings` are those of the report's job. Defaults are written out, since they may change."""
    study = settings["study"]
    data, search, audit = study["data"], study["search"], study["audit"]
    benchmarks = {name: _set(each) for name, each in data["benchmarks"].items()}
    whole = study | {
        "arms": {name: _arm(arm) for name, arm in settings["arms"].items()},
        "data": data | {"train": _set(data["train"]), "benchmarks": benchmarks},
        "search": search | {"problems": _set(search["problems"])},
        "audit": audit | {"problems": audit["problems"] and _set(audit["problems"])},
        "compute": _changed(settings["compute"], asdict(Compute())),
    }
    used = {
        key: value
        for key, value in whole.items()
        if value not in ({}, []) and (key != "search" or search["learning_rates"])
    }
    text = yaml.safe_dump(used, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return f"# format_version {FORMAT_VERSION}\n{text}"


def _arm(arm: Mapping[str, Any]) -> dict[str, Any]:
    rate = next((key for key in ("learning_rate_from", "learning_rate") if arm.get(key)), None)
    return {
        "method": arm["method"],
        **({rate: arm[rate]} if rate else {}),
        **runnable(arm["method"], arm["settings"]),
        **arm.get("training", {}),
    }


def _set(problems: Mapping[str, Any]) -> dict[str, Any]:
    return _changed(problems, asdict(ProblemSet("")))


def _changed(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value != defaults[key]}
