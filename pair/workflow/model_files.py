"""Which files make up a model. Pickled weights and remote code are never among them."""

from pathlib import Path

from pair.config.schema import BUILTIN_MODEL, Model
from pair.workflow.source import PACKAGE

PATTERNS = (
    "model*.safetensors",
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "spiece.model",
)


def local_folder(model: Model) -> Path | None:
    """None for a model on the hub."""
    if model.name == BUILTIN_MODEL:
        return PACKAGE / "tasks" / "chains" / "model"
    folder = Path(model.name).expanduser()
    return folder if folder.is_dir() else None


def model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in PATTERNS for path in folder.glob(pattern) if path.is_file()})
