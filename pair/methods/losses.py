"""Advantage rules and loss aggregations. Any allocation can be combined with any of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pair.core.rollouts import Group, Rollout
from pair.core.sections import (
    Count,
    GroupSize,
    Probability,
)
from pair.errors import require
from pair.methods.base import MethodSettings, Minibatch, Sample

AdvantageRule = Literal["standardised", "rloo", "centred"]
ClipHigh = Annotated[float, Field(ge=0)]
Aggregation = Literal["rollout_mean", "token_mean", "sequence_sum"]


@dataclass(frozen=True)
class Credit:
    """The rollouts of one prompt that enter the loss, with their advantages."""

    rollouts: Sequence[Rollout]
    advantage_R: np.ndarray
    group_size: int
    """Counted before any rollout was dropped."""
    weight_R: np.ndarray | None = None
    """Inclusion weights for loss terms with no advantage. `advantage_R` already includes them."""


@dataclass(frozen=True)
class Loss:
    advantage: AdvantageRule = "rloo"
    aggregation: Aggregation = "sequence_sum"
    clip: tuple[float, float] | None = None
    updates: int = 1
    std_epsilon: float = 1e-6

    def advantages(self, reward_R: np.ndarray) -> np.ndarray:
        """Equal rewards give exactly zero, and so does a group of one."""
        if len(set(reward_R.tolist())) < 2:
            return np.zeros(len(reward_R))
        centred_R = reward_R - reward_R.mean()
        if self.advantage == "standardised":
            return centred_R / (reward_R.std(ddof=1) + self.std_epsilon)
        if self.advantage == "rloo":
            return centred_R * len(reward_R) / (len(reward_R) - 1)
        return centred_R

    def credit(self, group: Group) -> Credit:
        return Credit(group.rollouts, self.advantages(group.reward_R), len(group.rollouts))

    def of_groups(self, groups: Sequence[Group], max_tokens: int) -> list[Minibatch]:
        """The updates for finished groups, which may differ in size."""
        return self.of_credits([self.credit(group) for group in groups], max_tokens)

    def of_credits(self, credits: Sequence[Credit], max_tokens: int) -> list[Minibatch]:
        """Split the prompts in order into `updates` minibatches. Empty credits count as prompts."""
        parts = [part for part in np.array_split(range(len(credits)), self.updates) if len(part)]
        return [
            replace(self.minibatch([credits[q] for q in part], max_tokens), on_policy=turn == 0)
            for turn, part in enumerate(parts)
        ]

    def minibatch(self, credits: Sequence[Credit], max_tokens: int) -> Minibatch:
        samples = []
        for credit in credits:
            for index, rollout in enumerate(credit.rollouts):
                length = len(rollout.tokens)
                share = {
                    "rollout_mean": 1 / (credit.group_size * length),
                    "sequence_sum": 1 / credit.group_size,
                    "token_mean": 1.0,
                }[self.aggregation]
                advantage_T = np.full(length, share * credit.advantage_R[index])
                weight = share * (1.0 if credit.weight_R is None else credit.weight_R[index])
                samples.append(
                    Sample(rollout.exchange, advantage_T, np.array(rollout.logprobs), weight)
                )
        denominator = {
            "rollout_mean": len(credits),
            # A constant keeps the estimator unbiased, and its scale near that of the other two.
            "sequence_sum": len(credits) * max_tokens,
            "token_mean": max(1, sum(len(sample.advantage_T) for sample in samples)),
        }[self.aggregation]
        return Minibatch(samples, denominator, self.clip)


@dataclass
class GroupSettings(MethodSettings):
    """For methods that train on whole groups. The defaults are GRPO's; subclasses set their own."""

    group_size: GroupSize = MethodSettings.group_size
    loss: Literal["native", "pair"] = "native"
    """`pair` swaps the next four for PAIR's loss: RLOO, summed over tokens, with no clipping."""
    advantage: AdvantageRule = "standardised"
    aggregation: Aggregation = "rollout_mean"
    clip_low: Probability | None = 0.2
    clip_high: ClipHigh | None = 0.2
    updates: Count = 1
    """Optimiser steps per batch. With one, every ratio is 1 and clipping does nothing."""
    # Not a config key. A host trainer, such as TRL's, sets it to its own value.
    std_epsilon = Loss.std_epsilon

    def __post_init__(self) -> None:
        super().__post_init__()
        check_updates(self.updates, self.prompts)
        for key in ("advantage", "aggregation", "clip_low", "clip_high"):
            require(
                self.loss == "native" or getattr(self, key) == getattr(type(self), key),
                f"{key} has no effect with `loss: pair`; leave one of them out",
            )

    def make_loss(self) -> Loss:
        if self.loss == "pair":
            return Loss(updates=self.updates)
        clip = ratio_range(self.clip_low, self.clip_high)
        return Loss(self.advantage, self.aggregation, clip, self.updates, self.std_epsilon)


def check_updates(updates: int, prompts: int) -> None:
    require(updates <= prompts, f"updates must be from 1 to prompts ({prompts}), not {updates}")


def ratio_range(low: float | None, high: float | None) -> tuple[float, float] | None:
    if low is None and high is None:
        return None
    return 0.0 if low is None else 1 - low, np.inf if high is None else 1 + high
