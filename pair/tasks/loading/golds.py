"""Finds the answer in a maths row's gold cell, or says why the cell could mean two things."""

import re
from fractions import Fraction

from pair.tasks.loading.cells import unpacked
from pair.tasks.maths.problems import gold_of, marked_answers
from pair.tasks.rows import SourceRow
from pair.tasks.thoughts import KNOWN_THOUGHTS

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
