"""The package's own files, and which of them decide a job's result.

They are read once, so that the code that is hashed is the code that runs. What a job uses is read
from the imports, and not from what its process loaded: a forked job starts with other jobs'
modules, a grader loads its own in a worker, and a job that has not run must be compared too.
"""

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
from pair.core.storage.documents import MANIFEST
from pair.methods.registry import METHODS, method_class
from pair.study.installed import PACKAGE
from pair.study.jobs.job import BEGUN_WITH, Job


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
        self._hashes: dict[str, str] = {}
        self.version = self.digest_of(self.files)

    def digest_of(self, files: Iterable[str]) -> str:
        """A hash of the files' bytes."""
        return digest({name: hashlib.sha256(self.files[name]).hexdigest() for name in files})

    def ast_hash(self, file: str) -> str | None:
        """A hash that comments and docstrings do not change. None if there is no such file."""
        if file not in self._hashes and file in self.files:
            is_python = file.endswith(".py")
            hashed = syntax_digest(self.files[file]) if is_python else self.digest_of([file])
            self._hashes[file] = hashed[:16]
        return self._hashes.get(file)

    def changed(self, hashes: Mapping[str, str | None]) -> list[str]:
        """Those of the files that now mean something else."""
        return [file for file, was in hashes.items() if self.ast_hash(file) != was]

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


# These keep the books and decide no result. The values of settings count apart.
_BOOKKEEPING = (
    *("pair.study.jobs", "pair.study.planning", "pair.study.tracking", "pair.study.input_files"),
    *("pair.core.sections", "pair.core.storage", "pair.core.usercode"),
    *("pair.errors", "pair.methods.registry"),
)
_GRADERS = {
    "chain": "pair.tasks.chains",
    "math": "pair.tasks.maths",
    "code": "pair.tasks.code",
    "gym": "pair.tasks.gym",
}
_CHOOSE_TOOLS = (
    *(f"pair.study.kinds.{name}" for name in ("_sampling", "data", "generate", "probe")),
    "pair.backends.training.actor",
)
_TEMPLATES = "pair/analysis/templates/"


def used_code(job: Job, source: Source) -> dict[str, str | None]:
    """Each file with the hash of its syntax tree."""
    untaken, bases = _untaken_branches(job), {each.__module__ for each in type(job).__mro__}

    def follows(importer: str, imported: str) -> bool:
        if imported.startswith("pair.study.kinds"):
            # A kind imports others to plan its inputs, and their code counts through their results.
            return imported in bases
        if importer in bases and imported == "pair.tasks.loading.locations":
            # Likewise it asks where a set comes from only to plan.
            return False
        if imported.startswith("pair.study.config"):
            return imported == "pair.study.config.schema"
        return imported != "pair" and not imported.startswith(
            (*_BOOKKEEPING, *untaken.get(importer, ()))
        )

    modules = [type(job).__module__]
    if (method := job.stored_settings.get("method")) in METHODS:
        modules.append(method_class(method).__module__)
    for text in job.user_code.values():
        modules += [name for name in imported_names(text) if follows("", name)]
    files = source.reached(modules, follows)
    if "pair/analysis/pages.py" in files:
        files += [file for file in source.files if file.startswith(_TEMPLATES)]
    hashes = {file: source.ast_hash(file) for file in files}
    if (job.folder / BEGUN_WITH).exists():
        earlier = Source(job.folder / BEGUN_WITH / "pair")
        hashes |= {file: earlier.ast_hash(file) for file in earlier.changed(hashes)}
    return hashes


def _untaken_branches(job: Job) -> dict[str, list[str]]:
    """For each module that chooses among others, those that it does not choose for this job."""
    settings = job.stored_settings
    # A data job only checks that the sandbox starts, and that each problem can be graded.
    untaken = {"pair.study.kinds.data": ["pair.tasks.code.sandbox", "pair.tasks.grading"]}
    if "generation" in settings:
        other = "transformers" if settings["generation"]["engine"] == "vllm" else "vllm"
        untaken["pair.backends.engines.factory"] = [f"pair.backends.engines.{other}"]
    if "environment" not in settings:
        tools = ["pair.tasks.tools", "pair.backends.engines.turns"]
        for importer in _CHOOSE_TOOLS:
            untaken[importer] = [*untaken.get(importer, ()), *tools]
    if "grading" in settings:
        from pair.tasks.store import problem_kinds

        sets = [folder for folder in job.inputs.values() if folder.parent.name == "data"]
        kinds = {
            kind
            for folder in sets
            for kind in (problem_kinds(folder) if (folder / MANIFEST).exists() else _GRADERS)
        }
        graders = [package for kind, package in _GRADERS.items() if kind not in kinds]
        grading = settings["grading"]
        own = [] if grading["reward"] or grading["rewards"] else ["pair.tasks.reward"]
        if grading["maths_checker"] != "math-verify":
            graders.append("pair.tasks.maths.math_verify")
        untaken["pair.tasks.grading"] = graders + own
    if "set" in settings:
        files = settings.get("files")
        is_chains = files is None and settings["set"]["source"].startswith("chains/")
        untaken["pair.tasks.sources"] = ["pair.tasks.loading" if is_chains else "pair.tasks.chains"]
        if files is not None or not settings["set"]["source"].startswith("reasoning_gym/"):
            untaken["pair.tasks.sources"].append("pair.tasks.gym")
    return untaken
