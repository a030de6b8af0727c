"""The package's own files, read once, so that the code that is hashed is the code that runs."""

import ast
import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from tempfile import TemporaryDirectory

from pair.core.digests import digest
from pair.core.python_source import syntax_digest

PACKAGE = Path(__file__).parents[2]


class Source:
    def __init__(self, package: Path = PACKAGE) -> None:
        self.files: dict[str, bytes] = {}
        for path in sorted(package.rglob("*")):
            parts = path.relative_to(package).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                self.files["/".join(("pair", *parts))] = path.read_bytes()
        self._modules = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
            for name in self.files
            if name.endswith(".py")
        }
        self._meanings: dict[str, str] = {}
        self.version = self.digest_of(self.files)

    def digest_of(self, files: Iterable[str]) -> str:
        """A hash of the files' bytes."""
        return digest({name: hashlib.sha256(self.files[name]).hexdigest() for name in files})

    def meaning(self, file: str) -> str | None:
        """A hash that comments and docstrings do not change. None if there is no such file."""
        if file not in self._meanings and file in self.files:
            is_python = file.endswith(".py")
            hashed = syntax_digest(self.files[file]) if is_python else self.digest_of([file])
            self._meanings[file] = hashed[:16]
        return self._meanings.get(file)

    def changed(self, meanings: Mapping[str, str | None]) -> list[str]:
        """Those of the files that now mean something else."""
        return [file for file, meaning in meanings.items() if self.meaning(file) != meaning]

    def reached(self, modules: Iterable[str], follows: Callable[[str, str], bool]) -> list[str]:
        """The files of `modules` and of all that they import, however indirectly.

        An import is followed if `follows(importer, imported)`.
        """
        found: set[str] = set()
        waiting = self._modules.keys() & modules
        while waiting:
            module = waiting.pop()
            found.add(module)
            file = self._modules[module]
            names = imported_names(self.files[file], file.rpartition("/")[0].replace("/", "."))
            waiting |= {
                name for name in self._modules.keys() & names if follows(module, name)
            } - found
        return sorted(self._modules[module] for module in found)

    def snapshot(self, parent: Path) -> Path:
        """Write the package under `parent`, unless it is there. Return its import root."""
        root = parent / self.version
        if not root.exists():
            parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=parent, prefix=".") as scratch:
                draft = Path(scratch, "code")
                for name, content in self.files.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_bytes(content)
                shutil.move(draft, root)
        return root


@cache
def imported_names(text: str | bytes, package: str = "") -> list[str]:
    """Every name in the text that may be a module which it runs."""
    return list(_names(text, package))


def _names(text: str | bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            # A worker is told what to run as "module:function", and the sandbox as "file.py".
            yield node.value.partition(":")[0]
            if node.value.endswith(".py"):
                yield f"{package}.{node.value.removesuffix('.py')}"
