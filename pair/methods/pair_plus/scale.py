"""The range that rewards lay in lately, which PAIR+ predicts within."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scale:
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def of(cls, rewards: Sequence[float] | np.ndarray) -> "Scale":
        """[0, 1] if that holds all of the rewards, and otherwise from the least to the greatest."""
        low, high = float(min(rewards, default=0)), float(max(rewards, default=1))
        return cls() if low >= 0 and high <= 1 else cls(low, high)

    @property
    def width(self) -> float:
        return self.high - self.low or 1.0

    def place(self, reward: np.ndarray) -> np.ndarray:
        """0 at the lowest reward, and 1 at the highest."""
        return ((reward - self.low) / self.width).clip(0, 1)


UNIT = Scale()
