"""Dr. GRPO is GRPO without the division by the rewards' spread and by the response's length.

Source: "Understanding R1-Zero-Like Training", arXiv 2503.20783. The advantage is r − mean, with no
division by the standard deviation. A rollout's token sum is divided by a constant, the length cap,
and not by its own length. On-policy, the gradient is RLOO's times (G − 1) / G.

Departures: the group size is the study's.
"""

from dataclasses import dataclass

from pair.methods.grpo import Grpo
from pair.methods.losses import AdvantageRule, Aggregation, GroupSettings


@dataclass
class DrGrpoSettings(GroupSettings):
    advantage: AdvantageRule = "centred"
    aggregation: Aggregation = "sequence_sum"


class DrGrpo(Grpo):
    title = "Dr. GRPO"
    Settings = DrGrpoSettings
