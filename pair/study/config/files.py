"""Reads study files and the words of `--config`, and merges them as Snakemake does."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from pair.errors import UserError, require
from pair.study.config.documents import MAX_CHARACTERS, LineError
from pair.study.config.load import load_study
from pair.study.config.schema import Study
from pair.study.config.values import Values


@dataclass(frozen=True)
class _Settings:
    data: dict[str, Any]
    places: dict[str, str]
    """Where each dotted key was set."""


def read_settings(files: Sequence[Path], overrides: Sequence[str]) -> dict[str, Any]:
    """Later files override earlier ones, and the `key=value` words of `overrides` come last."""
    return _read_all(files, overrides).data


def read_study(files: Sequence[Path], overrides: Sequence[str]) -> Study:
    """The checked study, by default named after its first file.

    An error about a key ends with the file and line that set it.
    """
    settings = _read_all(files, overrides)
    named = {"study": _name_of(files[0])} if files and "study" not in settings.data else {}
    try:
        return replace(load_study(named | settings.data), file_stem=named.get("study"))
    except UserError as error:
        keys = [key for key in settings.places if re.match(rf"{re.escape(key)}[ .:]", str(error))]
        if not keys:
            raise
        raise UserError(f"{error} ({settings.places[max(keys, key=len)]})") from error


def _name_of(file: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", Path(file).stem).strip("_.+-")[:100] or "study"


def _read_all(files: Sequence[Path], overrides: Sequence[str]) -> _Settings:
    return _combine([*map(_read_file, map(Path, files)), _combine(map(_read_override, overrides))])


def _combine(layers: Iterable[_Settings]) -> _Settings:
    return reduce(
        lambda old, new: _Settings(_merge(old.data, new.data), old.places | new.places),
        layers,
        _Settings({}, {}),
    )


def _merge(old: Any, new: Any) -> Any:
    """Mappings merge key by key, so an empty one changes nothing. Any other value replaces."""
    if not isinstance(new, dict):
        return new
    if not new:
        return old
    kept = old if isinstance(old, dict) else {}
    return kept | {key: _merge(kept.get(key, {}), value) for key, value in new.items()}


def _read_file(path: Path) -> _Settings:
    text = _read_text(path)
    try:
        # JSON is YAML too, once no tab stands between its values.
        values = Values(text.replace("\t", " "), "json") if _is_json(text) else Values(text, "yaml")
    except LineError as error:
        raise UserError(f"{path}, line {error.line}: {error}") from None
    data = values.data
    require(isinstance(data, dict), f"{path}, line 1: a study holds keys, such as `arms:`")
    return _Settings(data, {key: f"{path}, line {line}" for key, line in values.lines.items()})


def _read_text(path: Path) -> str:
    require(path.is_file(), f"there is no study file {path}; name one with --configfile")
    require(
        path.stat().st_size <= MAX_CHARACTERS,
        f"{path}: a study file may hold at most {MAX_CHARACTERS:,} bytes",
    )
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _read_override(word: str) -> _Settings:
    key, equals, text = word.partition("=")
    require(bool(key and equals), f"--config: {word!r} is not of the form key=value")
    try:
        values = Values(text.strip("'\""), "override", key)
    except LineError as error:
        raise UserError(f"--config {key}: {error}") from None
    return _Settings({key: values.data}, dict.fromkeys([key, *values.lines], "--config"))
