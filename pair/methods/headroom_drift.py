"""Headroom-Drift replays stored groups that have room to learn and are close to the policy.

Source: "Headroom-Drift Replay", arXiv 2609.03941. We know of no official code. Mixed groups wait in
a first-in, first-out buffer. Each step scans it in order of cached headroom, recomputes the
headroom of each group that it scans, and puts the first groups whose drift is small enough ahead of
the fresh ones. `rank: newest` with `max_drift: null` is the paper's naive replay; either alone is
one of its ablations.

Departures and guesses:
- The replay count and the capacity keep the paper's ratios to the batch: a half, and twice.
- The variant that weights headroom by |advantage| is left out.
- Ties in headroom go to the newest group. Only response tokens count.
- A group's generation-time log-probabilities come from the scorer as it enters the buffer, so that
  an engine's rounding is not taken for drift. That pass and the scans are in the ledger.
- The paper's minibatches have a fixed size, so replay adds optimiser steps. We make `updates`
  minibatches, as every other method does, so replay makes them larger.
- `loss: pair` keeps the token ratio on replayed groups but does not clip it, so only `max_drift`
  bounds how stale they are. A token ratio is not the sequence's, so replay is biased in any loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np

from pair.core.engine import Continuation
from pair.core.problems import Prompt
from pair.core.rollouts import Rollout
from pair.core.sampler import Sampler
from pair.core.sections import (
    Count,
    Positive,
)
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Credit, GroupSettings

Logprobs = Sequence[np.ndarray]
"""One row for each rollout of a group."""


@dataclass
class HeadroomDriftSettings(GroupSettings):
    replays: Count | None = None
    """K, the most groups that a step replays. By default half of `prompts`, and at least one."""
    capacity: Count | None = None
    """The groups that the buffer holds. By default twice `prompts`."""
    max_drift: Positive | None = 1e-3
    """τ, the largest mean squared log-ratio that is replayed. `null` admits every group."""
    drift_power: Literal[1, 2] = 2
    """1 is the paper's L1 gate, for which it sets τ = 0.005."""
    rank: Literal["headroom", "newest"] = "headroom"
    """The order in which the buffer is scanned."""


@dataclass(eq=False)
class Stored:
    credit: Credit
    """Frozen: tokens, generation-time log-probabilities and advantages."""
    headroom: float
    """As of its last scan."""


def headroom(logprobs: Logprobs, advantage_R: np.ndarray) -> float:
    """The mean over a group's tokens of 1 − p for a positive advantage, and p for a negative one.

    That is how far each token's probability p can still move in the direction of its advantage.
    """
    probability_T = np.exp(np.concatenate(logprobs, dtype=np.float64))
    advantage_T = np.repeat(advantage_R, [len(row) for row in logprobs])
    room_T = np.select([advantage_T > 0, advantage_T < 0], [1 - probability_T, probability_T])
    return float(room_T.mean())


def drift(now: Logprobs, generated: Logprobs, power: int = 2) -> float:
    return float(np.mean(np.abs(np.concatenate(now) - np.concatenate(generated)) ** power))


