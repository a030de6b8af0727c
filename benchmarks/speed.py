"""Whole GRPO steps against TRL's GRPOTrainer: `python benchmarks/speed.py [--json]`.

Each trainer has a process of its own, and they take steps in turn, so that they meet the same
machine. TRL runs at several settings, and its fastest is the one compared. In the cases named
`drop_in`, our side is `PairTrainer(method="grpo")`, and otherwise a study's own loop.
"""

import argparse
import json
import os
import resource
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import workloads
from contenders import now, train_ours, train_trl
from random_qwen3 import save_random_qwen3

STATIC = {"cache_implementation": "static"}
CONTINUOUS = {
    "use_transformers_continuous_batching": True,
    "transformers_continuous_batching_config": {"max_batch_tokens": 512, "num_blocks": 160},
}
VLLM = {"use_vllm": True, "vllm_mode": "colocate", "vllm_importance_sampling_correction": False}
SAMPLERS = {"generate": {}, "static": STATIC, "continuous": CONTINUOUS, "vllm": VLLM}

# By workload: measured steps, and TRL's samplers, each with its rows in a backward pass.
PLANS = {
    "builtin": (12, [("generate", 16), ("static", 16), ("static", 32)]),
    "smollm2": (6, [("static", 4), ("generate", 8)]),
    "smollm2-long": (6, [("static", 1), ("generate", 2)]),
    "drop_in": (12, [("generate", 16), ("static", 16), ("static", 32)]),
    "drop_in_lora": (12, [("generate", 16), ("static", 16), ("static", 32)]),
    "drop_in_long": (2, [("static", 1), ("generate", 2)]),
    "drop_in_vllm": (12, [("vllm", 16)]),
    # One card holds no more than two trainers of this size.
    "qwen3": (3, [("generate", 16)]),
}


def peak_gib() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 2**30
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30
    # On Linux, a new process's ru_maxrss starts at its parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20


def serve(train: Callable[..., None], work: workloads.Workload, parent: Connection) -> None:
    sys.stdout, began = sys.stderr, 0.0

    def report(**figures: float) -> bool:
        nonlocal began
        seconds = now() - began
        # The other trainer needs the card now.
        torch.cuda.empty_cache()
        parent.send(figures | {"seconds": seconds, "peak": peak_gib()})
        more = parent.recv()
        began = now()
        return more

    parent.recv()
    train(work, report)


def race(
    work: workloads.Workload, steps: int, peers: list[tuple[str, int]], drop_in: bool
) -> dict[str, Any]:
    ours: Callable[..., None] = train_ours
    if drop_in:
        # The first peer's script, with one line changed.
        sampler, rows = peers[0]
        engine = VLLM if sampler == "vllm" else {}
        ours = partial(train_trl, drop_in=True, per_device_train_batch_size=rows, **engine)
    trainers = {"pair": ours} | {
        f"trl, {sampler}, {rows} rows": partial(
            train_trl, per_device_train_batch_size=rows, **SAMPLERS[sampler]
        )
        for sampler, rows in peers
    }
    spawn, pipes, results = get_context("spawn"), {}, {name: [] for name in trainers}
    for name, train in trainers.items():
        pipes[name], theirs = spawn.Pipe()
        spawn.Process(target=serve, args=(train, work, theirs), daemon=True).start()
        theirs.close()
    for _ in range(1 + steps):
        for name, pipe in pipes.items():
            pipe.send(True)
            results[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    # The first report holds the start-up.
    return {name: summarise(rows[1:]) for name, rows in results.items()}


def summarise(steps: list[dict[str, float]]) -> dict[str, float]:
    rates = [step["tokens"] / step["seconds"] for step in steps]

    def total(column: str) -> float:
        return sum(step.get(column, 0) for step in steps)

    return {
        # Over all the steps, since one whose groups all agree has no backward pass.
        "tokens_per_second": total("tokens") / total("seconds"),
        "median": median(rates),
        "backward_share": total("trained") / total("tokens"),
        "tflops": total("flops") / total("seconds") / 1e12,
        "slowest": min(rates),
        "fastest": max(rates),
        "tokens": median(step["tokens"] for step in steps),
        "sampling_seconds": median(step["sampling"] for step in steps),
        "update_seconds": median(step["seconds"] - step["sampling"] for step in steps),
        "peak_gib": steps[-1]["peak"],
    }


def show(title: str, results: dict[str, Any], speedup: float) -> None:
    print(f"{title}: {speedup:.2f} times TRL's best")
    for name, each in results.items():
        print(
            f"  {name:<32}{each['tokens_per_second']:>8.1f} tokens/s "
            f"(median {each['median']:.1f}, {each['slowest']:.1f} to {each['fastest']:.1f}), "
            f"{each['backward_share']:.0%} of them differentiated\n{'':<34}a step has "
            f"{each['tokens']:.0f} tokens, {each['sampling_seconds']:.2f} s of sampling and "
            f"{each['update_seconds']:.2f} s of update; peak {each['peak_gib']:.2f} GiB",
            flush=True,
        )
    if tflops := results["pair"]["tflops"]:
        print(f"  our ledger's estimate is {tflops:.3g} TFLOP/s")


def main() -> None:
    default = [name for name in PLANS if name not in ("drop_in_vllm", "qwen3")]
    default += ["qwen3"] * torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PLANS, default=default)
    parser.add_argument("--model", help="another hub model in place of SmolLM2")
    parser.add_argument(
        "--samplers", nargs="+", choices=SAMPLERS, help="TRL's, in place of the usual"
    )
    parser.add_argument("--steps", type=int, help="in place of each workload's own number")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    os.environ.update(
        OMP_NUM_THREADS=str(options.threads),
        TOKENIZERS_PARALLELISM="false",
        HF_HUB_DISABLE_TELEMETRY="1",
        VLLM_NO_USAGE_STATS="1",
        VLLM_CPU_KVCACHE_SPACE="1",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
    )
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    summary: dict[str, Any] = {"device": device, "threads": options.threads}
    with TemporaryDirectory() as scratch:
        for name in options.only:
            if name == "qwen3":
                save_random_qwen3("1.7b", Path(scratch))
                torch.cuda.empty_cache()
                work = workloads.random_qwen3(Path(scratch))
            elif name in ("smollm2", "smollm2-long", "drop_in_long"):
                make = workloads.smollm2 if name == "smollm2" else workloads.smollm2_long
                work = make(options.model or workloads.SMOLLM2)
                work = replace(work, warms_up=name != "drop_in_long")
            else:
                work = replace(workloads.builtin(), lora_rank=16 if "lora" in name else None)
            steps, peers = PLANS[name]
            if options.samplers:
                peers = [(sampler, peers[0][1]) for sampler in options.samplers]
            summary[name] = results = race(work, options.steps or steps, peers, "drop_in" in name)
            ours, *theirs = (each["tokens_per_second"] for each in results.values())
            summary[f"speedup_{name}"] = ours / max(theirs)
            if not options.json:
                show(f"{name} on {device}", results, ours / max(theirs))
    if options.json:
        print(json.dumps(summary, indent=2))


if __name__ == "__main__":
    main()
