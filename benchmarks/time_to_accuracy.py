"""Seconds until 75% held-out accuracy on the two-digit task, against TRL's GRPOTrainer.

    python benchmarks/time_to_accuracy.py [--json] [--plot FILE]
    python benchmarks/time_to_accuracy.py --tune grpo      # or pair_plus

Each run has a process of its own, with one thread. Its seconds are the processor time of its steps.
Another process scores its weights, so that costs it neither time nor memory.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from math import inf
from multiprocessing import get_context
from multiprocessing.connection import Connection
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", HF_HUB_DISABLE_TELEMETRY="1")

import workloads
from contenders import accuracy, assemble, trl_trainer
from safetensors.torch import load, save
from speed import SAMPLERS, peak_gib
from workloads import Workload

from pair.core.problems import Grade, GraderWrapper, Problem
from pair.tasks.chains.problems import generate

TARGET, HELD_OUT, MOST_TOKENS, WARMUP_STEPS = 75, 384, 2_000_000, 8
SEEDS, TUNING_SEEDS = range(40, 45), (1040, 1041)
# The middle comes first, since tuning gives up on a run that is far behind the best so far.
RATES, SHAPES = (4e-4, 2e-4, 8e-4), ((8, 8), (8, 16), (4, 8))
FAR_BEHIND = 1.5
TRL_OPTIONS = list(product(("generate", "static"), (4, 8, 16)))

# What `--tune` chose: the rate, the prompts and the group size, and TRL's sampler and micro-batch.
TUNED = {"pair_plus": (4e-4, 8, 8), "grpo": (4e-4, 8, 8), "trl": (2e-4, 4, 8, "static", 4)}
TITLES = {"pair_plus": "PAIR+", "grpo": "GRPO, in our trainer", "trl": "TRL's GRPOTrainer"}

# A run is near the target once its last training rollouts have this accuracy.
NEAR, RECENT_ROLLOUTS = 60, 512
LEAST_GROWTH, FIRST_TOKENS = 1.07, 100_000

AfterStep = Callable[[Any, dict[str, float]], bool]
"""Takes the model and the run's totals, and says whether to take another step."""
Trainer = Callable[[Workload, AfterStep], None]


def train_ours(method: str, work: Workload, after_step: AfterStep) -> None:
    from pair.backends.training.loop import train

    *_, learner = parts = assemble(work, method)
    after_step(learner.policy.model, {"tokens": 0})
    for row in train(*parts):
        totals = {"tokens": row["generated_tokens"], "flops": row["flops"]}
        if not after_step(learner.policy.model, totals):
            return


