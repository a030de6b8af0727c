"""The cost of reaching the reference's accuracy, on curves whose true ratio is known."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit

from pair.analysis.evaluation.metrics import BenchmarkMetrics
from pair.analysis.report.claims import judge_ratio
from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.analysis.report.targets import first_crossing, reach, steadied
from pair.analysis.statistics import Estimate

FRACTIONS = np.array([0, 0.25, 0.5, 0.75, 1.0])


def checkpoint(fraction, accuracy_P):
    metrics = {"test": BenchmarkMetrics("math", 1, accuracy_P, accuracy_P, 0, 0)}
    return Measurement(1, 100 * fraction, 0, fraction, fraction, metrics)


def token_ratio(start, own, usual):
    """Each is by seed. The last two map fractions of the budget to the accuracy on each problem."""

    def arm(curves):
        runs = [{at: checkpoint(at, each) for at, each in curve.items()} for curve in curves]
        return ArmResults("", [RunResults(seed, run, None, []) for seed, run in enumerate(runs)])

    starts = [
        RunResults(seed, {1.0: checkpoint(0, each)}, None, []) for seed, each in enumerate(start)
    ]
    results = Results(
        {"data": {"benchmarks": ["test"]}}, ArmResults("", starts), {}, [], None, None
    )
    return reach(results, arm(own), arm(usual)).ratios["generated_tokens"]


def test_a_copy_of_a_reference_that_levels_off_saves_nothing():
    curves = [{0.25: np.full(9, 0.7), 1.0: np.full(9, 0.6)}] * 3
    found = token_ratio([np.full(9, 0.2)] * 3, curves, curves)
    assert (found.mean, found.low, found.high) == pytest.approx((1, 1, 1), abs=1e-3)


def test_trimming_is_that_of_yuens_test():
    value_S = np.random.default_rng(0).exponential(size=12)
    steady_S, peer = (
        steadied(value_S),
        stats.ttest_ind(value_S, np.zeros(12), equal_var=False, trim=1 / 6),
    )
    assert steady_S.mean() == pytest.approx(stats.trim_mean(value_S, 1 / 6))
    assert steady_S.mean() / stats.sem(steady_S) == pytest.approx(peer.statistic)


def test_one_collapse_does_not_swamp_a_saving():
    def lines(finals):
        return [{at: np.full(9, 0.2 + at * (end - 0.2)) for at in FRACTIONS[1:]} for end in finals]

    spread = np.linspace(-0.03, 0.03, 7)
    own, usual = lines([0, *(0.8 + spread)]), lines([0.5, *(0.5 - spread)])
    found = token_ratio([np.full(9, 0.2)] * 8, own, usual)
    assert found.mean == pytest.approx(0.5, abs=0.01)
    assert 0.4 < found.low < 0.5 < found.high < 0.6


def test_the_crossing_is_the_first_one_on_straight_lines():
    draws = np.random.default_rng(0)
    accuracy_BC, target_B = draws.random((200, 5)), draws.random(200)
    found_B = [first_crossing(*each) / 4 for each in zip(accuracy_BC, target_B, strict=True)]
    grid = np.linspace(0, 1, 4001)
    for found, accuracy_C, target in zip(found_B, accuracy_BC, target_B, strict=True):
        reached = grid[np.interp(grid, FRACTIONS, accuracy_C) >= target]
        assert found == pytest.approx(reached.min(initial=np.inf), abs=3e-4)


@pytest.mark.parametrize(
    ("seeds", "problems", "seed_spread", "taste"),
    [(3, 100, 0.25, 0.2), (5, 60, 0.02, 1.0), (5, 200, 0.15, 0.5), (10, 100, 0.3, 0.0)],
)
def test_the_interval_covers_the_true_ratio(seeds, problems, seed_spread, taste):
    """Each arm's pace differs by seed, and by problem according to its `taste`."""
    draws, paces = np.random.default_rng(0), (3.0, 1.8)

    def true_curve(pace):
        many = np.random.default_rng(1).normal(size=(2, 200_000))
        spread = np.hypot(seed_spread, taste)
        return [
            expit(1.5 * many[0] - 1 + at * (pace + spread * many[1])).mean() for at in FRACTIONS
        ]

    faster, slower = map(true_curve, paces)
    truth = brentq(lambda at: np.interp(at, FRACTIONS, faster) - slower[-1], 0, 1)

    def study():
        ease_P = draws.normal(-1, 1.5, problems)

        def scored(logit_P):
            return draws.binomial(4, expit(logit_P)) / 4

        def curves(pace):
            pace_SP = (
                pace + draws.normal(0, seed_spread, (seeds, 1)) + draws.normal(0, taste, problems)
            )
            return [{at: scored(ease_P + at * each) for at in FRACTIONS[1:]} for each in pace_SP]

        return token_ratio([scored(ease_P) for _ in range(seeds)], *map(curves, paces))

    intervals = [study() for _ in range(200)]
    covered = np.mean([each.low <= truth <= each.high for each in intervals])
    print(f"{covered:.1%}")
    assert covered >= 0.93
    # An interval that covered by being useless would not show the saving.
    assert np.mean([each.high < 1 for each in intervals]) > 0.5


@pytest.mark.parametrize(
    ("ours", "mark"),
    [
        (Estimate(0.44, 0.40, 0.50), "supported"),
        (Estimate(0.53, 0.50, 0.60), "supported"),
        (Estimate(0.44, 0.30, 1.20), "inconclusive"),
        (Estimate(0.60, 0.50, 0.70), "inconclusive"),
        (Estimate(0.44), "inconclusive"),
        (Estimate(0.80, 0.71, 0.84), "refuted"),
        (Estimate(np.inf, np.inf, np.inf), "refuted"),
    ],
)
def test_a_claimed_ratio_is_judged_by_the_rule_that_the_page_states(ours, mark):
    assert judge_ratio(ours, 0.49) == mark
