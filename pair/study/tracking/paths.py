"""Keeps the folders of the user's machine out of what is sent."""

import json
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

HIDDEN = "..."


def hide_folders(text: str, settings: Any) -> str:
    """Hide the home folder, the working one, and that of each absolute path in `settings`."""
    folders = {str(Path.home()), str(Path.cwd()), *_folders(settings)} - {"/"}
    spellings = {
        spelling
        for each in folders
        for spelling in (each, json.dumps(each)[1:-1], escape(each), quote(each))
    }
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])(?:{longest_first})(?=/)", HIDDEN, text) if folders else text


def without_folders(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(hide_folders(json.dumps(content), content))


def _folders(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _folders(item)
    elif isinstance(value, str) and value.startswith("/") and "\n" not in value:
        yield str(PurePosixPath(value).parent)
