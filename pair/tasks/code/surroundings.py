"""What tests and a solution would share in one process, besides values. It runs in both sandboxes.

That is the standard streams, whatever else the tests patch in a module, the environment and files.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from io import FileIO
from os import chdir, getcwd, makedirs, rmdir, scandir, unlink
from typing import Any

ROOT = "/tmp"
PRIVATE = f"{ROOT}/.judge"
"""Holds what pytest reads. It is never shared."""
IMPORTABLE = (".py", ".pyc", ".so", ".pth")
OF_SYS = ("stdout", "stderr", "stdin", "argv", "exit")
FOLDER = "folder"


class Patches:
    """Finds what the tests have replaced since they began."""

    def __init__(self, modules: Iterable[str]) -> None:
        self._originals = {"sys": {name: vars(sys)[name] for name in OF_SYS}}
        for name in {"builtins", *modules} - {"sys"}:
            with suppress(ImportError):
                names = vars(import_module(name))
                self._originals[name] = {key: names[key] for key in names if key[0] != "_"}
        self._environment = dict(os.environ) if "os" in self._originals else None

    def current(self) -> list[tuple[str, str, Any]]:
        found: list[tuple[str, str, Any]] = []
        for module, originals in self._originals.items():
            names = vars(sys.modules[module])
            if not originals.items() <= names.items():
                changed = (key for key in originals if names.get(key) is not originals[key])
                found += [(module, key, names.get(key)) for key in changed]
        if self._environment is not None and os.environ != self._environment:
            found.append(("os", "environ", dict(os.environ)))
        return found


@contextmanager
def patched(patches: list[tuple[str, str, Any]]) -> Iterator[None]:
    places = [(vars(import_module(module)), name, value) for module, name, value in patches]
    originals = [(names, name, names.get(name)) for names, name, _ in places]
    for names, name, value in places:
        names[name] = value
    try:
        yield
    finally:
        for names, name, value in originals:
            names[name] = value


class Folder:
    """Keeps the files of the two sandboxes, and their working folder, the same.

    Its functions are bound on import, since the tests may patch `os` and `open`.
    """

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def changes(self) -> dict[str, str | None]:
        before, self._known = self._known, self._read()
        gone = dict.fromkeys(sorted(before.keys() - self._known.keys(), reverse=True))
        return gone | {path: text for path, text in self._known.items() if before.get(path) != text}

    def apply(self, changes: dict[str, str | None]) -> None:
        for path, text in changes.items():
            if path and not is_shared(path):
                raise ValueError(path)
            if not path:
                continue
            if text is None:
                (rmdir if self._known[path] == FOLDER else unlink)(path)
            elif text == FOLDER:
                makedirs(path, exist_ok=True)  # noqa: PTH103
            else:
                with FileIO(path, "w") as file:
                    file.write(bytes.fromhex(text))
        if is_shared(working := changes.get("") or "") or working == ROOT:
            chdir(working)
        if changes:
            self._known = self._read()

    def _read(self) -> dict[str, str]:
        """Each file's content, by its path. The empty path has the working folder."""
        found, pending = {}, [ROOT]
        while pending:
            with suppress(OSError), scandir(pending.pop()) as entries:
                for entry in (each for each in entries if is_shared(each.path)):
                    if entry.is_dir(follow_symlinks=False):
                        found[entry.path] = FOLDER
                        pending.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        with FileIO(entry.path) as file:
                            found[entry.path] = file.readall().hex()
        with suppress(OSError):
            found[""] = getcwd()  # noqa: PTH109
        return found


def is_shared(path: str) -> bool:
    is_inside = path.startswith(f"{ROOT}/") and not {"", ".", ".."} & {*path.split("/")[1:]}
    return is_inside and not (path.startswith(PRIVATE) or path.endswith(IMPORTABLE))
