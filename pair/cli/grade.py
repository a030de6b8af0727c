"""`pair grade`."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from pair.core.problems import Problem
from pair.errors import UserError, require
from pair.tasks.loading.files import objects_by_line
from pair.tasks.loading.rows import Number


def grade(
    file: Annotated[Path, typer.Argument(help="JSONL with response and gold, or response and id.")],
    problems: Annotated[
        str | None, typer.Option(help="A maths or code problem file in which to look up each id.")
    ] = None,
    answer_prefix: Annotated[
        str, typer.Option(help="What starts the answer line of a response without a box.")
    ] = "Answer:",
    maths_checker: Annotated[
        str, typer.Option(help="pair, or math-verify for scores that compare with published ones.")
    ] = "pair",
    on_error: Annotated[
        float | None,
        typer.Option(help="Any number. A row whose grading keeps failing then stops nothing."),
    ] = None,
) -> None:
    """Grade responses, and print the same rows with `correct` and `status`."""
    from pair.core.retries import GradingError
    from pair.core.sections import build_section
    from pair.core.settings import Grading
    from pair.tasks.grading import faulty_problems, make_grader

    grading = build_section(
        Grading,
        {"answer_prefix": answer_prefix, "maths_checker": maths_checker, "on_error": on_error},
    )
    rows = read_rows(file)
    if problems is None:
        names = list(rows)
        by_name = {place: Problem(place, "", gold(place, row)) for place, row in rows.items()}
        causes: dict[str, str] = {}
    else:
        names = [field(place, row, "id") for place, row in rows.items()]
        by_name, causes = problems_in(problems)
        for place, name in zip(rows, names, strict=True):
            is_known = name in by_name or name in causes
            require(is_known, f"{place}: {problems} has no problem with the id {name!r}")
    faulty = faulty_problems([by_name[name] for name in names if name in by_name], grading)
    causes |= {name: faulty[each.id] for name, each in by_name.items() if each.id in faulty}
    for name in filter(causes.__contains__, dict.fromkeys(names)):
        print(f"The problem {name!r} is set aside, as {causes[name]}.", file=sys.stderr)
    sound = [
        (by_name[name], row["response"])
        for name, row in zip(names, rows.values(), strict=True)
        if name not in causes
    ]
    with closing(make_grader(grading)) as grader:
        try:
            grades = iter(grader.grade([each for each, _ in sound], [text for _, text in sound]))
        except GradingError as error:
            raise UserError(str(error).replace("grading.on_error", "--on-error")) from error
    for name, row in zip(names, rows.values(), strict=True):
        status = "error" if name in causes else next(grades).status
        correct = None if status == "error" else status == "correct"
        print(as_json(row | {"correct": correct, "status": status}))


def problems_in(source: str) -> tuple[dict[str, Problem], dict[str, str]]:
    """By each of its ids, every problem that can be graded, and why each of the rest cannot."""
    from pair.core.settings import ProblemSet
    from pair.tasks.sources import load_set

    unreadable: dict[str, str] = {}
    loaded = load_set(ProblemSet(source), unreadable=unreadable)
    by_id = {problem.id: problem for problem in loaded.problems}
    causes = {name: f"it cannot be read: {cause}" for name, cause in unreadable.items()}
    causes |= dict.fromkeys(loaded.conflicting_ids, "it is repeated with different golds")
    causes |= dict.fromkeys(loaded.empty_ids, "it has no usable test or gold")
    by_id |= {own: by_id[kept] for own, kept in loaded.repeats.items() if kept in by_id}
    causes |= {own: causes[kept] for own, kept in loaded.repeats.items() if kept in causes}
    return by_id, causes


def read_rows(file: Path) -> dict[str, dict[str, Any]]:
    """The file's rows, keyed by file name and row number for use in error messages."""
    try:
        with file.open("rb") as lines:
            rows = {f"{file}, row {number}": row for number, row in objects_by_line(file, lines)}
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}") from error
    for place, row in rows.items():
        field(place, row, "response")
    return rows


def field(place: str, row: dict[str, Any], name: str) -> str:
    require(name in row, f"{place}: no {name!r}; the row has {list(row)[:20]}")
    require(isinstance(row[name], str), f"{place}: {name!r} must be text or a number")
    return str(row[name])


def gold(place: str, row: dict[str, Any]) -> str:
    require(
        "gold" in row or "id" not in row, f"{place}: no 'gold'; to grade by id, give --problems"
    )
    parts = row.get("gold")
    if isinstance(parts, list):
        text = ", ".join(field(place, {"gold": part}, "gold") for part in parts)
    else:
        text = field(place, row, "gold")
    require(bool(text.strip("$, \t\r\n")), f"{place}: the gold is empty")
    return text


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{json.dumps(key)}: {as_json(each)}" for key, each in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(as_json(each) for each in value)}]"
    return value if isinstance(value, Number) else json.dumps(value)
