"""Reads study files and the words of `--config` into plain data, and remembers each key's line.

YAML alone would drop a repeated key, read the name `2025.10` as a number and `off` as false, and
make a backspace of the `\\b` in "\\boxed". `_Document` reads what the author meant, or refuses.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import yaml
from omegaconf import OmegaConf

from pair.core.sections import without_none
from pair.core.settings import Grading
from pair.errors import UserError, require
from pair.study.config.load import load_study
from pair.study.config.schema import Audit, Evaluation, Study

MAX_DEPTH = 50
MAX_CHARACTERS = 1_000_000

_BACKSLASH_ADVICE = "put the text in single quotes, or double the backslash"
# The first group matches an escape that starts a word, as LaTeX commands do. A deliberate \n is
# often followed by a word, so after \n only known command names match.
_ESCAPE = re.compile(
    r"""\\(?:(
        [abefvLNP_][A-Za-z]+ | [rt][a-z]+
        | n(?:abla|e(?![.)])|eg|eq|ewcommand|ewline|[gl]eq|mid|oindent|onumber|ot|otin|u)(?![a-z])
    )|.)""",
    re.VERBOSE | re.DOTALL,
)
_TAG = "tag:yaml.org,2002:"
_TEXT = {"str", "timestamp", "value", "merge", "python/str"}
_KINDS = {
    yaml.ScalarNode: {"null", "bool", "int", "float", *_TEXT},
    yaml.SequenceNode: {"seq", "python/list", "python/tuple"},
    yaml.MappingNode: {"map"},
}


@dataclass
class _ArmEntry:
    """What every arm may hold. Its other keys belong to its method."""

    method: str
    prompts: int
    group_size: int
    learning_rate_from: str | None


# Where the schema says `Any`, and yet the type is known.
_KNOWN_TYPES: dict[Any, dict[str, Any]] = {
    Study: {"arms": dict[str, _ArmEntry]},
    Audit: {"arms": dict[str, _ArmEntry]},
    Evaluation: {"grading": Grading},
}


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
    layers = [_read_file(Path(file)) for file in files]
    return _combine([*layers, _combine([_read_override(word) for word in overrides])])


def _combine(layers: Sequence[_Settings]) -> _Settings:
    """Mappings merge key by key, so an empty one changes nothing. Any other value replaces.

    OmegaConf would evaluate `${...}`, skip `???` and refuse a null key. So it merges stand-ins:
    each key's `repr`, and each value's position in `values`.
    """
    keys: dict[str, Any] = {}
    values: list[Any] = []

    def stand_in(new: Any, old: Any) -> Any:
        if not isinstance(new, dict):
            values.append(new)
            return len(values) - 1
        keys.update({repr(key): key for key in new})
        old = old if isinstance(old, dict) else {}
        return {
            repr(key): stand_in(each, old.get(repr(key)))
            for key, each in new.items()
            if each != {} or repr(key) not in old
        }

    def restored(tree: Any) -> Any:
        if isinstance(tree, int):
            return values[tree]
        return {keys[key]: restored(each) for key, each in tree.items()}

    merged: Any = {}
    for layer in layers:
        merged = OmegaConf.to_container(OmegaConf.merge(merged, stand_in(layer.data, merged)))
    places = {key: place for layer in layers for key, place in layer.places.items()}
    return _Settings(restored(merged), places)


def _read_file(path: Path) -> _Settings:
    text = _read_text(path)
    # JSON is YAML too, once no tab stands between its values.
    is_json = _is_json(text)
    try:
        document = (
            _Document(text.replace("\t", " "), "json") if is_json else _Document(text, "yaml")
        )
    except _LineError as error:
        raise UserError(f"{path}, line {error.line}: {error}") from None
    data = document.data
    require(isinstance(data, dict), f"{path}, line 1: a study holds keys, such as `arms:`")
    return _Settings(data, {key: f"{path}, line {line}" for key, line in document.lines.items()})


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
        document = _Document(text.strip("'\""), "override", key)
    except _LineError as error:
        raise UserError(f"--config {key}: {error}") from None
    return _Settings({key: document.data}, dict.fromkeys([key, *document.lines], "--config"))


class _LineError(UserError):
    def __init__(self, line_index: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line_index + 1


class _Document(yaml.SafeLoader):
    """A whole study, or the value of one top-level `key`, read by the schema's types."""

    def __init__(
        self, text: str, syntax: Literal["yaml", "json", "override"], key: str = ""
    ) -> None:
        self._source, self._syntax, self._depth = text, syntax, 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        self.lines: dict[str, int] = {}
        try:
            super().__init__(text)
            root, hint = self.get_single_node(), _type_under(Study, key) if key else Study
            self.data: Any = None if root is None else self._read(root, hint, key)
        except yaml.reader.ReaderError as error:
            problem = f"the character U+{error.character:04X} is not allowed; save it as UTF-8"
            raise _LineError(text.count("\n", 0, error.position), problem) from None
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error) from None
        except _LineError:
            raise
        except (ValueError, OverflowError) as error:
            # PyYAML lets these through for an escape beyond the end of Unicode.
            raise _LineError(self.line, str(error)) from None

    def _spelling(self, node: yaml.Node) -> str:
        return self._source[node.start_mark.index : node.end_mark.index]

    def compose_node(self, parent: Any, index: Any) -> Any:
        line, is_alias = self.peek_event().start_mark.line, self.check_event(yaml.AliasEvent)
        too_deep = _LineError(line, f"settings may be nested at most {MAX_DEPTH} levels deep")
        if self._depth >= MAX_DEPTH:
            raise too_deep
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1

        if not is_alias:
            self._check_escapes(node)
            _check_keys(node)
            self._extents[node] = self._extent(node)
        elif node not in self._extents:
            raise _LineError(line, "an alias may not refer to the block that holds it")
        size, depth = self._extents[node]
        if self._depth + depth > MAX_DEPTH:
            raise too_deep
        if size > MAX_CHARACTERS:
            raise _LineError(line, f"its aliases expand to over {MAX_CHARACTERS:,} characters")
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        """The node's size and depth, once its aliases are written out."""
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value), 1
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [each for pair in node.value for each in pair] if is_mapping else node.value
        extents = [self._extents[child] for child in children]
        deepest = max((depth for _, depth in extents), default=0)
        return 1 + sum(size for size, _ in extents), 1 + deepest

    def _check_escapes(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode) and node.style == '"':
            for escape in _ESCAPE.finditer(spelling := self._spelling(node)):
                if word := escape[1]:
                    raise _LineError(
                        node.start_mark.line + spelling.count("\n", 0, escape.start()),
                        f"in double quotes, the \\{word[0]} of \\{word} is an invisible "
                        f"character; {_BACKSLASH_ADVICE}",
                    )

    def _read(self, node: yaml.Node, hint: Any, key: str) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind not in _KINDS[type(node)]:
            tag = node.tag.replace(_TAG, "!!")
            raise _LineError(node.start_mark.line, f"the tag {tag} has no meaning in a study")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, kind, hint)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, without_none(hint), key)
        item = get_args(hint)[0] if get_origin(hint) is list else Any
        return [self._read(child, item, key) for child in node.value]

    def _mapping(self, node: yaml.MappingNode, hint: Any, key: str) -> dict[Any, Any]:
        self.flatten_mapping(node)
        mapping = {}
        for name_node, value in node.value:
            name = self._read(name_node, Any, key) if hint is Any else self._text(name_node)
            inner = f"{key}.{name}" if key else str(name)
            self.lines[inner] = name_node.start_mark.line + 1
            mapping[name] = self._read(value, _type_under(hint, name), inner)
        return mapping

    def _scalar(self, node: yaml.ScalarNode, kind: str, hint: Any) -> Any:
        text, wanted = self._text(node), without_none(hint)
        if kind == "null":
            # For a key that cannot be null, read a word such as `null` as text.
            is_name = hint is str and text.isalpha() and self._syntax != "json"
            return text if is_name else None
        # `only: grpo,pair` stands for a list. Snakemake leaves the values of `--config` as text.
        if wanted in (str, list[str]) or (wanted is Any and self._syntax == "override"):
            return text
        if wanted in (int, float) and kind in ("int", "float"):
            if ":" in text:
                raise _LineError(node.start_mark.line, f"write {text} as one number, with no colon")
            # YAML would read 010 as eight. Only its spelling tells 1.0e+3, which is whole, from
            # 1.000, which may mean a thousand.
            if re.fullmatch(r"[-+]?0[\d_]+|.*\d[eE][-+]\d+", text):
                return text
        if self._syntax == "json" and wanted is not int:
            return json.loads(self._spelling(node))
        if kind in _TEXT:
            return text
        try:
            return self.construct_object(node)
        except (ValueError, LookupError):
            raise _LineError(node.start_mark.line, f"{text[:40]!r} is no valid {kind}") from None

    def _text(self, node: yaml.ScalarNode) -> str:
        is_json_string = self._syntax == "json" and node.style
        return json.loads(self._spelling(node)) if is_json_string else node.value


