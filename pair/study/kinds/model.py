"""Copies the starting model into the study, so that later jobs need no network.

Of a multimodal checkpoint it keeps the text model alone, as a plain transformers folder.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pair.backends.models.configs import (
    TOKENIZER_FILES,
    require_known_type,
    require_trainable,
    trainable_config,
)
from pair.backends.models.fetching import needed_files
from pair.core.settings import BUILTIN_MODELS, Model
from pair.core.storage.hub import Repository
from pair.core.storage.integrity import read_json
from pair.core.storage.models import apply_umask_to_weights
from pair.errors import UserError, first_line, require
from pair.study.input_files import local_folder, model_files, require_as_planned
from pair.study.jobs.job import Job
from pair.study.planning.graph import JobGraph, once

# Saving holds one file's tensors in memory.
SHARD_SIZE = "2GB"


@dataclass(frozen=True, kw_only=True)
class ModelJob(Job):
    is_local = prepares = True

    model: Model
    files: dict[str, str] | None = None
    """The digests of a local model's files, which identify it in place of its name."""

    def deciding_settings(self) -> dict[str, Any]:
        return super().deciding_settings() if self.files is None else {"files": self.files}

    def user_facing_key(self, key: str) -> str:
        section, _, name = key.partition(".")
        return f"the file {name}" if section == "files" else key

    def run(self) -> None:
        model = self.model
        subject = f"model.name: {model.name!r}"
        local = local_folder(model)
        origin, files = (local, model_files(local)) if local else _download(model, subject)
        multimodal = model.name not in BUILTIN_MODELS and _check(origin, subject)
        copy = self.folder / "model"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        if multimodal:
            _write_text_model(origin, copy, subject)
        else:
            for name, path in files.items():
                shutil.copyfile(path, copy / name)
        read = model_files(origin if multimodal else copy)
        require_as_planned(self.files, read, model.name)


def plan_model(graph: JobGraph, model: Model) -> Path:
    folder = local_folder(model)
    files = graph.cache.disk.digests.of_all(model_files(folder) if folder else None)
    return graph.add(ModelJob(title=Path(model.name).name or model.name, model=model, files=files))


@once
def starting_model(graph: JobGraph) -> Path:
    return plan_model(graph, graph.study.model)


def _download(model: Model, subject: str) -> tuple[Path, dict[str, Path]]:
    repository = Repository("model", model.name, model.revision, subject)
    # A model that cannot be trained is refused before its weights are fetched.
    repository.fetch(repository.sizes.keys() & {"config.json"})
    require_known_type(trainable_config(repository.folder, subject), subject)
    files = repository.fetch(needed_files(repository))
    return repository.folder, {path.name: path for path in files}


def _check(folder: Path, subject: str) -> bool:
    """Returns whether the checkpoint is multimodal."""
    import transformers
    from safetensors import SafetensorError, safe_open
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    from pair.backends.models.loading import is_multimodal, load_complete

    transformers.logging.disable_progress_bar()
    require_known_type(trainable_config(folder, subject), subject)
    weights = list(folder.glob("model*.safetensors"))
    try:
        for path in weights:
            with safe_open(path, framework="numpy"):
                pass
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"{subject} cannot be read: {first_line(error)}") from error
    # Again, now that transformers has filled in what the file leaves out.
    require_trainable(config.to_dict(), subject)
    require(bool(weights), f"{subject} has no safetensors weights, and pickled ones are never read")

    if not is_multimodal(config):
        # Encoders such as BERT have a causal class too, so the saved class must be that one.
        causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
        saved = config.architectures or [causal]
        require(
            causal is not None and causal in saved,
            f"{subject} is not a causal language model: {saved[0] or config.model_type} "
            "has no head that predicts the next token",
        )
        with _loading(subject):
            # On this device no weight takes memory.
            load_complete(
                transformers.AutoModelForCausalLM, folder, device_map="meta", use_kernels=False
            )

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{subject} has no usable tokenizer: {first_line(error)}") from error
    # Without its files, transformers builds a tokenizer of special tokens alone.
    require(len(tokenizer) > len(tokenizer.all_special_ids), f"{subject} has no tokenizer files")
    return is_multimodal(config)


def _write_text_model(origin: Path, copy: Path, subject: str) -> None:
    from pair.backends.models.loading import load_text_model

    with _loading(subject):
        model = load_text_model(origin, "auto")
    model.save_pretrained(copy, max_shard_size=SHARD_SIZE)
    apply_umask_to_weights(copy)
    for pattern in TOKENIZER_FILES:
        for file in origin.glob(pattern):
            shutil.copyfile(file, copy / file.name)
    # Some keep their template only in the processor's file, which no tokenizer reads.
    processors, own = copy / "chat_template.json", copy / "chat_template.jinja"
    if processors.exists() and not own.exists():
        own.write_text(read_json(processors)["chat_template"], encoding="utf-8")


@contextmanager
def _loading(subject: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise UserError(f"{subject} cannot be loaded: {first_line(error)}") from error
