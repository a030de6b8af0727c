"""The share of a step that watching a run costs: `python benchmarks/watching.py [FOLDER]`.

It trains the built-in model, whose steps are the shortest, with the default settings. The files go
to a temporary folder inside FOLDER, so name a cluster's shared file system to measure that.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

from pair.backends.training.actor import Actor
from pair.backends.training.health import Alarms
from pair.backends.training.loop import train
from pair.backends.training.records import RESPONSES, LiveFiles
from pair.core.problems import Prompt
from pair.core.settings import Compute, Generation, Model
from pair.core.storage.lines import read_lines
from pair.methods.base import Context
from pair.methods.registry import method_class
from pair.study.input_files import local_folder
from pair.tasks.chains.problems import ChainGrader, generate

BUDGET_TOKENS = 100_000
LARGEST_SHARE = 0.02


def measure(name: str, folder: Path, budget_tokens: int = BUDGET_TOKENS) -> float:
    """All the time outside the loop's own clock counts, so making the step's row does too."""
    model = local_folder(Model())
    assert model
    actor = Actor(model, Generation(), Compute(device="cpu"))
    prompts = [
        Prompt(problem, tuple(actor.tokenizer(problem.prompt)["input_ids"]))
        for problem in generate("train", 256)
    ]
    sampler = actor.sampler(prompts, ChainGrader(), budget_tokens, seed=0)
    kind = method_class(name)
    method = kind(kind.Settings(), Context(0, actor.generation.max_tokens, prompts))
    learner, alarms = actor.learner(), Alarms()
    files = LiveFiles(folder, actor.compute.response_megabytes)

    began = perf_counter()
    for row in train(method, sampler, actor.engine, learner):
        files.add(row | {"warnings": alarms.see(row)}, sampler)
    whole = perf_counter() - began

    share = 1 - sampler.ledger.seconds / whole
    stored = len(list(read_lines(folder / RESPONSES)))
    print(
        f"{name}: {sampler.step} steps of {1000 * whole / sampler.step:.0f} ms stored {stored} "
        f"responses; metrics, alarms and files took {share:.2%}"
    )
    return share


def main(parent: str | None = None) -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory(dir=parent) as folder:
        shares = [measure(name, Path(folder)) for name in ("grpo", "pair")]
    if max(shares) >= LARGEST_SHARE:
        sys.exit(f"Watching must cost under {LARGEST_SHARE:.0%} of a step")


if __name__ == "__main__":
    main(*sys.argv[1:])