def scan(
    buffer: Sequence[Stored],
    measure: Callable[[Stored], tuple[float, float]],
    settings: HeadroomDriftSettings,
) -> tuple[list[Stored], list[float]]:
    """The groups to replay, and every drift seen. `measure` gives the current (headroom, drift)."""
    wanted = settings.replays or max(1, settings.prompts // 2)
    order = list(reversed(buffer))
    if settings.rank == "headroom":
        order.sort(key=lambda stored: -stored.headroom)
    elif settings.max_drift is None:
        # Naive replay reads neither score, so it does not pay for them.
        return order[:wanted], []
    accepted, drifts = [], []
    for stored in order:
        stored.headroom, distance = measure(stored)
        drifts.append(distance)
        if settings.max_drift is None or distance <= settings.max_drift:
            accepted.append(stored)
        if len(accepted) == wanted:
            break
    return accepted, drifts


def admit(
    buffer: Sequence[Stored], new: Sequence[Stored], settings: HeadroomDriftSettings
) -> list[Stored]:
    return [*buffer, *new][-(settings.capacity or 2 * settings.prompts) :]


def freeze(credit: Credit, logprobs: Logprobs) -> Stored:
    rollouts = [
        Rollout(each.prompt, each.key, each.tokens, row.tolist(), transcript=each.transcript)
        for each, row in zip(credit.rollouts, logprobs, strict=True)
    ]
    return Stored(replace(credit, rollouts=rollouts), headroom(logprobs, credit.advantage_R))


class HeadroomDrift(Method):
    title = "Headroom-Drift"
    grades_whole_groups = True
    Settings = HeadroomDriftSettings
    settings: HeadroomDriftSettings

    def __init__(self, settings: HeadroomDriftSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.buffer: list[Stored] = []

    @classmethod
    def describe_arm(cls, settings: HeadroomDriftSettings, summary: str) -> str:
        if settings.rank == "newest":
            summary += " Here it replays the newest groups instead."
        if settings.max_drift is None:
            summary += " Here a group is replayed however far the policy has moved."
        return summary

    def step(self, sampler: Sampler) -> list[Minibatch]:
        def score(credit: Credit) -> Logprobs:
            return sampler.score([rollout.exchange for rollout in credit.rollouts])

        def measure(stored: Stored) -> tuple[float, float]:
            now = score(stored.credit)
            generated = [np.array(rollout.logprobs) for rollout in stored.credit.rollouts]
            return headroom(now, stored.credit.advantage_R), drift(now, generated, power)

        power = self.settings.drift_power
        loss = self.settings.make_loss()
        groups = sampler.take(self.settings.prompts)
        sampler.sample(groups, self.settings.group_size)
        replayed, drifts = scan(self.buffer, measure, self.settings)

        credits, new = [stored.credit for stored in replayed], []
        for group in groups:
            credit = loss.credit(group)
            if group.mixed:
                new.append(freeze(credit, score(credit)))
                for rollout in group.rollouts:
                    rollout.notes["headroom"] = new[-1].headroom
            credits.append(credit)
        self.buffer = admit(self.buffer, new, self.settings)

        sampler.log(
            replayed_groups=len(replayed),
            scanned_groups=len(drifts),
            stored_groups=len(self.buffer),
        )
        if drifts:
            sampler.log(drift=fmean(drifts))
        minibatches = loss.of_credits(credits, sampler.max_tokens)
        return [replace(each, on_policy=each.on_policy and not replayed) for each in minibatches]

    @cached_property
    def _prompts(self) -> dict[str, Prompt]:
        return {prompt.id: prompt for prompt in self.context.pool}

    def _saved(self, rollout: Rollout) -> list[Any]:
        """With its own prompt, if an environment has added to that."""
        prompt, response = rollout.exchange
        own = [] if prompt == self._prompts[rollout.prompt.id].tokens else [np.array(prompt)]
        return [rollout.key, np.array(response), np.array(rollout.logprobs), *own]

    def state_dict(self) -> dict[str, Any]:
        return {
            "buffer": [
                {
                    "prompt": stored.credit.rollouts[0].prompt.id,
                    "rollouts": list(map(self._saved, stored.credit.rollouts)),
                    "advantage_R": stored.credit.advantage_R,
                    "headroom": stored.headroom,
                }
                for stored in self.buffer
            ]
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer = []
        for saved in state["buffer"]:
            rollouts = [
                _restored(self._prompts[saved["prompt"]], *each) for each in saved["rollouts"]
            ]
            credit = Credit(rollouts, saved["advantage_R"], len(rollouts))
            self.buffer.append(Stored(credit, saved["headroom"]))


def _restored(
    prompt: Prompt, key: int, response: np.ndarray, logprob_T: np.ndarray, own: Any = None
) -> Rollout:
    rollout, tokens = Rollout(prompt, key), None if own is None else tuple(own.tolist())
    rollout.add(Continuation(response.tolist(), logprob_T.tolist(), prompt=tokens))
    return rollout
