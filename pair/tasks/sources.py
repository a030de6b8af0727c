"""Turns a problem set's `source` into problems, and counts what it leaves out."""

import json
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.errors import UserError, require
from pair.tasks import gym
from pair.tasks.chains.problems import generate
from pair.tasks.deferred import Spool
from pair.tasks.loading.choices import LABEL_REQUEST, SELECT_ALL_REQUEST, lack_choices
from pair.tasks.loading.columns import INDEX_COLUMNS, Columns, cells_for_reward
from pair.tasks.loading.files import read_rows
from pair.tasks.loading.golds import same_gold
from pair.tasks.loading.locations import (
    CHAINS,
    DEFAULT_CHAIN_COUNT,
    MBPP_IDS,
    HubSet,
    download,
    hub_set,
    is_chains,
    is_gym,
    is_saved,
    local_path,
    split_files,
    splits_of,
)
from pair.tasks.loading.rows import SourceRow, column_name

# Published sets have a few bad rows: DAPO has 7 in 17,398.
FEW_PROBLEMS, FEW_SHARE = 5, 0.01
Key = tuple[str, str, Hashable]
"""What makes a problem distinct: its setting, its prompt, and its tests if it is code.

For an environment, the whole row takes the place of the tests.
"""


@dataclass
class Loaded:
    problems: list[Problem] = field(default_factory=list)
    """Distinct, each with one gold, in the file's order. Not yet cut to the limit."""
    read: int = 0
    outside: int = 0
    """Rows outside the date window or the split."""
    distinct: int = 0
    conflicting_ids: list[str] = field(default_factory=list)
    empty_ids: list[str] = field(default_factory=list)
    listed_ids: list[str] = field(default_factory=list)
    """Problems whose row lists alternative golds, of which the first is used."""
    unused_columns: list[str] = field(default_factory=list)
    """The columns of the first maths or text row that neither its prompt nor its gold uses."""
    repeats: dict[str, str] = field(default_factory=dict)
    """For the id of each row that repeats a problem, the id under which that problem is kept."""
    commit: str | None = None
    has_code: bool = False

    def counts(self) -> dict[str, Any]:
        return {
            "read": self.read,
            "outside": self.outside,
            "distinct": self.distinct,
            "duplicates": self.read - self.outside - self.distinct,
            "conflicting": len(self.conflicting_ids),
            "empty": len(self.empty_ids),
            "listed": len(self.listed_ids),
        }

    def require_whole(self, problem_set: ProblemSet) -> None:
        """Stop if more than a few problems are lost for their golds, which would bias the set."""
        lost = len(self.conflicting_ids) + len(self.empty_ids)
        is_few = lost <= max(FEW_PROBLEMS, FEW_SHARE * self.distinct) and bool(self.problems)
        if is_few or self.has_code or not lost or problem_set.doubtful_rows == "drop":
            return
        causes = [
            f"{len(ids)} {cause} (first the id {ids[0]!r}; {fix})"
            for ids, cause, fix in (
                (self.empty_ids, "have no gold", "gold_column names another column"),
                (self.conflicting_ids, "have conflicting golds", "prompt_template adds a column"),
            )
            if ids
        ]
        raise UserError(
            f"{problem_set.path or problem_set.source}: of {self.distinct} problems, "
            f"{' and '.join(causes)}; set doubtful_rows to drop to go on without them, or to keep "
            "if placeholders such as n/a are answers"
        )


def read_problems(problem_set: ProblemSet, scratch: Path | None = None) -> list[Problem]:
    loaded = load_set(problem_set, scratch=scratch)
    loaded.require_whole(problem_set)
    return loaded.problems[: problem_set.limit]


def load_set(
    problem_set: ProblemSet,
    fits: Callable[[Problem], bool] = lambda _: True,
    scratch: Path | None = None,
    unreadable: dict[str, str] | None = None,
) -> Loaded:
    """Load a set. Code tests are large, so it stops after `limit` code problems that pass `fits`.

    Large tests wait on disk, in the folder `scratch` or else in the temporary folder.
    Given `unreadable`, a row that makes no problem goes there, by id with the cause.
    """
    source = problem_set.source
    if is_gym(problem_set):
        generated = gym.generate(problem_set)
        return Loaded(generated, read=len(generated), distinct=len(generated))
    if is_chains(problem_set):
        split = source.removeprefix(CHAINS)
        chains = generate(split, problem_set.limit or DEFAULT_CHAIN_COUNT)
        return Loaded(chains, read=len(chains), distinct=len(chains))

    wanted, path = hub_set(problem_set), local_path(problem_set)
    if path is not None:
        wanted = replace(wanted, rows=None)
        if is_saved(path):
            # A saved copy need not have the layout that the hub's has.
            chosen = wanted.split if len(splits_of(path)) > 1 else problem_set.split
            wanted = replace(wanted, split=chosen, subset=problem_set.subset, files=())
        files = split_files(path, wanted, str(path)) if path.is_dir() else [path]
        return _load_files(problem_set, files, wanted, fits, scratch, unreadable)
    files, commit = download(wanted, source)
    loaded = _load_files(problem_set, files, wanted, fits, scratch, unreadable)
    return replace(loaded, commit=commit)


