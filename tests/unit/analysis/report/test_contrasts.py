"""Declared contrasts, on simulated studies whose true differences are known."""

import re
from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest
import yaml
from scipy import stats
from support.fake_study import make_report

from pair.analysis.evaluation.metrics import BenchmarkMetrics
from pair.analysis.report.contrasts import answer_contrasts, in_words
from pair.analysis.report.results import ArmResults, Measurement, Results, RunResults
from pair.core.settings import Training
from pair.core.storage.documents import read_document
from pair.errors import UserError
from pair.study.config.load import load_study
from pair.study.config.schema import Contrast
from pair.study.forecast.text import describe
from pair.study.planning.plan import plan_study

pytestmark = pytest.mark.usefixtures("empty_pdfs")

PROBLEMS = 400


def keeps(arm, margin):
    return Contrast(arm, "grpo", "non_inferiority", margin)


def results_of(accuracy, contrasts):
    """`accuracy` has each arm's scores, by seed and problem."""

    def run(seed, score_P):
        metrics = {"test": BenchmarkMetrics("math", 1, score_P, score_P, 0, 0)}
        return RunResults(seed, {1.0: Measurement(1, 1, 0, 1, 1, metrics)}, None, [])

    arms = {
        name: ArmResults(name, [run(*each) for each in enumerate(score_SP)], name)
        for name, score_SP in accuracy.items()
    }
    declared = {str(number): asdict(each) for number, each in enumerate(contrasts)}
    study = {"contrasts": declared, "data": {"benchmarks": ["test"]}, "training": {}}
    return Results(study | {"contrast": []}, None, arms, [], None, None)


def simulate(draws, points, contrasts, seeds=8):
    """On average each arm ends exactly its `points` above grpo."""
    chance_P = draws.uniform(0.25, 0.75, PROBLEMS)

    def scores(lead):
        noise_SP = draws.normal(0, 0.015, (seeds, 1)) + draws.uniform(-0.05, 0.05, PROBLEMS)
        return draws.binomial(1, chance_P + lead / 100 + noise_SP).astype(float)

    leads = {"grpo": 0} | points
    return results_of({name: scores(lead) for name, lead in leads.items()}, contrasts)


def marks(results):
    return [each.mark for each in answer_contrasts(results)]


def test_with_every_truth_on_its_bar_an_answer_is_seldom_given():
    draws, studies = np.random.default_rng(0), 300
    points = {"a": -3, "b": -2, "c": 0, "d": 0, "e": 2}
    contrasts = [keeps("a", 3), keeps("b", 2), Contrast("c", "grpo"), Contrast("d", "c")]
    contrasts.append(Contrast("e", "grpo", margin_points=2))
    wrong = sum(
        set(marks(simulate(draws, points, contrasts))) != {"inconclusive"} for _ in range(studies)
    )
    print(f"{wrong / studies:.1%}")
    assert wrong <= stats.binom.ppf(0.95, studies, 0.05)


def test_truths_far_from_their_bars_are_found():
    draws, points = np.random.default_rng(1), {"same": 0, "worse": -12, "better": 9}
    expected = [
        (keeps("same", 9), "supported"),
        (keeps("worse", 3), "refuted"),
        (Contrast("better", "same"), "supported"),
        (Contrast("same", "grpo", margin_points=9), "refuted"),
    ]
    contrasts, answers = map(list, zip(*expected, strict=True))
    assert sum(marks(simulate(draws, points, contrasts)) == answers for _ in range(50)) >= 45


def test_it_is_the_t_test_against_the_bar_and_a_missing_arm_still_counts():
    lead_S = np.array([-0.02, -0.01, 0.0, 0.01, 0.005])
    accuracy = {"grpo": np.full((5, 9), 0.5), "pair": np.full((5, 9), 0.5) + lead_S[:, None]}
    peer = stats.ttest_1samp(lead_S, -0.02).pvalue
    assert 0.025 < peer < 0.05
    (alone,) = answer_contrasts(results_of(accuracy, [keeps("pair", 2)]))
    assert (alone.found.p, alone.mark) == (pytest.approx(peer), "supported")

    first, absent = answer_contrasts(results_of(accuracy, [keeps("pair", 2), keeps("duet", 2)]))
    assert (first.found.p, first.mark) == (pytest.approx(2 * peer), "inconclusive")
    assert "not enough after the correction" in in_words(first, "steps")
    assert "Inconclusive. The two arms have finished no seed" in in_words(absent, "steps")


def test_two_seeds_or_a_failed_run_settle_nothing():
    draws, contrasts = np.random.default_rng(2), [keeps("pair", 30)]
    assert marks(simulate(draws, {"pair": 0}, contrasts, seeds=2)) == ["inconclusive"]
    results = simulate(draws, {"pair": 0}, contrasts)
    assert marks(results) == ["supported"]
    results.arms["pair"] = replace(results.arms["pair"], has_failures=True)
    assert marks(results) == ["inconclusive"]


