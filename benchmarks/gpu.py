"""Checks a GPU with no download: `python benchmarks/gpu.py`.

Runs the GPU tests. Then, on a random Qwen3, it times steps on short and on long responses, an
update on responses of full length, and an audit shard, and gives the peak memory of each. Qwen3-4B
needs several cards: `torchrun --standalone --nproc-per-node 4 benchmarks/gpu.py --size 4b`.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from random_qwen3 import SHAPES, VOCABULARY, save_random_qwen3
from workloads import CoinGrader

from pair.analysis.audit.selection import predict_and_finish
from pair.backends.parallel.processes import leave
from pair.backends.training.actor import Actor
from pair.backends.training.loop import train
from pair.core.engine import TokenSequence
from pair.core.metered import MeteredSampler
from pair.core.problems import Problem, Prompt
from pair.core.settings import Compute, Generation, Training
from pair.methods import Context, Minibatch, Sample
from pair.methods.registry import method_class

PROMPT_TOKENS, GROUP_SIZE = 128, 16


@contextmanager
def measured(name: str) -> Iterator[None]:
    torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    yield
    torch.cuda.synchronize()
    seconds, peak = time.perf_counter() - began, torch.cuda.max_memory_allocated() / 2**30
    print(f"{name}: {seconds:.1f} s, peak {peak:.1f} GiB", flush=True)


def benchmark(folder: Path, options: argparse.Namespace, device: str = "cuda") -> None:
    draws = np.random.default_rng(0)

    def tokens(count: int) -> tuple[int, ...]:
        return tuple(draws.integers(3, VOCABULARY, count).tolist())

    actor = Actor(
        folder,
        Generation(max_tokens=max(options.tokens, options.long_tokens), engine=options.engine),
        Compute(
            device, micro_batch_tokens=16_384, activation_checkpointing=True, engine_memory=0.4
        ),
        Training(learning_rate=1e-6),
    )
    pool = range(4 * options.prompts * GROUP_SIZE)
    prompts = [Prompt(Problem(str(index), "", ""), tokens(PROMPT_TOKENS)) for index in pool]
    learner = actor.learner()

    def two_steps(name: str, length: int) -> tuple[MeteredSampler, Any]:
        actor.generation = replace(actor.generation, max_tokens=length)
        sampler, kind = actor.sampler(prompts, CoinGrader(), 10**9, seed=0), method_class(name)
        method = kind(kind.Settings(options.prompts, GROUP_SIZE), Context(0, length, prompts))
        steps = train(method, sampler, actor.engine, learner)
        for label in ("first", "second"):
            spent = sampler.ledger.generated_tokens
            with measured(f"{label} {name} step, {options.prompts} × {GROUP_SIZE} × {length}"):
                row = next(steps)
            print(f"  {row['generated_tokens'] - spent} tokens, gap {row['logprob_gap']:.4f}")
        return sampler, method

    # Work that grows with a step's tokens and leaves the card idle shows only on long responses.
    for name in ("grpo", "pair", "pair_plus") if options.long_tokens else ():
        two_steps(name, options.long_tokens)
    sampler, method = two_steps("pair", options.tokens)

    prompt, zero_T = tokens(PROMPT_TOKENS), np.zeros(options.long)
    samples = [
        Sample(TokenSequence(prompt, tokens(options.long)), zero_T + 1, zero_T) for _ in range(4)
    ]
    # These tokens were not sampled, so they have no log-probabilities to compare.
    learner.max_logprob_gap = np.inf
    with measured(f"update on 4 × {options.long} tokens"):
        learner.update(Minibatch(samples, 4 * options.long))
    with measured(f"sketch of one score of {options.long} tokens"):
        sampler.sketch([samples[0].exchange])
    with measured(f"audit shard, 2 × {GROUP_SIZE} × {options.tokens}"):
        predict_and_finish(sampler, method.heads, 2, GROUP_SIZE, options.tokens // 16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SHAPES, default="1.7b")
    parser.add_argument("--engine", choices=["transformers", "vllm"], default="transformers")
    parser.add_argument("--prompts", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=256, help="length of sampled responses")
    parser.add_argument("--long-tokens", type=int, default=2048, help="of long ones; 0 for none")
    parser.add_argument("--long", type=int, default=8192, help="length for the memory check")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("Error: no GPU is visible")
    sharded = "LOCAL_RANK" in os.environ
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    print(torch.cuda.get_device_name(), flush=True)
    folder_of_tests = Path(__file__).parents[1] / "tests/integration"
    tests = [sys.executable, "-m", "pytest", "-q", *sorted(folder_of_tests.rglob("test*_gpu.py"))]
    failed = not sharded and subprocess.run(tests).returncode
    with TemporaryDirectory() as folder:
        save_random_qwen3(options.size, Path(folder))
        benchmark(Path(folder), options)
    leave(failed)


if __name__ == "__main__":
    main()
