"""Runs that went wrong are named, with a likely cause, and sound ones are not."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support.fake_study import fake_results
from support.jobs import blank_report

from pair.analysis.evaluation.metrics import BenchmarkMetrics
from pair.analysis.report.caveats import comparison_warnings
from pair.analysis.report.claims import gates_table
from pair.analysis.report.diagnostics import find_flags
from pair.core.settings import Training

SOUND = {"steps": [20, 40], "step_tokens": 100, "solved": [12, 18]}
FELL = {"solved": [18, 1]}


def with_odd_run(folder, change):
    runs = {(arm, seed): SOUND for arm in ("grpo", "pair") for seed in range(3)}
    return fake_results(folder, runs | {("pair", 1): SOUND | change})


@pytest.mark.parametrize(
    ("change", "kinds", "cause"),
    [
        ({"solved": [18, 16]}, [], None),
        (FELL, ["collapsed"], "0.0001 is probably too high: lower training.learning_rate"),
        (FELL | {"cut_off": range(8)}, ["collapsed"], "lower training.learning_rate"),
        (FELL | {"failed": range(20)}, ["collapsed"], "grader failed on 92% of its benchmark"),
        (FELL | {"logged": {"grader_errors": [1, 0] * 20}}, ["collapsed"], "reward failed on 50%"),
        (FELL | {"logged": {"entropy": [1.0] * 20 + [0.01] * 20}}, ["collapsed"], "variety"),
        (FELL | {"logged": {"reward": np.linspace(0, 1, 40)}}, ["collapsed"], "overfitted"),
        ({"logged": {"reward": [0.8] * 20 + [0.1] * 20}}, ["collapsed"], "too high"),
        ({"logged": {"reward": [0.8] * 12 + [0.1] * 12 + [0.8] * 16}}, [], None),
        ({"solved": [1, 1]}, ["lagging"], "no fault"),
        ({"solved": [1, 1], "logged": {"reward": np.linspace(0, 1, 40)}}, ["lagging"], "no fault"),
        ({"cut_off": range(8)}, ["truncated"], "Training made its responses longer"),
        ({"logged": {"truncated": [0.7] * 40}}, ["truncated"], "longer"),
        ({"logged": {"fallback": [1] * 3 + [0] * 37}}, [], None),
        ({"logged": {"fallback": [1] * 40, "cost_fallback": [1] * 40}}, ["fallen back"], "length"),
        (
            {
                "logged": {
                    "fallback": [1] * 40,
                    "head_brier": [0.3] * 40,
                    "constant_brier": [0.2] * 40,
                }
            },
            ["fallen back"],
            "worse than a constant",
        ),
    ],
)
def test_a_run_is_flagged_for_what_it_did(tmp_path, change, kinds, cause):
    flags = find_flags(with_odd_run(tmp_path, change))
    found = flags.pop(("pair", 1))
    assert [each.kind for each in found] == kinds
    assert cause is None or cause in found[0].cause
    assert not any(flags.values())


@pytest.mark.parametrize(("correct", "is_ruined"), [(1, True), (14, False)])
def test_a_fall_far_below_the_untrained_model_shows_on_few_problems(tmp_path, correct, is_ruined):
    """Of 96 responses to 24 problems, 19 were right. In the end most run into the cap."""

    def scored(measurement, correct_P, truncated):
        metrics = BenchmarkMetrics("math", 4, correct_P / 4, correct_P, truncated, 0)
        return {1.0: replace(measurement, metrics=dict.fromkeys(measurement.metrics, metrics))}

    results = fake_results(tmp_path, {("grpo", 0): SOUND})
    del results.study["data"]["benchmarks"]["hard"]
    before_P = np.array([4, 4, 3, 2, 2, 1, 1, 1, 1] + [0] * 15)
    after_P = np.diff(np.minimum(before_P.cumsum(), correct), prepend=0)
    for arm, outcome in (
        (results.untrained, (before_P, 0.1)),
        (results.arms["grpo"], (after_P, 0.9)),
    ):
        arm.runs[0] = replace(arm.runs[0], at_fraction=scored(arm.runs[0].final, *outcome))
    (flag,) = find_flags(results)["grpo", 0]
    assert flag.kind == ("collapsed" if is_ruined else "truncated")
    if is_ruined:
        assert "untrained model's 19.8% to 1.0%. As a symptom, 90% of its" in flag.evidence
        assert flag.cause.endswith("lower training.learning_rate.")


def test_a_collapse_is_in_the_terminal_on_the_page_and_in_the_seeds(tmp_path, monkeypatch, caplog):
    results = with_odd_run(tmp_path, FELL)
    monkeypatch.setattr(
        "pair.analysis.report.loading.load_results", lambda settings, inputs: results
    )
    blank_report(tmp_path).run()
    warning = (
        "Runs that collapsed: pair (seed 1). The learning rate of 0.0001 is probably too high: "
        "lower training.learning_rate."
    )
    assert caplog.messages == [warning]
    assert warning in (tmp_path / "index.html").read_text().partition('id="setting"')[0]
    runs = pl.read_csv(tmp_path / "seeds.csv").filter(arm="pair", benchmark="hard")
    assert runs["seed", "accuracy", "flags"].rows() == [
        (0, 0.9, None),
        (1, 0.05, "collapsed"),
        (2, 0.9, None),
    ]


@pytest.mark.parametrize(
    ("run", "budget_gate", "verified_gate"),
    [
        ({"solved": [12, 20]}, "not run", "passes"),
        ({"solved": [4, 7]}, "not run", "no gain"),
        # With twice the tokens it ends higher, but at half way it was behind.
        ({"solved": [6, 20], "step_tokens": 200}, "fails", "fails"),
        ({"solved": [9, 20], "step_tokens": 200}, "fails", "inconclusive"),
        # Its gain may be chance, so it cannot fail for how it gained.
        ({"solved": [6, 9], "step_tokens": 200}, "fails", "inconclusive"),
    ],
)
def test_the_gates_of_an_allocator(tmp_path, run, budget_gate, verified_gate):
    runs = {("grpo", seed): SOUND | {"solved": [4, 8]} for seed in range(3)}
    runs |= {("dapo", seed): SOUND | run for seed in range(3)}
    results = fake_results(tmp_path, runs, training=Training(budget_tokens=4000))
    (found,) = gates_table(results).frame().to_dicts()
    assert (found["error_gate"], found["budget_gate"]) == ("not run", budget_gate)
    assert found["verified_gate"] == verified_gate


def test_the_audit_decides_the_first_two_gates(tmp_path):
    results = fake_results(tmp_path, {("grpo", 0): SOUND, ("pair", 0): SOUND}, audit=True)
    (found,) = gates_table(results).frame().to_dicts()
    assert (found["error_gate"], found["efficiency"]) == ("passes", 2)
    assert (found["budget_gate"], found["step_overrun"]) == ("fails", 0.5)


def test_an_unusual_learning_rate_is_named_before_its_symptoms(tmp_path):
    runs = {(arm, 0): SOUND for arm in ("grpo", "rloo")}
    results = fake_results(tmp_path, runs | {("pair", 0): SOUND | FELL | {"cut_off": range(8)}})
    results.arms["pair"] = replace(results.arms["pair"], learning_rate=3e-3)
    assert (
        "the learning_rate of the arm pair. It is 30 times that of a typical arm"
        in find_flags(results)["pair", 0][0].cause
    )
    assert (
        "pair has 0.003, where the other fixed rates are 0.0001" in comparison_warnings(results)[0]
    )
