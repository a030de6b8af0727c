"""Tiny random checkpoints of today's model families, with a tokenizer of one letter a token."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from support.jobs import job_of
from support.models import ATTENTION, END, SHAPE, VOCABULARY

DENSE = SHAPE | ATTENTION | {"head_dim": 8}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 5}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8}
LONG_ROPE = {
    "max_position_embeddings": 128,
    "original_max_position_embeddings": 32,
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
    },
}
PLAIN = {
    "llama": DENSE,
    "gemma2": DENSE | SLIDING | {"final_logit_softcapping": 2.0},
    "granite": DENSE | {"logits_scaling": 3.0},
    "phi": SHAPE | ATTENTION,
    "phi3": DENSE | LONG_ROPE,
    "mixtral": DENSE | {"num_local_experts": 4},
    "qwen3_moe": DENSE | EXPERTS | {"num_experts": 4},
    "gpt_oss": DENSE | SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "falcon_h1": DENSE | MAMBA | {"mamba_d_ssm": 64, "lm_head_multiplier": 0.5},
    "nemotron_h": {key: value for key, value in DENSE.items() if key != "num_hidden_layers"}
    | EXPERTS
    | {"layers_block_type": ["mamba", "attention", "moe"], "n_routed_experts": 4}
    | {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 4, "n_groups": 1}
    | {"chunk_size": 8, "moe_shared_expert_intermediate_size": 16},
    "qwen3_next": DENSE
    | LINEAR
    | EXPERTS
    | {"num_experts": 4, "shared_expert_intermediate_size": 16},
}

MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 32, "patch_size": 2, "num_position_embeddings": 4}
VISION = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 2}
WRAPPED = {
    "qwen3_5": {"text_config": DENSE | LINEAR, "vision_config": QWEN_VISION},
    "qwen3_vl": {
        "text_config": DENSE | {"rope_parameters": MROPE},
        "vision_config": QWEN_VISION | {"deepstack_visual_indexes": [0]},
        "tie_word_embeddings": True,
    },
    "mistral3": {
        "text_config": DENSE | {"model_type": "mistral"},
        "vision_config": VISION | {"model_type": "pixtral", "head_dim": 8},
        "tie_word_embeddings": False,
    },
    "gemma3": {"text_config": DENSE | SLIDING, "vision_config": VISION, "mm_tokens_per_image": 4},
}


def letter_tokenizer():
    vocabulary = {"<end>": END} | {chr(ord("a") + token): token for token in range(1, VOCABULARY)}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")


def save_checkpoint(family, folder, **changes):
    """Returns the model as its makers ship it, with the vision tower if it has one."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **(PLAIN | WRAPPED)[family] | changes)
    auto = "AutoModelForImageTextToText" if family in WRAPPED else "AutoModelForCausalLM"
    model = getattr(transformers, auto).from_config(config).eval()
    with torch.no_grad():
        # Norms and biases start at one or zero, where losing them would not show.
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    letter_tokenizer().save_pretrained(folder)
    return model


def prepared(origin, folder):
    folder.mkdir()
    job_of("model", folder, {"model": {"name": str(origin)}}, {}).run()
    return folder / "model"
