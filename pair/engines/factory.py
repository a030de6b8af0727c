"""The engine that a study asks for."""

from pathlib import Path
from typing import Any

from pair.config.schema import Compute, Generation
from pair.engines.contract import Engine
from pair.engines.transformers.engine import TransformersEngine
from pair.models.loading import end_tokens, load_model, pick_dtype


def make_engine(
    folder: Path, generation: Generation, compute: Compute, trained: Any | None = None
) -> Engine:
    """`trained` is the trainer's model, which saves a second copy when the precisions agree."""
    shares = trained is not None and trained.dtype == pick_dtype(generation, trained.device)
    model = trained if shares else load_model(folder, generation, compute)
    return TransformersEngine(
        model, end_tokens(folder), generation.temperature, cache_tokens=compute.cache_tokens
    )
