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
from transformers import PreTrainedTokenizerFast, Qwen3ForCausalLM

from pair.core.transcripts import as_observed
from pair.tasks.chains.demonstrations import STYLES, demonstrate, demonstrate_in_columns
from pair.tasks.chains.imitation import (
    RAMP_STEPS,
    RATE,
    Transcript,
    build_model,
    build_tokenizer,
    fixed_schedule,
    imitate,
    save,
)
from pair.tasks.chains.problems import TWO_DIGIT, Chain, ChainGrader, warm_start_chains

ALPHABETS = {1: "0123456789abcdefghij+-*=,:[]~?#", 2: "0123456789abcde+-*=,:;>~?#"}
CHECK_EVERY = 100
CHECK_PROBLEMS = 256
TARGET_ACCURACY = 0.3
COOLING_STEPS = 300
MAX_STEPS = 10_000
TWO_DIGIT_STEPS = 2000


def solutions(chains: list[Chain], rng: random.Random) -> list[str]:
    if chains[0].digits == 2:
        return [demonstrate_in_columns(chain, rng) for chain in chains]
    styles = rng.choices(list(STYLES.values()), k=len(chains))
    return [demonstrate(chain, style, rng) for chain, style in zip(chains, styles, strict=True)]


def transcripts(
    tokenizer: PreTrainedTokenizerFast, chains: list[Chain], rng: random.Random
) -> list[Transcript]:
    """One demonstration for each chain, in a random style."""
    return [
        as_observed(tokenizer.encode(chain.prompt)) + tokenizer.encode(text + tokenizer.eos_token)
        for chain, text in zip(chains, solutions(chains, rng), strict=True)
    ]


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


def warm_start(out: Path, seed: int, digits: int = 1) -> None:
    torch.manual_seed(seed)
    rng = random.Random(seed)
    tokenizer = build_tokenizer(ALPHABETS[digits])
    model = build_model(tokenizer)
    chains = warm_start_chains(rng, "" if digits == 1 else TWO_DIGIT)
    checks = list(islice(chains, CHECK_PROBLEMS))
    rates = schedule(model, tokenizer, checks) if digits == 1 else fixed_schedule(TWO_DIGIT_STEPS)
    imitate(model, rates, lambda count: transcripts(tokenizer, list(islice(chains, count)), rng))
    print(f"final accuracy {accuracy(model, tokenizer, checks):.3f}")
    save(model, tokenizer, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild a built-in task's model.")
    parser.add_argument("out", type=Path, help="folder for the model and its tokenizer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--digits", type=int, choices=ALPHABETS, default=1)
    arguments = parser.parse_args()
    warm_start(arguments.out, arguments.seed, arguments.digits)
