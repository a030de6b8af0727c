"""No difference is confirmed that a change of code, or a failing grader, could explain."""

import json

import polars as pl
import pytest
from support.fake_study import fake_results, make_report

from pair.analysis.report.comparisons import against
from pair.analysis.report.recommendation import Evidence, recommend
from pair.analysis.report.studies import comparison_page, outline
from pair.analysis.report.verdict import verdict
from pair.study.config.schema import Contrast

pytestmark = pytest.mark.usefixtures("empty_pdfs")

WEAK = {"steps": [3, 5], "step_tokens": 200, "solved": [2, 3]}
STRONG = {"steps": [3, 20], "step_tokens": 50, "solved": [17, 19]}
DECIDED = {"better", "worse", "supported", "refuted", "passes", "fails"}
TABLES = ("differences", "ablations", "contrasts", "claims", "gates")


def runs_of(**arms):
    return {(arm, seed): run for arm, run in arms.items() for seed in range(3)}


def decided(report):
    cells = {name: pl.read_csv(report / f"tables/{name}.csv").rows() for name in TABLES}
    return {name for name, rows in cells.items() if any(DECIDED & set(row) for row in rows)}


def words(results):
    return " ".join(verdict(results, against(results, "grpo", list(results.arms))).sentences)


@pytest.mark.parametrize(
    "mixed", [[], [["grpo", "pair"], ["pair", "variant"], ["variant", "grpo"]]]
)
def test_no_part_of_the_report_decides_between_arms_of_different_code(tmp_path, mixed):
    report = make_report(
        tmp_path,
        runs_of(grpo=WEAK, pair=STRONG, variant=WEAK),
        mixed_code=mixed,
        contrasts={"wins": Contrast("pair", "grpo")},
    )
    assert decided(report) == (set() if mixed else set(TABLES))
    savings = pl.read_csv(report / "tables/targets.csv").filter(arm="pair")
    assert savings["token_ratio"].is_null().item() == bool(mixed)
    opening = " ".join(json.loads((report / "verdict.json").read_text())["sentences"][:2])
    for said in ("withheld", "--config rerun=outdated", "allow_mixed_code: true"):
        assert (said in opening) == bool(mixed)


@pytest.mark.parametrize(
    ("mixed", "winners"),
    [
        ([["pair", "grpo"]], {"dapo"}),
        ([["pair", "pair"]], {"dapo"}),
        ([["grpo", "grpo"]], set()),
        ([["pair", "dapo"]], {"pair", "dapo"}),
        ([["untrained", "grpo"]], {"pair", "dapo"}),
    ],
)
def test_only_the_mixed_comparisons_are_withheld(tmp_path, mixed, winners):
    results = fake_results(tmp_path, runs_of(grpo=WEAK, pair=STRONG, dapo=STRONG), mixed_code=mixed)
    found = against(results, "grpo", list(results.arms))
    assert {name for name, each in found.items() if each.is_clear} == winners
    assert {name for name, each in found.items() if each.estimate.low is not None} == winners
    assert words(results).count("rerun=outdated") == 1
    assert ("For scale" in words(results)) == (mixed[0][1] != "grpo" or mixed[0][0] == "pair")


def test_a_comparison_of_studies_withholds_what_each_report_does(tmp_path):
    studies = {}
    for name in "ab":
        (tmp_path / name).mkdir()
        runs, mixed = runs_of(grpo=WEAK, pair=STRONG), [["grpo", "pair"]]
        studies[name] = outline(fake_results(tmp_path / name, runs, mixed_code=mixed))
    page = comparison_page(studies)
    assert page.count("The verdict is withheld") == 2 and "Use " not in page


@pytest.mark.parametrize(("failed", "wins"), [(range(3, 4), True), (range(3, 17), False)])
def test_a_winner_must_win_even_if_the_ungraded_responses_were_right(tmp_path, failed, wins):
    results = fake_results(tmp_path, runs_of(grpo=WEAK | {"failed": failed}, pair=STRONG))
    text = recommend(Evidence.of(results)).text
    assert text.startswith("Use PAIR") == wins
    assert "The grader failed on some" in text
