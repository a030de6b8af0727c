"""Finds the answer in a row's gold cell, with its choices, or says why it could mean two things.

The set's `doubtful_rows` decides what becomes of such a row.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from pair.core.settings import ProblemSet
from pair.tasks.loading.choices import CHOICE_COLUMNS, Choices, choices_of
from pair.tasks.loading.rows import SourceRow, plain, unpacked
from pair.tasks.maths.problems import gold_of, marked_answers
from pair.tasks.thoughts import KNOWN_THOUGHTS

WORKED_COLUMNS = ("solution", "solutions", "response", "completion", "rationale", "explanation")

PLACEHOLDER = re.compile(
    r"(?i:n/a|tbd|todo|proof|notfound)|nan|<NA>"
    r"|#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|ERROR!)|Err:\d+"
)
MAY_BE_PLACEHOLDER = re.compile(r"(?i:none|null)|NaN|NA|[-–—?]")
MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
SPREADSHEET_DAMAGE = re.compile(rf"(?i:\d\d?-{MONTH}|{MONTH}-\d\d?)|\d\.\d{{5}}E\+\d\d")
"""A fraction that was taken for a date, or a long integer that was rounded."""
WORKING = re.compile(r"[.。:]\s*\n|\n[^\W\d]+:[^\n]*\Z")
"""A sentence ends a line, or a last line has a label, as in `A: 18`."""
SENTENCE = re.compile(r"\n|\s.*\.\Z|。")
RUNS_ON = re.compile(r"[\d$]\. +[A-Z][a-z ]")
"""Another sentence follows the value, as in `The answer is 3. Check it.`"""
LONGEST_BARE_SOLUTION = 200

AS_WRITTEN = "as_written"
"""Marks the rows of an export that would otherwise be doubted."""

LETTERS = {"\a": "a", "\b": "b", "\f": "f", "\v": "v", "\r": "r", "\t": "t", "\n": "n"}
SWALLOWED = re.compile(
    r"[\a\x08\v][a-z]+|\f(?:rac|orall|box|lat\b|rown)"
    r"|\r(?:ight|floor|ceil|angle|brace|vert|ho(?![a-z])|m(?![a-z]))"
    r"|\t(?:imes|heta|ilde|riangle|herefore|frac(?=[{\d])|ext[a-z]*(?= ?\{))(?![a-z])"
    r"|\n(?:abla|otin)(?![a-z])"
)
# These could be a table's cell or a line of code, unless they stand within a one-line formula.
SHORT = re.compile(r"(?:\t(?:an|anh|au|o|op)|\neq)(?![a-z])")
FORMULA_START = re.compile(r"(?:\$|\\\()[^$\n\t]*\Z")
FORMULA_END = re.compile(r"[^$\n\t]*(?:\$(?!\d)|\\\))")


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
        if self.keys.for_reset and not self.keys.prompt_template:
            return None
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


def answers_in(row: SourceRow, column: str) -> list[str]:
    """One text, unless the cell is a list, or a list of texts written in one text."""
    value = unpacked(row.value(column))
    items = value if isinstance(value, list) and value else [value]
    if any(isinstance(item, dict) for item in items):
        raise row.error(
            f"column {column!r} must hold text or a number; set gold_column to one that does, or "
            "kind to text for a reward of your own"
        )
    texts = [row.as_text(item, column) for item in items]
    return [quoted[1] if (quoted := re.fullmatch(r'"([^"\\]*)"', text)) else text for text in texts]


def maths_gold(cell: str, worked: bool = False, marker: str | None = None) -> tuple[str, str]:
    """The gold as it is written, and the doubt about it, if any.

    `worked` says that the column's name promises a solution. `marker` is the set's `gold_marker`.
    """
    text = KNOWN_THOUGHTS.after(cell).strip()
    if marker and marker in text:
        text, worked = text.rpartition(marker)[2].strip(), False
    answers = list(dict.fromkeys(map(gold_of, marked_answers(text))))
    gold = answers[-1] if answers else gold_of(text)
    is_solution = worked and (len(text) > LONGEST_BARE_SOLUTION or SENTENCE.search(text))
    if not all(same_gold(gold, each) for each in answers):
        return text, "marks several answers; put each that is required in \\boxed{}"
    if not answers and (is_solution or WORKING.search(text)):
        return gold, "may be a worked solution; set gold_marker to the text before its answer"
    if answers and "\\boxed" not in text and RUNS_ON.search(gold):
        return gold, "goes on after its answer; put the answer in \\boxed{}"
    if "\\boxed" in gold:
        return gold, "has a box that is not closed; close it"
    if MAY_BE_PLACEHOLDER.fullmatch(text):
        return gold, "may be an answer, or stand for none; write an answer in \\boxed{}"
    if SPREADSHEET_DAMAGE.fullmatch(text):
        return gold, "may be a number that a spreadsheet has changed; save the column as text"
    return gold, ""


def is_placeholder(cell: str) -> bool:
    return PLACEHOLDER.fullmatch(cell.strip().removesuffix(".")) is not None


def same_gold(first: str, second: str) -> bool:
    """Whether two golds differ only in layout, or are one number in two notations."""
    return first == second or _value(first) == _value(second)


def _value(gold: str) -> Fraction | str:
    text = re.sub(r"\\[dt](?=frac)", r"\\", gold.replace("$", "").strip().removesuffix("."))
    text = re.sub(r"\\(?:left|right)\b|\s+(?!\d)|(?<![\d\s])\s+", "", text)
    number = re.sub(r"\A(-?)\\frac\{(-?\d+)\}\{(\d+)\}\Z", r"\1\2/\3", text)
    try:
        return Fraction(number) if re.fullmatch(r"[-\d./]{1,99}", number) else text
    except (ValueError, ZeroDivisionError):
        return text


def policy(row: SourceRow, keys: ProblemSet) -> str:
    return "keep" if row.value(AS_WRITTEN) is True else keys.doubtful_rows


def is_kept(row: SourceRow, keys: ProblemSet, doubt: str) -> bool:
    if policy(row, keys) == "auto":
        raise row.error(
            f"{doubt}. Or set doubtful_rows to keep to read such rows as they are, or to drop"
        )
    return policy(row, keys) == "keep"


def is_intact(
    row: SourceRow, keys: ProblemSet, columns: Iterable[str], is_gold: bool = False
) -> bool:
    """Whether these cells have lost no backslash, or are to be kept even so."""
    for column in columns:
        cell = unpacked(row.value(column))
        if is_gold and isinstance(cell, str):
            # The working before a box is not used.
            cell = cell[max(cell.find("\\boxed"), 0) :]
        if command := swallowed_command(cell, is_formula=is_gold):
            return is_kept(
                row,
                keys,
                f"column {column!r} has a control character where {command} had one backslash; "
                f"write \\{command} in JSON or Python",
            )
    return True


def swallowed_command(value: Any, is_formula: bool = False) -> str | None:
    r"""The first LaTeX command in a cell whose backslash was not doubled, as it was meant.

    JSON reads `\frac` as a form feed and `rac`. Newlines and tabs are also honest text, so they
    count only before what nothing but a command would leave.
    """
    for text in _texts(value):
        if found := SWALLOWED.search(text) or next(_in_formulas(text, is_formula), None):
            return f"\\{LETTERS[found[0][0]]}{found[0][1:20]}"
    return None


def _in_formulas(text: str, is_formula: bool) -> Iterator[re.Match[str]]:
    for found in SHORT.finditer(text):
        opened = FORMULA_START.search(text, max(0, found.start() - 200), found.start())
        if (opened and FORMULA_END.match(text, found.end(), found.end() + 200)) or (
            is_formula and text.count("\n") + text.count("\t") == 1
        ):
            yield found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
