import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from pair.analysis.statistics import estimate_accuracy


@pytest.mark.parametrize("seeds", [1, 3])
def test_zero_and_full_accuracy_get_the_exact_binomial_bound(seeds):
    bound = stats.binomtest(0, 30).proportion_ci().high
    none = estimate_accuracy([np.zeros((seeds, 30))])
    assert (none.mean, none.low, none.high) == (0, 0, pytest.approx(bound))
    every = estimate_accuracy([np.ones((seeds, 30))])
    assert (every.mean, every.low, every.high) == (1, pytest.approx(1 - bound), 1)


def test_one_seed_and_one_sample_give_wilsons_interval():
    estimate = estimate_accuracy([(np.arange(500) < 150)[None].astype(float)])
    wilson = stats.binomtest(150, 500).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wilson), abs=5e-4)


def test_the_average_weighs_benchmarks_equally():
    assert estimate_accuracy([np.ones((2, 3)), np.zeros((2, 90))]).mean == 0.5


def test_tiny_tables_give_ordered_bounds():
    rng = np.random.default_rng(0)
    for _ in range(500):
        seeds, count = rng.integers(1, 4, size=2)
        tables = [rng.integers(0, 3, (seeds, rng.integers(1, 4))) / 2 for _ in range(count)]
        estimate = estimate_accuracy(tables)
        assert 0 <= estimate.low <= estimate.mean <= estimate.high <= 1
        assert estimate.low < estimate.high


@pytest.mark.parametrize(
    ("seeds", "sizes", "level", "seed_spread"),
    [(1, [30], -3, 0), (3, [200], 0, 0), (5, [200], 0, 0.6), (5, [30, 200], 1, 0.4)],
)
def test_coverage_on_simulated_studies(seeds, sizes, level, seed_spread):
    rng = np.random.default_rng(0)
    truth = expit(rng.normal(level, np.hypot(1.5, seed_spread), 1_000_000)).mean()
    covered = []
    for _ in range(1000):
        seed_effect = rng.normal(level, seed_spread, (seeds, 1))
        chances = [expit(seed_effect + rng.normal(0, 1.5, size)) for size in sizes]
        estimate = estimate_accuracy([rng.binomial(4, chance) / 4 for chance in chances])
        covered.append(estimate.low <= truth <= estimate.high)
    assert 0.92 <= np.mean(covered) <= 0.99
