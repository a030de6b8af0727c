"""Keeps the folders of the user's machine out of what is sent."""

import json
import os
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from pair.core.usercode import is_reference

HIDDEN = "..."
# Under these keys a text that starts with a slash is a path, even if its folder has since gone.
_PATH_KEYS = ("model", "name", "path", "reuse", "source", "user_digests", "user_files")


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


def _folders(value: Any, key: object = None) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _folders(name, key)
            yield from _folders(item, name)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _folders(item, key)
    elif isinstance(value, str) and value.startswith("/"):
        folder = str(PurePosixPath(value).parent)
        # A prompt may start with a slash too, and be too long for `Path.is_dir`.
        if key in _PATH_KEYS or is_reference(value) or os.path.isdir(folder):  # noqa: PTH112
            yield folder
