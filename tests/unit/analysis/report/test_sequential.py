"""The sequential design: its levels, its course, and its errors on simulated studies."""

import importlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pair.analysis.report.contrasts import answer_contrasts, contrasts_table, in_words
from pair.analysis.sequential import levels, looks, nominal_levels
from pair.analysis.statistics import corrected, paired_test
from pair.study.config.load import load_study
from pair.study.config.schema import Contrast
from pair.study.forecast.power import last_look
from pair.study.planning.plan import plan_study


@pytest.fixture
def sim(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "benchmarks")
    return importlib.import_module("sequential")


def until(results, **seeds):
    """As if the arms had finished only so many runs."""
    arms = results.arms
    cut = {name: replace(arms[name], runs=arms[name].runs[:n]) for name, n in seeds.items()}
    return replace(results, arms=arms | cut)


def study(sim, accuracies, contrasts, seed=0, cap=12, spread=0.03):
    arms = {name: sim.Arm(each, spread, 0) for name, each in accuracies.items()}
    return sim.Scenario(arms, contrasts).simulate(np.random.default_rng(seed), cap)


def test_looks_grow_by_half_and_raising_the_cap_changes_no_earlier_level():
    assert (looks(1, 20), looks(8, 8)) == ([3, 5, 8, 12, 18, 20], [8])
    assert levels(3, 12, 4).items() <= levels(3, 50, 4).items()


def test_the_bounds_are_the_published_ones():
    """Lan and DeMets's Pocock-like spending, at five even looks and a two-sided 5%."""
    spent = 0.05 * np.log1p((np.e - 1) * np.arange(1, 6) / 5)
    bounds = stats.norm.isf(np.array(nominal_levels(range(1, 6), spent)) / 2)
    assert bounds == pytest.approx([2.438, 2.427, 2.410, 2.397, 2.386], abs=1e-3)


@pytest.mark.parametrize("first", [3, 8])
def test_t_tests_at_those_levels_keep_to_five_percent_though_the_cap_is_raised(first):
    value_NS = np.random.default_rng(0).normal(size=(20_000, 93))
    tests = {look for cap in (10, 93) for look in levels(first, cap, 1).items()}
    crossed = [stats.ttest_1samp(value_NS[:, :n], 0, axis=1).pvalue < level for n, level in tests]
    assert 0.035 < np.any(crossed, axis=0).mean() < 0.05


@pytest.mark.parametrize("name", ["equal arms", "on the bar of non-inferiority"])
def test_chaotic_seeds_seldom_give_a_wrong_answer(sim, name):
    found = sim.errors(sim.nulls()[name], seed=0, count=150, caps=[12])
    assert found["wrong"] <= 0.05
    assert found["covered"] >= 0.94


def test_seeds_go_only_to_the_open_contrast(sim):
    contrasts = [Contrast("far", "ref"), Contrast("same", "ref", margin_points=0.1)]
    results = study(sim, {"ref": 0.5, "far": 0.9, "same": 0.5}, contrasts)

    def wants(n):
        return [each.wants_seeds for each in answer_contrasts(until(results, ref=n))]

    assert [wants(n) for n in (0, 2, 5, 7, 8, 12)] == [
        *[[3, 3]] * 2,
        *[[None, 8]] * 2,
        [None, 12],
        [None, None],
    ]
    far, _ = answer_contrasts(results)
    assert (far.mark, far.found.seeds <= 5, far.found.estimate.low > 0) == ("supported", True, True)


def test_a_contrast_never_asks_for_seeds_that_it_turns_out_not_to_need(sim):
    contrasts = [Contrast(name, "ref") for name in "abcd"]
    waits = 0
    for seed in range(25):
        results = study(sim, {"ref": 0.5, "a": 0.6, "b": 0.8, "c": 0.8, "d": 0.8}, contrasts, seed)
        needed = answer_contrasts(results)[0].found.seeds
        early = answer_contrasts(until(results, a=5, b=3, c=3, d=3))[0]
        assert (early.wants_seeds or 0) <= needed
        waits += early.wants_seeds == 5
        # Runs that nobody has asked for are not waited for.
        missing = [{"name": name, "failed": False, "state": "left out by only"} for name in "bcd"]
        alone = replace(until(results, a=5, b=3, c=3, d=3), missing=missing)
        assert answer_contrasts(alone)[0].wants_seeds in (None, 8)
    assert waits


