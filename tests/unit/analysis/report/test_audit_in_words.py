"""What the report reads from the audit: the noise scale, the bias, and rows that repeat."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support.fake_study import fake_results

from pair.analysis.audit.efficiency import Measure, quality
from pair.analysis.audit.page import audit_tables
from pair.analysis.audit.replay import _Sums
from pair.analysis.audit.store import SCHEMAS, describe
from pair.analysis.report.batch import batch_finding

RUNS = {("grpo", 0): {"steps": [1, 2], "step_tokens": 10}}


def audited(folder, *rows):
    results = fake_results(folder, RUNS, audit=True)
    usual = results.audit.audit.row(0, named=True) | {"method": "rloo"}
    table = pl.DataFrame([usual | row for row in rows], SCHEMAS["audit"])
    return replace(results, audit=replace(results.audit, audit=table))


@pytest.mark.parametrize("batch", [1, 8])
def test_the_error_of_full_groups_is_the_simple_noise_scale(batch):
    """A prompt's gradient has mean 1 and variance 9 in every direction, so tr Σ / ‖g‖² is 9."""
    draws, prompts, width = np.random.default_rng(0), 512, 64
    own_PK, sums = 1 + 2 * draws.normal(size=(prompts, width)), _Sums(prompts, width)
    for _ in range(4):
        for places in draws.permutation(prompts).reshape(-1, batch):
            part_BK = own_PK[places] + 5**0.5 * draws.normal(size=(batch, width))
            sums.add(list(places), part_BK / batch, np.ones(batch, int), 1)
    assert quality(Measure(sums.tally(0, batch, 0)))["mse"] == pytest.approx(9, rel=0.07)


@pytest.mark.parametrize(
    ("scale", "said"),
    [
        (
            135,
            "about 140 prompts × 16, so the batch is 0.03 times that. A step of half the batch "
            "would make about 51% of the progress. So progress follows tokens",
        ),
        (4, "about 67% of the progress. So a plain smaller batch saves some"),
        (0.5, "about 90% of the progress. So the batch is larger"),
        (None, "was not measured, since the audit found no clear gradient"),
    ],
)
def test_the_batch_stands_beside_the_noise_scale(tmp_path, scale, said):
    results = audited(tmp_path, {"estimator": "full_groups", "mse": scale})
    assert batch_finding(results).startswith("A full step has 4 prompts × 16 rollouts.")
    assert said in batch_finding(results)
    assert "not measured" in batch_finding(replace(results, audit=None))


def test_the_table_is_ranked_and_shows_each_arm_once(tmp_path):
    rows = [{"estimator": "a"}, {"estimator": "b", "efficiency": 5.0}, {"estimator": "twin"}]
    audit = audited(tmp_path, *rows).audit
    shown = audit_tables(audit)["audit-0"].shown_rows
    assert [(row.name, row.aliases) for row in shown] == [("b", []), ("a", ["twin"])]
    assert "\ntwin" not in describe(audit) and "The same: twin." in describe(audit)


def test_it_says_whether_pair_is_unbiased(tmp_path):
    audit = fake_results(tmp_path, RUNS, audit=True).audit
    assert audit.bias_finding.startswith("PAIR's gradient is unbiased")
    biased = replace(audit, selection=audit.selection.with_columns(bias=0.5))
    assert biased.bias_finding.startswith("PAIR's gradient should be unbiased, but")
