"""One page that sets several studies side by side, and says where they differ."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import eq
from typing import Any

from pair.analysis.pages import listed, render
from pair.analysis.report.comparisons import Point, learning_curve, pool
from pair.analysis.report.figures import explorer_data
from pair.analysis.report.recommendation import Evidence, recommend
from pair.analysis.report.results import AVERAGE, Provenance, Results
from pair.analysis.report.setting import model_line
from pair.analysis.statistics import Estimate
from pair.analysis.tables import Column, Table, TableRow
from pair.tasks.store import same_problems

MOST_LISTED = 8
MOST_TICKED = 6
# The user chooses the keys under these, or may leave them out, so each is compared as one value.
FREE_FORM = (
    *(".rewards", ".settings", ".samples_by_benchmark"),
    *("evaluation.grading", "audit.arms", "audit.problems", "contrasts"),
)


@dataclass(frozen=True)
class Outline:
    """What a comparison needs of a study. The files of a `recorded` folder are enough for it."""

    name: str
    settings: dict[str, Any]
    """The study's, with each finished arm's under `arms`."""
    arms: dict[str, str]
    """The description of each arm with a finished run."""
    unfinished: list[str]
    featured: list[str]
    benchmarks: list[str]
    curves: dict[str, list[Point]]
    final_accuracy: Callable[[list[str]], dict[str, Estimate]]
    """By arm, averaged over the given benchmarks."""
    model: str
    verdict: str
    code_notes: list[str]
    provenance: Provenance | None
    """None for a record, which keeps no manifests."""
    flop_bases: frozenset[str | None] = frozenset([None])


Studies = Mapping[str, Outline]


def outline(results: Results) -> Outline:
    def final_accuracy(benchmarks: list[str]) -> dict[str, Estimate]:
        return {
            arm.name: pool([run.final for run in arm.runs], {AVERAGE: benchmarks}).accuracy[AVERAGE]
            for arm in results.everyone
        }

    return Outline(
        name=results.study["study"],
        settings=_settings(results),
        arms={name: arm.description for name, arm in results.arms.items()},
        unfinished=[name for name in results.study["arms"] if name not in results.arms],
        featured=[name for name in (results.reference, results.candidate) if name],
        benchmarks=results.benchmarks,
        curves={name: learning_curve(results, arm) for name, arm in results.arms.items()},
        final_accuracy=final_accuracy,
        model=model_line(results),
        verdict=" ".join(recommend(Evidence.of(results)).paragraphs),
        code_notes=results.code_notes,
        provenance=results.provenance,
        flop_bases=frozenset(run.flop_basis for arm in results.arms.values() for run in arm.runs),
    )


def comparison_page(studies: Studies) -> str:
    curves = {
        f"{label}: {name}": curve
        for label, study in studies.items()
        for name, curve in study.curves.items()
    }
    featured = [
        f"{label}: {name}"
        for label, study in studies.items()
        for name in study.featured
        if name in study.arms
    ]
    first = next(iter(studies.values()))
    shared = [
        name for name in first.benchmarks if all(name in r.benchmarks for r in studies.values())
    ]
    # Averages over different benchmarks would make equal runs look different.
    has_one_average = all(len(each.benchmarks) == len(shared) for each in studies.values())
    columns = [AVERAGE] * (has_one_average or not shared) + shared
    bases = {basis for each in studies.values() for basis in each.flop_bases}
    costs = ["generated_tokens", *(["flops"] if len(bases) == 1 and None not in bases else [])]
    return render(
        "studies.html",
        studies=studies,
        differences=list(differences_in_words(studies)),
        tables={"settings": settings_table(studies), "accuracy": _accuracy_table(studies, shared)},
        shared=shared,
        explorer=explorer_data(
            curves,
            featured[:MOST_TICKED],
            dict.fromkeys(costs, tuple(curves)),
            columns,
        ),
        has_files=False,
    )


def differences_in_words(studies: Studies) -> Iterator[str]:
    settings = [row.name for row in settings_table(studies).rows]
    yield (
        f"The settings differ in {listed(settings, MOST_LISTED)}."
        if settings
        else "The settings are the same, for the arms that the studies share."
    )
    everywhere = set.intersection(*({*each.arms, *each.unfinished} for each in studies.values()))
    for label, study in studies.items():
        if others := [name for name in (*study.arms, *study.unfinished) if name not in everywhere]:
            yield f"{label} has arms that not all the studies have: {listed(others, MOST_LISTED)}."
        if study.unfinished:
            yield f"{label} has no finished run of {listed(study.unfinished, MOST_LISTED)} yet."
    origins = {label: each.provenance for label, each in studies.items() if each.provenance}
    if records := [label for label in studies if label not in origins]:
        yield (
            f"A record keeps no hashes, so the code, weights and problems of {listed(records)} may "
            "differ too."
        )
    if len(origins) > 1:
        yield from _differences_of_origin(origins)


def _differences_of_origin(origins: Mapping[str, Provenance]) -> Iterator[str]:
    if len({each.model_hash for each in origins.values()}) > 1:
        yield "The files of the starting models differ."
    if sets := _differing({label: each.problems for label, each in origins.items()}, same_problems):
        yield f"The problems, or their prompts, differ in {listed(sets)}."
    if files := _differing({label: each.user_files for label, each in origins.items()}):
        yield f"The studies' own code differs in {listed(files, MOST_LISTED)}."
    yield _code_difference(origins)
    for kind in ("libraries", "machines"):
        used = {label: getattr(each, kind) for label, each in origins.items()}
        if len(set(map(tuple, used.values()))) > 1:
            each = " ".join(f"{label} used {'; '.join(names)}." for label, names in used.items())
            yield f"The {kind} differ. {each}"


def settings_table(studies: Studies) -> Table:
    settings = {label: dict(_flattened(study.settings)) for label, study in studies.items()}
    rows = [
        TableRow(key, [each.get(key) for each in settings.values()]) for key in _differing(settings)
    ]
    return Table(Column("setting", "Setting"), [Column(label, label) for label in studies], rows)


def _settings(results: Results) -> dict[str, Any]:
    study = {key: value for key, value in results.study.items() if key != "study"}
    arms = {
        name: {"method": arm.method, "learning_rate": arm.learning_rate}
        | results.settings["arms"][name]["settings"]
        | {"training.settings": results.settings["arms"][name].get("training", {})}
        for name, arm in results.arms.items()
    }
    return {"benchmarks": results.benchmarks} | study | {"arms": arms}


def _flattened(settings: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        name = above + key
        if isinstance(value, Mapping) and not name.endswith(FREE_FORM):
            yield from _flattened(value, f"{name}.")
        elif isinstance(value, Mapping):
            given = {key: each for key, each in value.items() if each not in (None, "auto")}
            yield name, json.dumps(given, sort_keys=True)
        else:
            yield name, value if isinstance(value, str) else json.dumps(value)


def _differing(
    by_study: Mapping[str, Mapping[str, Any]], same: Callable[[Any, Any], bool] = eq
) -> list[str]:
    """The keys for which two studies have different values."""
    values: dict[str, list[Any]] = {}
    for mapping in by_study.values():
        for key, value in mapping.items():
            values.setdefault(key, []).append(value)
    return [
        key for key, (first, *rest) in values.items() if not all(same(first, each) for each in rest)
    ]


def _code_difference(origins: Mapping[str, Provenance]) -> str:
    versions = {label: each.code_versions for label, each in origins.items()}
    code = {label: each.code for label, each in origins.items()}
    if len({version for each in versions.values() for version in each}) == 1:
        text = "The same version of PAIR's code trained all the runs."
        if files := _differing(code):
            text += f" But different versions of {listed(files, MOST_LISTED)} evaluated them."
        return text
    text = "PAIR's code differs: " + "; ".join(
        f"{label} used {listed(each)}" for label, each in versions.items()
    )
    if not all(code.values()):
        return f"{text}. Some runs did not record which files they used."
    if files := _differing(code):
        return f"{text}. The runs used different versions of {listed(files, MOST_LISTED)}."
    return f"{text}. None of the files that the runs have in common has changed."


def _accuracy_table(studies: Studies, shared: list[str]) -> Table:
    finals = {
        label: study.final_accuracy(shared or study.benchmarks) for label, study in studies.items()
    }
    names = dict.fromkeys(name for each in finals.values() for name in each)
    rows = [TableRow(name, [each.get(name) for each in finals.values()]) for name in names]
    columns = [Column(label, label, ".1%") for label in studies]
    return Table(Column("arm", "Arm"), columns, rows, is_ranked=True)