def train_trl(sampler: str, rows: int, work: Workload, after_step: AfterStep) -> None:
    from transformers import TrainerCallback

    tokens: list[int] = []

    class Reporter(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
            control.should_training_stop = not after_step(model, {"tokens": sum(tokens)})

        on_train_begin = on_step_end

    with TemporaryDirectory() as scratch:
        settings = SAMPLERS[sampler] | {"per_device_train_batch_size": rows}
        trainer = trl_trainer(work, scratch, tokens, **settings)
        trainer.add_callback(Reporter())
        trainer.train()


class Tally(GraderWrapper):
    """Remembers the rewards that it gives."""

    def __init__(self, grader: Any) -> None:
        self.inner, self.rewards = grader, []

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        grades = self.inner.grade(problems, responses)
        self.rewards += [each.reward for each in grades]
        return grades


def watch(train: Trainer, work: Workload, report: Callable[[dict, bytes], bool]) -> None:
    """Train, and report each step's figures and weights while the clock stands still."""
    tally, seconds, steps, began = Tally(work.grader), 0.0, -1, None

    def after_step(model: Any, totals: dict[str, float]) -> bool:
        nonlocal seconds, steps, began
        seconds += 0 if began is None else time.process_time() - began
        steps += 1
        recent = 100 * fmean(tally.rewards[-RECENT_ROLLOUTS:] or [0])
        figures = {"steps": steps, "seconds": seconds, "recent": recent, "peak_gib": peak_gib()}
        weights = {name: each.clone() for name, each in model.state_dict().items()}
        goes_on = report(totals | figures, save(weights))
        began = time.process_time()
        return goes_on

    train(replace(work, grader=tally), after_step)


@dataclass
class Referee:
    """Scores a run's weights, and ends it at the target."""

    split: str
    most_tokens: float = MOST_TOKENS
    is_charted: bool = True
    curve: list[dict[str, float]] = field(default_factory=list)

    def is_due(self, figures: dict[str, float]) -> bool:
        """Scoring is slow, so it waits until the run's tokens have grown by some share."""
        is_near = figures["recent"] >= NEAR
        if not self.curve:
            return is_near or self.is_charted
        last = self.curve[-1]
        if is_near:
            return figures["tokens"] >= LEAST_GROWTH * last["tokens"]
        growth = max(LEAST_GROWTH, 1 + (TARGET - last["accuracy"]) / 100)
        return self.is_charted and figures["tokens"] >= max(FIRST_TOKENS, growth * last["tokens"])

    def __call__(self, figures: dict[str, float], weights: bytes) -> bool:
        is_last = figures["tokens"] >= self.most_tokens
        if is_last or self.is_due(figures):
            problems = generate(f"two_digit/{self.split}", HELD_OUT)
            held_out = replace(workloads.two_digit(), problems=problems, seed=len(self.curve))
            self.curve.append(figures | {"accuracy": accuracy(held_out, load(weights))})
        return not (is_last or self.cost("tokens") < inf)

    def cost(self, unit: str) -> float:
        """Infinite if the run has not reached the target."""
        has_reached = self.curve and self.curve[-1]["accuracy"] >= TARGET
        return self.curve[-1].get(unit, inf) if has_reached else inf


def workload(side: str, seed: int, rate: float, prompts: int, group_size: int) -> Workload:
    return replace(
        workloads.two_digit(),
        prompts=prompts,
        group_size=group_size,
        learning_rate=rate,
        seed=seed,
        warmup_steps=WARMUP_STEPS,
        max_gradient_norm=None if side == "pair_plus" else 1.0,
    )


def serve(train: Trainer, work: Workload, parent: Connection) -> None:
    def report(figures: dict[str, float], weights: bytes) -> bool:
        parent.send((figures, weights))
        return parent.recv()

    sys.stdout = sys.stderr
    watch(train, work, report)


def race(side: str, seed: int) -> Referee:
    rate, prompts, group_size, *options = TUNED[side]
    train = partial(train_trl, *options) if side == "trl" else partial(train_ours, side)
    work, spawn = workload(side, seed, rate, prompts, group_size), get_context("spawn")
    (ours, theirs), referee, goes_on = spawn.Pipe(), Referee("test"), True
    process = spawn.Process(target=serve, args=(train, work, theirs), daemon=True)
    process.start()
    theirs.close()
    while goes_on:
        ours.send(goes_on := referee(*ours.recv()))
    process.join()
    print(side, seed, referee.curve[-1], file=sys.stderr, flush=True)
    return referee


def seconds_per_step(train: Trainer, work: Workload, steps: int = 2) -> float:
    seconds = []

    def report(figures: dict[str, float], _: bytes) -> bool:
        seconds.append(figures["seconds"])
        return figures["steps"] < steps

    watch(train, work, report)
    return seconds[-1] / steps


def tune(method: str) -> None:
    """The same grid for each side, on validation problems and seeds of its own.

    TRL's update is that of our `grpo`, so it needs the same steps. Those are priced at TRL's speed.
    """
    means, most_tokens = {}, float(MOST_TOKENS)
    for shape, rate in product(SHAPES, RATES):
        runs = []
        for seed in TUNING_SEEDS:
            runs.append(Referee("validation", most_tokens, is_charted=False))
            watch(partial(train_ours, method), workload(method, seed, rate, *shape), runs[-1])
            if runs[-1].cost("tokens") == inf:
                break
        units = ("tokens", "steps", "seconds")
        means[rate, *shape] = mean = {unit: fmean(run.cost(unit) for run in runs) for unit in units}
        most_tokens = min(most_tokens, FAR_BEHIND * mean["tokens"])
        print(method, rate, shape, mean, [each.curve[-1] for each in runs], flush=True)
    print(method, "takes", min(means, key=lambda each: means[each]["seconds"]), flush=True)
    if method == "grpo":
        prices = {
            (shape, options): seconds_per_step(
                partial(train_trl, *options), workload("trl", TUNING_SEEDS[0], RATES[0], *shape)
            )
            for shape in {each[1:] for each, mean in means.items() if mean["steps"] < inf}
            for options in TRL_OPTIONS
        }
        seconds = {
            (*each, *options): mean["steps"] * price
            for each, mean in means.items()
            for (shape, options), price in prices.items()
            if shape == each[1:]
        }
        print(prices, "\ntrl takes", min(seconds, key=seconds.__getitem__))


def summarise(runs: Sequence[Referee]) -> dict[str, Any]:
    """Medians over the seeds. A run that never reaches the target counts as the slowest."""
    medians = {
        unit: median(run.cost(unit) for run in runs) for unit in ("seconds", "tokens", "flops")
    }
    return {unit: None if value == inf else value for unit, value in medians.items()} | {
        "reached": sum(run.cost("tokens") < inf for run in runs),
        "peak_gib": max(run.curve[-1]["peak_gib"] for run in runs),
        "curves": [run.curve for run in runs],
    }


def plot(summary: dict[str, Any], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.axhline(TARGET, color="0.6", linewidth=0.8, linestyle="--")
    for side, colour in zip(TUNED, ("#0072B2", "#009E73", "#D55E00"), strict=True):
        for curve in summary[side]["curves"]:
            seconds, scores = ([each[key] for each in curve] for key in ("seconds", "accuracy"))
            (line,) = axes.plot(seconds, scores, color=colour, linewidth=1.1, alpha=0.8)
            axes.plot(seconds[-1], scores[-1], "o" if scores[-1] >= TARGET else "x", color=colour)
        needed = summary[side]["seconds"]
        line.set_label(f"{TITLES[side]}: " + (f"{needed:.0f} s" if needed else "not reached"))
    axes.set(xlabel="Seconds of training, on one CPU thread", ylabel="Held-out accuracy, %")
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title=f"Median time to {TARGET}%", loc="lower right", frameon=False)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tune", choices=("grpo", "pair_plus"), help="grpo also tunes TRL")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--plot", help="a file for the learning curves")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.tune:
        return tune(options.tune)
    # The sides take turns, so that they meet the same machine.
    runs = [{side: race(side, seed) for side in TUNED} for seed in options.seeds]
    summary: dict[str, Any] = {side: summarise([each[side] for each in runs]) for side in TUNED}
    ours, theirs = summary["pair_plus"]["seconds"], summary["trl"]["seconds"]
    summary["speedup"] = ours and theirs and theirs / ours
    if options.json:
        print(json.dumps(summary, indent=2))
    else:
        for side, title in TITLES.items():
            print(title, {key: value for key, value in summary[side].items() if key != "curves"})
        print("TRL's seconds over ours:", summary["speedup"])
    if options.plot:
        plot(summary, options.plot)


if __name__ == "__main__":
    main()
