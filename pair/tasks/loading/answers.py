"""Reads a row's gold together with its choices, under the keys of its set."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from pair.core.settings import ProblemSet
from pair.tasks.loading.choices import CHOICE_COLUMNS, Choices, choices_of
from pair.tasks.loading.doubts import is_kept, policy
from pair.tasks.loading.golds import answers_in, is_placeholder, maths_gold, same_gold
from pair.tasks.loading.json_files import plain
from pair.tasks.rows import SourceRow

WORKED_COLUMNS = ("solution", "solutions", "response", "completion", "rationale", "explanation")


class Answer(NamedTuple):
    gold: str
    choices: Choices | None
    labelled: bool = False
    """Whether the choices are shown with labels."""


@dataclass
class Answers:
    """It remembers what only the whole set can settle."""

    keys: ProblemSet
    golds: tuple[str, ...]
    prompts: Collection[str]
    selects_all: bool = False
    """Whether any row has had several right choices."""
    listed: list[SourceRow] = field(default_factory=list)
    """The rows of whose golds only the first was taken."""
    lists_spellings: bool = False
    """Whether a row has listed one answer in two spellings, which shows them to be alternatives."""

    def maths(self, row: SourceRow, column: str | None) -> Answer:
        if column is None:
            return Answer("", self.choices(row, ""))
        cells = answers_in(row, column)
        read = [maths_gold(cell, column in WORKED_COLUMNS, self.keys.gold_marker) for cell in cells]
        choices = self.choices(row, ", ".join(gold for gold, _ in read))
        answers = [
            gold
            for cell, (gold, doubt) in zip(cells, read, strict=True)
            if gold
            and ((choices and choices.has_text(cell)) or self._is_answer(row, column, cell, doubt))
        ]
        if cells[1:] and cells[0] != cells[1] and same_gold(read[0][0], read[1][0]):
            self.lists_spellings = True
        return self._chosen(row, answers, choices) if answers else Answer("", choices)

    def text(self, row: SourceRow, column: str | None) -> Answer:
        gold = _as_written(row, column)
        choices = self.choices(row, gold)
        if choices and column and self.keys.choice_gold != "auto":
            chosen = self._chosen(row, answers_in(row, column), choices)
            return chosen if chosen.labelled else Answer(gold, choices)
        if not choices or gold in choices.by_label.values():
            return Answer(gold, choices)
        self.selects_all |= len(choices.readings(gold, "label").get("label", ())) > 1
        return Answer(gold, choices, labelled=True)

    def choices(self, row: SourceRow, gold: str) -> Choices | None:
        choices = choices_of(row, gold)
        if choices and self.keys.prompt_template and self.keys.choice_gold == "auto":
            return choices if {*choices.columns} & {*self.prompts} else None
        return choices

    def require_settled(self) -> None:
        if self.listed and self.keys.gold_list == "auto" and not self.lists_spellings:
            raise self.listed[0].error(
                "the answer is a list; set gold_list to all if each item is required, or to first "
                "if they are alternatives"
            )

    def _is_answer(self, row: SourceRow, column: str, cell: str, doubt: str) -> bool:
        if is_placeholder(cell):
            return policy(row, self.keys) == "keep"
        if doubt and column in WORKED_COLUMNS and column != next(filter(row.has, self.golds)):
            # The row's own column of answers is empty, as for a proof.
            return False
        return not doubt or is_kept(row, self.keys, f"{cell[:40]!r} in column {column!r} {doubt}")

    def _chosen(self, row: SourceRow, answers: list[str], choices: Choices | None) -> Answer:
        form = self.keys.choice_gold
        if answers[1:] and (
            self.keys.gold_list == "first" or (self.keys.gold_list == "auto" and not choices)
        ):
            self.listed.append(row)
            answers = answers[:1]
        gold = ", ".join(answers)
        if not choices:
            may_be_index = len(gold) == 1 and gold.isdecimal() and form != "text"
            if may_be_index and not self.keys.prompt_template and row.first(CHOICE_COLUMNS):
                raise row.error(
                    f"the answer {gold} may be an index, but the choices are no list of texts; "
                    "save them as one, or set choice_gold to text"
                )
            return Answer(gold, None)
        if form != "text" and not all(choices.readings(each, form) for each in answers):
            doubt = f"the answer {gold[:40]!r} is none of the choices; set choice_gold to text"
            return Answer(gold if is_kept(row, self.keys, doubt) else "", choices)
        if not (labels := choices.labels_of(row, answers, form)):
            return Answer(gold, choices)
        for label in labels:
            if not choices.by_label[label]:
                raise row.error(f"the answer is choice {label}, which is empty; fill it in")
        self.selects_all |= len(labels) > 1
        return Answer(", ".join(labels), choices, labelled=True)


def _as_written(row: SourceRow, column: str | None) -> str:
    if column is None:
        return ""
    value = row.value(column)
    if isinstance(value, list | dict | bool):
        value = json.dumps(plain(value), ensure_ascii=False, default=str)
    return row.as_text(value, column)
