"""Finds the files of a split: in a `datasets` folder, or in a repository on the hub."""

import json
from fnmatch import fnmatch
from pathlib import Path

from pair.errors import UserError, first_line, require
from pair.tasks.loading.files import SUFFIXES
from pair.tasks.loading.named import HubSet


def is_saved(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def splits_of(folder: Path, subset: str | None = None) -> dict[str, list[Path]]:
    """The folder is one that `save_to_disk` wrote, or is laid out as on the hub."""
    saved = is_saved(folder)
    require(not (saved and subset), f"{folder} has no subsets")
    try:
        if (folder / "dataset_dict.json").is_file():
            names = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
            return {name: _saved_files(folder / name) for name in names}
        if saved:
            return {folder.name: _saved_files(folder)}
        from datasets import load_dataset_builder

        files = load_dataset_builder(str(folder.absolute()), subset).config.data_files
        return {str(name): [Path(path) for path in paths] for name, paths in files.items()}
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{folder} cannot be read as a data set: {cause}") from error


def split_files(folder: Path, wanted: HubSet, name: str) -> list[Path]:
    if wanted.files:
        present = sorted(path for path in folder.rglob("*") if path.is_file())
        files = []
        for pattern in wanted.files:
            found = [path for path in present if fnmatch(str(path.relative_to(folder)), pattern)]
            require(bool(found), f"{name} has no file {pattern}")
            files += found
        return files
    splits = splits_of(folder, wanted.subset)
    if wanted.split is None and len(splits) == 1:
        return next(iter(splits.values()))
    require(wanted.split in splits, f"{name}: set split to one of {', '.join(splits)}")
    return splits[str(wanted.split)]


def download(wanted: HubSet) -> Path:
    """The folder is named by its commit. Only data and the card are fetched, never a script."""
    from huggingface_hub import snapshot_download

    data = [f"*{suffix}{packed}" for suffix in SUFFIXES for packed in ("", ".gz")]
    try:
        folder = snapshot_download(
            wanted.repository,
            repo_type="dataset",
            revision=wanted.revision,
            allow_patterns=list(wanted.files) or ["README.md", *data],
        )
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise UserError(
            f"{wanted.repository} is no file or folder, and the hub did not supply it: {cause}"
        ) from error
    return Path(folder)


def _saved_files(folder: Path) -> list[Path]:
    state = json.loads((folder / "state.json").read_bytes())
    return [folder / each["filename"] for each in state["_data_files"]]
