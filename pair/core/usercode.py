"""Objects in a user's own Python file, which a study names as `path/to/file.py:name`."""

import ast
import linecache
import re
from collections.abc import Iterator, Mapping
from importlib.util import decode_source, find_spec
from pathlib import Path
from typing import Any

from pair.core import file_reads
from pair.core.importer import full_path, run_program
from pair.core.local_imports import Program, find_program
from pair.core.syntax import syntax_digest
from pair.errors import UserError, require

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")

_pinned: dict[str, str] = {}


def is_reference(text: object) -> bool:
    return isinstance(text, str) and _REFERENCE.fullmatch(text) is not None


def load(reference: str) -> Any:
    file, name = _split(reference)
    program = _program(file)
    file_reads.watch(program.texts)
    module = run_program(program)
    require(hasattr(module, name), f"{file} defines no {name}")
    return getattr(module, name)


def sources(settings: object) -> dict[str, str]:
    """The text of each file that is named anywhere in nested settings, and of its local imports."""
    programs = (_program(_split(reference)[0]) for reference in _references(settings))
    return {file: text for program in programs for file, text in program.texts.items()}


def helper_digests(reference: str, texts: Mapping[str, str]) -> dict[str, str]:
    """The syntax digest of each local module that the file imports, by the module's name.

    `texts` is a result of `sources`. No file is read.
    """
    program = find_program(_split(reference)[0], texts.get, is_installed=lambda name: False)
    return {module.name: syntax_digest(module.text) for module in program.helpers if module.file}


def summary(reference: str, texts: Mapping[str, str]) -> str:
    """The first paragraph of a class's docstring, or else of its file's. The code is never run."""
    file, _, name = reference.rpartition(":")
    module = ast.parse(texts.get(file, ""))
    classes = [each for each in module.body if isinstance(each, ast.ClassDef) and each.name == name]
    docstring = (classes and ast.get_docstring(classes[-1])) or ast.get_docstring(module) or ""
    return " ".join(docstring.partition("\n\n")[0].split())


def pin(texts: Mapping[str, str]) -> None:
    """Use these texts in place of the files, so that a queued job runs what was planned."""
    _pinned.update(texts)
    for file, text in texts.items():
        # Tracebacks then quote the lines that ran. `linecache` never reloads an entry that has no
        # modification time.
        path, lines = full_path(file), [f"{line}\n" for line in text.split("\n")]
        linecache.cache[path] = (len(text), None, lines, path)


def _split(reference: str) -> tuple[str, str]:
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise UserError(f"{reference!r} is not of the form file.py:name")
    return match["file"], match["name"]


def _references(value: Any) -> Iterator[str]:
    if is_reference(value):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _references(item)


def _program(file: str) -> Program:
    return find_program(file, _pinned.get if file in _pinned else _read, _is_installed)


def _read(file: str) -> str | None:
    path = Path(file).expanduser()
    try:
        return decode_source(path.read_bytes()) if path.is_file() else None
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UserError(f"{file}: {error}") from error


def _is_installed(name: str) -> bool:
    spec = find_spec(name)
    return spec is not None and spec.origin is not None
