"""`pair data`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pair.errors import UserError, require

if TYPE_CHECKING:
    from pair.core.settings import ProblemSet
    from pair.tasks.sources import Loaded

LABELS = {
    "read": "rows read",
    "distinct": "distinct prompts",
    "duplicates": "duplicate rows",
    "conflicting": "conflicting golds",
    "empty": "empty golds",
}
SHOWN_IDS = 50
FOR_RESET = "If the rows are tasks for an environment's reset, add --set for_reset=true"
READING_KEYS = (
    *("kind", "id_column", "prompt_column", "gold_column"),
    *("prompt_template", "choice_gold", "decimal_mark"),
    *("gold_marker", "gold_list", "doubtful_rows", "last_reply", "templated", "for_reset"),
)


def data(
    file: Annotated[
        str, typer.Argument(help="A file, a datasets folder, a named set or a hub id.")
    ],
    export: Annotated[
        Path | None, typer.Option(help="Write the usable problems as JSONL: id, prompt, gold.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split to read.")] = None,
    overlap: Annotated[
        list[str] | None, typer.Option(help="A benchmark to look for in FILE. May be repeated.")
    ] = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--set", help="KEY=VALUE, as a study gives it for FILE. May be repeated."),
    ] = None,
) -> None:
    """Describe a problem file: count its usable problems, duplicates and bad gold answers."""
    from pair.study.outputs import export_problems
    from pair.tasks.loading.overlap import find_overlap, find_same_rows

    given = _reading_keys(keys or [])
    sets = _load(file, split, **given)
    by_row = any(each.for_reset for each, _ in sets.values())
    if export:
        require(
            not by_row, "an export leaves out the columns that reset reads; use the file itself"
        )
        require(len(sets) == 1, f"{file} has several splits; choose one to export with --split")
        require(export.resolve() != Path(file).resolve(), f"{export} is the file being read")
    alike = given if by_row else {}
    benchmarks = {
        name: each for path in overlap or [] for name, (_, each) in _load(path, **alike).items()
    }
    for name, (problem_set, loaded) in sets.items():
        _describe(name, loaded)
        loaded.require_whole(problem_set)
        for label, benchmark in benchmarks.items():
            if by_row:
                found = find_same_rows(loaded.problems, benchmark.problems)
            else:
                found = find_overlap(_prompts(loaded), _prompts(benchmark))
            print(f"  holds {len(found)} of {len(benchmark.problems)} problems of {label}", end="")
            print(_listed(list(found)))
        if export:
            export_problems(export, loaded.problems)


def _reading_keys(given: list[str]) -> dict[str, str]:
    keys = {key: value for key, _, value in (each.partition("=") for each in given)}
    for key, value in keys.items():
        require(
            key in READING_KEYS and bool(value),
            f"--set takes KEY=VALUE, not {key!r}; the keys are {', '.join(READING_KEYS)}",
        )
    return keys


def _load(
    source: str, split: str | None = None, **keys: str
) -> dict[str, tuple["ProblemSet", "Loaded"]]:
    from pair.core.sections import build_section
    from pair.core.settings import ProblemSet
    from pair.tasks.loading.locations import is_generated, local_path, splits_of
    from pair.tasks.sources import load_set

    problems = build_section(ProblemSet, {"source": source, "split": split, **keys})
    path = local_path(problems)
    has_splits = not (is_generated(problems) or (path and path.is_file()))
    require(has_splits or split is None, f"{source} has no splits")
    if path and path.is_dir() and split is None and len(names := splits_of(path)) > 1:
        sets = {f"{source} ({name})": replace(problems, split=name) for name in names}
    else:
        sets = {source: problems}
    try:
        return {name: (each, load_set(each)) for name, each in sets.items()}
    except UserError as error:
        if problems.for_reset or "in any of the columns" not in str(error):
            raise
        raise UserError(f"{error}. {FOR_RESET}") from error


def _describe(name: str, loaded: "Loaded") -> None:
    print(name if loaded.commit is None else f"{name} at {loaded.commit}")
    counts, ids = (
        loaded.counts(),
        {"conflicting": loaded.conflicting_ids, "empty": loaded.empty_ids},
    )
    for key, label in LABELS.items():
        print(f"  {label:<19}{counts[key]}{_listed(ids.get(key, []))}")
    kinds = sorted({problem.kind for problem in loaded.problems})
    print(f"  {'usable problems':<19}{len(loaded.problems)}")
    if kinds:
        print(f"  {'kind':<19}{', '.join(kinds)}")
        print(f"  {'longest prompt':<19}{max(map(len, _prompts(loaded).values()))} characters")
    if loaded.unused_columns:
        print(f"  {'unused columns':<19}{str(loaded.unused_columns)[1:-1][:500]}")
    if loaded.unused_columns and counts["distinct"] == 1 < counts["read"]:
        print(f"  {FOR_RESET}.")
    if loaded.empty_ids:
        print("  A placeholder, such as n/a, counts as an empty gold.")
    if loaded.listed_ids:
        print(f"  {counts['listed']} rows list alternative golds; the first of each is used.")
    if "text" in kinds:
        print("  It has prompts without tests or answers, which only grading.reward can grade.")


def _prompts(loaded: "Loaded") -> dict[str, str]:
    return {problem.id: problem.prompt for problem in loaded.problems}


def _listed(ids: list[str]) -> str:
    shown = ", ".join(name if name.isprintable() else repr(name) for name in ids[:SHOWN_IDS])
    return f" (ids {shown}{', ...' if len(ids) > SHOWN_IDS else ''})" if ids else ""
