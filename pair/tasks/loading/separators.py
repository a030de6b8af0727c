"""Decides what the commas and points in a spreadsheet's numbers mean, or asks."""

import re
from collections.abc import Sequence
from itertools import pairwise

from pair.tasks.loading.rows import SourceRow

SPACE = " \xa0\u202f"
WITH_DECIMAL_COMMA = re.compile(
    rf"(?P<number>[-−+]?(\d+|[1-9]\d{{0,2}}([.{SPACE}]\d{{3}})+)(,\d+)?([eE][-+]?\d+)?)"
    rf"(?P<unit>[{SPACE}]?[%€°]|[{SPACE}][a-zA-Z]+)?"
)
ONLY_DECIMAL_COMMA = re.compile(rf"^[-−]0,|^0,\d\d|,0\d(?!\d)|\d[.{SPACE}]\d{{3}},|,\d+[eE]|\..*\.")
"""Forms that need a decimal comma: they cannot be a list of two numbers or use a decimal point."""
GROUPED_BY_POINT = re.compile(r"[-−]?[1-9]\d{0,2}\.\d{3}(?!\d)")
GROUPED_BY_COMMA = re.compile(r"[-−]?[1-9]\d{0,2},\d{3}(?!\d)")
TO_POINT = str.maketrans(",", ".", "." + SPACE)
BEFORE_SPLIT = re.compile(r"(?<![\d.])[1-9]\d{0,2}\Z")
AFTER_SPLIT = re.compile(r"\d{3}(\.\d+)?")
ACCOUNTING_NEGATIVE = re.compile(r"\(\d+(\.\d+)?\)|\d+(\.\d+)?-")
NUMBER = re.compile(r"\s*-?[\d.]+\s*")


def set_decimal_points(
    rows: list[SourceRow], golds: Sequence[str], delimiter: str, mark: str
) -> None:
    """Rewrite the golds that have decimal commas. `mark` is the set's `decimal_mark`."""
    texts = [row.text(*golds).strip() for row in rows]
    if (_mark_shown(rows, texts, delimiter) if mark == "auto" else mark) == "comma":
        for row, text in zip(rows, texts, strict=True):
            if match := WITH_DECIMAL_COMMA.fullmatch(text):
                number = match["number"].translate(TO_POINT)
                row.cells[str(row.first(golds))] = number + (match["unit"] or "")


def _mark_shown(rows: list[SourceRow], texts: list[str], delimiter: str) -> str:
    numbers = {text for text in texts if WITH_DECIMAL_COMMA.fullmatch(text)}
    others = {text for text in texts if re.search(r"\d", text)} - numbers
    shows_comma = any(map(ONLY_DECIMAL_COMMA.search, numbers))
    shows_point = any(re.search(r"\d\.\d", text) for text in others)
    if shows_comma and not others and delimiter != ",":
        return "comma"
    is_numeric = all(
        NUMBER.fullmatch(each) or ACCOUNTING_NEGATIVE.fullmatch(each) for each in others
    )
    for row, text in zip(rows, texts, strict=True):
        if is_numeric and ACCOUNTING_NEGATIVE.fullmatch(text):
            raise row.error(
                f"{text!r} may be a negative number; put a minus sign first, or set decimal_mark "
                "to point to read it as it stands"
            )
        if text not in numbers:
            continue
        if GROUPED_BY_POINT.match(text) and "," not in text:
            is_round = delimiter != "," and text.endswith("00")
            is_unclear = not shows_point and (delimiter == ";" or is_round or shows_comma)
        elif delimiter == ";" or (shows_comma and not shows_point):
            is_unclear = "," in text
        else:
            is_list = delimiter == "," or others or GROUPED_BY_COMMA.match(text)
            is_unclear = "," in text and not is_list
        if is_unclear:
            raise row.error(
                f"{text!r} may have a decimal comma or a point for thousands; set decimal_mark "
                "to comma if so, or to point to read it as it stands"
            )
    return "point"


def refuse_split_numbers(rows: list[SourceRow], widths: list[int], golds: Sequence[str]) -> None:
    """An unquoted 1,000 in a comma file is two cells, and a spare column can hide the second."""
    if not rows:
        return
    names, narrowest = list(rows[0].cells), min(widths)
    for name, following in pairwise(names):
        pairs = [(row.cells.get(name, ""), row.cells.get(following, "")) for row in rows]
        split = [bool(BEFORE_SPLIT.search(a) and AFTER_SPLIT.fullmatch(b)) for a, b in pairs]
        others = [cell for (_, cell), is_split in zip(pairs, split, strict=True) if not is_split]
        holds_text = bool(others) and not any(map(NUMBER.fullmatch, others))
        is_padded = len(rows) > 1 and all(len(cell) == 3 for _, cell in pairs)
        is_padded = is_padded and len({cell for _, cell in pairs}) > 1
        for row, width, (left, right), is_split in zip(rows, widths, pairs, split, strict=True):
            is_stray = holds_text or not following or (right[:1] == "0" and not is_padded)
            is_wide = width > (narrowest if len(rows) > 1 else len(names))
            if is_split and (is_wide or (is_stray and name in golds)):
                raise row.error(
                    f"{left[-20:]},{right} looks like one number split at its comma; "
                    "put the cell in quotes, or save the file as TSV"
                )
