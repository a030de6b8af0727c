"""PAIR+: one rollout for each prompt, and for each token the baseline that leaves the least noise.

A token's advantage is r − b. The b with least variance is E[r‖s‖²] / E[‖s‖²], where s is the
token's score (Weaver and Tao, 2001; Greensmith, Bartlett and Baxter, 2004). Here it is a regression
of the reward on what came before the token, with (1 − token probability)² standing in for ‖s‖².

The gradient is unbiased whatever the regression predicts: it is fitted on earlier steps alone, and
reads neither the token nor anything after it.

It is ours, not the paper's. Unlike PAIR it finishes every rollout; docs/audit.md says why.
"""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from pair.config.schema import require_positive
from pair.errors import require
from pair.methods.base import Context, Method, MethodSettings, Minibatch, Sample
from pair.methods.pair_plus.regression import Regression
from pair.sampling.rollouts import Group, Rollout
from pair.sampling.sampler import Sampler

# A true score costs a backward pass, so the constant baseline measures one rollout in this many.
MEASURE_EVERY = 4


@dataclass
class PairPlusSettings(MethodSettings):
    """A step has `prompts` × `group_size` rollouts, as a step of full groups has."""

    rollouts_per_prompt: int = 1
    baseline: Literal["token", "constant"] = "token"
    """`constant` is a control: one number for all tokens, weighted by whole rollouts' true ‖s‖²."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "rollouts_per_prompt")
        require(
            self.prompts * self.group_size % self.rollouts_per_prompt == 0,
            f"rollouts_per_prompt ({self.rollouts_per_prompt}) must divide prompts × group_size "
            f"({self.prompts * self.group_size})",
        )


class PairPlus(Method):
    Settings = PairPlusSettings
    settings: PairPlusSettings

    def __init__(self, settings: PairPlusSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.regression = Regression()

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        size = settings.rollouts_per_prompt
        groups = sampler.take(settings.prompts * settings.group_size // size)
        sampler.sample(groups, size)
        rollouts = [rollout for group in groups for rollout in group.rollouts]

        if settings.baseline == "token":
            baselines = self.token_baselines(sampler, groups, rollouts)
        else:
            baselines = self.constant_baselines(sampler, rollouts)

        samples = []
        for rollout, baseline_T in zip(rollouts, baselines, strict=True):
            rollout.notes["baseline"] = float(baseline_T.mean())
            advantage_T = rollout.reward - baseline_T
            samples.append(Sample(rollout.exchange, advantage_T, np.array(rollout.logprobs)))
        sampler.log(baseline=np.concatenate(baselines).mean())
        return [Minibatch(samples, denominator=len(samples) * sampler.max_tokens)]

    def token_baselines(
        self, sampler: Sampler, groups: list[Group], rollouts: list[Rollout]
    ) -> list[np.ndarray]:
        states = sampler.token_states([rollout.exchange for rollout in rollouts])
        others_R = np.concatenate([reward_of_others(group.reward_R) for group in groups])
        features = list(map(token_features, states, rollouts, others_R))
        intercept, slope_F = self.regression.coefficients(features[0].shape[1])
        self.regression.add(
            (feature_TF, np.expm1(rollout.logprobs) ** 2, rollout.reward)
            for feature_TF, rollout in zip(features, rollouts, strict=True)
        )
        return [(intercept + feature_TF @ slope_F).clip(0, 1) for feature_TF in features]

    def constant_baselines(self, sampler: Sampler, rollouts: list[Rollout]) -> list[np.ndarray]:
        constant, _ = self.regression.coefficients(0)
        measured = rollouts[::MEASURE_EVERY]
        score_RK = sampler.sketch([rollout.exchange for rollout in measured])
        self.regression.add(
            (np.empty((1, 0)), np.array([score_K @ score_K]), rollout.reward)
            for score_K, rollout in zip(score_RK, measured, strict=True)
        )
        return [np.full(len(rollout.tokens), constant) for rollout in rollouts]

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.regression)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.regression = Regression(**state)


def reward_of_others(reward_R: np.ndarray) -> np.ndarray:
    """Zero for a lone rollout. A feature that never varies gets no slope."""
    return (reward_R.sum() - reward_R) / max(1, len(reward_R) - 1)


def token_features(state_TH: np.ndarray, rollout: Rollout, others: float) -> np.ndarray:
    """What is known before each token: the policy's state, and how unlikely its path has been."""
    earlier_T = np.array([0.0, *rollout.logprobs[:-1]])
    least_likely_T = np.exp(np.minimum.accumulate(earlier_T))
    surprise_T = np.log1p(-earlier_T.cumsum())
    columns = [state_TH, least_likely_T, surprise_T, np.full(len(state_TH), others)]
    return np.column_stack(columns).astype(np.float32)
