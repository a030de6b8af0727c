"""Makes a problem of a row, under the column names that published sets use."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from pair.core.problems import Problem
from pair.core.settings import TEMPLATE_FIELD, ProblemSet
from pair.tasks.loading.choices import Choices
from pair.tasks.loading.code_rows import code_problem, refuse_code_as_answer, tests_as_gold
from pair.tasks.loading.golds import (
    AS_WRITTEN,
    Answers,
    is_intact,
    is_placeholder,
    maths_gold,
    swallowed_command,
)
from pair.tasks.loading.rows import PROMPT_COLUMNS, SourceRow, column_name, plain, unpacked
from pair.tasks.loading.statements import (
    Statement,
    from_template,
    prefill_of,
    setting_of,
    statement_for_reset,
    statement_of,
)

ID_COLUMNS = ("id", "unique_id", "problem_id", "question_id", "task_id")
INDEX_COLUMNS = ("idx", "extra_info.index", "extra_info.id")
"""These also hold ids, but files merged from several others often repeat them."""
GOLD_COLUMNS = (
    "gold",
    "answer",
    "final_answer",
    "ground_truth",
    "reward_model.ground_truth",
    "expected_answer",
    "solution",
    "answerkey",
    "answer_key",
)
NEEDS_REWARD = "needs_own_reward"
"""Marks the text problems in an export."""
TEST_COLUMNS = (
    *("gold", "answer", "ground_truth", "reward_model", "input_output", "tests"),
    *("public_test_cases", "private_test_cases"),
)
"""In a code row these can hold gigabytes of tests, which the gold has already."""


@dataclass
class Columns:
    keys: ProblemSet
    ids: tuple[str, ...]
    prompts: tuple[str, ...]
    golds: tuple[str, ...]
    required: tuple[str, ...]
    used: set[str] = field(default_factory=set)
    """The columns that have given a prompt or a gold so far."""

    @classmethod
    def of(cls, problems: ProblemSet) -> Self:
        given = (problems.id_column, problems.prompt_column, problems.gold_column)
        own: list[tuple[str, ...]] = [(column_name(name),) if name else () for name in given]
        own[1] += tuple(map(column_name, TEMPLATE_FIELD.findall(problems.prompt_template or "")))
        return cls(
            problems,
            own[0] or ID_COLUMNS + INDEX_COLUMNS,
            own[1] or PROMPT_COLUMNS,
            own[2] or GOLD_COLUMNS,
            own[0] + own[1] + own[2],
        )

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.keys, self.golds, self.prompts)

    @property
    def kind(self) -> str:
        return self.keys.kind

    @property
    def headings(self) -> tuple[str, ...]:
        """Those by which a CSV's header is found. An environment's rows may have any."""
        return () if self.keys.for_reset else (*self.prompts, "question_content", "test_list")

    @property
    def template(self) -> str | None:
        return self.keys.prompt_template

    def problem(self, row: SourceRow, position: int) -> Problem:
        """A row with no id gets its position. The gold may be empty."""
        for named in self.required:
            if not row.has(named):
                raise row.error(f"no column {named!r}; the row has {str(list(row.cells))[:300]}")
        # A CSV file holds a nested cell, such as verl's `reward_model`, as text.
        nested = {name.partition(".")[0] for name in (*self.golds, *self.required) if "." in name}
        row.cells.update({name: unpacked(row.cells[name]) for name in nested & row.cells.keys()})
        name = self.id_of(row, position)
        if self.kind in ("auto", "code") and (code := self._code(row, name)):
            return code
        may_be_code = self.kind == "code" or (self.kind == "auto" and not row.has(NEEDS_REWARD))
        if may_be_code and (tests := tests_as_gold(row, self.golds)) is not None:
            statement = self._statement(row, self.answers.choices(row, ""), labelled=True)
            return Problem(name, gold=tests, kind="code", **self._parts(row, statement, ""))
        if self.kind == "code":
            raise row.error("no tests in the form of HumanEval, MBPP, LiveCodeBench or verl")

        column = row.first(self.golds)
        # LiveCodeBench's prompts are also published with only the names of their test files.
        needs_reward = row.has(NEEDS_REWARD) or (not column and row.has("contest_id"))
        needs_reward |= bool(self.keys.for_reset) and not any(map(row.has, self.golds))
        is_text = self.kind == "text" or (self.kind == "auto" and needs_reward)
        if self.kind == "auto" and not is_text:
            refuse_code_as_answer(row, self.golds)
        intact = is_intact(row, self.keys, [column] if column else [], is_gold=True)
        read = self.answers.text if is_text else self.answers.maths
        gold, choices, labelled = read(row, column if intact else None)
        statement = self._statement(row, choices, labelled)
        if column is None and not is_text and not any(map(row.has, self.golds)):
            raise row.missing("answer", self.golds, "gold_column")
        self.used.update(statement.columns, [(column or "").partition(".")[0]])
        parts = self._parts(row, statement, gold)
        # Arrow has no escapes, and DAPO and DeepScaleR are published in it with such prompts.
        checked = [] if row.has_suffix(".parquet", ".arrow") else sorted(statement.columns)
        if not (intact and is_intact(row, self.keys, checked)):
            return Problem(name, gold="", **parts)
        return Problem(name, gold=gold, kind="text" if is_text else "math", **parts)

    def id_of(self, row: SourceRow, position: int) -> str:
        return row.text(*self.ids).strip() or str(position)

    def _code(self, row: SourceRow, name: str) -> Problem | None:
        prompts, setting = self.prompts, {}
        if self.template:
            setting = from_template(row, self.template, None, labelled=False).parts()
            row, prompts = (
                replace(row, cells=row.cells | {"prompt": setting["prompt"]}),
                ("prompt",),
            )
        if not (code := code_problem(row, prompts)):
            return None
        setting = setting or setting_of(row, prompts).parts()
        setting["prompt"] = code[0]
        return Problem(name, gold=code[1], kind="code", **setting, **self._stated(row))

    def _statement(self, row: SourceRow, choices: Choices | None, labelled: bool) -> Statement:
        if self.template:
            statement = from_template(row, self.template, choices, labelled)
        elif self.keys.for_reset:
            statement = statement_for_reset(row, self.prompts)
        else:
            statement = statement_of(row, self.prompts, choices, labelled)
        if not (statement.prompt.strip() or self.keys.for_reset):
            raise row.error("the problem is empty")
        return statement

    def _parts(self, row: SourceRow, statement: Statement, gold: str) -> dict[str, Any]:
        parts = statement.parts() | self._stated(row)
        if statement.reply and not parts["prefill"]:
            parts["prefill"] = prefill_of(row, *statement.reply, gold, self.keys.last_reply)
        return parts

    def _stated(self, row: SourceRow) -> dict[str, Any]:
        """The fields that have columns of their own in an export."""
        self.used.update(("prefill", "templated", AS_WRITTEN))
        templated = self.keys.templated
        if templated is None and isinstance(row.value("templated"), bool):
            templated = row.value("templated")
        return {"prefill": row.text("prefill"), "templated": templated}


def cells_for_reward(row: SourceRow, kind: str) -> dict[str, Any]:
    return {
        name: plain(value)
        for name, value in row.written.items()
        if name and not (kind == "code" and column_name(name) in TEST_COLUMNS)
    }


def exported(problem: Problem) -> dict[str, Any]:
    """The problem as a row that loads back as the same problem."""
    gold, is_maths = problem.gold, problem.kind == "math"
    read, doubt = maths_gold(gold) if is_maths else (gold, "")
    if is_maths and (read != gold or unpacked(gold) != gold):
        gold = f"\\boxed{{{gold}}}"
    rest = {name: getattr(problem, name) for name in ("system", "turns", "tools", "prefill")}
    rest[NEEDS_REWARD] = problem.kind == "text"
    rest[AS_WRITTEN] = problem.kind != "code" and bool(
        doubt
        or (is_maths and is_placeholder(gold))
        or swallowed_command(gold, is_formula=True)
        or swallowed_command([problem.prompt, problem.system, list(problem.turns)])
    )
    row = {"id": problem.id, "prompt": problem.prompt, "gold": gold}
    row |= {name: value for name, value in rest.items() if value}
    return row if problem.templated is None else row | {"templated": problem.templated}
