"""Builds a small model and trains it to imitate demonstrations, for every built-in task."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from pair.core.storage.models import apply_umask_to_weights

BATCH = 32
SLICE = 8
RATE = 3e-3
RAMP_STEPS = 50

Transcript = list[int]
"""A prompt and its demonstration. A token that is not imitated is stored as `~id`."""


def build_tokenizer(alphabet: str) -> PreTrainedTokenizerFast:
    """One token for each character: byte-pair encoding with no merges."""
    tokens = ["<pad>", "<eos>", "<unk>", *alphabet]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocabulary, merges=[], unk_token="<unk>"))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="<eos>",
        unk_token="<unk>",
        model_max_length=512,
    )


def build_model(tokenizer: PreTrainedTokenizerFast, layers: int = 3) -> Qwen3ForCausalLM:
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=96,
        intermediate_size=256,
        num_hidden_layers=layers,
        num_attention_heads=3,
        num_key_value_heads=3,
        head_dim=32,  # The smallest that vLLM's CPU build loads.
        max_position_embeddings=tokenizer.model_max_length,
        tie_word_embeddings=True,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return Qwen3ForCausalLM(config).to("cuda" if torch.cuda.is_available() else "cpu")


def build_optimizers(model: Qwen3ForCausalLM) -> list[torch.optim.Optimizer]:
    """Muon for the layers' matrices, which find the arithmetic within a few hundred steps."""
    matrices = {weight: None for weight in model.model.layers.parameters() if weight.ndim == 2}
    others = [weight for weight in model.parameters() if weight not in matrices]
    return [
        torch.optim.Muon(list(matrices), weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
    ]


def imitation_loss(model: Qwen3ForCausalLM, transcripts: list[Transcript]) -> torch.Tensor:
    """Mean cross-entropy over the tokens that are imitated."""
    # Slices of like length need little padding.
    rows = [torch.tensor(each, device=model.device) for each in sorted(transcripts, key=len)]
    losses = []
    for start in range(0, len(rows), SLICE):
        signed_RT = pad_sequence(rows[start : start + SLICE], batch_first=True, padding_value=-1)
        logit_RTV = model(signed_RT.maximum(~signed_RT)[:, :-1], use_cache=False).logits
        next_RT = signed_RT[:, 1:]
        taught_RT = next_RT >= 0
        losses.append(cross_entropy(logit_RTV[taught_RT], next_RT[taught_RT], reduction="none"))
    return torch.cat(losses).mean()


def fixed_schedule(steps: int) -> Iterator[float]:
    """The rate falls to zero over the second half, so that each fact's chance is fitted closely."""
    for step in range(1, steps + 1):
        yield RATE * min(1.0, step / RAMP_STEPS, 2 * (steps + 1 - step) / steps)


def imitate(
    model: Qwen3ForCausalLM, rates: Iterable[float], draw: Callable[[int], list[Transcript]]
) -> None:
    """Take a step at each rate, on as many new transcripts as `draw` is asked for."""
    optimizers = build_optimizers(model)
    for rate in rates:
        model.zero_grad()
        imitation_loss(model, draw(BATCH)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()


def save(model: Qwen3ForCausalLM, tokenizer: PreTrainedTokenizerFast, out: Path) -> None:
    model.save_pretrained(out)
    apply_umask_to_weights(out)
    tokenizer.save_pretrained(out)
