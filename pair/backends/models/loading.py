"""Models and tokenizers from a folder, on the device and at the precision that a study asks for.

A multimodal checkpoint gives its text model, as a plain causal model.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from pair.backends.models.lm_head import backbone
from pair.core.settings import Compute, Generation
from pair.core.storage.models import reading_model
from pair.errors import require
from pair.tasks.templates import end_of_turn

# These have no causal LM class. Their RoPE uses time, height and width, which are all equal for
# text.
PLAIN_TYPES = {
    "qwen2_vl_text": "qwen2",
    "qwen2_5_vl_text": "qwen2",
    "qwen3_vl_text": "qwen3",
    "qwen3_vl_moe_text": "qwen3_moe",
}
PROBE_TOKENS = 8
# A difference in log-probability, well above bfloat16's rounding error.
PROBE_TOLERANCE = 0.05


def pick_device(compute: Compute) -> torch.device:
    available = torch.cuda.is_available()
    require(available or compute.device != "cuda", "compute.device is cuda, but no GPU is visible")
    if available and compute.device != "cpu":
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def pick_dtype(generation: Generation, device: torch.device) -> torch.dtype:
    if generation.precision != "auto":
        return getattr(torch, generation.precision)
    # Older cards, such as the T4 and the V100, only emulate bfloat16, and vLLM refuses it there.
    is_native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if is_native else torch.float32


def load_model(
    folder: Path, generation: Generation, compute: Compute, training: bool = False
) -> Any:
    """Training keeps float32 weights, since bfloat16 rounds most small updates away."""
    transformers.logging.disable_progress_bar()
    # cuDNN plans anew for each shape, and ours change with every call.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = pick_device(compute)
    dtype = torch.float32 if training else pick_dtype(generation, device)
    with reading_model(folder):
        if _loads_as_it_is(transformers.AutoConfig.from_pretrained(folder)):
            model = load_complete(transformers.AutoModelForCausalLM, folder, dtype=dtype)
        else:
            model = load_text_model(folder, dtype)
    # Dropout would make the trainer's policy differ from the sampler's.
    return model.to(device).eval()


def is_multimodal(config: Any) -> bool:
    return getattr(config, "text_config", None) is not None


def load_text_model(folder: Path, dtype: torch.dtype | str) -> Any:
    """Build the text model on the checkpoint's own tensors, and check that the two models agree."""
    config = transformers.AutoConfig.from_pretrained(folder)
    text_config = _plain_config(config)
    whole = load_complete(transformers.AutoModelForMultimodalLM, folder, dtype=dtype)
    body, head = backbone(whole), whole.get_output_embeddings()
    text_config.tie_word_embeddings = head.weight is body.get_input_embeddings().weight
    weights = body.state_dict(prefix="model.") | head.state_dict(prefix="lm_head.")
    text_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(text_config)]
    model = load_complete(
        text_class, None, config=text_config, state_dict=weights, dtype=head.weight.dtype
    )
    model.generation_config = whole.generation_config

    token_1T = torch.arange(1, 1 + PROBE_TOKENS)[None]
    with torch.no_grad():
        expected, found = (
            each(input_ids=token_1T, use_cache=False).logits.float().log_softmax(-1)
            for each in (whole, model)
        )
    require(
        bool((expected - found).abs().mean() < PROBE_TOLERANCE),
        f"the text model of {config.model_type} predicts other tokens when it runs alone",
    )
    return model


def load_complete(model_class: Any, folder: Path | None, **options: Any) -> Any:
    """Refuses a checkpoint that lacks a weight, which transformers would draw at random."""
    model, report = model_class.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **options
    )
    missing = sorted(report["missing_keys"])
    require(
        not missing,
        f"{folder or 'the checkpoint'} lacks {len(missing)} of the weights of "
        f"{type(model).__name__}, such as {''.join(missing[:1])}",
    )
    return model


def load_tokenizer(folder: Path) -> Any:
    with reading_model(folder):
        return transformers.AutoTokenizer.from_pretrained(folder)


def end_tokens(folder: Path) -> frozenset[int]:
    with reading_model(folder):
        sources = [
            load_tokenizer(folder),
            transformers.AutoConfig.from_pretrained(folder).get_text_config(),
        ]
        if (folder / "generation_config.json").exists():
            sources.append(transformers.GenerationConfig.from_pretrained(folder))
    return named_ends(*sources)


def named_ends(tokenizer: Any, *configs: Any) -> frozenset[int]:
    """Every id that ends a response: each declared EOS, and the chat template's end of turn."""
    named = [getattr(source, "eos_token_id", None) for source in (tokenizer, *configs)]
    named.append(end_of_turn(tokenizer))
    lists = [ids if isinstance(ids, list) else [ids] for ids in named if ids is not None]
    return frozenset(token for ids in lists for token in ids)


def decode(
    tokenizer: Any, responses: Sequence[Sequence[int]], skip_special_tokens: bool = True
) -> list[str]:
    # Some models have more logits than tokens, and can sample a spare id.
    size = len(tokenizer)
    known = [[token for token in response if token < size] for response in responses]
    return tokenizer.batch_decode(known, skip_special_tokens=skip_special_tokens) if known else []


def _loads_as_it_is(config: Any) -> bool:
    """Whether the checkpoint loads directly as a causal model, with no text model to extract.

    Gemma 3 does so with its vision tower included, and stored runs hold it that way.
    """
    if not is_multimodal(config):
        return True
    causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    return causal is not None and causal.config_class is type(config)


def _plain_config(config: Any) -> Any:
    text = config.text_config
    model_type = PLAIN_TYPES.get(text.model_type, text.model_type)
    require(
        model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and type(config) in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING,
        f"transformers cannot run the text model of {config.model_type} as a causal language model",
    )
    settings = text.to_dict()
    del settings["model_type"]
    if text.model_type in PLAIN_TYPES:
        rope = settings["rope_parameters"].items()
        settings["rope_parameters"] = {key: value for key, value in rope if "mrope" not in key}
        settings["rope_parameters"].pop("type", None)
    if text.model_type == "qwen3_vl_moe_text":
        # Its router always normalises the top-k probabilities, so its config omits the key.
        settings["norm_topk_prob"] = True
    return transformers.AutoConfig.for_model(model_type, **settings)
