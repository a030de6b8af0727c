"""Objects in a user's own Python file, which a study names as `path/to/file.py:name`.

The files run from their stored source, inside a private package. There, `import helper` resolves
within that package, so two folders may each have a `helper`.

The files that the code reads are noted, so that an edit to one outdates what it made. Python
reports each file that it opens to an audit hook. Libraries such as Polars open files without
Python, so a data file that the code names in a string counts too.
"""

import ast
import builtins
import hashlib
import json
import linecache
import os
import re
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, find_spec, source_from_cache
from pathlib import Path
from traceback import extract_tb
from types import FrameType, ModuleType
from typing import Any

from pair.core.digests import file_digest
from pair.core.python_source import LocalModule, Program, find_program, syntax_digest
from pair.errors import UserError, first_line, require

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")

_pinned: dict[str, str] = {}

USER_PACKAGE = "pair_user_"

# Names the list that all the processes of a job add to.
READS_VARIABLE = "PAIR_FILE_READS"
DATA_SUFFIXES = (".arrow", ".csv", ".db", ".json", ".jsonl", ".parquet", ".safetensors", ".sqlite")
_WRITTEN = None
_seen: set[tuple[str, str, bool]] = set()


def is_reference(text: object) -> bool:
    return isinstance(text, str) and _REFERENCE.fullmatch(text) is not None


def load(reference: str) -> Any:
    file, name = _split(reference)
    program = _program(file)
    _watch_reads(program.texts)
    module = _run_program(program)
    require(hasattr(module, name), f"{file} defines no {name}")
    return getattr(module, name)


def sources(settings: object) -> dict[str, str]:
    """The text of each file that is named anywhere in nested settings, and of its local imports."""
    programs = (_program(_split(reference)[0]) for reference in references(settings))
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
        path, lines = _full_path(file), [f"{line}\n" for line in text.split("\n")]
        linecache.cache[path] = (len(text), None, lines, path)


def files_read(record: Path) -> dict[str, str]:
    """The digest of each file that the code read, at first. Its logs and caches are left out."""
    entries = []
    for line in record.read_text("utf-8").splitlines() if record.exists() else ():
        # A process may have been killed as it wrote.
        with suppress(ValueError):
            entries.append(json.loads(line))
    written = {name for name, content in entries if content is _WRITTEN}
    return {name: content for name, content in reversed(entries) if name not in written}


def _split(reference: str) -> tuple[str, str]:
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise UserError(f"{reference!r} is not of the form file.py:name")
    return match["file"], match["name"]


def references(value: Any) -> Iterator[str]:
    """Each `file.py:name` in nested settings."""
    if is_reference(value):
        yield value
    # Most settings name no file, and their text says so sooner than a walk.
    elif isinstance(value, Mapping | list) and ".py:" in repr(value):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from references(item)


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


def _run_program(program: Program) -> ModuleType:
    """Import the program's main module. It runs again only if the source changes."""
    package = _install(program, Path.cwd())
    try:
        return import_module(f"{package}.{program.main.name}")
    except Exception as error:
        files = {_full_path(file): file for file in program.texts}
        frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename in files]
        places = [f"{files[frame.filename]}, line {frame.lineno}" for frame in frames]
        place = places[-1] if places else program.main.file
        message = first_line(error).replace(f"{package}.", "")
        raise UserError(f"{place}: {type(error).__name__}: {message}") from error


def _full_path(file: str | Path) -> str:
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
        spec = ModuleSpec(name, self, origin=module.file and _full_path(module.file))
        spec.has_location = module.file is not None
        if module.folders or module.file is None:
            spec.submodule_search_locations = list(map(_full_path, module.folders))
        return spec

    def exec_module(self, module: ModuleType) -> None:
        local = self._modules[module.__name__]
        if local.file:
            own_import = partial(self._import, local.name)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
            exec(compile(local.text, _full_path(local.file), "exec"), vars(module))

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


def _watch_reads(texts: Mapping[str, str]) -> None:
    """Call before the user's code runs. `texts` has its source, by file."""
    if READS_VARIABLE not in os.environ:
        return
    _add_hook()
    for file, text in texts.items():
        for name in _named_files(text):
            for folder in (Path(), Path(file).parent):
                _note(str(folder / name), is_written=False)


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
        # The importer only passes the user's own imports on.
        is_importer = name == __name__ and frame.f_code.co_qualname.startswith("_Importer.")
        if name.startswith((USER_PACKAGE, "pair.")) and not is_importer:
            return name.startswith(USER_PACKAGE)
        frame = frame.f_back
    return False


def _note(name: str, is_written: bool) -> None:
    record = os.environ.get(READS_VARIABLE)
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
