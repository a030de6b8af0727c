"""Notes the files that a user's code reads, so that an edit to one outdates what it made.

Python reports each file that it opens to an audit hook. Libraries such as Polars open files without
Python, so a data file that the code names in a string counts too.
"""

import ast
import json
import os
import site
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from pair.core.digests import file_digest
from pair.core.importer import USER_PACKAGE

# Names the list that all the processes of a job add to.
VARIABLE = "PAIR_FILE_READS"
DATA_SUFFIXES = (".arrow", ".csv", ".db", ".json", ".jsonl", ".parquet", ".safetensors", ".sqlite")
_WRITTEN = None
_seen: set[tuple[str, str, bool]] = set()


def watch(texts: Mapping[str, str]) -> None:
    """Call before the user's code runs. `texts` has its source, by file."""
    if VARIABLE not in os.environ:
        return
    _add_hook()
    for file, text in texts.items():
        for name in _named_files(text):
            for folder in (Path(), Path(file).parent):
                _note(str(folder / name), is_written=False)


def files_read(record: Path) -> dict[str, str]:
    """Each file's digest when it was first read, but for the logs and caches that it writes."""
    entries = []
    for line in record.read_text("utf-8").splitlines() if record.exists() else ():
        # A process may have been killed as it wrote.
        with suppress(ValueError):
            entries.append(json.loads(line))
    written = {name for name, content in entries if content is _WRITTEN}
    return {name: content for name, content in reversed(entries) if name not in written}


@cache
def _add_hook() -> None:
    sys.addaudithook(_on_event)


@cache
def _named_files(text: str) -> list[str]:
    constants = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
    return [each for each in constants if isinstance(each, str) and each.endswith(DATA_SUFFIXES)]


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and _is_for_user(sys._getframe(1)):
        _note(os.fsdecode(arguments[0]), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))


def _is_for_user(frame: FrameType | None) -> bool:
    """Whether the user's code is nearer to the call than any of ours."""
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name.startswith((USER_PACKAGE, "pair.")) and name != "pair.core.importer":
            return name.startswith(USER_PACKAGE)
        frame = frame.f_back
    return False


def _note(name: str, is_written: bool) -> None:
    record = os.environ.get(VARIABLE)
    if not record or (record, name, is_written) in _seen:
        return
    with suppress(OSError, ValueError):
        path = Path(source_from_cache(name) if name.endswith(".pyc") else name).absolute()
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        # Hidden folders hold caches, such as the hub's, and hidden files hold credentials.
        is_hidden = any(part.startswith(".") and part != ".." for part in shown.parts)
        if not (is_hidden or any(map(path.is_relative_to, _installed_folders()))):
            if not (is_written or path.is_file()):
                return
            entry = [str(shown), _WRITTEN if is_written else file_digest(path)]
            with Path(record).open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")
    _seen.add((record, name, is_written))


@cache
def _installed_folders() -> list[Path]:
    libraries = (*site.getsitepackages(), site.getusersitepackages(), Path(os.__file__).parent)
    system = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")
    return [*(Path(str(each)) for each in (*libraries, *system)), Path(__file__).parents[1]]
