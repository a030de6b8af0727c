"""How often the audit is wrong by chance, on simulated arms whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from pair.analysis.audit import efficiency
from pair.analysis.audit.efficiency import Measure, Tally
from pair.analysis.audit.selection import ratio_interval

PROMPTS, WIDTH, TRIALS = 64, 24, 200


def tally(gradient_PK, tokens=1.0):
    """Each step took one prompt, and each prompt was taken once."""
    one_P = np.ones(PROMPTS)
    noise_P = ((gradient_PK - gradient_PK.mean(axis=0)) ** 2).sum(axis=1)
    cost_P = tokens * one_P
    return Tally(one_P, one_P, cost_P, cost_P, noise_P, gradient_PK, cost_P, 0, 1, 0)


def population(draws):
    """Prompts' gradients with noise 1 in each direction, and a source of more noise."""

    def noise():
        return draws.normal(size=(PROMPTS, WIDTH))

    return 0.5 + noise(), noise


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(efficiency, "RESAMPLES", 400)


def test_unbiased_arms_are_seldom_flagged_and_intervals_cover():
    draws, flagged, covered = np.random.default_rng(0), 0, 0
    for _ in range(TRIALS):
        gradient_PK, noise = population(draws)
        arm = Measure(tally(3 * (gradient_PK + noise()), tokens=0.125), Measure(tally(gradient_PK)))
        found = arm.interval("tokens")
        flagged += arm.bias()[2]
        covered += found.low < 4 < found.high
    assert flagged <= 0.03 * TRIALS
    assert covered >= 0.9 * TRIALS


@pytest.mark.parametrize("tail", [0.5, 2.0])
def test_the_interval_of_a_ratio_of_errors_covers_though_few_prompts_hold_most(tail):
    """Half of the groups are flat. The others' ratios vary around a true 0.8."""
    draws, covered, widths = np.random.default_rng(1), 0, []
    for _ in range(1000):
        other_P = draws.lognormal(0, tail, 32) * (draws.random(32) < 0.5)
        low, high = ratio_interval(other_P * draws.gamma(16, 0.8 / 16, 32), other_P)
        covered += low is None or low < 0.8 < high
        widths += [high - low] if low else []
    print(covered, np.median(widths))
    assert covered >= 935 and 0.1 < np.median(widths) < 1


def test_a_ratio_on_few_prompts_has_no_interval():
    assert ratio_interval(np.array([1.0, 2, 3, 4, 0, 0]), np.ones(6)) == (None, None)


def test_flops_that_were_counted_in_different_ways_get_no_ratio():
    reference = tally(population(np.random.default_rng(0))[0])
    tallies = {"alike": reference, "older": replace(reference, counts_attention=False)}
    settings = {name: {"prompts": 1, "group_size": 1} for name in tallies}
    alike, older = efficiency.find(tallies, settings, reference, 1).rows.values()
    assert alike["flop_efficiency"] == pytest.approx(1) == older["efficiency"]
    assert older["flop_efficiency"] is None and "different ways" in older["note"]