@cache
def _types_of(section: Any) -> dict[str, Any]:
    return get_type_hints(section) | _KNOWN_TYPES.get(section, {}) if is_dataclass(section) else {}


def _type_under(hint: Any, name: str) -> Any:
    if get_origin(hint) is dict:
        return get_args(hint)[1]
    return _types_of(hint).get(name, Any)


def _syntax_error(error: yaml.MarkedYAMLError) -> _LineError:
    mark, start = error.problem_mark, error.context_mark
    line = mark.line if mark else 0
    problem = str(error.problem)
    if error.context:
        elsewhere = f" on line {start.line + 1}" if start and start.line != line else ""
        problem = f"{error.context}{elsewhere}, {problem}"
    if "escape" in problem:
        problem += f"; {_BACKSLASH_ADVICE}"
    elif "'\\t'" in problem:
        problem += "; use spaces, not tabs"
    elif "mapping values" in problem:
        problem += "; check the indentation, and put text that holds a colon in single quotes"
    return _LineError(line, problem)


def _check_keys(node: yaml.Node) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        line = key.start_mark.line
        if not isinstance(key, yaml.ScalarNode):
            raise _LineError(line, "a key must be a name; put text with brackets in single quotes")
        if key.value in lines and key.value != "<<":
            first = lines[key.value] + 1
            raise _LineError(line, f"{key.value!r} is given twice; the first is on line {first}")
        lines[key.value] = line