def test_a_failure_or_mixed_code_ends_the_asking_but_a_later_failure_keeps_an_answer(sim):
    contrasts = [Contrast("far", "ref"), Contrast("same", "ref", margin_points=0.1)]
    results = until(study(sim, {"ref": 0.5, "far": 0.9, "same": 0.5}, contrasts), ref=6)

    def answers(**changes):
        arms = results.arms | {"ref": replace(results.arms["ref"], **changes)}
        return [
            (each.mark, each.wants_seeds) for each in answer_contrasts(replace(results, arms=arms))
        ]

    assert answers(has_failures=True) == [("supported", None), ("inconclusive", None)]
    assert answers(mixed_with=frozenset({"ref"})) == [("inconclusive", None)] * 2


def test_equal_steady_arms_stop_within_the_margin(sim):
    results = study(sim, {"ref": 0.9, "same": 0.9}, [Contrast("same", "ref")], cap=41, spread=0.01)
    (answer,) = answer_contrasts(results)
    assert (answer.mark, answer.wants_seeds) == ("within the margin", None)
    assert -0.05 < answer.found.estimate.low < 0 < answer.found.estimate.high < 0.05
    assert answer.found.seeds < 41
    assert "differ by less than 5 points" in in_words(answer, "tokens")


@pytest.mark.parametrize(("share", "mark"), [(0.25, "supported"), (0.8, "refuted")])
@pytest.mark.parametrize("cap", [None, 12])
def test_a_saving_is_judged_as_its_interval_says(sim, share, mark, cap):
    arm, reference = sim.Arm(0.9, 0.03, 0, cost=0.5), sim.Arm(0.75, 0.03, 0)
    scenario = sim.against(reference, [arm], test="saving", cost="flops", margin_share=share)
    results = scenario.simulate(np.random.default_rng(0), 12)
    (answer,) = answer_contrasts(replace(results, study=results.study | {"max_seeds": cap}))
    ratio = answer.cost_ratio
    assert answer.mark == mark
    assert ratio.high < 1 - share if mark == "supported" else ratio.low > 1 - share
    assert ratio.low < sim.true_ratio(arm, reference, 0, 0) < ratio.high
    assert f"on over {share:.0%} fewer FLOPs? {mark.title()}. It needs" in in_words(answer, "steps")


def test_seconds_that_were_not_timed_alike_decide_nothing(sim):
    contrast = Contrast("far", "ref", "saving", cost="seconds")
    (answer,) = answer_contrasts(study(sim, {"ref": 0.5, "far": 0.9}, [contrast]))
    assert (answer.mark, answer.wants_seeds, answer.cost_ratio) == ("inconclusive", None, None)


def test_the_seeds_that_would_decide_are_those_of_a_power_calculation():
    def seeds(table):
        return corrected({"only": paired_test([table])})["only"].seeds_to_decide

    # Cohen's tables give 34 pairs for an effect of half a standard deviation.
    lead_S = np.array([-0.05, 0.05, 0.15])
    assert seeds(np.repeat(lead_S[:, None], 9, axis=1)) == 34
    assert seeds(lead_S[:, None] + np.linspace(-0.5, 0.5, 9)) is None


def test_the_table_says_how_many_seeds_would_decide_an_open_contrast(sim):
    contrasts = [Contrast("far", "ref"), Contrast("near", "ref", margin_points=0.1)]
    results = study(sim, {"ref": 0.5, "far": 0.9, "near": 0.55}, contrasts, cap=40)

    def rows(seeds):
        answers = answer_contrasts(until(results, near=seeds))
        return contrasts_table(answers, "tokens").frame().select("mark", "seeds_to_decide").rows()

    far, (mark, needed) = rows(3)
    assert (far, mark) == (("supported", None), "inconclusive")
    assert rows(needed) == [("supported", None)] * 2


def test_the_forecast_of_power_is_that_of_the_last_look(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"arms": {"grpo": None, "rloo": None}, "contrast": ["rloo", "grpo"]}
    settings |= {"seeds": [0, 1, 2], "max_seeds": 8, "audit": {"enabled": False}}
    assert last_look(plan_study(load_study(settings))) == (8, levels(3, 8, 1)[8])


def test_the_planner_can_answer_contrasts_without_heavy_libraries():
    check = "import sys, pair.analysis.report.contrasts; "
    check += "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
