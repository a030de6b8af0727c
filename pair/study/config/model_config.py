"""A model's config.json, for the defaults and forecasts that come before the model is fetched."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pair.backends.models.configs import text_config
from pair.core.settings import Model
from pair.core.storage.documents import MANIFEST, read_document
from pair.core.storage.integrity import read_json
from pair.errors import UserError
from pair.study.input_files import local_folder

HUB_SECONDS = 10


def model_config(model: Model, root: Path) -> dict[str, Any] | None:
    """Of its text model. None for a hub model that neither the study nor the hub supplies."""
    folder = local_folder(model) or _stored_copy(model, root)
    config = read_json(folder / "config.json") if folder else _from_hub(model.name, model.revision)
    return config and text_config(config)


def context_length(config: dict[str, Any]) -> int | None:
    return config.get("max_position_embeddings") or config.get("n_positions")


def _stored_copy(model: Model, root: Path) -> Path | None:
    for path in sorted(root.glob(f"versions/model/*/{MANIFEST}")):
        with suppress(UserError):
            copy = path.parent / "model"
            if read_document(path)["settings"]["model"] == vars(model) and read_json(
                copy / "config.json"
            ):
                return copy
    return None


@cache
def _from_hub(name: str, revision: str | None) -> dict[str, Any] | None:
    """One request, with no retries and nothing written. The `model` job explains any failure."""
    from huggingface_hub import get_session, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import build_hf_headers

    with suppress(Exception):
        if isinstance(
            cached := try_to_load_from_cache(name, "config.json", revision=revision), str
        ):
            return json.loads(Path(cached).read_bytes())
        url = hf_hub_url(name, "config.json", revision=revision)
        reply = get_session().get(url, headers=build_hf_headers(), timeout=HUB_SECONDS)
        return reply.raise_for_status().json()
    return None
