"""The user's model and problem files on this machine, which a plan identifies by their content."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pair.backends.models.configs import TOKENIZER_FILES, WEIGHT_FILES
from pair.core.digests import file_digest
from pair.core.settings import BUILTIN_MODELS, Model, ProblemSet
from pair.core.storage.documents import read_document, write_document
from pair.errors import DamagedFile, require
from pair.study.installed import PACKAGE
from pair.tasks.loading.locations import local_path

PATTERNS = (*WEIGHT_FILES, *TOKENIZER_FILES)


def local_folder(model: Model) -> Path | None:
    """None for a model on the hub."""
    if model.name in BUILTIN_MODELS:
        return PACKAGE / "tasks" / "chains" / BUILTIN_MODELS[model.name]
    folder = Path(model.name).expanduser()
    return folder if folder.is_dir() else None


def model_files(folder: Path) -> dict[str, Path]:
    paths = {path for pattern in PATTERNS for path in folder.glob(pattern) if path.is_file()}
    return {path.name: path for path in sorted(paths)}


def problem_files(problems: ProblemSet) -> dict[str, Path] | None:
    """By their names within the set. None for a set that is not read from this machine."""
    path = local_path(problems)
    if path is None:
        return None
    if not path.is_dir():
        return {path.name: path} if path.exists() else {}
    inside = (each.relative_to(path) for each in path.rglob("*") if each.is_file())
    visible = (each for each in inside if not any(part[0] == "." for part in each.parts))
    return {str(each): path / each for each in visible}


def require_as_planned(
    planned: Mapping[str, str] | None, files: Mapping[str, Path] | None, origin: str
) -> None:
    """Refuse files that changed after planning, since the result is stored under their old hash."""
    if planned is not None:
        require(
            planned == {name: file_digest(path) for name, path in (files or {}).items()},
            f"{origin} has changed since the study was planned; give the same command again",
        )


LARGE_FILE_BYTES = 2**24


class FileDigests:
    """Hashes files, and remembers the large ones for as long as they are untouched."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._known: dict[str, str] = {}
        # It only saves time, so a missing or damaged store is an empty one.
        with suppress(DamagedFile):
            self._known = read_document(store).get("digests", {})

    def of(self, path: Path) -> str:
        status = path.stat()
        if status.st_size < LARGE_FILE_BYTES:
            return file_digest(path)
        stamp = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if stamp not in self._known:
            self._known[stamp] = file_digest(path)
        return self._known[stamp]

    def of_all(self, files: Mapping[str, Path] | None) -> dict[str, str] | None:
        return None if files is None else {name: self.of(path) for name, path in files.items()}

    def save(self) -> None:
        write_document(self._store, {"digests": self._known})
