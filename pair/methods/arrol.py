"""ARRoL prunes partly generated rollouts by their predicted success, to balance each group.

Source: "Prune as You Generate: Online Rollout Pruning for Faster and Better RLVR", arXiv
2603.24840. We could read its abstract and third-party summaries, one of which gives the formulas.
Its repository, Hsu1023/ARRoL, held no code. A two-layer head scores each prefix from the policy's
hidden state, and is trained online by cross-entropy. Histograms of the past scores of right and
wrong rollouts turn a score into q, the chance of success. A rollout then survives with the chance

    p = clip(κ + δ + λ (ρ − q), 0.1, 0.9)

where ρ = 0.5 is the wanted share of correct rollouts, and δ makes the mean of p equal κ. The first
steps prune nothing. GRPO runs on the survivors with no reweighting, so the gradient is biased.

As the summary gives it, δ cancels ρ, and the rule always favours the rollouts that look wrong. That
balances a group whose pass rate is above ρ, and unbalances one below it. `steer: group` is our
reading of the paper's aim: it reverses the sign of λ in a group whose mean q is below ρ.

Guesses:
- The bounds of p, λ = 0.5 and the histograms' pseudo-count of 1 rest on that one summary. A bound
  gives way to a κ beyond it.
- The head has 128 ReLU units on the normalised last hidden state. After each step it takes 16 Adam
  steps on the last 1,024 finished prefixes, or on all of the step's if those are more. The
  histograms hold the same prefixes, with the scores that they had before the head trained on them.

Departures:
- The histograms have 16 bins, where the summary gives 128. With our 1,024 prefixes, 128 bins are so
  noisy that on the task `chains` their q predicts worse than a constant.
- δ is solved on the step's own prefixes, which all pause together here. The paper solves it on past
  scores, since its engine prunes each rollout as it arrives.
- The paper's prefix of 512 tokens shrinks to a sixteenth of a length cap below 8,192.
- A rollout that ends within its prefix always survives, and the head does not learn from it.
- Voting with the head at test time is left out.

Axes: H the hidden state's width, U the head's units, B bins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np
from scipy.special import expit

from pair.core.keys import stream
from pair.core.rollouts import Group
from pair.core.sampler import Sampler
from pair.core.sections import (
    Count,
    NonNegative,
    Share,
    Whole,
)
from pair.core.settings import Generation
from pair.methods.base import Context, Method, Minibatch, prefix_length
from pair.methods.losses import GroupSettings

TARGET_RATE = 0.5
SURVIVAL_RANGE = 0.1, 0.9
WINDOW = 1024
HIDDEN_UNITS = 128
LEARNING_RATE = 1e-3
FIT_STEPS = 16
FIT_BATCH = 128


def calibrate(
    score_R: np.ndarray, past_score_R: np.ndarray, past_success_R: np.ndarray, bins: int
) -> np.ndarray:
    """Each score's chance of success, by Bayes' rule on smoothed histograms of the past scores."""

    def bin_of(scores: np.ndarray) -> np.ndarray:
        return np.minimum(bins - 1, (bins * scores).astype(np.int64))

    def joint(weight_R: np.ndarray) -> np.ndarray:
        count_B = np.bincount(bin_of(past_score_R), weight_R, bins) + 1
        return weight_R.mean() * count_B / count_B.sum()

    right_B, wrong_B = joint(past_success_R), joint(1 - past_success_R)
    return (right_B / (right_B + wrong_B))[bin_of(score_R)]


def survival_chances(tilt_R: np.ndarray, fraction: float) -> np.ndarray:
    """clip(κ + δ + tilt), with δ found by bisection so that the mean is κ."""
    least, most = min(SURVIVAL_RANGE[0], fraction), max(SURVIVAL_RANGE[1], fraction)
    if fraction in (least, most) or not len(tilt_R):
        return np.full(len(tilt_R), fraction)
    low, high = least - tilt_R.max(), most - tilt_R.min()
    for _ in range(50):
        middle = (low + high) / 2
        too_few = (middle + tilt_R).clip(least, most).mean() < fraction
        low, high = (middle, high) if too_few else (low, middle)
    return (high + tilt_R).clip(least, most)


def normalised(state_RH: np.ndarray) -> np.ndarray:
    centred_RH = state_RH - state_RH.mean(axis=1, keepdims=True)
    return centred_RH / np.sqrt(centred_RH.var(axis=1, keepdims=True) + 1e-5)


@dataclass
class QualityHead:
    """A two-layer perceptron with Adam's moments. It is in NumPy, so planning needs no torch.

    An update replaces the arrays and never writes into them, so a saved state can share them.
    """

    weights: list[np.ndarray]
    means: list[np.ndarray]
    squares: list[np.ndarray]
    steps: int = 0

    @classmethod
    def untrained(cls, width: int, draws: np.random.Generator) -> "QualityHead":
        first_HU = draws.normal(0, width**-0.5, (width, HIDDEN_UNITS))
        weights = [first_HU, np.zeros(HIDDEN_UNITS), np.zeros(HIDDEN_UNITS), np.zeros(1)]
        zeros = [np.zeros_like(each) for each in weights]
        return cls(weights, zeros, zeros)

    def forward(self, state_RH: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores, in (0, 1), and the hidden units."""
        first_HU, bias_U, second_U, bias = self.weights
        hidden_RU = np.maximum(0, state_RH @ first_HU + bias_U)
        return expit(hidden_RU @ second_U + bias), hidden_RU

    def descend(self, state_RH: np.ndarray, success_R: np.ndarray) -> None:
        """One Adam step on the mean cross-entropy."""
        score_R, hidden_RU = self.forward(state_RH)
        error_R = (score_R - success_R) / len(success_R)
        error_RU = np.outer(error_R, self.weights[2]) * (hidden_RU > 0)
        slopes = state_RH.T @ error_RU, error_RU.sum(axis=0), error_R @ hidden_RU, error_R.sum()
        self.steps += 1
        self.means = [0.9 * m + 0.1 * g for m, g in zip(self.means, slopes, strict=True)]
        self.squares = [0.999 * v + 0.001 * g**2 for v, g in zip(self.squares, slopes, strict=True)]
        rate, scale = LEARNING_RATE / (1 - 0.9**self.steps), 1 - 0.999**self.steps
        self.weights = [
            weight - rate * mean / (np.sqrt(square / scale) + 1e-8)
            for weight, mean, square in zip(self.weights, self.means, self.squares, strict=True)
        ]


