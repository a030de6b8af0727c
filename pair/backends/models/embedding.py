"""Sentence embeddings, for methods that compare problems by their text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers
from tqdm import tqdm

from pair.backends.models.fetching import needed_files
from pair.core.problems import Prompt
from pair.core.storage.hub import Repository
from pair.errors import UserError, first_line, require

BATCH = 32
ENCODER_VOCABULARIES = ("*.model", "*.codes")


@torch.inference_mode()
def embed(name: str, texts: Sequence[str]) -> np.ndarray:
    """One unit vector per text: the mean last state of its tokens, as many as the model can read.

    `name` is a model on the hub, or a folder. It runs on the CPU.
    """
    folder = Path(name) if Path(name).is_dir() else _download(name)
    try:
        model = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        ).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"embedder {name!r} could not be loaded: {first_line(error)}") from error
    require(tokenizer.pad_token is not None, f"embedder {name!r} has no padding token")

    vector_PH = np.empty((len(texts), model.config.hidden_size), np.float32)
    # Texts of like length share a batch, so that little is spent on padding.
    order_P = np.argsort([len(text) for text in texts], kind="stable")
    with tqdm(total=len(texts), desc="embed", unit=" problems", delay=2) as bar:
        for start in range(0, len(texts), BATCH):
            places = order_P[start : start + BATCH]
            batch = tokenizer(
                [texts[q] for q in places], padding=True, truncation=True, return_tensors="pt"
            )
            state_PTH = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
            # The sum points the same way as the mean.
            vector_PH[places] = torch.nn.functional.normalize(state_PTH.sum(1), dim=1).numpy()
            bar.update(len(places))
    return vector_PH


def _download(name: str) -> Path:
    repository = Repository("model", name, None, f"embedder {name!r}")
    repository.fetch(needed_files(repository, also=ENCODER_VOCABULARIES))
    return repository.folder


def with_features(prompts: Sequence[Prompt], feature_PF: np.ndarray) -> list[Prompt]:
    return [
        replace(prompt, problem=prompt.problem.replace(features=tuple(row)))
        for prompt, row in zip(prompts, feature_PF.tolist(), strict=True)
    ]
