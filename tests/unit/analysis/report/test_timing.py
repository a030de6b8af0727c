"""Seconds are compared only between runs that were timed alike."""

from types import SimpleNamespace

import pytest
from support.fake_study import fake_results

from pair.analysis.report.caveats import charted_costs, timing_obstacle, timing_warning
from pair.analysis.report.claims import claims_table
from pair.analysis.report.targets import target_table
from pair.backends.training import records
from pair.core.metered import Ledger

RUN = {"steps": (3, 6), "step_tokens": 100}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"other_load": 0.2}, None),
        (
            {"other_load": 0.5},
            "10% of the machine during the runs of grpo, and 50% during those of pair",
        ),
        ({"threads": 4}, "different machines"),
        ({"flops_from": "engine"}, "A run of pair did not record"),
    ],
)
def test_unequal_conditions_take_seconds_out_of_every_comparison(tmp_path, change, cause):
    results = fake_results(tmp_path, {("grpo", 0): RUN, ("pair", 0): RUN | change})
    (claim,) = [row for row in claims_table(results, []).rows if "Less time" in row.name]
    assert ("seconds" in charted_costs(results)) == ("1.00×" in str(claim)) == (cause is None)
    assert cause is None or cause in timing_obstacle(results.arms.values())


@pytest.mark.parametrize(("quiet_runs", "compares"), [(1, True), (2, False)])
def test_it_is_the_arms_mean_loads_that_must_agree(tmp_path, quiet_runs, compares):
    """On two cores, a round's last run has the machine to itself."""
    runs = {(arm, seed): RUN | {"other_load": 0.5} for arm in ("grpo", "pair") for seed in range(5)}
    runs |= {("grpo", seed): RUN | {"other_load": 0.0} for seed in range(quiet_runs)}
    assert (timing_obstacle(fake_results(tmp_path, runs).arms.values()) is None) == compares


def test_loads_are_those_of_the_seeds_that_both_arms_have(tmp_path):
    runs = {("grpo", seed): RUN | {"other_load": 0.5 * bool(seed)} for seed in range(9)}
    results = fake_results(tmp_path, runs | {("pair", 0): RUN | {"other_load": 0.5}})
    assert "0% of the machine during the runs of grpo, and 50%" in timing_warning(results)


def test_a_runs_own_work_is_not_counted_as_contention(monkeypatch):
    """Of its four processors, the run and its sandboxes use one, and other processes use two."""
    now = SimpleNamespace(seconds=5.0)

    def processors(percpu):
        ours = [SimpleNamespace(user=now.seconds / 2, nice=0, system=now.seconds / 4)] * 4
        return ours + [SimpleNamespace(user=0, nice=0, system=0)] * 60

    def own():
        kinds = ("user", "system", "children_user", "children_system")
        return SimpleNamespace(**dict.fromkeys(kinds, now.seconds / 4))

    process = SimpleNamespace(cpu_affinity=lambda: [0, 1, 2, 3], cpu_times=own)
    monkeypatch.setattr(records, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    monkeypatch.setattr(
        records, "psutil", SimpleNamespace(Process=lambda: process, cpu_times=processors)
    )
    with records.timed(ledger := Ledger()):
        now.seconds += 10
    assert (ledger.seconds, ledger.contended_seconds) == (10, 5)


def test_the_curves_compare_the_seconds_that_the_savings_do(tmp_path):
    runs = {("grpo", 0): RUN, ("pair", 0): RUN, ("dapo", 0): RUN | {"other_load": 0.5}}
    results = fake_results(tmp_path, runs)
    saved = [row.name for row in target_table(results).rows if row.cells[2] is not None]
    assert sorted(saved) == sorted(charted_costs(results)["seconds"]) == ["grpo", "pair"]
    assert timing_warning(results).startswith("The seconds of dapo are not compared.")
