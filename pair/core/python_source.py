"""Reads Python source without running it: its hash, and the local modules that it imports."""

import ast
import hashlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pair.errors import UserError

_NEVER_LOCAL = sys.stdlib_module_names | {"pair", "__main__"}

Read = Callable[[str], str | None]
"""Gives the text at a path, or None if there is no such file."""

# Functions that join path parts, or return the same path in another form.
_JOINING = {"str", "fspath", "Path", "join", "joinpath", "getcwd", "cwd"}

Names = Mapping[str, Path | None]


@dataclass(frozen=True)
class LocalModule:
    name: str
    file: str | None = None
    """Its path from the working directory. None for a folder without `__init__.py`."""
    text: str = ""
    folders: tuple[Path, ...] = ()
    """Where its submodules lie, if it is a package."""


@dataclass(frozen=True)
class Program:
    """A file that a study names, and the local modules that it imports, however indirectly."""

    main: LocalModule
    helpers: tuple[LocalModule, ...]
    local_imports: tuple[tuple[str, str], ...]
    """Pairs of (importing module, top-level name) for the imports that resolve to local files."""

    @property
    def texts(self) -> dict[str, str]:
        return {each.file: each.text for each in (self.main, *self.helpers) if each.file}


def parse(text: str | bytes, file: str = "<text>") -> ast.Module:
    # Python gives any warning again when it runs the code.
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, file)


@lru_cache(maxsize=1024)
def syntax_digest(text: str | bytes) -> str:
    """A hash that ignores comments, docstrings and layout. It may raise `SyntaxError`."""
    return hashlib.sha256("\n".join(_describe(parse(text))).encode()).hexdigest()


