"""One page that sets several studies side by side, and says where they differ."""

import json
from collections.abc import Callable, Iterator, Mapping
from operator import eq
from typing import Any

from pair.analysis.pages import listed, render
from pair.analysis.report.comparisons import against, learning_curve, pool
from pair.analysis.report.figures import explorer_data
from pair.analysis.report.results import AVERAGE, ArmResults, Results
from pair.analysis.report.setting import model_line
from pair.analysis.report.verdict import verdict
from pair.analysis.statistics import Estimate
from pair.analysis.tables import Column, Table, TableRow
from pair.tasks.store import same_problems

Studies = Mapping[str, Results]

MOST_LISTED = 8
MOST_TICKED = 6
# The user chooses the keys under these, or may leave them out, so each is compared as one value.
FREE_FORM = (
    *(".rewards", ".settings", ".samples_by_benchmark"),
    *("evaluation.grading", "audit.arms", "audit.problems", "contrasts"),
)


def comparison_page(studies: Studies) -> str:
    curves = {
        f"{label}: {name}": learning_curve(results, arm)
        for label, results in studies.items()
        for name, arm in results.arms.items()
    }
    featured = [
        f"{label}: {name}"
        for label, results in studies.items()
        for name in dict.fromkeys([results.reference, results.candidate])
        if name in results.arms
    ]
    first = next(iter(studies.values()))
    shared = [
        name for name in first.benchmarks if all(name in r.benchmarks for r in studies.values())
    ]
    # Averages over different benchmarks would make equal runs look different.
    has_one_average = all(len(each.benchmarks) == len(shared) for each in studies.values())
    columns = [AVERAGE] * (has_one_average or not shared) + shared
    return render(
        "studies.html",
        studies=studies,
        models={label: model_line(results) for label, results in studies.items()},
        verdicts={
            label: verdict(results, against(results, results.reference, list(results.arms)))
            for label, results in studies.items()
        },
        differences=list(differences_in_words(studies)),
        tables={"settings": settings_table(studies), "accuracy": _accuracy_table(studies, shared)},
        shared=shared,
        explorer=explorer_data(
            curves, featured[:MOST_TICKED], ["generated_tokens", "flops"], columns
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
    everywhere = set.intersection(*(set(results.arms) for results in studies.values()))
    for label, results in studies.items():
        if others := [name for name in results.arms if name not in everywhere]:
            yield f"{label} has arms that not all the studies have: {listed(others, MOST_LISTED)}."
    if len({results.provenance.model_hash for results in studies.values()}) > 1:
        yield "The files of the starting models differ."
    problems = {label: each.provenance.problems for label, each in studies.items()}
    if sets := _differing(problems, same_problems):
        yield f"The problems, or their prompts, differ in {listed(sets)}."
    own_files = {label: dict(each.provenance.user_files) for label, each in studies.items()}
    if files := _differing(own_files):
        yield f"The studies' own code differs in {listed(files, MOST_LISTED)}."
    yield _code_difference(studies)
    for kind in ("libraries", "machines"):
        used = {label: getattr(results.provenance, kind) for label, results in studies.items()}
        if len(set(map(tuple, used.values()))) > 1:
            each = " ".join(f"{label} used {'; '.join(names)}." for label, names in used.items())
            yield f"The {kind} differ. {each}"


def settings_table(studies: Studies) -> Table:
    settings = {label: dict(_flattened(_settings(results))) for label, results in studies.items()}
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


def _code_difference(studies: Studies) -> str:
    versions = {label: results.provenance.code_versions for label, results in studies.items()}
    code = {label: results.provenance.code for label, results in studies.items()}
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
    def accuracy(results: Results, arm: ArmResults) -> Estimate:
        columns = {AVERAGE: shared or results.benchmarks}
        return pool([run.final for run in arm.runs], columns).accuracy[AVERAGE]

    finals = {
        label: {arm.name: accuracy(results, arm) for arm in results.everyone}
        for label, results in studies.items()
    }
    names = dict.fromkeys(name for each in finals.values() for name in each)
    rows = [TableRow(name, [each.get(name) for each in finals.values()]) for name in names]
    columns = [Column(label, label, ".1%") for label in studies]
    return Table(Column("arm", "Arm"), columns, rows, is_ranked=True)
