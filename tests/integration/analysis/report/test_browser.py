"""The report's page in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import missing
from support.fake_study import ODD_NAME, ODD_TEXT, ending_at, fake_results, make_report, odd_report

from pair.analysis.report.studies import comparison_page, outline
from pair.study.config.schema import Contrast

pytestmark = pytest.mark.usefixtures("empty_pdfs")

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 664}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return odd_report(tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or missing("chromium")
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser):
    """Opens a file, and then holds the page to no error and no further request."""
    addresses, requests, errors = [], [], []

    def show(path, viewport=LAPTOP, **options):
        page = browser.new_page(viewport=viewport, offline=True, **options)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        addresses.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield show
    assert (set(requests), errors) == (set(addresses), [])


def open_everything(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


@pytest.mark.parametrize(("viewport", "scripts"), [(LAPTOP, True), (PHONE, True), (PHONE, False)])
def test_it_shows_everything_and_keeps_text_as_text(report, show, viewport, scripts):
    page = show(report / "index.html", viewport, java_script_enabled=scripts)
    verdict = page.locator("#verdict .callout").bounding_box()
    assert verdict["y"] + verdict["height"] < viewport["height"]
    assert page.locator("#explorer").is_visible() == scripts
    assert page.locator("#fixed-curves figure").first.is_visible() != scripts
    open_everything(page)

    assert page.locator("script").count() == 2
    assert page.locator("img, i, #warnings b, #health b").count() == 0
    tables = page.eval_on_selector_all("table[id^=table]", "all => all.map(each => each.id)")
    assert sorted(tables) == sorted(f"table-{each.stem}" for each in report.glob("tables/*.csv"))
    widths = page.eval_on_selector_all("figure > svg", "all => all.map(e => e.clientWidth)")
    assert len(widths) == len(list(report.glob("figures/*.pdf"))) > 10
    assert min(widths) > 300
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]

    assert set(page.locator("#samples pre").all_inner_texts()) == {ODD_TEXT}
    assert ODD_NAME in page.locator("#table-equal-tokens").inner_text()
    assert "vip, seeds 0, 1: its train job failed: <i>" in page.locator("#missing").inner_text()
    assert "v2 made pair." in page.locator("#code-notes").inner_text()
    assert "(seed 1): All <b>zero</b>." in page.locator("#health").inner_text()
    targets = "all => all.map(e => e.getAttribute('href'))"
    assert page.eval_on_selector_all("#sources a", targets) == ["../../../easy", "../../../hard"]
    for link in page.eval_on_selector_all("a:not(#sources a)", targets):
        assert page.locator(link).count() == 1 if link[0] == "#" else (report / link).is_file()


def test_a_reader_overlays_arms_and_reads_their_values(report, show):
    page = show(report / "index.html")
    lines = page.locator("#explorer-plot polyline")
    assert lines.count() == 6
    page.get_by_role("button", name="All arms").click()
    assert lines.count() == 7
    page.get_by_role("button", name="None", exact=True).click()
    assert lines.count() == 0

    page.get_by_label(ODD_NAME).check()
    page.locator("#explorer-benchmark").select_option(label="easy")
    page.locator("#explorer-cost").select_option(label="Training steps")
    page.get_by_label("95% intervals").check()
    assert (lines.count(), page.locator("#explorer-plot polygon").count()) == (1, 1)
    page.locator("#explorer-plot circle").last.hover()
    readout = page.locator("#explorer-readout").inner_text()
    assert readout.startswith(f"{ODD_NAME}: 35.0% (95% interval")
    assert readout.endswith("Training steps: 2.5.")
    page.get_by_text("The plotted values").click()
    cells = page.locator("#explorer-values tbody tr").last.locator("td").all_inner_texts()
    assert cells[:3] == [ODD_NAME, "2.5", "35.0"]
    assert page.locator("script").count() == 2


def test_tables_start_ranked_and_sort_by_any_column(report, show):
    table = show(report / "index.html").locator("#table-equal-tokens")

    def column(number):
        texts = table.locator(f"tbody td:nth-of-type({number})").all_inner_texts()
        return [float(text.split()[0].replace(",", "")) for text in texts]

    assert column(1) == sorted(column(1), reverse=True) and len(set(column(1))) > 3
    for descending in (True, False):
        table.get_by_role("button", name="Generated tokens").click()
        assert column(7) == sorted(column(7), reverse=descending)
    assert column(7)[-1] == 1000


def test_the_menu_and_the_column_headings_stay_in_view(report, show):
    page = show(report / "index.html", LAPTOP | {"height": 400})
    page.get_by_role("link", name="Claims").click()
    assert page.evaluate("scrollY") > 2000
    assert page.locator("nav").bounding_box()["y"] == 0
    box = page.locator(".scroll", has=page.locator("#table-claims"))
    assert box.evaluate("box => { box.scrollTop = 200; return box.scrollTop }") > 0
    assert box.locator("thead th").first.bounding_box()["y"] == pytest.approx(
        box.bounding_box()["y"], abs=1
    )


def test_a_comparison_of_studies_keeps_text_as_text(tmp_path, show):
    studies = {}
    for number, label in enumerate(("first", ODD_NAME)):
        (folder := tmp_path / str(number)).mkdir()
        runs = {(arm, 0): {"steps": [1, 2], "step_tokens": 10} for arm in ("grpo", ODD_NAME)}
        studies[label] = outline(fake_results(folder, runs, matched_steps=number + 1))
    (tmp_path / "both.html").write_text(comparison_page(studies), encoding="utf-8")
    page = show(tmp_path / "both.html", PHONE)
    assert page.locator("#explorer-plot polyline").count() == 2
    assert page.locator("script").count() == 2
    assert ODD_NAME in page.locator("#table-settings").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Thirty arms, of which none wins."""
    ends = {"grpo": 4, "pair": [5, 3, 6], "rloo": 3} | {
        f"arm_{n}": [7, 5, 4 + n % 3] for n in range(27)
    }
    contrasts = {"wins": Contrast("pair", "grpo")}
    runs = ending_at(ends, range(3))
    return make_report(tmp_path_factory.mktemp("crowd"), runs, contrasts=contrasts) / "index.html"


