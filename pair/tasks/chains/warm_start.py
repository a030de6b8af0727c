"""Rebuilds a shipped model: `python -m pair.tasks.chains.warm_start OUT [--digits 2]`.

The one-digit model imitates demonstrations at a constant rate until its measured accuracy nears
theirs. When that happens varies from run to run. The rate then falls to zero. The two-digit model
trains for a fixed number of steps.
"""

import argparse
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models
from torch.nn.functional import cross_entropy
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from pair.core.storage.models import apply_umask_to_weights
from pair.tasks.chains.demonstrations import STYLES, demonstrate, demonstrate_in_columns
from pair.tasks.chains.problems import Chain, ChainGrader, warm_start_chains

ALPHABETS = {1: "0123456789abcdefghij+-*=,:[]~?#", 2: "0123456789abcde+-*=,:;>~?#"}
BATCH = 32
SLICE = 8
RATE = 3e-3
RAMP_STEPS = 50
CHECK_EVERY = 100
CHECK_PROBLEMS = 256
TARGET_ACCURACY = 0.3
COOLING_STEPS = 300
MAX_STEPS = 10_000
TWO_DIGIT_STEPS = 2000


def build_tokenizer(digits: int = 1) -> PreTrainedTokenizerFast:
    """One token for each character: byte-pair encoding with no merges."""
    tokens = ["<pad>", "<eos>", "<unk>", *ALPHABETS[digits]]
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


def build_model(tokenizer: PreTrainedTokenizerFast) -> Qwen3ForCausalLM:
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=96,
        intermediate_size=256,
        num_hidden_layers=3,
        num_attention_heads=3,
        num_key_value_heads=3,
        head_dim=32,  # The smallest that vLLM's CPU build loads.
        max_position_embeddings=tokenizer.model_max_length,
        tie_word_embeddings=True,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return Qwen3ForCausalLM(config)


def build_optimizers(model: Qwen3ForCausalLM) -> list[torch.optim.Optimizer]:
    """Muon for the layers' matrices, which find the arithmetic within a few hundred steps."""
    matrices = {weight: None for weight in model.model.layers.parameters() if weight.ndim == 2}
    others = [weight for weight in model.parameters() if weight not in matrices]
    return [
        torch.optim.Muon(list(matrices), weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
    ]


def solutions(chains: list[Chain], rng: random.Random) -> list[str]:
    if chains[0].digits == 2:
        return [demonstrate_in_columns(chain, rng) for chain in chains]
    styles = rng.choices(list(STYLES.values()), k=len(chains))
    return [demonstrate(chain, style, rng) for chain, style in zip(chains, styles, strict=True)]


def imitation_loss(
    model: Qwen3ForCausalLM,
    tokenizer: PreTrainedTokenizerFast,
    chains: list[Chain],
    rng: random.Random,
) -> torch.Tensor:
    """Mean cross-entropy over one demonstration for each chain, in a random style."""
    texts = [
        chain.prompt + solution + tokenizer.eos_token
        for chain, solution in zip(chains, solutions(chains, rng), strict=True)
    ]
    texts.sort(key=len)  # Slices of like length need little padding.
    losses = []
    for start in range(0, len(texts), SLICE):
        part = texts[start : start + SLICE]
        token_RT = tokenizer(part, padding=True, return_tensors="pt").input_ids.to(model.device)
        logit_RTV = model(token_RT[:, :-1], use_cache=False).logits
        prompt_ended_RT = (token_RT[:, :-1] == tokenizer.convert_tokens_to_ids("?")).cumsum(1) > 0
        taught_RT = prompt_ended_RT & (token_RT[:, 1:] != tokenizer.pad_token_id)
        losses.append(
            cross_entropy(logit_RTV[taught_RT], token_RT[:, 1:][taught_RT], reduction="none")
        )
    return torch.cat(losses).mean()


def accuracy(
    model: Qwen3ForCausalLM, tokenizer: PreTrainedTokenizerFast, chains: list[Chain]
) -> float:
    """The share of chains solved by one sample at temperature 1."""
    problems = [chain.problem(str(index)) for index, chain in enumerate(chains)]
    prompts = [problem.prompt for problem in problems]
    batch = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    cap = 128 * chains[0].digits
    token_RT = model.generate(**batch.to(model.device), do_sample=True, top_k=0, max_new_tokens=cap)
    grades = ChainGrader().grade(problems, tokenizer.batch_decode(token_RT))
    return sum(grade.reward for grade in grades) / len(grades)


def schedule(
    model: Qwen3ForCausalLM, tokenizer: PreTrainedTokenizerFast, checks: list[Chain]
) -> Iterator[float]:
    """Each step's learning rate. It measures the model, which the caller trains meanwhile."""
    for step in range(1, MAX_STEPS + 1):
        yield RATE * min(1.0, step / RAMP_STEPS)
        if step % CHECK_EVERY == 0:
            measured = accuracy(model, tokenizer, checks)
            print(f"step {step}: accuracy {measured:.3f}", flush=True)
            if measured >= TARGET_ACCURACY:
                yield from (RATE * left / COOLING_STEPS for left in range(COOLING_STEPS, 0, -1))
                return
    raise RuntimeError(f"accuracy stayed under {TARGET_ACCURACY} for {MAX_STEPS} steps")


def fixed_schedule(steps: int) -> Iterator[float]:
    """The rate falls to zero over the second half, so that each fact's chance is fitted closely."""
    for step in range(1, steps + 1):
        yield RATE * min(1.0, step / RAMP_STEPS, 2 * (steps + 1 - step) / steps)


def warm_start(out: Path, seed: int, digits: int = 1) -> None:
    torch.manual_seed(seed)
    rng = random.Random(seed)
    tokenizer = build_tokenizer(digits)
    model = build_model(tokenizer).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizers = build_optimizers(model)
    chains = warm_start_chains(rng, digits)
    checks = list(islice(chains, CHECK_PROBLEMS))
    rates = schedule(model, tokenizer, checks) if digits == 1 else fixed_schedule(TWO_DIGIT_STEPS)
    for rate in rates:
        model.zero_grad()
        imitation_loss(model, tokenizer, list(islice(chains, BATCH)), rng).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
    print(f"final accuracy {accuracy(model, tokenizer, checks):.3f}")
    model.save_pretrained(out)
    apply_umask_to_weights(out)
    tokenizer.save_pretrained(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild a built-in task's model.")
    parser.add_argument("out", type=Path, help="folder for the model and its tokenizer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--digits", type=int, choices=ALPHABETS, default=1)
    arguments = parser.parse_args()
    warm_start(arguments.out, arguments.seed, arguments.digits)
