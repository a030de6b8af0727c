"""Runs a user's Python files from their stored source, inside a private package.

There, `import helper` resolves within that package, so two folders may each have a `helper`.
"""

import builtins
import hashlib
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from pair.core.local_imports import LocalModule, Program
from pair.errors import UserError, first_line

USER_PACKAGE = "pair_user_"


def run_program(program: Program) -> ModuleType:
    """Import the program's main module. It runs again only if the source changes."""
    package = _install(program, Path.cwd())
    try:
        return import_module(f"{package}.{program.main.name}")
    except Exception as error:
        files = {full_path(file): file for file in program.texts}
        frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename in files]
        places = [f"{files[frame.filename]}, line {frame.lineno}" for frame in frames]
        place = places[-1] if places else program.main.file
        message = first_line(error).replace(f"{package}.", "")
        raise UserError(f"{place}: {type(error).__name__}: {message}") from error


def full_path(file: str | Path) -> str:
    return str(Path(file).expanduser().absolute())


@cache
def _install(program: Program, working_directory: Path) -> str:
    digest = hashlib.sha256(ascii((program, working_directory)).encode()).hexdigest()
    package = f"{USER_PACKAGE}{digest[:16]}"
    sys.meta_path.insert(0, _Importer(package, program))
    return package


class _Importer(MetaPathFinder, Loader):
    def __init__(self, package: str, program: Program) -> None:
        self._package = package
        self._local_imports = program.local_imports
        self._modules = {package: LocalModule("")} | {
            f"{package}.{module.name}": module for module in (program.main, *program.helpers)
        }

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        module = self._modules.get(name)
        if module is None:
            return None
        spec = ModuleSpec(name, self, origin=module.file and full_path(module.file))
        spec.has_location = module.file is not None
        if module.folders or module.file is None:
            spec.submodule_search_locations = list(map(full_path, module.folders))
        return spec

    def exec_module(self, module: ModuleType) -> None:
        local = self._modules[module.__name__]
        if local.file:
            own_import = partial(self._import, local.name)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
            exec(compile(local.text, full_path(local.file), "exec"), vars(module))

    def _import(
        self,
        importer: str,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level == 0 and (importer, name.partition(".")[0]) in self._local_imports:
            globals, level = {"__package__": self._package}, 1
        return builtins.__import__(name, globals, locals, fromlist, level)
