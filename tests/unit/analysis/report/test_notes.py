"""What the report says of outdated results, and of FLOPs that do not compare."""

import html

import pytest
from support.fake_study import ODD_TEXT, fake_results
from support.jobs import blank_report

from pair.analysis.report.caveats import comparison_warnings
from pair.analysis.report.page import write_report
from pair.analysis.report.targets import reach
from pair.core.storage.documents import read_document

pytestmark = pytest.mark.usefixtures("empty_pdfs")

NOTES = ["The training of grpo is outdated.", f"The arm {ODD_TEXT} was made by other code."]
RELEASE = {"flops_from": "engine"}


def two_arms(folder, grpo, pair, **options):
    run = {"steps": [1, 2], "step_tokens": 10}
    return fake_results(folder, {("grpo", 0): run | grpo, ("pair", 0): run | pair}, **options)


def test_code_notes_reach_the_page_the_verdict_and_the_terminal(tmp_path, monkeypatch, caplog):
    results = two_arms(tmp_path, {}, {}, code_notes=NOTES)
    monkeypatch.setattr(
        "pair.analysis.report.loading.load_results", lambda settings, inputs: results
    )
    blank_report(tmp_path).run()
    assert caplog.messages == NOTES
    assert read_document(tmp_path / "verdict.json")["code_notes"] == NOTES
    top, _, rest = (tmp_path / "index.html").read_text("utf-8").partition('id="verdict"')
    assert "<img" not in top
    for note in NOTES:
        assert note in html.unescape(top)
        assert note not in html.unescape(rest)


@pytest.mark.parametrize(
    "grpo, pair, compare",
    [
        ({}, {"cache_tokens": 8, "ranks": 2}, True),
        (RELEASE, RELEASE, True),
        (RELEASE, {}, False),
        (RELEASE, RELEASE | {"cache_tokens": 8}, False),
        (RELEASE, RELEASE | {"ranks": 2}, False),
        (RELEASE, {"flops_from": "both"}, False),
        ({}, {"flops_from": "both"}, False),
        ({}, {"flops_from": "requests"}, False),
        ({"flops_from": "requests"}, {"flops_from": "requests"}, True),
        ({}, {"flops_from": "partly_attention"}, False),
    ],
)
def test_flops_that_were_counted_differently_get_a_warning(tmp_path, grpo, pair, compare):
    results = two_arms(tmp_path, grpo, pair)
    warnings = comparison_warnings(results)
    assert ("flops" in reach(results, *results.arms.values()).ratios) == compare
    assert [each.startswith("FLOPs") for each in warnings] == ([] if compare else [True])


def test_the_warning_stands_beside_the_flops(tmp_path):
    write_report(tmp_path, two_arms(tmp_path, RELEASE, {}), "")
    sections = html.unescape((tmp_path / "index.html").read_text("utf-8")).split('<section id="')
    said = "Runs of grpo counted them from the engine's work, with compute.cache_tokens 64"
    warned = [each.partition('"')[0] for each in sections if said in each]
    assert warned == ["targets", "curves"]
