"""The verdict on simulated studies, whose true differences are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.simulated_studies import read, simulate

from pair.analysis.pages import gap
from pair.analysis.statistics import Difference, Estimate, corrected, paired_test


def test_a_planted_winner_is_found():
    draws, lifts = np.random.default_rng(1), {"grpo": 0, "best": 1.2, "same": 0, "also": 0}
    texts = [read(simulate(draws, lifts, seeds=5)) for _ in range(100)]
    found = sum(text.startswith("best beats grpo by") for text in texts)
    print(found)
    assert found >= 90


def test_two_seeds_name_no_winner_however_large_the_gap():
    text = read(simulate(np.random.default_rng(2), {"grpo": -3, "pair": 3}, seeds=2))
    assert text.startswith("No winner is named, because 2 seeds")


def test_it_says_when_the_reference_is_ahead():
    lifts = {"grpo": 0, "pair": -2, "rloo": 0}
    text = read(simulate(np.random.default_rng(3), lifts, seeds=6, contrast=("pair", "grpo")))
    assert text.startswith("grpo beats pair by")
    assert "No arm is shown to be better than grpo." in text


def test_an_arm_with_a_failed_run_cannot_win_on_its_survivors():
    results = simulate(np.random.default_rng(2), {"grpo": -3, "pair": 3}, seeds=4)
    results.arms["pair"] = replace(results.arms["pair"], has_failures=True)
    assert read(results).startswith("No winner is named")


def test_with_no_spread_between_problems_it_is_the_paired_t_test():
    first_S, second_S = np.random.default_rng(4).uniform(0.3, 0.7, (2, 6))
    found = paired_test([np.repeat((first_S - second_S)[:, None], 9, axis=1)])
    peer = stats.ttest_rel(first_S, second_S)
    assert found.p == pytest.approx(peer.pvalue)
    assert (found.estimate.low, found.estimate.high) == pytest.approx(peer.confidence_interval())


def test_identical_arms_do_not_differ():
    assert paired_test([np.zeros((5, 9))]).p == 1


def test_holms_correction_steps_down_and_spares_the_main_comparison():
    raw = {"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005, "few": None}
    family = {name: Difference(Estimate(0), 5, p) for name, p in raw.items()}
    plain = [each.p for each in corrected(family).values()]
    assert plain == pytest.approx([0.03, 0.06, 0.06, 0.02, None])
    with_main = [each.p for each in corrected(family, "c").values()]
    assert with_main == pytest.approx([0.04, 0.08, 0.06, 0.03, None])


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (
            Estimate(-0.017, -0.115, 0.081),
            "1.7 points below a (95% interval 11.5 below to 8.1 above)",
        ),
        (Estimate(-0.03, -0.05, -0.01), "3.0 points below a (95% interval 1.0 to 5.0)"),
        (Estimate(0.03), "3.0 points above a"),
    ],
)
def test_a_gap_needs_no_sign_to_be_read(estimate, text):
    assert gap(estimate, "a") == text
