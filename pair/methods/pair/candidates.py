"""One batch of prefixes as arrays: what is predicted before the draw, and what is seen after."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Sampler

if TYPE_CHECKING:
    from pair.methods.pair.heads import Heads


@dataclass(frozen=True)
class Forecast:
    """Predictions for each prefix. A rollout that has already ended gets its outcome and cost 0."""

    open_PR: np.ndarray
    state_RH: np.ndarray
    """The hidden states of the unfinished rollouts only."""
    prefix_tokens_PR: np.ndarray
    correct_PR: np.ndarray
    cost_PR: np.ndarray


@dataclass(frozen=True)
class CandidateOutcome:
    probability_PR: np.ndarray
    finished_PR: np.ndarray
    reward_PR: np.ndarray
    """NaN where a rollout was not finished: it has no reward."""
    suffix_tokens_PR: np.ndarray
    success_PR: np.ndarray
    """The heads' target, in [0, 1]. It affects only π, so rewards of any range add no bias."""

    @property
    def weight_PR(self) -> np.ndarray:
        return self.finished_PR / self.probability_PR


def generate_prefixes(
    sampler: Sampler, rollouts: Sequence[Rollout], tokens: int, turns: int | None
) -> None:
    """Pause new rollouts after `tokens`, or with tools, once `turns` turns have been answered.

    After a turn, a rollout's `state_H` has its prompt's state appended: the last state tells of
    the tools' results, but by then the problem's own difficulty has faded from it.
    """
    if not (turns and sampler.has_tools):
        sampler.extend(rollouts, tokens)
        return
    sampler.extend(rollouts, 0)
    starts = [rollout.state_H for rollout in rollouts]
    sampler.extend(rollouts, turns=turns)
    for rollout, start_H in zip(rollouts, starts, strict=True):
        if rollout.state_H is not None and start_H is not None:
            rollout.state_H = np.concatenate([rollout.state_H, start_H])


def forecast(groups: Sequence[Group], heads: "Heads | None", max_tokens: int) -> Forecast:
    """Predict each prefix's success and cost. Without heads, all unfinished ones get the same."""
    open_PR = np.array([[not each.finished for each in group.rollouts] for group in groups])
    paused = [each for group in groups for each in group.rollouts if not each.finished]
    state_RH = np.array([each.state_H for each in paused])
    prefix_PR = lengths(groups)
    correct_PR, cost_PR = outcomes(groups, "success"), np.zeros(open_PR.shape)
    if paused:
        correct_R, cost_R = heads.predict(state_RH) if heads else (0.5, max_tokens / 2)
        correct_PR[open_PR] = correct_R
        cost_PR[open_PR] = np.clip(cost_R, 1, max_tokens - prefix_PR[open_PR])
    return Forecast(open_PR, state_RH, prefix_PR, correct_PR, cost_PR)


def shuffled(predicted: Forecast, draws: np.random.Generator) -> Forecast:
    """The same predictions, each moved to a random open prefix of the batch."""
    open_PR, order = predicted.open_PR, draws.permutation(len(predicted.state_RH))
    correct_PR, cost_PR = predicted.correct_PR.copy(), predicted.cost_PR.copy()
    correct_PR[open_PR], cost_PR[open_PR] = correct_PR[open_PR][order], cost_PR[open_PR][order]
    return replace(predicted, correct_PR=correct_PR, cost_PR=cost_PR)


def without_costs(predicted: Forecast) -> Forecast:
    mean = predicted.cost_PR.sum() / max(1, predicted.open_PR.sum())
    return replace(predicted, cost_PR=mean * predicted.open_PR)


def fraction_for(token_share: float, predicted: Forecast) -> float:
    """The κ at which the batch expects to spend this share of its full groups' tokens."""
    prefixes, suffixes = predicted.prefix_tokens_PR.sum(), predicted.cost_PR.sum()
    # With no usable prediction, the prefixes are taken to be a negligible part.
    return token_share - (1 - token_share) * prefixes / suffixes if suffixes > 0 else token_share


def spent_share(predicted: Forecast, seen: CandidateOutcome) -> float:
    """The batch's tokens, over an estimate of what its full groups would have taken."""
    prefixes, suffix_PR = predicted.prefix_tokens_PR.sum(), seen.suffix_tokens_PR
    return (prefixes + suffix_PR.sum()) / (prefixes + (seen.weight_PR * suffix_PR).sum())


def observe(
    groups: Sequence[Group], predicted: Forecast, probability_PR: np.ndarray
) -> CandidateOutcome:
    finished_PR = np.array([[each.finished for each in group.rollouts] for group in groups])
    suffix_PR = lengths(groups) - predicted.prefix_tokens_PR
    reward_PR, success_PR = outcomes(groups, "reward"), outcomes(groups, "success")
    return CandidateOutcome(probability_PR, finished_PR, reward_PR, suffix_PR, success_PR)


def outcomes(groups: Sequence[Group], measure: Literal["reward", "success"]) -> np.ndarray:
    return np.array(
        [
            [getattr(each, measure) if each.finished else np.nan for each in group.rollouts]
            for group in groups
        ],
        dtype=float,
    )


def lengths(groups: Sequence[Group]) -> np.ndarray:
    return np.array([[len(each.tokens) for each in group.rollouts] for group in groups])
