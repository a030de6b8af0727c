"""RLOO samples a fixed group, and takes the mean reward of the other rollouts as the baseline.

Source: "Back to Basics", arXiv 2402.14740. Token log-probabilities are summed and nothing is
clipped. This is the gradient that PAIR estimates, so it is PAIR's loss without its allocation.

Departures: the loss is divided by the length cap, a constant, and has no KL term unless the study
asks for one.
"""

from dataclasses import dataclass

from pair.methods.grpo import Grpo
from pair.methods.losses import AdvantageRule, Aggregation, GroupSettings


@dataclass
class RlooSettings(GroupSettings):
    advantage: AdvantageRule = "rloo"
    aggregation: Aggregation = "sequence_sum"
    clip_low: float | None = None
    clip_high: float | None = None


class Rloo(Grpo):
    title = "RLOO"
    Settings = RlooSettings

    @classmethod
    def is_control(cls, settings: RlooSettings) -> bool:
        return cls.has_fixed_groups()
