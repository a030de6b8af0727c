"""DUET shares a token budget among prompts, and stops or aborts rollouts that run long.

Source: "DUET: Optimize Token-Budget Allocation for Reinforcement Learning with Verifiable Rewards",
arXiv 2605.08441, as its code at Haoyu-Hu/DUET has it. A prompt's rollout count is proportional to
its gradient spread (a standard deviation) divided by the square root of its response length. A long
rollout with no answer is aborted, unless it is spared at random and weighted up; one that has its
answer and has grown confident is stopped. Aborted rollouts count in the baseline and early stops
are not reweighted, so the gradient is biased.

Departures and guesses:
- The code's KL term, of coefficient 0.001, is absent unless the study asks for one.
- The code's token counts (200, 150, 50, 32) suit a cap of 3,072, and shrink with a lower cap.
- A prompt has at most 32 rollouts, as in the code, or twice `group_size` if that is more.
- An unseen prompt takes the mean spread of the seen ones. The code predicts it with fitted weights
  that it does not ship.
- The task's grader says what an answer marker is. A stopped rollout gets no end token.
- With `loss: pair` a prompt has at least two rollouts. The prompt weight offsets the weight that
  `token_mean` gives to large groups, so other aggregations leave it out. Spreads always come from
  the native advantages and weights.

As in the code, a lone rollout's advantage is its reward and it updates no statistics, so a prompt
whose rewards were once all equal can stay at one rollout for good. And since aborted lengths never
enter the window that sets the abort length, that length tends to fall as a run goes on.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from pair.core.engine import Ending
from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Sampler
from pair.core.sections import (
    Share,
)
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Aggregation, Credit, GroupSettings, Loss


def allocate(
    spread_P: np.ndarray,
    length_P: np.ndarray,
    budget: float,
    least: int = 1,
    most: int = 32,
    order_P: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Group sizes and prompt weights. The cost exceeds the budget only if all are at `least`."""
    budget *= 1 + 1e-12  # An exact fit must not be lost to rounding.

    def counts(log_price: float) -> np.ndarray:
        ideal_P = spread_P / np.sqrt(np.exp(log_price) * length_P)
        return ideal_P.round().clip(least, most).astype(np.int64)

    low, high = -20.0, 20.0
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if counts(middle) @ length_P > budget else (low, middle)
    count_P = counts((low + high) / 2)
    weight_P = 1 / (count_P / count_P.mean()).clip(0.05, 1)

    excess = count_P @ length_P - budget
    order_P = np.arange(len(count_P)) if order_P is None else order_P
    for q in np.lexsort((order_P, -length_P)):
        while excess > 0 and count_P[q] > least:
            count_P[q] -= 1
            excess -= length_P[q]
    return count_P, weight_P


def confidence_gaps(spread_P: np.ndarray, length_P: np.ndarray, order_P: np.ndarray) -> np.ndarray:
    """θ, the margin between the top two probabilities above which a token counts as confident.

    Prompts with more signal per token get a larger θ, so their rollouts are stopped less readily.
    """
    if len(spread_P) == 1:
        return np.array([0.745])
    rank_P = np.lexsort((order_P, spread_P**2 / length_P)).argsort()
    return 0.5 + 0.49 * rank_P / (len(spread_P) - 1)


def advantages(reward_R: np.ndarray, loss: Loss) -> np.ndarray:
    return reward_R if len(reward_R) == 1 else loss.advantages(reward_R)


def inclusion_weights(
    prompt_weight: float, spared_R: np.ndarray, aborted_R: np.ndarray, spare_rate: float
) -> np.ndarray:
    return np.minimum(prompt_weight / np.where(spared_R, spare_rate, 1), 1000) * ~aborted_R


@dataclass
class EarlyStop:
    """One rollout's stop rule.

    Its random draws are made in advance, so batching cannot alter them.
    """

    has_answer: Callable[[Sequence[int]], bool]
    first_look: int
    deadline: int
    gap: float
    spare: bool
    """Whether it is spared, should it reach the deadline with no answer."""
    chances: int
    """Confident tokens left before it stops. Only the fifth and later ones in a row count."""
    answered: bool = False
    spared: bool = False
    streak: int = 0

    def __call__(self, tokens: Sequence[int], top: float, second: float) -> Ending | None:
        length = len(tokens)
        if self.spared or length < self.first_look:
            return None
        if self.answered:
            self.streak = self.streak + 1 if top - second > self.gap else 0
            self.chances -= self.streak >= 5
            return None if self.chances else Ending.STOPPED
        self.answered = self.finds_answer(tokens, length)
        if length >= self.deadline and not self.answered:
            self.spared = self.spare
            return None if self.spared else Ending.ABORTED
        return None

    def has_spared(self, rollout: Rollout) -> bool:
        """Whether the rollout was spared.

        This is recomputed from its tokens, since the stop rule runs on only one of the ranks.
        """
        watched = len(rollout.tokens) - (rollout.ending == Ending.EOS)
        if not self.spare or watched < self.deadline:
            return False
        ends = range(self.first_look, self.deadline + 1)
        return not any(self.finds_answer(rollout.tokens, end) for end in ends)

    def finds_answer(self, tokens: Sequence[int], end: int) -> bool:
        """Check for an answer, but only at every eighth token and at the deadline."""
        looks = end >= self.deadline or (end - self.first_look) % 8 == 0
        return looks and self.has_answer(tokens[:end])


@dataclass
class History:
    """One prompt's running sums."""

    spread: float = 0.0
    groups: int = 0
    tokens: int = 0
    rollouts: int = 0


