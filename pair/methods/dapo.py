"""DAPO drops each group whose rewards are all equal, and samples new prompts in its place.

Source: "DAPO: An Open-Source LLM Reinforcement Learning System at Scale", arXiv 2503.14476. Its
loss is GRPO's advantage, averaged over all tokens, with the ratio clipped to [0.8, 1.28].

Departures: there is no penalty for overlong responses. Every round samples a whole batch. Surplus
groups are discarded, but their tokens still count. Sampling stops after `max_rounds`, or when the
run's budget is spent; the step then trains on what it holds, which may be nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pair.core.rollouts import Group
from pair.core.sampler import Sampler
from pair.core.sections import (
    Count,
)
from pair.methods.base import Method, Minibatch
from pair.methods.losses import Aggregation, GroupSettings


@dataclass
class DapoSettings(GroupSettings):
    aggregation: Aggregation = "token_mean"
    clip_high: float | None = 0.28
    max_rounds: Count = 10
    """The most batches that one step samples in search of mixed groups."""


def keep_mixed(groups: Sequence[Group], room: int) -> list[Group]:
    return [group for group in groups if group.mixed][:room]


class Dapo(Method):
    title = "DAPO"
    grades_whole_groups = True
    Settings = DapoSettings
    settings: DapoSettings

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        held: list[Group] = []
        for turn in range(settings.max_rounds):
            groups = sampler.take(settings.prompts)
            sampler.sample(groups, settings.group_size)
            kept = keep_mixed(groups, settings.prompts - len(held))
            held += kept
            chosen = set(kept)
            for group in groups:
                for rollout in group.rollouts:
                    rollout.notes |= {"round": float(turn), "kept": float(group in chosen)}
            sampler.log(rounds=turn + 1, kept_groups=len(held))
            if len(held) == settings.prompts or sampler.progress >= 1:
                break
        return settings.make_loss().of_groups(held, sampler.max_tokens)
