"""`pair grade`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from pair.errors import UserError, require
from pair.tasks.problem import Problem

MAX_DEPTH = 100


class Number(str):
    """A JSON number as the file spells it, since a float would lose digits."""


def grade(
    file: Annotated[Path, typer.Argument(help="JSONL with response and gold, or response and id.")],
    problems: Annotated[
        str | None, typer.Option(help="A maths or code problem file in which to look up each id.")
    ] = None,
    answer_prefix: Annotated[
        str, typer.Option(help="What starts the answer line of a response without a box.")
    ] = "Answer:",
) -> None:
    """Grade responses, and print the same rows with `correct` and `status`."""
    from pair.config.schema import Grading, ProblemSet
    from pair.tasks.grading import make_grader

    grading = Grading(answer_prefix=answer_prefix)
    rows = read_rows(file)
    if problems is None:
        asked = [Problem(place, "", gold(place, row)) for place, row in rows.items()]
    else:
        from pair.tasks.sources import read_problems

        by_id = {problem.id: problem for problem in read_problems(ProblemSet(problems))}
        asked = []
        for place, row in rows.items():
            name = field(place, row, "id")
            require(name in by_id, f"{place}: {problems} has no problem with the id {name!r}")
            asked.append(by_id[name])
    with closing(make_grader(grading)) as grader:
        grades = grader.grade(asked, [row["response"] for row in rows.values()])
    for row, each in zip(rows.values(), grades, strict=True):
        print(as_json(row | {"correct": each.status == "correct", "status": each.status}))


def read_rows(file: Path) -> dict[str, dict[str, Any]]:
    """Rows by the place that an error should name."""
    rows = {}
    try:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    place = f"{file}, row {number}"
                    rows[place] = read_row(place, line)
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}") from error
    return rows


def read_row(place: str, line: bytes) -> dict[str, Any]:
    try:
        row = json.loads(line.decode("utf-8-sig"), parse_int=Number, parse_float=Number)
        as_json(row)
    except json.JSONDecodeError as error:
        raise UserError(f"{place}: not valid JSON ({error.msg}: column {error.colno})") from error
    except UnicodeError as error:
        raise UserError(f"{place}: not UTF-8 text") from error
    except RecursionError as error:
        raise UserError(f"{place}: nested more than {MAX_DEPTH} deep") from error
    require(isinstance(row, dict), f"{place}: each line must be one JSON object")
    field(place, row, "response")
    return row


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


def as_json(value: Any, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        members = (f"{json.dumps(key)}: {as_json(each, depth + 1)}" for key, each in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(as_json(each, depth + 1) for each in value)}]"
    return value if isinstance(value, Number) else json.dumps(value)