@dataclass
class DuetSettings(GroupSettings):
    aggregation: Aggregation = "token_mean"
    fraction: Share = 0.5
    """The token budget, as a share of what full groups are expected to cost."""
    spare_rate: Share = 0.05
    """ε, the chance that a long rollout with no answer goes on. At 1 nothing is aborted."""


class Duet(Method):
    title = "DUET"
    has_stop_rule = True
    Settings = DuetSettings
    remembers_prompts = True
    settings: DuetSettings

    def __init__(self, settings: DuetSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.histories: dict[str, History] = {}
        self.lengths: deque[int] = deque(maxlen=1024)
        self.k1, self.k2 = int(0.3 * context.max_tokens), int(0.7 * context.max_tokens)

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings, loss = self.settings, self.settings.make_loss()
        groups = sampler.take(settings.prompts)
        spread_P, length_P = self._estimates(groups)
        order_P = sampler.random("ties").permutation(len(groups))
        budget = settings.fraction * settings.group_size * length_P.sum()
        least, most = 2 if settings.loss == "pair" else 1, max(32, 2 * settings.group_size)
        count_P, weight_P = allocate(spread_P, length_P, budget, least, most, order_P)

        rollouts = sampler.start(groups, count_P)
        gap_R = confidence_gaps(spread_P, length_P, order_P).repeat(count_P)
        rules = self._stop_rules(sampler, rollouts, gap_R)
        sampler.extend(rollouts, stop_rule=rules.__getitem__)
        sampler.grade(rollouts)

        spared = {rollout for rollout in rollouts if rules[rollout].has_spared(rollout)}
        credits = []
        for group, prompt_weight in zip(groups, weight_P.tolist(), strict=True):
            spared_R = np.array([rollout in spared for rollout in group.rollouts])
            kept_R = np.array([rollout.ending != Ending.ABORTED for rollout in group.rollouts])
            kept = list(compress(group.rollouts, kept_R))
            weight_R = inclusion_weights(prompt_weight, spared_R, ~kept_R, settings.spare_rate)
            native_R = weight_R * advantages(group.reward_R, Loss("standardised"))
            self._observe(kept, native_R[kept_R])
            if loss.aggregation != "token_mean":
                weight_R = inclusion_weights(1.0, spared_R, ~kept_R, settings.spare_rate)
            advantage_R = weight_R * advantages(group.reward_R, loss)
            credits.append(Credit(kept, advantage_R[kept_R], len(kept_R), weight_R[kept_R]))
            for rollout, weight in zip(group.rollouts, weight_R, strict=True):
                rollout.notes |= {"weight": float(weight), "spared": float(rollout in spared)}

        sampler.log(
            smallest_group=count_P.min(),
            largest_group=count_P.max(),
            budget_overrun=max(0, round(count_P @ length_P - budget)),
            abort_length=rules[rollouts[0]].deadline,
            aborted=sum(rollout.ending == Ending.ABORTED for rollout in rollouts),
            stopped=sum(rollout.ending == Ending.STOPPED for rollout in rollouts),
            spared=len(spared),
        )
        if sampler.step % 10 == 0 and len(self.lengths) >= 32:
            short, long = np.percentile(self.lengths, [30, 80])
            self.k1 = max(self._scaled(32), int(short))
            self.k2 = max(self.k1 + self._scaled(50), int(long))
        return loss.of_credits(credits, sampler.max_tokens)

    def state_dict(self) -> dict[str, Any]:
        return {
            "histories": {name: list(astuple(each)) for name, each in self.histories.items()},
            "lengths": list(self.lengths),
            "thresholds": [self.k1, self.k2],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.histories = {name: History(*sums) for name, sums in state["histories"].items()}
        self.lengths = deque(state["lengths"], self.lengths.maxlen)
        self.k1, self.k2 = state["thresholds"]

    def _scaled(self, tokens: int) -> int:
        return max(1, round(tokens * min(1, self.context.max_tokens / 3072)))

    def _estimates(self, groups: Sequence[Group]) -> tuple[np.ndarray, np.ndarray]:
        """Each prompt's gradient spread ŝ and length L̂."""
        spreads = [each.spread / each.groups for each in self.histories.values()]
        spread_P = np.full(len(groups), fmean(spreads or [1.0]))
        length_P = np.full(len(groups), fmean(self.lengths or [self.context.max_tokens]))
        for q, group in enumerate(groups):
            if seen := self.histories.get(group.prompt.id):
                spread_P[q], length_P[q] = seen.spread / seen.groups, seen.tokens / seen.rollouts
        return spread_P, length_P

    def _stop_rules(
        self, sampler: Sampler, rollouts: Sequence[Rollout], gap_R: np.ndarray
    ) -> dict[Rollout, EarlyStop]:
        draws, earliest = sampler.random("stop"), self._scaled(200)
        return {
            rollout: EarlyStop(
                partial(sampler.has_answer, rollout.prompt, last=256),
                first_look=max(earliest, self.k1),
                deadline=max(earliest, self.k2 + self._scaled(150)),
                gap=gap,
                spare=draws.random() < self.settings.spare_rate,
                chances=int(draws.geometric(0.95)),
            )
            for rollout, gap in zip(rollouts, gap_R.tolist(), strict=True)
        }

    def _observe(self, kept: Sequence[Rollout], advantage_R: np.ndarray) -> None:
        lengths = [len(rollout.tokens) for rollout in kept]
        self.lengths.extend(lengths)
        if len(kept) >= 2:
            history = self.histories.setdefault(kept[0].prompt.id, History())
            gradient_R = advantage_R * [sum(rollout.logprobs) for rollout in kept]
            history.spread += max(1e-6, float(gradient_R.std()))
            history.groups += 1
            history.tokens += sum(lengths)
            history.rollouts += len(kept)
