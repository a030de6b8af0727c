"""The user's model and problem files on this machine, which a plan identifies by their content."""

from collections.abc import Mapping
from pathlib import Path

from pair.backends.models.configs import TOKENIZER_FILES, WEIGHT_FILES
from pair.core.digests import file_digest
from pair.core.settings import BUILTIN_MODELS, Model, ProblemSet
from pair.errors import require
from pair.study.jobs.source import PACKAGE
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
