"""Shows the choices of a multiple-choice row, and finds the one that its gold means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from pair.core.problems import Problem
from pair.tasks.loading.rows import SourceRow, unpacked
from pair.tasks.maths.problems import gold_of

CHOICE_COLUMNS = (
    *("choices", "options", "answer_choices", "answer_options", "endings"),
    *("choice_list", "option_list", "candidates"),
)
STEMS = ("", "option_", "option", "choice_", "choice", "answer_", "op")
SERIES = [
    [stem + mark for mark in marks]
    for stem in STEMS
    for marks in (ascii_lowercase, "0123456789", "123456789")
    if stem or marks == ascii_lowercase
]
LABEL = re.compile(r"\(?([A-Za-z]) ?[).:]\s*")
LABEL_REQUEST = "Give the label of the right choice as your answer."
SELECT_ALL_REQUEST = "Give the labels of all the right choices as your answer, with commas between."
BETWEEN_LABELS = re.compile(r"""[\s,;&()\[\]$"，、；]|\band\b|\.\Z""")


@dataclass(frozen=True)
class Choices:
    columns: tuple[str, ...]
    by_label: dict[str, str]
    """An empty choice is not shown, but keeps its place, so that the others keep their labels."""

    def labels_of(self, row: SourceRow, answers: list[str], form: str) -> list[str] | None:
        """None if the one answer is the text of a choice. `form` is the set's `choice_gold`."""
        if form == "text" and len(answers) == 1:
            return None
        found: set[str] = set()
        for answer in answers:
            readings = self.readings(answer, form)
            # Rows are read one by one, and all must count from the same start.
            is_index = form == "auto" and not readings.keys() <= {"label", "text"}
            if form != "auto":
                readings = {name: each for name, each in readings.items() if name == form}
            if is_index or len(set(readings.values())) != 1:
                other = "an index or a value" if is_index else "a label or another choice's text"
                doubt = f"may be {other}" if form == "auto" else f"is no {form} of a choice"
                raise row.error(
                    f"the answer {answer[:40]!r} {doubt}; "
                    "set choice_gold to label, text, index_from_0 or index_from_1"
                )
            if len(answers) == 1 and readings.keys() == {"text"}:
                return None
            found.update(*readings.values())
        return [label for label in self.by_label if label in found]

    def has_text(self, answer: str) -> bool:
        return _bare(answer) in map(_bare, self.by_label.values())

    def readings(self, answer: str, form: str) -> dict[str, tuple[str, ...]]:
        """The labels that the answer gives, for each form that it could have."""
        labels = list(self.by_label)
        readings: dict[str, tuple[str, ...]] = {}
        parts = [part for part in BETWEEN_LABELS.split(answer) if part]
        if len(parts) == 1 and re.fullmatch("[A-Z]+", parts[0]) and parts[0] not in labels:
            parts = list(parts[0])
        named = tuple(dict.fromkeys(part.upper() for part in parts))
        marked = LABEL.match(answer)
        if (
            marked
            and _bare(self.by_label.get(marked[1], "")) == _bare(answer[marked.end() :]) != ""
        ):
            readings["label"] = (marked[1],)
        elif parts and len(named) == len(parts) and {*named} <= {*labels}:
            readings["label"] = named
        texts = [label for label, text in self.by_label.items() if _bare(text) == _bare(answer)]
        if texts:
            exact = [label for label in texts if self.by_label[label] == answer]
            readings["text"] = ((exact or texts)[0],)
        is_numbers = parts and all(part.isdecimal() and len(part) < 4 for part in parts)
        if is_numbers and not (form == "auto" and ("label" in readings or (texts and parts[1:]))):
            for start in (0, 1):
                places = [int(part) - start for part in parts]
                if all(0 <= place < len(labels) for place in places):
                    readings[f"index_from_{start}"] = tuple(labels[place] for place in places)
        return readings

    def listed(self, labelled: bool) -> str:
        pairs = [(label, text) for label, text in self.by_label.items() if text]
        return "\n".join(f"{label}. {text}" if labelled else f"- {text}" for label, text in pairs)

    def are_in(self, prompt: str, labelled: bool) -> bool:
        """Whether the prompt lists them already."""
        return all(
            re.search(rf"(?<!\w){re.escape(text)}(?!\w)", prompt)
            and (not labelled or re.search(rf"(?i)\b{re.escape(label)} ?[).:}}]", prompt))
            for label, text in self.by_label.items()
            if text
        )


