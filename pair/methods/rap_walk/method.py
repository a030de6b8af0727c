"""RAP-Walk's settings and step."""

from dataclasses import dataclass

from pair.core.sampler import Sampler
from pair.core.sections import (
    Probability,
)
from pair.errors import require
from pair.methods.base import Context, Method, Minibatch
from pair.methods.losses import Credit, GroupSettings
from pair.methods.rap_walk.judges import load_judge
from pair.methods.rap_walk.walk import anchor, audit, preferences, walk_advantages


@dataclass
class RapWalkSettings(GroupSettings):
    judge: str = "rules"
    """`rules`, or `file.py:function`: the chance that (problem, first, second) favours `first`."""
    walk: bool = True
    """`false` trains on standardised win rates alone."""
    min_entropy: Probability = 0.8
    """ξ. The walk's distribution is flattened until it has this share of the largest entropy."""
    min_trust: Probability = 0.1
    """The walk's lowest weight when mixed with the win rates. A clearer judge gets a higher one."""
    max_trust: Probability = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.advantage == "standardised",
            f"advantage must stay standardised, since the judge sets it, not {self.advantage}",
        )
        require(
            self.min_trust <= self.max_trust,
            f"min_trust must not exceed max_trust ({self.max_trust}), not {self.min_trust}",
        )
        load_judge(self.judge)


class RapWalk(Method):
    title = "RAP-Walk"
    Settings = RapWalkSettings
    settings: RapWalkSettings

    def __init__(self, settings: RapWalkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.judge = load_judge(settings.judge)

    @classmethod
    def needs_unit_rewards(cls, settings: RapWalkSettings) -> bool:
        """The rule-based judge reads partial credit, and would miss any reward beyond it."""
        return settings.judge == "rules"

    @classmethod
    def needs_correctness(cls, settings: RapWalkSettings) -> bool:
        return settings.judge == "rules"

    @classmethod
    def describe_arm(cls, settings: RapWalkSettings, summary: str) -> str:
        return summary + " Here it uses plain win rates, and ignores cycles." * (not settings.walk)

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        third = min(3, 1 + int(3 * sampler.progress))
        groups = sampler.take(settings.prompts)
        sampler.sample(groups, settings.group_size)

        tables = [preferences(sampler.judge(self.judge, group)) for group in groups]
        credits = []
        for group, win_RR in zip(groups, tables, strict=True):
            advantage_R = anchor_R = anchor(win_RR)
            if settings.walk:
                trust_range = settings.min_trust, settings.max_trust
                advantage_R = walk_advantages(win_RR, settings.min_entropy, trust_range)
            credits.append(Credit(group.rollouts, advantage_R, len(group.rollouts)))
            for rollout, base, final in zip(group.rollouts, anchor_R, advantage_R, strict=True):
                rollout.notes |= {"win_advantage": float(base), "advantage": float(final)}
        sampler.log(third=third, **audit(tables))
        return settings.make_loss().of_credits(credits, sampler.max_tokens)
