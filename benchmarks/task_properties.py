"""Measures the built-in task under its model: `python benchmarks/task_properties.py [MODEL]`."""

import sys
from pathlib import Path

import numpy as np

from pair.backends.training.actor import Actor
from pair.core.metered import MeteredSampler
from pair.core.problems import Prompt
from pair.core.settings import Compute, Generation, Model
from pair.methods.base import prefix_length
from pair.methods.pair.heads import pretrain_heads
from pair.study.input_files import local_folder
from pair.tasks.chains.problems import ChainGrader, generate

PROMPTS, GROUP_SIZE, PROBE_TOKENS = 128, 16, 200_000


def sampler_for(actor: Actor, split: str, count: int) -> MeteredSampler:
    problems = generate(split, count)
    prompts = [Prompt(each, tuple(actor.tokenizer.encode(each.prompt))) for each in problems]
    return actor.sampler(prompts, ChainGrader(), PROBE_TOKENS, seed=0)


def explained(truth: np.ndarray, guess: np.ndarray) -> float:
    return 1 - np.mean((truth - guess) ** 2) / truth.var()


def main(folder: Path) -> None:
    actor = Actor(folder, Generation(), Compute())
    prefix = prefix_length(None, actor.generation)
    probe = pretrain_heads(sampler_for(actor, "train", 2048), prefix, seed=0)

    sampler = sampler_for(actor, "validation", PROMPTS)
    groups = sampler.take(PROMPTS)
    prompt_state_RH = sampler.prompt_states(groups).repeat(GROUP_SIZE, axis=0)
    rollouts = sampler.start(groups, GROUP_SIZE)
    sampler.extend(rollouts, prefix)
    open_R = np.array([not each.finished for each in rollouts])
    prefix_state_RH = np.array([each.state_H for each in rollouts if not each.finished])
    sampler.extend(rollouts)
    sampler.grade(rollouts)

    reward_PR = np.array([group.reward_R for group in groups])
    length_PR = np.array([len(each.tokens) for each in rollouts]).reshape(reward_PR.shape)
    steps_P = np.array([group.prompt.problem.features[0] for group in groups])
    prefixes_P = np.array(
        [len({tuple(each.tokens[:prefix]) for each in group.rollouts}) for group in groups]
    )
    print(f"accuracy {reward_PR.mean():.3f}, mean length {length_PR.mean():.1f}")
    for steps in np.unique(steps_P):
        print(f"  {steps:.0f} steps: {reward_PR[steps_P == steps].mean():.3f}")
    print("accuracy by prompt, deciles 1, 5, 9:", np.quantile(reward_PR.mean(1), [0.1, 0.5, 0.9]))
    print(f"mixed groups: {np.mean([group.mixed for group in groups]):.3f}")
    print(f"length sd/mean in a group: {np.mean(length_PR.std(1, ddof=1) / length_PR.mean(1)):.3f}")
    print(f"distinct prefixes in a group: {prefixes_P.mean():.2f}, least {prefixes_P.min()}")
    for name, (correct_R, cost_R), begun in (
        ("prompt", probe.predict(prompt_state_RH[open_R], prompt_only=True), 0),
        ("prefix", probe.predict(prefix_state_RH), prefix),
    ):
        outcome = explained(reward_PR.ravel()[open_R], correct_R)
        length = explained(length_PR.ravel()[open_R], cost_R + begun)
        print(f"variance explained from the {name}: outcome {outcome:.3f}, length {length:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else local_folder(Model()))
