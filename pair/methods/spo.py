"""SPO samples one rollout for each prompt, with a running mean of its rewards as the baseline.

Source: "Single-stream Policy Optimization", arXiv 2509.13232, and its code, the recipe `spo` at
verl-project/verl-recipe. A prompt's value v has the weight N. After a reward r, N becomes ρN + 1
and v moves by (r − v) / N, which is the paper's discounted Beta posterior. The discount ρ is
2^(−D / half_life), within bounds, where D is how far the policy has drifted since the prompt's last
rollout. The advantage is r − v, standardised over the batch, and the loss is DAPO's. Prompts are
drawn in proportion to √(v(1 − v)) + ε. Nothing is reweighted, so the gradient is biased.

Departures:
- The authors find the first values before training, from rollouts that they do not count. Here a
  prompt gets those probes when its turn first comes, and they are counted. None is spent on a
  prompt that the run never reaches. As in the paper, they are not trained on.
- The code draws a batch from nearly all of its prompts at once. We go through them in turn, and
  accept each with a chance in proportion to its weight, so the rates follow the paper's formula.
- D is the code's mean absolute log-ratio on the prompt's last response, between the policies that
  the paper names: the one that sampled it, and the present one. That takes one forward pass, and D
  includes the engine's rounding. The code takes two, with each policy as it is after its updates.
- The paper tracks rewards of any range, but its prior and its weights assume [0, 1]. Once a reward
  falls outside that, we use the range of the rewards so far in its place.
- The paper's eight updates to a batch need `updates`. The code's dual clip at 10 is left out.

As in the code, a first value counts one more reward of 1/2, and has the weight 1 if there are no
probes. D is 0 at a prompt's first rollout. The default `half_life` is the code's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean
from typing import Any

import numpy as np

from pair.core.engine import TokenSequence
from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Sampler
from pair.core.sections import BelowOne, Count, Positive, Probability, Whole
from pair.errors import require
from pair.methods.base import Context, Method, MethodSettings, Minibatch
from pair.methods.losses import Aggregation, ClipHigh, Credit, GroupSettings


@dataclass
class SpoSettings(GroupSettings):
    """A step has `prompts` × `group_size` rollouts, as a step of full groups has."""

    group_size: Count = MethodSettings.group_size
    aggregation: Aggregation = "token_mean"
    clip_high: ClipHigh | None = 0.28
    probes: Whole = 8
    """The rollouts that give a prompt its first value."""
    min_discount: BelowOne = 0.875
    max_discount: Probability = 0.96
    half_life: Positive = 0.06
    """The drift at which the discount is one half, before its bounds."""
    explore: Positive = 0.05
    """ε, the weight of a prompt whose outcome is certain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.min_discount <= self.max_discount,
            f"min_discount ({self.min_discount}) must be at most max_discount "
            f"({self.max_discount})",
        )

    def discount(self, drift: float) -> float:
        return min(max(2 ** (-drift / self.half_life), self.min_discount), self.max_discount)