@lru_cache
def function_docstrings(text: str) -> tuple[tuple[str, str], ...]:
    """The name and the docstring of each function and method that has one."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    functions = [node for node in ast.walk(parse(text)) if isinstance(node, kinds)]
    return tuple((each.name, said) for each in functions if (said := ast.get_docstring(each)))


def find_program(file: str, read: Read, is_installed: Callable[[str], bool]) -> Program:
    """Look for imports beside the file, in the working directory, and in `sys.path` additions."""
    text, path = read(file), Path(file)
    if text is None:
        raise UserError(f"there is no file {file!r}")

    def read_any(other: str) -> str | None:
        # The study may spell its file another way, such as ./reward.py.
        return text if other == str(path) else read(other)

    roots = tuple(dict.fromkeys([path.parent, Path()]))
    while True:
        importable = "." not in path.stem and _find(path.stem, roots, read_any).file == str(path)
        main = LocalModule(path.stem if importable else "__study__", file, text)
        program = _follow_imports(main, roots, read_any, is_installed)
        # A helper may add a folder to `sys.path`, where more helpers may then be found.
        wider = _with_added_folders(roots, program)
        if wider == roots:
            return program
        roots = wider


def _describe(tree: ast.AST) -> Iterator[str]:
    """One line for each node. The output of `ast.dump` varies with the version of Python."""
    pending: list[object] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            yield f"Constant {node.value!a}"
        elif isinstance(node, ast.AST):
            # A field that a later Python adds is empty in code that an earlier one can run.
            fields = {
                name: kept
                for name, value in sorted(ast.iter_fields(node))
                if (kept := _without_inert(node, value)) not in (None, [])
            }
            yield " ".join([type(node).__name__, *fields])
            pending += fields.values()
        elif isinstance(node, list):
            yield f"list {len(node)}"
            pending += node
        else:
            yield ascii(node)


def _without_inert(parent: ast.AST, value: object) -> object:
    if not isinstance(value, list):
        return value
    return [child for child in value if not _is_inert(parent, child)]


def _is_inert(parent: ast.AST, child: object) -> bool:
    match child:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Constant(value=""):
            # Some versions of Python pad f-strings with empty parts.
            return isinstance(parent, ast.JoinedStr)
    return False


def _with_added_folders(roots: tuple[Path, ...], program: Program) -> tuple[Path, ...]:
    for file, text in program.texts.items():
        for folder, is_first in _added_folders(file, text):
            if folder not in roots:
                roots = (folder, *roots) if is_first else (*roots, folder)
    return roots


def _follow_imports(
    main: LocalModule, roots: tuple[Path, ...], read: Read, is_installed: Callable[[str], bool]
) -> Program:
    found, pending, local_imports = {main.name: main}, [main], set()
    while pending:
        importer = pending.pop()
        for name, is_absolute in _imported_names(importer):
            chain = _find_with_parents(name, roots, read)
            if chain and is_absolute:
                if _is_library(chain[0], importer, is_installed):
                    continue
                local_imports.add((importer.name, chain[0].name))
            pending += [module for module in chain if module.name not in found]
            found = {module.name: module for module in chain} | found
    helpers = tuple(found[name] for name in sorted(found) if name != main.name)
    return Program(main, helpers, tuple(sorted(local_imports)))


def _is_library(
    top: LocalModule, importer: LocalModule, is_installed: Callable[[str], bool]
) -> bool:
    # A file may bear the name of the library that it wraps.
    imports_itself = top.name == importer.name and not top.folders
    # As in Python, a folder without `__init__.py` gives way to an installed package.
    return top.name in _NEVER_LOCAL or imports_itself or (not top.file and is_installed(top.name))


def _find_with_parents(name: str, folders: tuple[Path, ...], read: Read) -> list[LocalModule]:
    """The modules `a`, `a.b` and `a.b.c` for the name `a.b.c`, up to the last that has a file."""
    parts, chain = name.split("."), []
    for depth in range(1, len(parts) + 1):
        chain.append(_find(".".join(parts[:depth]), folders, read))
        folders = chain[-1].folders
    while chain and chain[-1].file is None:
        chain.pop()
    return chain


def _find(name: str, folders: tuple[Path, ...], read: Read) -> LocalModule:
    places = tuple(folder / name.rpartition(".")[2] for folder in folders)
    for place in places:
        for file, inner in ((str(place / "__init__.py"), (place,)), (f"{place}.py", ())):
            if (text := read(file)) is not None:
                return LocalModule(name, file, text, inner)
    return LocalModule(name, folders=places)


@lru_cache(maxsize=1024)
def _imported_names(module: LocalModule) -> tuple[tuple[str, bool], ...]:
    """Each dotted name that may be a module, and whether the import is absolute."""
    try:
        tree = parse(module.text, str(module.file))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"{module.file}: {type(error).__name__}: {error}") from error
    return tuple(name for node in ast.walk(tree) for name in _names_in(node, module))


def _names_in(node: ast.AST, module: LocalModule) -> Iterator[tuple[str, bool]]:
    package = module.name.split(".")[: None if module.folders else -1]
    match node:
        case ast.Import(names=aliases):
            yield from ((alias.name, True) for alias in aliases)
        case ast.ImportFrom(module=origin, names=aliases, level=level):
            parts = package[: len(package) + 1 - level] if level else []
            parts += [origin] if origin else []
            yield from ((".".join([*parts, alias.name]), not level) for alias in aliases)
        case ast.Assign(
            targets=[ast.Name(id="__all__")], value=ast.List(elts=items) | ast.Tuple(elts=items)
        ) if module.folders:
            # `from package import *` imports the submodules that are listed here.
            for item in items:
                if isinstance(item, ast.Constant) and str(item.value).isidentifier():
                    yield f"{module.name}.{item.value!s}", False


_JOINING |= {"abspath", "realpath", "normpath", "resolve", "absolute", "as_posix"}


@lru_cache(maxsize=1024)
def _added_folders(file: str, text: str) -> list[tuple[Path, bool]]:
    """Each folder added to `sys.path`, from the working directory, and whether it is prepended.

    Only those that are spelt relative to the file or to the working directory count.
    """
    if "sys.path" not in text:
        return []
    added = []
    names: dict[str, Path | None] = {"__file__": Path(file)}
    statements = [node for node in ast.walk(parse(text)) if isinstance(node, ast.stmt)]
    for statement in sorted(statements, key=lambda node: node.lineno):
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                names[name] = _place(value, names)
            case ast.Expr(
                ast.Call(ast.Attribute(target, "insert" | "append" as method), [*_, argument])
            ) if ast.unparse(target) == "sys.path":
                if folder := _place(argument, names):
                    added.append((folder, method == "insert"))
    return added


def _place(node: ast.expr | None, names: Names) -> Path | None:
    match node:
        case ast.Constant(str(text)) if not text.startswith(("/", "~")):
            return Path(text)
        case ast.Name(name):
            return names.get(name)
        case ast.BinOp(left, ast.Div(), right):
            return _joined([left, right], names)
        case ast.BinOp(left, ast.Add(), ast.Constant(str(text))) if text.startswith("/"):
            return _joined([left], names, text.lstrip("/"))
        case ast.Attribute(child, "parent"):
            return _joined([child], names, "..")
        case ast.Subscript(ast.Attribute(child, "parents"), ast.Constant(int(index))):
            return _joined([child], names, *[".."] * (index + 1))
        case ast.Call(ast.Name("dirname") | ast.Attribute(_, "dirname"), [child]):
            return _joined([child], names, "..")
        case ast.Call(ast.Name(function), arguments) if function in _JOINING:
            return _joined(arguments, names)
        case ast.Call(ast.Attribute(owner, function), arguments) if function in _JOINING:
            is_module = ast.unparse(owner) in ("os", "os.path", "pathlib", "pathlib.Path", "Path")
            return _joined(arguments if is_module else [owner, *arguments], names)
    return None


def _joined(nodes: list[ast.expr], names: Names, *more: str) -> Path | None:
    parts = [part for node in nodes if (part := _place(node, names))]
    return Path(os.path.normpath(Path(*parts, *more))) if len(parts) == len(nodes) else None