def _load_files(
    problem_set: ProblemSet,
    files: list[Path],
    wanted: HubSet,
    fits: Callable[[Problem], bool],
    scratch: Path | None,
    unreadable: dict[str, str] | None,
) -> Loaded:
    loaded, name = Loaded(), problem_set.path or problem_set.source
    held: dict[Key, Problem] = {}
    conflicting: set[Key] = set()
    fitting: set[Key] = set()
    listed: set[Key] = set()
    row_of_id: dict[str, int] = {}
    kept_id: dict[bytes, str] = {}
    renumber = has_no_tests = False
    by_row = bool(problem_set.for_reset)
    columns, spool = Columns.of(problem_set), Spool(scratch)
    # A folder's splits are its files. One file can tell its splits apart only by a column.
    split = problem_set.split if files == [local_path(problem_set)] else None
    for row in _rows(files, columns, problem_set.decimal_mark):
        loaded.read += 1
        if not _is_inside(row, problem_set, split):
            loaded.outside += 1
            continue
        # DAPO repeats each row a hundred times, and reading one costs more than hashing it.
        digest = blake2b(ascii(row.cells).encode()).digest() if has_no_tests or by_row else b""
        if digest in kept_id:
            loaded.repeats[columns.id_of(row, loaded.read)] = kept_id[digest]
            continue
        try:
            problem = columns.problem(row, loaded.read)
        except UserError as error:
            if unreadable is None:
                raise
            unreadable[columns.id_of(row, loaded.read)] = str(error)
            continue
        has_no_tests = problem.kind != "code"
        if problem.kind == "code":
            loaded.has_code = True
            problem = spool.defer(problem, "gold")
        gold = problem.gold_key
        # Two suites of tests for one statement do not contradict each other, as two answers do.
        around = [problem.system, problem.turns, problem.tools, problem.prefill]
        setting = json.dumps(around, sort_keys=True)
        tests = gold if problem.kind == "code" else ""
        key = (setting, problem.prompt, digest if by_row else tests)
        if digest:
            kept_id[digest] = held.get(key, problem).id
        if first := held.get(key):
            loaded.repeats[problem.id] = first.id
            if gold and not first.gold_key:
                held[key] = _with_cells(problem.replace(id=first.id), row, spool)
            elif gold and gold != first.gold_key and not _agree(first, problem):
                conflicting.add(key)
                fitting.discard(key)
            continue
        if problem.id in row_of_id:
            if row.first(columns.ids) not in (None, *INDEX_COLUMNS):
                raise row.error(
                    f"the id {problem.id!r} is also that of row {row_of_id[problem.id]}"
                )
            renumber = True
        problem = _with_cells(problem, row, spool)
        held[key], row_of_id[problem.id] = problem, row.number
        if columns.answers.listed and columns.answers.listed[-1] is row:
            listed.add(key)
        if problem_set.limit and problem.kind == "code" and gold and fits(problem):
            fitting.add(key)
            if len(fitting) == problem_set.limit:
                break
    else:
        require(
            wanted.rows in (None, loaded.read),
            f"{wanted.repository} has {loaded.read} rows, not the {wanted.rows} of {name}; "
            "set revision to accept it, or path to read a copy",
        )
    require(loaded.read > 0, f"{name} holds no problems")
    if unreadable and not held:
        return loaded
    require(bool(held), f"{name}: all {loaded.read} rows are outside the dates or the split")

    columns.answers.require_settled()

    loaded.distinct = len(held)
    repeats = {} if renumber else loaded.repeats
    loaded.repeats = {own: kept for own, kept in repeats.items() if own not in row_of_id}
    if (sample := next(iter(held.values()))).kind != "code" and not by_row:
        used = {*columns.used, *columns.ids}
        loaded.unused_columns = [name for name in sample.columns if column_name(name) not in used]
    for position, (key, problem) in enumerate(held.items(), start=1):
        if renumber:
            problem = problem.replace(id=str(position))
        if key in listed:
            loaded.listed_ids.append(problem.id)
        if columns.answers.selects_all:
            # Asked of every row, since the wording would otherwise tell how many are right.
            prompt = problem.prompt.replace(LABEL_REQUEST, SELECT_ALL_REQUEST)
            problem = problem.replace(prompt=prompt)
        if key in conflicting:
            loaded.conflicting_ids.append(problem.id)
        elif problem.gold_key or problem.kind == "text":
            loaded.problems.append(problem)
        else:
            loaded.empty_ids.append(problem.id)
    is_environments_own = by_row and problem_set.kind == "text"
    require(
        problem_set.choice_gold == "text"
        or is_environments_own
        or not lack_choices(loaded.problems),
        f"{name}: every answer is a letter, but the prompts show no choices; set prompt_template "
        "to the columns that hold them, or choice_gold to text if the letters are no labels",
    )
    return loaded


def _agree(first: Problem, second: Problem) -> bool:
    return first.kind == second.kind == "math" and same_gold(first.gold, second.gold)


def _with_cells(problem: Problem, row: SourceRow, spool: Spool) -> Problem:
    problem = problem.replace(columns=cells_for_reward(row, problem.kind))
    return spool.defer(problem, "columns") if problem.kind == "code" else problem


def _rows(files: list[Path], columns: Columns, decimal_mark: str) -> Iterator[SourceRow]:
    if columns.kind == "text" and decimal_mark == "auto":
        decimal_mark = "point"
    for path in files:
        yield from read_rows(path, columns.headings, columns.golds, decimal_mark)


def _is_inside(row: SourceRow, problem_set: ProblemSet, split: str | None) -> bool:
    if split and row.has("split") and row.text("split").strip().lower() != split.lower():
        return False
    if problem_set.source == "mbpp" and problem_set.path:
        # MBPP is also published as one file, whose splits are ranges of ids.
        number = row.text("task_id")
        if not number.isdecimal():
            raise row.error("MBPP's task_id must be a whole number")
        if int(number) not in MBPP_IDS[problem_set.split or "test"]:
            return False
    if not (problem_set.start_date or problem_set.end_date):
        return True
    try:
        day = date.fromisoformat(row.text("contest_date")[:10]).isoformat()
    except ValueError:
        raise row.error("a date window needs a contest_date like 2024-08-01") from None
    return (problem_set.start_date or day) <= day <= (problem_set.end_date or day)
