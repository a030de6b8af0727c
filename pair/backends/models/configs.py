"""A model's files, and whether its config.json allows training. Planning uses this: no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pair.core.storage.integrity import read_json
from pair.errors import DamagedFile, UserError, require

# Pickled weights and remote code are never among these.
WEIGHT_FILES = (
    "model*.safetensors",
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
)
TOKENIZER_FILES = (
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "spiece.model",
)


_ORIGINAL_LENGTH = "original_max_position_embeddings"
_OTHER_HEADS = {
    "ForMaskedLM": "an encoder",
    "Classification": "a classifier or reward model",
    "ForQuestionAnswering": "a model that marks spans",
}
# Padding corrupts these models' state, or the state cannot follow rows that finish or pause.
_UNBATCHABLE = frozenset({"minimax", "recurrent_gemma", "rwkv", "xlstm"})


def text_config(config: Mapping[str, Any]) -> Any:
    """A multimodal checkpoint keeps its text model's settings apart."""
    return config.get("text_config") or config


def trainable_config(folder: Path, subject: str) -> dict[str, Any]:
    """The folder's config.json, unless it shows that the model cannot be trained."""
    require(
        (folder / "config.json").is_file(),
        f"{subject} has no config.json; a GGUF file or an adapter alone cannot be trained",
    )
    try:
        config = read_json(folder / "config.json")
    except DamagedFile as error:
        raise UserError(f"{subject} cannot be read: {error}") from error
    require_trainable(config, subject)
    return config


def require_trainable(config: Mapping[str, Any], subject: str) -> None:
    text, model_type = text_config(config), config.get("model_type")
    require(
        isinstance(model_type, str) and isinstance(text, dict),
        f"{subject} has no model_type in its config.json, so it is not in transformers' format",
    )
    require(
        not any(each.get("quantization_config") for each in (config, text)),
        f"{subject} has quantised weights, which cannot be trained; name the unquantised model",
    )
    require(
        model_type not in _UNBATCHABLE,
        f"{subject} cannot be sampled exactly: transformers does not keep the recurrent state of "
        f"{model_type} apart for each sequence of a batch",
    )
    not_causal = f"{subject} is not a causal language model: {model_type} is"
    require(not config.get("is_encoder_decoder"), f"{not_causal} an encoder-decoder")
    for name in map(str, config.get("architectures") or ()):
        for ending, kind in _OTHER_HEADS.items():
            require(not name.endswith(ending), f"{not_causal} saved as {name}, {kind}")


def require_known_type(config: Mapping[str, Any], subject: str) -> None:
    import transformers
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    if (model_type := config["model_type"]) not in CONFIG_MAPPING_NAMES:
        unknown = f"transformers {transformers.__version__} does not know the type {model_type}"
        if "auto_map" in config:
            raise UserError(f"{subject} needs its own remote code, which is never run: {unknown}")
        raise UserError(f"{subject} cannot be loaded: {unknown}")


def _rescaled_rope(config: Mapping[str, Any]) -> tuple[str, int] | None:
    """The kind of RoPE that changes with a sequence's length, and the length where it does."""
    text = text_config(config)
    rope = text.get("rope_scaling") or text.get("rope_parameters") or {}
    by_layer_type = [each for each in rope.values() if isinstance(each, dict)]
    for each in by_layer_type or [rope]:
        longest = text.get("max_position_embeddings", 0)
        original = text.get(_ORIGINAL_LENGTH) or each.get(_ORIGINAL_LENGTH)
        # Older configs have other names for LongRoPE, but all give its factors.
        if "long_factor" in each:
            return "LongRoPE", original or longest
        if each.get("rope_type", each.get("type")) == "dynamic" and longest:
            return "dynamic RoPE", longest
    return None


def require_steady_rope(config: Mapping[str, Any], longest_prompt: int, max_tokens: int) -> None:
    """Refuse lengths at which the model's RoPE rescales its positions.

    The sampler would rescale partway through a response, and the trainer for a whole batch at once,
    so their probabilities would disagree.
    """
    if rescaled := _rescaled_rope(config):
        kind, length = rescaled
        require(
            longest_prompt + max_tokens <= length,
            f"the model's {kind} rescales all positions once a sequence passes {length} tokens, so "
            f"sampler and trainer would disagree; the longest prompt has {longest_prompt} tokens "
            f"and a response up to {max_tokens}: lower generation.max_tokens, "
            "evaluation.max_tokens or data.max_prompt_tokens",
        )
