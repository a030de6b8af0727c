"""Recovers a list or an object that was saved as text."""

import ast
import re
import warnings
from typing import Any

from pair.tasks.loading.json_files import EXACT, is_shallow
from pair.tasks.rows import MAX_TEXT_CHARACTERS

LIST_AS_TEXT = re.compile(r"""\s*(\[\s*+[\[{(]?|\{)\s*['"]""")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+(?:'|\Z)|"(?:[^"\\]|\\.)*+(?:"|\Z)""")


def unpacked(value: Any, any_list: bool = False) -> Any:
    """The list or object that a text spells in JSON or Python. Any other value is left as it is.

    Unless `any_list` is set, a list must start with a text, since `[1, 2]` may be an interval.
    """
    if not isinstance(value, str) or len(value) > MAX_TEXT_CHARACTERS:
        return value
    if not (LIST_AS_TEXT.match(value) or (any_list and value.lstrip().startswith("["))):
        return value
    for parse in (EXACT.decode, _from_python):
        try:
            parsed = parse(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(parsed, list | dict) and is_shallow(parsed):
            return parsed
    return value


def _from_python(text: str) -> Any:
    if not re.search("[,:]", QUOTED.sub("", text)):
        # NumPy prints no commas, and Python would join the neighbouring texts into one.
        text = QUOTED.sub(r"\g<0>,", text)
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.replace("}\n {", "}, {"))