def _bare(text: str) -> str:
    return "".join(gold_of(text).replace("$", "").casefold().split()).removesuffix(".")


def choices_of(row: SourceRow, gold: str) -> Choices | None:
    if column := row.first(CHOICE_COLUMNS):
        value = unpacked(row.value(column), any_list=True)
        if isinstance(value, dict) and isinstance(value.get("text"), list):
            return _choices(row, (column,), value["text"], value.get("label"))
        if isinstance(value, dict):
            value = {label: text for label, text in value.items() if text is not None}
            return _choices(row, (column,), list(value.values()), list(value))
        if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            texts, labels = ([each.get(key) for each in value] for key in ("text", "label"))
            return _choices(row, (column,), texts, labels)
        return _choices(row, (column,), value, None) if isinstance(value, list) else None
    for series in SERIES:
        if series[0] in row.cells and series[1] in row.cells:
            # A row may lack the key of one choice and still have the next.
            present = takewhile(lambda pair: any(map(row.has, pair)), pairwise([*series, "?"]))
            names = tuple(name for name, _ in present)
            # Columns a and b may be operands, and answer_1 and answer_2 may be attempts.
            is_plain = series[0].startswith(("op", "choice")) or {*"ABC"} <= row.written.keys()
            letters = BETWEEN_LABELS.sub("", gold)
            named = {*(letters.upper() if len(letters) == 1 else letters)}
            if is_plain or (named and named <= {*ascii_uppercase[: len(names)]}):
                return _choices(row, names, [row.text(name) for name in names], None)
    return None


def _choices(
    row: SourceRow, columns: tuple[str, ...], values: list[Any], labels: Any
) -> Choices | None:
    if any(isinstance(value, list | dict) for value in values):
        return None
    texts = [row.as_text(value, columns[0]).strip() for value in values]
    if not any(texts):
        return None
    if not (isinstance(labels, list) and len(labels) == len(texts) and None not in labels):
        if len(texts) > len(ascii_uppercase):
            return None
        labels = list(ascii_uppercase[: len(texts)])
        marks = [LABEL.match(text or f"{labels[at]}.") for at, text in enumerate(texts)]
        if [match and match[1].upper() for match in marks] == labels:
            texts = [match.string[match.end() :] for match in marks if match]
    by_label = dict(zip((str(each).upper() for each in labels), texts, strict=True))
    if len(by_label) < len(texts):
        raise row.error(f"column {columns[0]!r} gives two choices the same label")
    return Choices(columns, by_label)


def lack_choices(problems: Sequence[Problem]) -> bool:
    """Whether the set looks like multiple choice with the choices missing.

    That is so if all golds are letters, and most prompts do not show their gold's letter along with
    another.
    """
    if any(problem.kind == "code" for problem in problems):
        return False
    golds = [problem.gold.strip("(). ") for problem in problems]
    if not (golds and all(re.fullmatch("[A-J](, [A-J])*|[a-d]", gold) for gold in golds)):
        return False
    shown = 0
    for problem, gold in zip(problems, golds, strict=True):
        text = " ".join([problem.system, *(t["content"] for t in problem.turns), problem.prompt])
        found = re.findall(
            r"(?a)\b(?:[A-J]\b|[a-j][).:])", text.upper() if gold.islower() else text
        )
        letters = {mark[0].upper() for mark in found}
        shown += gold[0].upper() in letters and len(letters) > 1
    return 2 * shown < len(problems)
