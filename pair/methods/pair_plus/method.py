"""PAIR+ samples one rollout for each prompt, with a low-variance advantage for each token.

The module `credit` has the formulas. Its regressions are fitted online, on earlier steps only.
With `history` it also remembers each prompt's rewards, and it can then choose among prompts.

This method is our own, not the paper's. Unlike PAIR it finishes every rollout; docs/audit.md says
why.
"""

from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any, Literal

import numpy as np

from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Sampler
from pair.core.sections import (
    Count,
)
from pair.errors import require
from pair.methods.base import Context, Method, MethodSettings, Minibatch, Sample
from pair.methods.pair_plus.credit import REGRESSIONS, advantages_then_learn
from pair.methods.pair_plus.history import RewardHistory, probabilities, systematic_sample
from pair.methods.pair_plus.regression import MEMORY, Regression
from pair.methods.pair_plus.scale import UNIT, Scale
from pair.methods.pair_plus.thinning import thinned

# A gradient norm costs a backward pass, so the constant baseline measures one rollout in this many.
MEASURE_EVERY = 4


@dataclass
class PairPlusSettings(MethodSettings):
    """A step has `prompts` × `group_size` rollouts, as a step of full groups has."""

    rollouts_per_prompt: Count = 1
    baseline: Literal["token", "constant"] = "token"
    """`constant` is a control with one baseline for all tokens.

    That baseline is the mean reward, with each rollout weighted by its squared gradient norm ‖s‖².
    """
    history: bool | None = None
    """Whether each prompt's earlier rewards inform its tokens' baselines. By default they do."""
    candidates: Count | None = None
    """How many prompts a step considers for each one that it samples. With history, 2."""
    thinning: bool | None = None
    """Whether it trains on a weighted random part of its tokens. The control does not."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.history is None:
            self.history = self.baseline == "token"
        if self.thinning is None:
            self.thinning = self.baseline == "token"
        if self.candidates is None:
            self.candidates = 2 if self.history else 1
        require(
            not self.history or self.baseline == "token",
            "history has no effect with `baseline: constant`; leave one of them out",
        )
        require(
            self.history or self.candidates == 1,
            "candidates needs history and the token baseline, since earlier rewards choose prompts",
        )
        require(
            self.prompts * self.group_size % self.rollouts_per_prompt == 0,
            f"rollouts_per_prompt ({self.rollouts_per_prompt}) must divide prompts × group_size "
            f"({self.prompts * self.group_size})",
        )


class PairPlus(Method):
    title = "PAIR+"
    Settings = PairPlusSettings
    settings: PairPlusSettings

    def __init__(self, settings: PairPlusSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.regressions = {name: Regression() for name in REGRESSIONS}
        self.history = RewardHistory()
        self.recent_rewards: list[float] = []
        self.remembers_prompts = bool(settings.history)
        self.candidates = settings.candidates or 1

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        size = settings.rollouts_per_prompt
        count = settings.prompts * settings.group_size // size
        scale = Scale.of(self.recent_rewards)
        is_first = not any(each.is_fitted for each in self.regressions.values())
        if settings.baseline == "token":
            sampler.keep_token_stats()
        groups = self.sample(sampler, count, scale)
        rollouts = [rollout for group in groups for rollout in group.rollouts]

        if settings.baseline == "token":
            advantages = self.against_tokens(sampler, groups, rollouts, scale)
        else:
            advantages = self.against_constant(sampler, rollouts)
        rewards = [rollout.reward for rollout in rollouts]
        if is_first:
            pairs = zip(advantages, first_baselines(np.array(rewards)), strict=True)
            advantages = [advantage_T - baseline for advantage_T, baseline in pairs]
        self.recent_rewards = (self.recent_rewards + rewards)[-max(MEMORY, len(rewards)) :]

        samples = []
        for rollout, advantage_T in zip(rollouts, advantages, strict=True):
            rollout.notes["baseline"] = float(rollout.reward - advantage_T.mean())
            # It is 1 for every prompt if all have the same chance.
            weight = 1 / (self.candidates * rollout.inclusion_probability)
            samples.append(
                Sample(rollout.exchange, weight * advantage_T, np.array(rollout.logprobs), weight)
            )
        sampler.log(baseline=fmean(rollout.notes["baseline"] for rollout in rollouts))
        if settings.thinning and not self.context.trains_every_token:
            samples = thinned(samples, sampler.random("thinning"))
        return [Minibatch(samples, denominator=len(samples) * sampler.max_tokens)]

    def sample(self, sampler: Sampler, count: int, scale: Scale) -> list[Group]:
        """Finished groups for `count` of the candidate prompts."""
        groups = sampler.take(count * self.candidates)
        if self.candidates == 1:
            sampler.sample(groups, self.settings.rollouts_per_prompt)
            return groups
        # If a small pool repeats a prompt, its copies must be neighbours to be drawn evenly.
        groups = sorted(groups, key=lambda group: group.prompt.id)
        probability_C = probabilities(self.history.forecast(groups, scale), count)
        places = systematic_sample(probability_C, sampler.random("prompts").random())
        chosen = [groups[place] for place in places]
        sampler.sample(chosen, self.settings.rollouts_per_prompt)
        for group, probability in zip(chosen, probability_C[places], strict=True):
            for rollout in group.rollouts:
                rollout.inclusion_probability = probability
        return chosen

    def against_tokens(
        self, sampler: Sampler, groups: list[Group], rollouts: list[Rollout], scale: Scale
    ) -> list[np.ndarray]:
        on_each_rank = partial(sampler.summarise, [rollout.exchange for rollout in rollouts])
        if not self.settings.history:
            others_R = np.concatenate(
                [reward_of_others(scale.place(group.reward_R)) for group in groups]
            )
            return advantages_then_learn(
                self.regressions, rollouts, on_each_rank, others_R, scale=scale
            )
        forecast_R = self.history.forecast_then_learn(groups, scale)
        for rollout, forecast in zip(rollouts, forecast_R.tolist(), strict=True):
            rollout.notes["forecast"] = scale.low + (scale.high - scale.low) * forecast
        return advantages_then_learn(
            self.regressions, rollouts, on_each_rank, forecast_R, by_forecast=True, scale=scale
        )

    def against_constant(self, sampler: Sampler, rollouts: list[Rollout]) -> list[np.ndarray]:
        regression = self.regressions["baseline"]
        constant, _ = regression.coefficients(0)
        measured = rollouts[::MEASURE_EVERY]
        try:
            score_RK = sampler.sketch([rollout.exchange for rollout in measured])
            weights = [score_K @ score_K for score_K in score_RK]
        except MemoryError:
            # Any weights leave the gradient unbiased, and a squared norm grows with the length.
            weights = [len(rollout.tokens) for rollout in measured]
        regression.add(
            (np.empty((1, 0)), np.array([weight]), rollout.reward)
            for weight, rollout in zip(weights, measured, strict=True)
        )
        return [np.full(len(rollout.tokens), rollout.reward - constant) for rollout in rollouts]

    @classmethod
    def has_plain_loss(cls, settings: PairPlusSettings) -> bool:
        return True

    @classmethod
    def is_control(cls, settings: PairPlusSettings) -> bool:
        return settings.baseline == "constant"

    @classmethod
    def batch(cls, settings: PairPlusSettings) -> tuple[int, int]:
        size = settings.rollouts_per_prompt
        return settings.prompts * settings.group_size // size, size

    @classmethod
    def describe_arm(cls, settings: PairPlusSettings, summary: str) -> str:
        if cls.is_control(settings):
            summary = "This is PAIR+ with one constant baseline in place of its predictions."
        count, candidates = cls.batch(settings)[0], settings.candidates or 1
        if settings.history:
            summary += " Its baselines use each prompt's earlier rewards."
        if settings.thinning:
            summary += " It trains on a weighted random part of its tokens."
        if candidates > 1:
            summary += f" It draws its prompts from {candidates * count}, favouring uncertain ones."
        return summary

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {name: asdict(each) for name, each in self.regressions.items()}
        state["recent_rewards"] = list(self.recent_rewards)
        return state | ({"history": self.history.state_dict()} if self.settings.history else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        had_history = "history" in state
        require(
            had_history == self.settings.history,
            f"this state of pair_plus was saved with history={had_history}; set that to resume it",
        )
        self.regressions = {name: Regression(**state[name]) for name in REGRESSIONS}
        self.history = RewardHistory(**state.get("history", {}))
        self.recent_rewards = list(state.get("recent_rewards", ()))


def first_baselines(reward_R: np.ndarray) -> list[float]:
    """Until anything is fitted the baseline is 0, which suits only rewards in [0, 1].

    For any others it is the mean of the step's other rewards. A rollout's own reward has no part
    even in that choice, or the gradient would be biased.
    """
    others = (np.delete(reward_R, index) for index in range(len(reward_R)))
    return [0.0 if Scale.of(other_R) == UNIT else float(other_R.mean()) for other_R in others]


def reward_of_others(reward_R: np.ndarray) -> np.ndarray:
    """The mean reward of the group's other rollouts.

    A lone rollout gets zero, which is harmless: a constant feature gets no slope.
    """
    return (reward_R.sum() - reward_R) / max(1, len(reward_R) - 1)