def test_a_study_at_equal_steps_answers_each_contrast_and_gives_the_tokens(tmp_path):
    runs = {
        (arm, seed): {"steps": [1, 3], "step_tokens": tokens, "solved": [1, solved + seed % 2]}
        for arm, tokens, solved in (("grpo", 200, 9), ("pair", 98, 9), ("rloo", 100, 0))
        for seed in range(8)
    }
    contrasts = {
        "keeps": keeps("pair", 2),
        "control": keeps("rloo", 1),
        "beats": Contrast("pair", "grpo"),
    }
    make_report(tmp_path, runs, training=Training(budget_steps=3), contrasts=contrasts)
    sentences = read_document(tmp_path / "verdict.json")["sentences"]
    assert sentences[:2] == [
        "The study declared 3 contrasts in advance. At equal steps, 1 is supported, 1 is refuted "
        "and 1 is inconclusive.",
        "Does pair keep the accuracy of grpo, to within 2 points? Supported. It ends 0.0 points "
        "higher, on 0.49 times the tokens.",
    ]
    assert "to within 1 point? Refuted. It ends 67.5 points lower (95% interval" in sentences[2]
    assert sentences[3].startswith("Does pair beat grpo? Inconclusive.")
    assert "equal tokens" not in " ".join(sentences)
    table = pl.read_csv(tmp_path / "tables/contrasts.csv")
    assert table["contrast", "bar", "token_ratio", "mark"].rows() == [
        ("keeps", -0.02, 0.49, "supported"),
        ("control", -0.01, 0.5, "refuted"),
        ("beats", 0, 0.49, "inconclusive"),
    ]
    steps = pl.read_csv(tmp_path / "tables/equal-steps.csv").filter(arm="pair")
    assert steps["accuracy:easy", "tokens_over_reference"].row(0) == pytest.approx((0.95, 0.49))


def test_a_claim_is_not_supported_where_its_declared_contrast_is_inconclusive(tmp_path):
    runs = {
        (arm, seed): {"steps": [1, 3], "step_tokens": 100, "solved": [1, solved + seed % 2 * more]}
        for arm, solved, more in (("grpo", 2, 0), ("pair", 7, 2))
        for seed in range(4)
    }

    def claim(others):
        contrasts = {f"other-{each}": Contrast("rloo", "grpo") for each in range(others)}
        contrasts["beats"] = Contrast("pair", "grpo")
        (folder := tmp_path / str(others)).mkdir()
        make_report(folder, runs, training=Training(budget_steps=3), contrasts=contrasts)
        return pl.read_csv(folder / "tables/claims.csv")["claim", "mark"].row(0)

    assert claim(others=0) == ("More accurate than GRPO at equal steps", "supported")
    assert claim(others=50)[1] == "inconclusive"


def load(contrasts, **more):
    declared = yaml.safe_load(f"{{{contrasts}}}")
    return load_study({"arms": {"grpo": None, "rloo": None}, "contrasts": declared} | more)


def test_the_forecast_warns_of_a_margin_that_is_too_fine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    common = "arm: rloo, against: grpo, test: non_inferiority"
    study = load(
        f"fine: {{{common}, margin_points: 0.5}}, wide: {{{common}, margin_points: 30}}",
        seeds=list(range(8)),
        audit={"enabled": False},
    )
    text = " ".join(describe(study, plan_study(study)).split())
    assert "two-sided at 2.5%" in text
    assert "contrasts.fine has a margin of 0.5 points, but this study reliably detects" in text
    assert "contrasts.wide" not in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arm: rloo", "against is required"),
        ("arm: rloo, against: duet", "against: there is no arm 'duet'"),
        ("arm: rloo, against: rloo", "against must name another arm"),
        ("arm: rloo, against: grpo, test: equal", "test must be one of"),
        ("arm: rloo, against: grpo, test: non_inferiority", "margin_points must be above zero"),
        ("arm: rloo, against: grpo, margin_points: -1", "margin_points must be in"),
        ("arm: rloo, against: grpo, cost: flops", "cost needs test: saving"),
        ("arm: rloo, against: grpo, margin_share: 0.2", "margin_share needs test: saving"),
        ("arm: rloo, against: grpo, test: saving, margin_share: 25", "margin_share must be in"),
    ],
)
def test_a_bad_contrast_is_refused(text, message):
    with pytest.raises(UserError, match=f"^contrasts.a.{re.escape(message)}[^\n]*$"):
        load(f"a: {{{text}}}")


def test_the_single_contrast_cannot_stand_beside_them():
    with pytest.raises(UserError, match=r"^contrast must not be set beside contrasts"):
        load("a: {arm: rloo, against: grpo}", contrast=["rloo", "grpo"])
