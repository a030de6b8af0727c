"""Is the two-digit task like real data? `python benchmarks/two_digit_task.py [MODEL]`.

Axes: P prompts, B prefixes of a prompt, C continuations of a prefix.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from pair.analysis.rollouts.figures import Rollouts, measure
from pair.backends.training.actor import Actor
from pair.core.problems import Prompt
from pair.core.rollouts import Group
from pair.core.settings import Compute, Generation, Model
from pair.study.input_files import local_folder
from pair.tasks.chains.problems import ChainGrader, generate

PROMPTS, GROUP_SIZE, CONTINUATIONS, MAX_TOKENS = 1024, 16, 2, 288


def sample(actor: Actor, prompts: list[Prompt], count: int) -> list[Group]:
    """A group for each prompt, in their order."""
    sampler = actor.sampler(prompts, ChainGrader(), sys.maxsize, seed=0)
    groups = [Group(prompt) for prompt in prompts]
    sampler.sample(groups, count)
    return groups


def prefix_share(actor: Actor, groups: list[Group], prefix: int) -> tuple[float, float]:
    """The share of a prompt's outcome variance that a prefix explains, and its standard error.

    It continues each rollout's prefix afresh. A group with one outcome has nothing to explain.
    """
    forks = [
        Prompt(
            replace(group.prompt.problem, id=f"{group.prompt.id}-{index}"),
            (*group.prompt.tokens, *rollout.tokens[:prefix]),
        )
        for group in groups
        if group.mixed
        for index, rollout in enumerate(group.rollouts)
    ]
    rewards = [group.reward_R for group in sample(actor, forks, CONTINUATIONS)]
    reward_PBC = np.reshape(rewards, (-1, GROUP_SIZE, CONTINUATIONS))
    left_P, whole_P = (reward_PBC.var(axis, ddof=1).mean(1) for axis in (2, 1))
    left = left_P.sum() / whole_P.sum()
    return 1 - left, np.linalg.norm(left_P - left * whole_P) / whole_P.sum()


def main(folder: Path) -> None:
    actor = Actor(folder, Generation(MAX_TOKENS), Compute())
    problems = generate("two_digit/validation", PROMPTS)
    prompts = [Prompt(each, tuple(actor.tokenizer.encode(each.prompt))) for each in problems]
    groups = sample(actor, prompts, GROUP_SIZE)
    table = pl.DataFrame(
        {"group": group.prompt.id, "length": len(rollout.tokens), "reward": rollout.reward}
        for group in groups
        for rollout in group.rollouts
    )
    figures = measure(Rollouts(table, "two-digit chains"))
    for name in ("accuracy", "mixed_groups", "prompt_share", "length_spread", "mean_length"):
        print(f"{name}: {figures[name]:.3f}")
    print(f"mean prompt length: {np.mean([len(prompt.tokens) for prompt in prompts]):.1f}")
    print(f"at the length cap: {(table['length'] == MAX_TOKENS).mean():.3f}")
    prefix = round(figures["mean_length"] / 8)
    share, error = prefix_share(actor, groups, prefix)
    print(f"a prefix of {prefix} tokens explains {share:.3f} ± {error:.3f} within a prompt")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else local_folder(Model("builtin-two-digit")))
