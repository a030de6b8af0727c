"""Whether our GRPO learns as TRL's does: `python benchmarks/agreement.py`.

It compares the two gradients on one batch, and then the learning curves over several seeds. Both
trainers see the same prompts, and each draws its own responses. It fails if they disagree.
"""

import argparse
import sys
from dataclasses import replace
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import workloads
from contenders import accuracy, assemble, trl_trainer
from scipy import stats
from transformers import TrainerCallback
from workloads import Workload

from pair.backends.training.loop import train
from pair.tasks.chains.problems import generate

LARGEST_GRADIENT_GAP = 1e-3
# TRL adds this to the standard deviation of a group's rewards, where we add 1e-6.
TRL_STD_EPSILON = 1e-4
HELD_OUT_PROBLEMS, SAMPLES = 256, 2


def flat_gradient(model: Any) -> torch.Tensor:
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def gradient_gaps(work: Workload) -> list[float]:
    """Relative distances from TRL's gradient, with our epsilon and then with TRL's."""
    method, sampler, _, learner = assemble(work)
    sampler.begin_step()
    minibatches = method.step(sampler)
    method.settings.std_epsilon = TRL_STD_EPSILON
    minibatches += method.settings.make_loss().of_groups(sampler.groups, work.max_tokens)
    responses = [rollout.tokens for group in sampler.groups for rollout in group.rollouts]
    theirs = []

    class Watcher(TrainerCallback):
        def on_pre_optimizer_step(self, *_: Any, model: Any, **__: Any) -> None:
            theirs.append(flat_gradient(model))

    with TemporaryDirectory() as scratch:
        trainer = trl_trainer(work, scratch, [], max_steps=1, max_grad_norm=0.0)
        trainer._generate_single_turn = lambda *_, **__: (responses, None, None)
        trainer.add_callback(Watcher())
        trainer.train()
    gaps = []
    for minibatch in minibatches:
        learner.optimizer.zero_grad()
        learner.backward(minibatch)
        ours = flat_gradient(learner.policy.model)
        gaps.append(float((ours - theirs[0]).norm() / theirs[0].norm()))
    return gaps


def held_out_accuracy(work: Workload, model: Any) -> float:
    held_out = replace(work, problems=generate("validation", HELD_OUT_PROBLEMS))
    return accuracy(held_out, model.state_dict(), SAMPLES)


def our_curve(work: Workload, marks: range) -> list[float]:
    *_, learner = parts = assemble(work)
    model = learner.policy.model
    curve = [held_out_accuracy(work, model)]
    for row in islice(train(*parts), marks[-1]):
        if row["step"] in marks:
            curve.append(held_out_accuracy(work, model))
    return curve


def trl_curve(work: Workload, marks: range) -> list[float]:
    class Watcher(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, *_: Any, model: Any, **__: Any) -> None:
            if state.global_step in marks:
                curve.append(held_out_accuracy(work, model))

    with TemporaryDirectory() as scratch:
        trainer = trl_trainer(work, scratch, [], max_steps=marks[-1])
        curve = [held_out_accuracy(work, trainer.model)]
        trainer.add_callback(Watcher())
        trainer.train()
    return curve


def half_width(value_S: np.ndarray, intervals: int = 1) -> float:
    """Of a t interval over seeds. So many of them hold together with a chance of 95%."""
    return float(stats.sem(value_S) * stats.t.ppf(1 - 0.025 / intervals, len(value_S) - 1))


def curves_agree(work: Workload, seeds: int, marks: range) -> bool:
    """Two trainers that learn nothing would agree too, so each must also have learnt."""
    ours_SM, theirs_SM = (
        np.array([curve(replace(work, seed=seed), marks) for seed in range(seeds)])
        for curve in (our_curve, trl_curve)
    )
    holds = []
    for step, ours_S, theirs_S in list(zip(marks, ours_SM.T, theirs_SM.T, strict=True))[1:]:
        gap, noise = (ours_S - theirs_S).mean(), half_width(ours_S - theirs_S, len(marks) - 1)
        print(
            f"step {step}: ours {ours_S.mean():.1f}%, TRL {theirs_S.mean():.1f}%, "
            f"difference {gap:+.1f} ± {noise:.1f}"
        )
        holds.append(abs(gap) <= noise)
    for name, curve_SM in (("ours", ours_SM), ("TRL", theirs_SM)):
        gain_S = curve_SM[:, -1] - curve_SM[:, 0]
        start, gain, noise = curve_SM[:, 0].mean(), gain_S.mean(), half_width(gain_S)
        print(f"{name} gains {gain:+.1f} ± {noise:.1f} points, from {start:.1f}%")
        holds.append(gain > noise)
    return all(holds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=48)
    options = parser.parse_args()
    torch.set_num_threads(1)
    work = replace(workloads.builtin(), prompts=4)
    usual, matched = gradient_gaps(work)
    print(f"the gradients differ by {usual:.1e} of their length; with TRL's epsilon, {matched:.1e}")
    if usual > LARGEST_GRADIENT_GAP:
        sys.exit("The gradients disagree")
    if not curves_agree(work, options.seeds, range(0, options.steps + 1, options.steps // 4)):
        sys.exit("The learning curves disagree, or show no learning")


if __name__ == "__main__":
    main()