class Spo(Method):
    title = "SPO"
    Settings = SpoSettings
    remembers_prompts = True
    settings: SpoSettings

    def __init__(self, settings: SpoSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.values: dict[str, tuple[float, float]] = {}
        """For each prompt that has them, v and N."""
        self.last: dict[str, list[np.ndarray]] = {}
        """The prompt, response and log-probabilities of each one's last rollout."""
        self.extremes: list[float] = []
        """The least and the greatest reward so far."""

    def step(self, sampler: Sampler) -> list[Minibatch]:
        rollouts = sampler.start(self._choose(sampler), 1)
        sampler.extend(rollouts)
        sampler.grade(rollouts)
        self._note_rewards(rollouts)
        for rollout in rollouts:
            value, _ = self.values.setdefault(rollout.prompt.id, (fmean(self.bounds), 1.0))
            rollout.notes["baseline"] = value
        self._track(sampler, rollouts)

        loss = self.settings.make_loss()
        surplus_R = np.array([each.reward - each.notes["baseline"] for each in rollouts])
        pairs = zip(rollouts, loss.advantages(surplus_R), strict=True)
        credits = [Credit([rollout], np.array([advantage]), 1) for rollout, advantage in pairs]
        return loss.of_credits(credits, sampler.max_tokens)

    @property
    def bounds(self) -> tuple[float, float]:
        """[0, 1] while that holds all of the rewards, and otherwise their range."""
        low, high = self.extremes or (0.0, 1.0)
        return (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)

    def chance(self, problem_id: str) -> float:
        """The chance that the problem is sampled when its turn comes."""
        if problem_id not in self.values:
            return 1.0
        (low, high), explore = self.bounds, self.settings.explore
        place = (self.values[problem_id][0] - low) / (high - low) if high > low else 0.5
        return (sqrt(max(0.0, place * (1 - place))) + explore) / (0.5 + explore)

    @classmethod
    def batch(cls, settings: SpoSettings) -> tuple[int, int]:
        return settings.prompts * settings.group_size, 1

    def health_warnings(self, steps: Sequence[Mapping[str, Any]]) -> list[str]:
        probed = sum(row["probe_tokens"] for row in steps)
        if not steps or 2 * probed <= steps[-1]["generated_tokens"]:
            return []
        return [
            "SPO spent most of its tokens on probes, which it does not train on. It needs many "
            "epochs to repay them: lower `probes`, or train on fewer problems."
        ]

    def state_dict(self) -> dict[str, Any]:
        values = {name: list(pair) for name, pair in self.values.items()}
        return {"values": values, "last": dict(self.last), "extremes": list(self.extremes)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values = {name: (value, weight) for name, (value, weight) in state["values"].items()}
        self.last, self.extremes = dict(state["last"]), list(state["extremes"])

    def _choose(self, sampler: Sampler) -> list[Group]:
        count, draws = self.batch(self.settings)[0], sampler.random("prompts")
        offered: list[Group] = []
        chosen: list[Group] = []
        while missing := count - len(chosen):
            offered += (groups := sampler.take(missing))
            self._probe(sampler, groups)
            chosen += [each for each in groups if draws.random() < self.chance(each.prompt.id)]
        sampler.log(
            skipped_prompts=len(offered) - count,
            probe_tokens=sum(len(each.tokens) for group in offered for each in group.rollouts),
        )
        return chosen

    def _probe(self, sampler: Sampler, groups: Sequence[Group]) -> None:
        """Give the new prompts their first values. A small pool may offer one of them twice."""
        probes = self.settings.probes
        new = {each.prompt.id: each for each in groups if each.prompt.id not in self.values}
        if not (probes and new):
            return
        sampler.sample(list(new.values()), probes)
        self._note_rewards([rollout for group in new.values() for rollout in group.rollouts])
        for name, group in new.items():
            value = (float(group.reward_R.sum()) + fmean(self.bounds)) / (probes + 1)
            self.values[name] = value, 1 / (1 - self.settings.min_discount)

    def _note_rewards(self, rollouts: Sequence[Rollout]) -> None:
        rewards = [*self.extremes, *(float(each.reward) for each in rollouts)]
        self.extremes = [min(rewards), max(rewards)]

    def _track(self, sampler: Sampler, rollouts: Sequence[Rollout]) -> None:
        settings = self.settings
        names = dict.fromkeys(each.prompt.id for each in rollouts)
        drifts = self._drifts(sampler, [name for name in names if name in self.last])
        for rollout in rollouts:
            name = rollout.prompt.id
            # The policy has not moved between two rollouts of one step.
            rollout.notes["discount"] = discount = settings.discount(drifts.pop(name, 0.0))
            value, weight = self.values[name]
            weight = discount * weight + 1
            self.values[name] = value + (rollout.reward - value) / weight, weight
            # A fixed discount needs no drift, and so no forward pass.
            if settings.min_discount < settings.max_discount:
                tokens = [np.array(part, np.int32) for part in rollout.exchange]
                self.last[name] = [*tokens, np.array(rollout.logprobs, np.float32)]
        sampler.log(discount=fmean(each.notes["discount"] for each in rollouts))

    def _drifts(self, sampler: Sampler, names: Sequence[str]) -> dict[str, float]:
        if not names:
            return {}
        prompts, responses, before = zip(*(self.last[name] for name in names), strict=True)
        pairs = zip(prompts, responses, strict=True)
        now = sampler.score([TokenSequence(tuple(p.tolist()), r.tolist()) for p, r in pairs])
        return {
            name: float(np.abs(now_T - before_T).mean())
            for name, now_T, before_T in zip(names, now, before, strict=True)
        }
