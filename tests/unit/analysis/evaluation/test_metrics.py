from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from pair.analysis.evaluation.metrics import BenchmarkMetrics, sample_counts


@pytest.mark.parametrize("samples", [1, 2, 7])
def test_pass_at_k_is_the_mean_over_all_subsets(samples):
    metrics = BenchmarkMetrics("math", samples, None, np.arange(samples + 1), 0, 0)
    for k in range(1, samples + 1):
        expected = [
            fmean(min(subset) < correct for subset in combinations(range(samples), k))
            for correct in range(samples + 1)
        ]
        np.testing.assert_allclose(metrics.pass_at(k), expected, atol=1e-12)
        assert metrics.pass_at(k)[0] == 0


def test_reported_sample_counts():
    assert [sample_counts(each) for each in (1, 6, 8)] == [[1], [1, 2, 4, 6], [1, 2, 4, 8]]