def test_a_contrasts_result_is_in_view_although_its_table_is_too_wide(crowd, show):
    page = show(crowd, {"width": 600, "height": 800})
    frame = page.locator("#contrasts .scroll")
    assert frame.evaluate("each => each.scrollWidth > each.clientWidth")
    result, box = (
        page.locator("#table-contrasts td:last-child").bounding_box(),
        frame.bounding_box(),
    )
    assert result["x"] + result["width"] <= box["x"] + box["width"] + 1


def test_a_phone_shows_the_answer_the_three_costs_and_the_contrasts_result(crowd, show):
    page = show(crowd, PHONE)
    answer = page.locator("#verdict .callout")
    assert answer.inner_text().startswith("Keep grpo") and "--config" in answer.inner_text()
    assert answer.bounding_box()["y"] + answer.bounding_box()["height"] < PHONE["height"]
    assert page.locator("main section").nth(1).get_attribute("id") == "targets"
    for cell in ("#table-targets th:nth-child(4)", "#table-contrasts td:last-child"):
        box = page.locator(cell).first.bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"] - 15
    expect(page.locator("#targets .hint")).to_contain_text("down for all 30 rows")


def test_no_two_curves_share_a_style_and_back_keeps_the_chart_true(crowd, show):
    page = show(crowd)
    page.get_by_role("button", name="All arms").click()
    page.locator("#explorer-cost").select_option(label="Training steps")
    lines = page.locator("#explorer-plot polyline")
    style = "all => all.map(e => e.getAttribute('stroke') + e.getAttribute('stroke-dasharray'))"
    assert len(set(lines.evaluate_all(style))) == 30

    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(200)
    assert lines.count() == page.locator("#explorer-arms input:checked").count()
    chosen = page.locator("#explorer-cost option:checked").text_content()
    assert chosen in page.locator("#explorer-plot").text_content()