@dataclass
class ArrolSettings(GroupSettings):
    prefix_tokens: Count | None = None
    """The length at which rollouts are pruned. By default a sixteenth of the cap, at most 512."""
    fraction: Share = 0.5
    """κ, the expected share of the paused rollouts that survive."""
    balance_weight: NonNegative = 0.5
    """λ. At 0 the pruning is uniform."""
    steer: Literal["paper", "group"] = "paper"
    warmup_steps: Whole = 20
    """Initial steps in which the head is trained and nothing is pruned."""
    bins: Count = 16

    def prefix_length(self, generation: Generation) -> int:
        default = max(1, min(512, generation.max_tokens // 16))
        return prefix_length(self.prefix_tokens or default, generation)


class Arrol(Method):
    title = "ARRoL"
    Settings = ArrolSettings
    settings: ArrolSettings

    def __init__(self, settings: ArrolSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.prefix_tokens = settings.prefix_length(Generation(context.max_tokens))
        self.head: QualityHead | None = None
        self.window: list[np.ndarray] = []
        """The latest finished prefixes, as three columns: state, score and success."""

    @classmethod
    def needs_correctness(cls, settings: ArrolSettings) -> bool:
        return True

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        groups = sampler.take(settings.prompts)
        rollouts = sampler.start(groups, settings.group_size)
        sampler.extend(rollouts, self.prefix_tokens)
        sampler.grade(rollouts)
        for rollout in rollouts:
            rollout.notes["prefix_tokens"] = len(rollout.tokens)
            rollout.inclusion_probability = 1.0
        if not all(rollout.finished for rollout in rollouts):
            self._prune_and_finish(sampler, groups)

        survivors = [
            Group(group.prompt, [each for each in group.rollouts if each.finished])
            for group in groups
        ]
        rates = [np.mean([each.correct for each in g.rollouts]) for g in survivors if g.rollouts]
        sampler.log(
            pruned=sum(not rollout.finished for rollout in rollouts),
            balance=sum(rate * (1 - rate) for rate in rates) / len(groups),
        )
        return settings.make_loss().of_groups(survivors, sampler.max_tokens)

    def tilts(self, success_PR: np.ndarray) -> np.ndarray:
        """λ (ρ − q), from each rollout's chance of success."""
        tilt_PR = self.settings.balance_weight * (TARGET_RATE - success_PR)
        if self.settings.steer == "group":
            return tilt_PR * np.where(success_PR.mean(axis=1, keepdims=True) < TARGET_RATE, -1, 1)
        return tilt_PR

    def health_warnings(self, steps: Sequence[Mapping[str, Any]]) -> list[str]:
        if len(steps) > (warmup := self.settings.warmup_steps):
            return []
        return [f"ARRoL pruned nothing, since the run ended within its {warmup} warmup_steps."]

    def state_dict(self) -> dict[str, Any]:
        return {"head": self.head and dict(vars(self.head)), "window": list(self.window)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.head = QualityHead(**state["head"]) if state["head"] else None
        self.window = list(state["window"])

    @classmethod
    def head_prefix(cls, settings: ArrolSettings, generation: Generation) -> int | None:
        # Its head is not pretrained, but a prefix that is too long must fail before any job starts.
        settings.prefix_length(generation)
        return None

    def _prune_and_finish(self, sampler: Sampler, groups: Sequence[Group]) -> None:
        settings = self.settings
        rollouts = [rollout for group in groups for rollout in group.rollouts]
        open_R = np.array([not rollout.finished for rollout in rollouts])
        paused = list(compress(rollouts, open_R))
        state_RH = normalised(np.nan_to_num([each.state_H for each in paused]).astype(np.float32))
        self.head = self.head or QualityHead.untrained(
            state_RH.shape[1], stream(self.context.seed, "arrol head")
        )
        score_R = self.head.forward(state_RH)[0]
        predicted_R = score_R
        if self.window:
            predicted_R = calibrate(score_R, self.window[1], self.window[2], settings.bins)

        chance_R = np.ones(len(paused))
        if sampler.step > settings.warmup_steps:
            success_R = np.array([each.success if each.finished else 0.0 for each in rollouts])
            success_R[open_R] = predicted_R
            tilt_R = self.tilts(success_R.reshape(len(groups), -1)).ravel()[open_R]
            chance_R = survival_chances(tilt_R, settings.fraction)
        for rollout, predicted, chance in zip(paused, predicted_R, chance_R, strict=True):
            rollout.notes["predicted_correct"] = float(predicted)
            rollout.inclusion_probability = chance

        drawn_R = sampler.random("survive").random(len(paused)) < chance_R
        if finished := list(compress(paused, drawn_R)):
            sampler.extend(finished)
            sampler.grade(finished)
            outcome_R = np.array([each.success for each in finished])
            sampler.log(head_brier=np.mean((predicted_R[drawn_R] - outcome_R) ** 2))
            self._learn([state_RH[drawn_R], score_R[drawn_R], outcome_R], sampler.random("fit"))

    def _learn(self, columns: list[np.ndarray], draws: np.random.Generator) -> None:
        assert self.head is not None
        size = max(WINDOW, len(columns[0]))
        if self.window:
            columns = [np.concatenate(both) for both in zip(self.window, columns, strict=True)]
        self.window = [column[-size:] for column in columns]
        state_RH, _, success_R = self.window
        for _ in range(FIT_STEPS):
            rows = draws.permutation(len(success_R))[: max(FIT_BATCH, size // FIT_STEPS)]
            self.head.descend(state_RH[rows], success_R[rows])
