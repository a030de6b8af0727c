"""Models of Qwen3's published shapes with random weights, so that a benchmark downloads nothing."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

VOCABULARY = 151_936
SHAPES = {
    "tiny": (64, 128, 2, 8),
    "1.7b": (2048, 6144, 28, 16),
    "4b": (2560, 9728, 36, 32),
}


def save_random_qwen3(size: str, folder: Path) -> None:
    """Its tokens are the words `t0`, `t1`, … It almost never ends a response by itself."""
    width, inner, layers, heads = SHAPES[size]
    config = Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=8,
        head_dim=128,
        max_position_embeddings=40_960,
        tie_word_embeddings=True,
        pad_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        Qwen3ForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"t{index}": index for index in range(VOCABULARY)}, "t2"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="t0", eos_token="t1")
    tokenizer.save_pretrained(folder)
