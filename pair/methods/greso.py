"""GRESO skips, at random, the prompts whose recent groups were all right or all wrong.

Source: "Act Only When It Pays: Efficient Reinforcement Learning for LLM Reasoning via Selective
Rollouts", arXiv 2506.02177, as its code at Infini-AI-Lab/GRESO has it. Of the paper we could read
only the abstract and third-party notes. A group is flat if its rewards are all equal. A prompt
whose last z groups were flat is sampled with the chance max(p^z, 0.01). Easy and hard prompts each
have their own p, which moves after every step to bring their flat groups to a target share of the
sampled ones. As in DAPO, flat groups are dropped and further rounds refill the batch, but a round
is sized by the groups still missing. The loss is the code's: GRPO's advantage, averaged over all
tokens. Nothing is reweighted, so the gradient is biased.

Departures:
- A flat group is easy if its responses are correct, and hard otherwise. The code's thresholds on
  the mean reward suit only its own rewards and its groups of 8.
- The code's round sizes are for batches of 128 or 256 prompts, and here scale with `prompts`. Its
  least round of 64 becomes a quarter of `prompts`. It draws prompts 32 at a time, and so overshoots
  a round's size; we do not.
- After a round with no mixed group the code divides by zero, and we sample a full round. Sampling
  stops after `max_rounds`, or when the run's budget is spent.
- The code's entropy bonus of 0.001 is left out, and its several updates to a batch need `updates`.

As in the code, a round of reduced size is the step's last even if the batch stays short, surplus
groups are discarded, and p stays fixed until prompts come round again. Only then is any skipped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pair.core.rollouts import Group
from pair.core.sampler import Sampler
from pair.core.sections import (
    Count,
    Finite,
    Probability,
)
from pair.methods.base import Context, Method, Minibatch
from pair.methods.dapo import keep_mixed
from pair.methods.losses import Aggregation, GroupSettings

LEAST_CHANCE = 0.01
EXPLORE_RANGE = 0.05, 0.95
ROUND_MARGIN = 1.25
# Hard prompts get more of the target, since training is likelier to make their groups mixed.
TARGET_SHARES = {"easy": 1 / 3, "hard": 2 / 3}


def kind_of(group: Group) -> str:
    if group.mixed:
        return "mixed"
    return "easy" if all(each.correct for each in group.rollouts) else "hard"


def groups_to_sample(missing: int, mixed: int, sampled: int) -> float:
    """The groups that should yield the missing mixed ones, at the last round's rate."""
    return ROUND_MARGIN * missing * sampled // mixed if mixed else inf


@dataclass
class GresoSettings(GroupSettings):
    aggregation: Aggregation = "token_mean"
    oversample: Annotated[Finite, Field(ge=1)] = 1.5
    """The groups in a full round, as a multiple of `prompts`."""
    max_rounds: Count = 10
    explore: Probability = 0.5
    """The first value of p, the chance of sampling a prompt after one flat group."""
    explore_step: Probability = 0.01
    """How far p moves after a step."""
    flat_target: Probability = 0.25
    """The share of flat groups, among the sampled ones, that p aims for."""


class Greso(Method):
    title = "GRESO"
    grades_whole_groups = True
    Settings = GresoSettings
    remembers_prompts = True
    settings: GresoSettings

    def __init__(self, settings: GresoSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.streaks: dict[str, tuple[str, int]] = {}
        """For each seen prompt, the kind of its last group, and how many in a row were of it."""
        self.explore = dict.fromkeys(TARGET_SHARES, settings.explore)

    @classmethod
    def needs_correctness(cls, settings: GresoSettings) -> bool:
        return True

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings, draws = self.settings, sampler.random("skip")
        size = full = ceil(settings.oversample * settings.prompts)
        sampled: list[Group] = []
        held: list[Group] = []
        skipped, revisits, is_last = 0, False, False
        for turn in range(settings.max_rounds):
            groups, passed_over = self._choose(sampler, size, draws)
            skipped += passed_over
            revisits |= any(group.prompt.id in self.streaks for group in groups)
            sampler.sample(groups, settings.group_size)
            sampled += groups
            kept = keep_mixed(groups, settings.prompts - len(held))
            held += kept
            self._observe(groups, set(kept), turn)
            sampler.log(rounds=turn + 1, kept_groups=len(held), skipped_prompts=skipped)
            if is_last or len(held) == settings.prompts or sampler.progress >= 1:
                break
            wanted = groups_to_sample(settings.prompts - len(held), len(kept), len(groups))
            is_last = wanted <= full
            size = max(int(min(wanted, full)), settings.prompts // 4)

        kinds = [kind_of(group) for group in sampled]
        if revisits:
            self._adapt(kinds)
        sampler.log(
            flat_share=1 - kinds.count("mixed") / len(kinds),
            explore_easy=self.explore["easy"],
            explore_hard=self.explore["hard"],
        )
        return settings.make_loss().of_groups(held, sampler.max_tokens)

    def chance(self, problem_id: str) -> float:
        """The chance that the problem is sampled when its turn comes."""
        kind, streak = self.streaks.get(problem_id, ("mixed", 0))
        return 1.0 if kind == "mixed" else max(self.explore[kind] ** streak, LEAST_CHANCE)

    def health_warnings(self, steps: Sequence[Mapping[str, Any]]) -> list[str]:
        if any(row.get("skipped_prompts") for row in steps):
            return []
        return ["GRESO skipped no prompt. It needs flat groups, and several epochs to act on them."]

    def state_dict(self) -> dict[str, Any]:
        streaks = {name: list(streak) for name, streak in self.streaks.items()}
        return {"streaks": streaks, "explore": dict(self.explore)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.streaks = {name: (kind, count) for name, (kind, count) in state["streaks"].items()}
        self.explore = dict(state["explore"])

    def _choose(
        self, sampler: Sampler, count: int, draws: np.random.Generator
    ) -> tuple[list[Group], int]:
        """The next `count` prompts that pass the filter, and the number skipped on the way."""
        chosen: list[Group] = []
        taken = 0
        while missing := count - len(chosen):
            taken += missing
            for group in sampler.take(missing):
                if draws.random() < self.chance(group.prompt.id):
                    chosen.append(group)
        return chosen, taken - count

    def _observe(self, groups: Sequence[Group], kept: set[Group], turn: int) -> None:
        for group in groups:
            kind = kind_of(group)
            earlier, streak = self.streaks.get(group.prompt.id, (kind, 0))
            self.streaks[group.prompt.id] = kind, streak + 1 if kind == earlier else 1
            for rollout in group.rollouts:
                rollout.notes |= {"round": float(turn), "kept": float(group in kept)}

    def _adapt(self, kinds: Sequence[str]) -> None:
        settings = self.settings
        low, high = min(EXPLORE_RANGE[0], settings.explore), max(EXPLORE_RANGE[1], settings.explore)
        for kind, share in TARGET_SHARES.items():
            too_many = kinds.count(kind) / len(kinds) >= share * settings.flat_target
            moved = self.explore[kind] + settings.explore_step * (-1 if too_many else 1)
            self.explore[kind] = min(max(moved, low), high)
