"""Which files of a model on the hub are needed. Planning uses this: no torch."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from pair.backends.models.configs import TOKENIZER_FILES, WEIGHT_FILES
from pair.core.storage.hub import Repository
from pair.core.storage.integrity import read_json, reading

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def is_model_file(name: str, also: Collection[str] = ()) -> bool:
    patterns = (*WEIGHT_FILES, *TOKENIZER_FILES, *also)
    return "/" not in name and any(fnmatchcase(name, pattern) for pattern in patterns)


def needed_files(repository: Repository, also: Collection[str] = ()) -> list[str]:
    """With one copy of the weights: the one that transformers would load."""
    names = {name for name in repository.sizes if is_model_file(name, also)}
    weights = set()
    if INDEX in names:
        (index,) = repository.fetch([INDEX])
        with reading(index):
            weights = set(read_json(index)["weight_map"].values())
    if WHOLE in names and weights != {WHOLE}:
        names, weights = names - {INDEX}, {WHOLE}
    return sorted(name for name in names if name in weights or not name.endswith(".safetensors"))
