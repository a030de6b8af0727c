"""How often the verdict names a winner among simulated arms that are all equal."""

import numpy as np
import pytest
from scipy import stats
from support.simulated_studies import read, simulate


def names_a_winner(text):
    return " beats " in text or "more than chance" in text


@pytest.mark.parametrize(
    ("arms", "options"),
    [
        (1, {"seeds": 3}),
        (1, {"seeds": 10, "spread": 0.5, "taste": 0}),
        (1, {"seeds": 10, "spread": 0, "taste": 1}),
        (5, {"seeds": 5, "collapse": 0.15, "contrast": ("arm0", "grpo")}),
        (12, {"seeds": 3, "spread": 0.5, "contrast": ("arm0", "grpo")}),
    ],
)
def test_with_no_true_difference_a_winner_is_seldom_named(arms, options):
    draws, trials = np.random.default_rng(0), 300
    lifts = dict.fromkeys(["grpo", *(f"arm{number}" for number in range(arms))], 0)
    named = sum(names_a_winner(read(simulate(draws, lifts, **options))) for _ in range(trials))
    print(f"{named / trials:.1%}")
    assert named <= stats.binom.ppf(0.95, trials, 0.05)
