r"""Finds what is left of a LaTeX command whose backslash was not doubled.

JSON reads `\frac` as a form feed and `rac`. Newlines and tabs are also honest text, so they count
only before what nothing but a command would leave.
"""

import re
from collections.abc import Iterator
from typing import Any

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


def swallowed_command(value: Any, is_formula: bool = False) -> str | None:
    """The first such command in a cell, as it was meant."""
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
