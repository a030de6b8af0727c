"""Finds results that cannot be compared, since different versions of shared code made them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from pathlib import Path

from pair.study.jobs.source import Source, used_code
from pair.study.planning.cache import PlannedJob

_METHODS = ("pair/methods/", "pair/estimator/")


@dataclass(frozen=True)
class _Maker:
    """The code and the defaults that made a job, or will make it."""

    changed: frozenset[tuple[str, object]]
    """What has changed since, each as it was."""
    used: frozenset[str]

    def differs_from(self, other: "_Maker") -> bool:
        return any(
            name in self.used & other.used or not _may_be_its_own(name)
            for name, _ in self.changed ^ other.changed
        )


def unequally_graded(planned: Mapping[Path, PlannedJob]) -> list[Path]:
    """The grade jobs to run again, so that one version of the code grades all that is compared.

    The trials of a search that has finished stand, since the runs were trained on its choice.
    """
    searches = [each for each in planned.values() if each.job.kind == "tune"]
    trials = {folder for each in searches for folder in each.job.inputs.values()}
    compared = [
        planned.keys() - trials,
        *(each.job.inputs.values() for each in searches if each.due),
    ]
    found = []
    for folders in compared:
        grades = [planned[each] for each in folders if planned[each].job.kind == "grade"]
        if any(each.changed_code != grades[0].changed_code for each in grades):
            found += [each.job.folder for each in grades if each.changed_code]
    return found


def mixed_pairs(arms: Mapping[str, Sequence[PlannedJob]], source: Source) -> list[list[str]]:
    """The pairs of arms that different code trained or sampled. An arm may be paired with itself.

    `arms` has the jobs that trained and sampled each arm.
    """
    pairs: dict[tuple[str, str], None] = {}
    for kinds in (("heads", "train"), ("generate",)):
        jobs = {name: [each for each in arms[name] if each.job.kind in kinds] for name in arms}
        if not any(
            each.changed_code or each.changed_defaults for name in jobs for each in jobs[name]
        ):
            continue
        makers = {name: {_maker(each, source) for each in jobs[name]} for name in jobs}
        for first, second in combinations_with_replacement(arms, 2):
            if any(
                one.differs_from(other) for one, other in product(makers[first], makers[second])
            ):
                pairs[first, second] = None
    return list(map(list, pairs))


def _maker(made: PlannedJob, source: Source) -> _Maker:
    manifest = made.result and made.result.manifest
    used = {*(manifest["code"] or ()), *manifest["user_files"]} if manifest else set()
    used = used or set(used_code(made.job, source))
    used |= {f"={key}" for option in made.options for key in option.defaults}
    defaults = {(f"={key}", repr(value)) for key, value in made.changed_defaults.items()}
    return _Maker(frozenset({*made.changed_code.items(), *defaults}), frozenset(used))


def _may_be_its_own(name: str) -> bool:
    """A method's files and a default count only between jobs that both use them."""
    return name.startswith((*_METHODS, "="))
