"""Turns a document's nodes into plain data, by the type that the schema gives each key.

YAML alone would read the name `2025.10` as a number, and the name `off` as false.
"""

import json
import re
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

import yaml

from pair.core.sections import without_none
from pair.core.settings import Grading
from pair.study.config.documents import Document, LineError, syntax_error
from pair.study.config.schema import Audit, Evaluation, Study

Syntax = Literal["yaml", "json", "override"]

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


class Values:
    def __init__(self, text: str, syntax: Syntax, key: str = "") -> None:
        """The text is a whole study, or the value of one top-level `key`."""
        self._document, self._syntax = Document(text), syntax
        self.lines: dict[str, int] = {}
        root, hint = self._document.root, _type_under(Study, key) if key else Study
        try:
            self.data: Any = None if root is None else self._read(root, hint, key)
        except yaml.MarkedYAMLError as error:
            raise syntax_error(error) from None

    def _read(self, node: yaml.Node, hint: Any, key: str) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind not in _KINDS[type(node)]:
            tag = node.tag.replace(_TAG, "!!")
            raise LineError(node.start_mark.line, f"the tag {tag} has no meaning in a study")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, kind, hint)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, without_none(hint), key)
        item = get_args(hint)[0] if get_origin(hint) is list else Any
        return [self._read(child, item, key) for child in node.value]

    def _mapping(self, node: yaml.MappingNode, hint: Any, key: str) -> dict[Any, Any]:
        self._document.flatten_mapping(node)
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
                raise LineError(node.start_mark.line, f"write {text} as one number, with no colon")
            # YAML would read 010 as eight. Only its spelling tells 1.0e+3, which is whole, from
            # 1.000, which may mean a thousand.
            if re.fullmatch(r"[-+]?0[\d_]+|.*\d[eE][-+]\d+", text):
                return text
        if self._syntax == "json" and wanted is not int:
            return json.loads(self._document.spelling(node))
        if kind in _TEXT:
            return text
        try:
            return self._document.construct_object(node)
        except (ValueError, LookupError):
            raise LineError(node.start_mark.line, f"{text[:40]!r} is no valid {kind}") from None

    def _text(self, node: yaml.ScalarNode) -> str:
        is_json_string = self._syntax == "json" and node.style
        return json.loads(self._document.spelling(node)) if is_json_string else node.value


def _type_under(hint: Any, name: str) -> Any:
    if is_dataclass(hint):
        return (get_type_hints(hint) | _KNOWN_TYPES.get(hint, {})).get(name, Any)
    return get_args(hint)[1] if get_origin(hint) is dict else Any
