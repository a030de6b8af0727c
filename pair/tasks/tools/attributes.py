"""Copies an environment's state for a reward that runs in another process, or in a later job."""

import json
import re
from contextlib import suppress
from typing import Any

from pair.core.redaction import KEY

MOST_CHARACTERS = 4096
# The copies are stored with a model's responses, which people share.
_CREDENTIAL = re.compile(r"(?i)api_?key|_key$|token$|password|credential|auth(?!or)|headers|cookie")


def copied(instance: Any) -> dict[str, Any]:
    """The public attributes that are small, hold no key, and come back from JSON as they are."""
    found = {}
    for name, value in getattr(instance, "__dict__", {}).items():
        is_credential = _CREDENTIAL.search(name) and not isinstance(value, int | float)
        with suppress(TypeError, ValueError, RecursionError):
            if not (name.startswith("_") or is_credential or KEY.search(text := _as_json(value))):
                found[name] = _unchanged(json.loads(text), value)
    return found


def _as_json(value: Any) -> str:
    text = ""
    for piece in json.JSONEncoder().iterencode(value):
        if len(text := text + piece) > MOST_CHARACTERS:
            raise ValueError
    return text


def _unchanged(copy: Any, value: Any) -> Any:
    """JSON turns a tuple into a list and a number key into text, which a reward would misread."""
    if copy != value:
        raise ValueError
    return copy
