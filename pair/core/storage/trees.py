"""Nested dicts and lists of numbers, text and arrays, in one safetensors file. Nothing is pickled.

Arrays come back as NumPy arrays, and tuples as lists.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from pair.core.storage.documents import FORMAT_VERSION, in_present_format, replacing
from pair.core.storage.integrity import reading

ARRAY = "__array__"


def write_tree(path: Path, tree: Any) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"cannot store a {type(value).__name__}")
        name = str(len(arrays))
        arrays[name] = np.array(value, order="C")
        return {ARRAY: name}

    metadata = {"format_version": str(FORMAT_VERSION), "tree": json.dumps(tree, default=set_aside)}
    with replacing(path) as scratch:
        save_file(arrays, scratch, metadata=metadata)


def read_tree(path: Path) -> Any:
    with reading(path), safe_open(path, framework="numpy") as stored:
        metadata = stored.metadata() or {}
        version = int(metadata["format_version"])
        tree = json.loads(
            metadata["tree"],
            object_hook=lambda node: stored.get_tensor(node[ARRAY]) if ARRAY in node else node,
        )
        return in_present_format(tree, version, path)
