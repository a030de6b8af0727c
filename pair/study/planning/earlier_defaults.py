"""The defaults under which a study has run, so that a result outlives a change to one of them.

A key that the user left unset may have had another default when a result was made. That result is
kept, and is outdated. Most keys must be alike for all arms, so the whole study keeps their earlier
values until it is redone. The keys of `PER_JOB` and the settings of methods are kept only by the
jobs that were made with them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pair.core.storage.documents import read_document, write_document
from pair.core.storage.migrations.jobs import released_defaults
from pair.errors import DamagedFile
from pair.methods.registry import METHODS, method_class
from pair.study.config.arms import Arm, audited_arms, resolve_arms
from pair.study.config.defaults import default_values, value_of
from pair.study.config.schema import Study

PER_JOB = ("training.learning_rate", "training.mismatch_cap")
_FILE = Path("versions", "defaults.json")


@dataclass(frozen=True)
class Defaults:
    study: dict[str, Any]
    """By dotted key."""
    methods: dict[str, dict[str, Any]]
    file_stem: str | None = None
    """Of the file of a study that has no name of its own."""

    @classmethod
    def of(cls, study: Study) -> "Defaults":
        arms = resolve_arms(study)
        arms += [each.arm for each in audited_arms(study)] if study.audit.enabled else []
        methods = {arm.method: method_defaults(arm.method) for arm in arms if arm.method in METHODS}
        return cls(default_values(study), methods, study.file_stem)

    def of_study(self, study: Study) -> dict[str, Any]:
        """The values that the study would have had for keys that it leaves unset, if different."""
        return {
            key: value
            for key, value in self.study.items()
            if key in study.unset and value != value_of(study, key) and _fits(key, value, study)
        }

    def of_method(self, arm: Arm) -> dict[str, Any]:
        """Likewise for the settings of an arm's method."""
        settings = vars(arm.settings)
        return {
            key: value
            for key, value in self.methods.get(arm.method, {}).items()
            if key in settings.keys() - arm.given
            and value not in (settings[key], method_defaults(arm.method)[key])
        }


def history(root: Path) -> list[Defaults]:
    """The latest first."""
    with suppress(DamagedFile):
        return [Defaults(**each) for each in read_document(root / _FILE)["history"]]
    return [Defaults(**each) for each in released_defaults(root)]


def record(root: Path, study: Study, known: Sequence[Defaults]) -> None:
    """Note the defaults of a study that is about to run, before the `known` ones."""
    entries = list(_distinct([Defaults.of(study), *known]))
    (root / _FILE).parent.mkdir(parents=True, exist_ok=True)
    write_document(root / _FILE, {"history": list(map(asdict, entries))})


def study_wide(records: Sequence[Defaults], study: Study) -> list[Mapping[str, Any]]:
    """Each set of earlier values that the whole study could keep. The empty one is today's."""
    choices = (
        {key: value for key, value in each.of_study(study).items() if key not in PER_JOB}
        for each in records
    )
    return list(_distinct([*choices, {}]))


def method_keys(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{method}'s {name}": value for name, value in settings.items()}


def _fits(key: str, value: Any, study: Study) -> bool:
    """An earlier default must not overrule a key that the user has set since."""
    if key == "evaluation.samples":
        return "evaluation.responses" in study.unset
    if key == "training.max_gradient_norm":
        return "training.max_gradient_ratio" in study.unset
    return key != "evaluation.fractions" or set(study.audit.checkpoints) <= {*value, 1.0}


def _distinct(items: Sequence[Any]) -> Iterator[Any]:
    return (item for index, item in enumerate(items) if item not in items[:index])


@cache
def method_defaults(method: str) -> dict[str, Any]:
    """Today's, of a built-in method. Tuples are lists, as they are once stored."""
    defaults = asdict(method_class(method).Settings())
    return {key: list(each) if isinstance(each, tuple) else each for key, each in defaults.items()}
