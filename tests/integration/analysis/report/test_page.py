"""The report's files, and its page in a real browser."""

import re
import shutil
import subprocess

import polars as pl
import pytest
from support import missing
from support.fake_study import ODD_NAME, ODD_TEXT, fake_results, make_report, odd_report

from pair.analysis.report.claims import claims_table
from pair.analysis.statistics import Estimate
from pair.analysis.tables import Column, Table, TableRow, latex_files
from pair.core.settings import Training


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return odd_report(tmp_path_factory.mktemp("report"))


def row(report, file="summary.csv", **where):
    return pl.read_csv(report / file).filter(**where).row(named=True)


def test_runs_of_equal_steps_are_never_called_equal_in_tokens(tmp_path):
    runs = {
        (arm, seed): {"steps": [1, 3], "step_tokens": tokens}
        for arm, tokens in (("grpo", 200), ("pair", 100))
        for seed in range(3)
    }
    report = make_report(tmp_path, runs, training=Training(budget_steps=3))
    page = (report / "index.html").read_text()
    assert "at equal steps, no arm is shown to be better" in page
    assert "3 training steps for each run" in page
    assert page.count('id="equal-steps"') == 1
    # The paper's gates and claims keep their own wording.
    own_words = re.sub(r'(?s)<(section id="claims|details id="gates)">.*?</section>', "", page)
    assert not re.search("equal.(generated )?tokens", own_words, re.I)
    assert set(pl.read_csv(report / "summary.csv")["matched_on"]) == {"steps"}
    assert row(report, arm="pair", benchmark="average")["token_ratio"] == 0.5
    assert not list(report.glob("tables/equal-tokens*"))


def test_equal_tokens_reports_the_last_checkpoint(report):
    assert pl.read_csv(report / "summary.csv").height == 8 * 2 * 4
    pair = row(report, arm="pair", matched_on="tokens", benchmark="average")
    assert pair["accuracy"] == pytest.approx((9 / 10 + 9 / 20) / 2)
    assert pair["accuracy_low"] < pair["accuracy"] < pair["accuracy_high"]
    assert (pair["seeds"], pair["steps"], pair["token_ratio"]) == (2, 8, 0.95)
    assert (pair["generated_tokens"], pair["tokens_without_pretraining"]) == (950, 800)
    untrained = row(report, arm="untrained", matched_on="tokens", benchmark="hard")
    assert (untrained["accuracy"], untrained["generated_tokens"]) == (0.05, 0)
    assert row(report, "tables/equal-tokens.csv", arm="pair")["accuracy:easy"] == 0.9


def test_the_maths_average_leaves_out_code(report):
    maths, overall = (
        row(report, arm="grpo", matched_on="tokens", benchmark=name)
        for name in ("maths_average", "average")
    )
    assert (maths["accuracy"], maths["truncated"], maths["no_answer"]) == pytest.approx(
        (0.6, 0.1, 0.4)
    )
    assert (overall["accuracy"], overall["truncated"]) == pytest.approx((0.45, 0.075))


def test_equal_steps_needs_every_seed_to_get_there(report):
    pair = row(report, arm="pair", matched_on="steps", benchmark="easy")
    assert (pair["accuracy"], pair["token_ratio"]) == (0.4, 450 / 600)
    odd = row(report, "tables/equal-steps.csv", arm=f"'{ODD_NAME}")
    assert (odd["accuracy:easy"], odd["note"]) == (None, "approximate; not reached by 1 of 2 seeds")


def test_the_cost_of_a_target_is_read_off_the_mean_curve(report):
    # GRPO ends where PAIR would be at step 5, which is 150 + 500 tokens of GRPO's 1,000.
    pair = row(report, "tables/targets.csv", arm="pair")
    assert (pair["token_ratio"], pair["flop_ratio"], pair["time_ratio"]) == pytest.approx(
        (0.65, 1, 0.5)
    )
    assert pair["tokens_without_pretraining"] == pytest.approx(500)
    assert row(report, "tables/targets.csv", arm=f"'{ODD_NAME}")["token_ratio"] == float("inf")


def test_every_token_has_one_use(report):
    grpo = row(report, "tables/spending.csv", arm="grpo")
    assert (grpo["trained"], grpo["unused"], grpo["unfinished"]) == pytest.approx((0.5, 0.4, 0.1))
    pair = row(report, "tables/spending.csv", arm="pair")
    assert pair["pretraining"] == pytest.approx((150 / 850 + 150 / 1050) / 2)


@pytest.mark.parametrize(
    ("claim", "ours", "mark"),
    [
        ("Its gradient is unbiased", "bias of 1.0 noise floors", "supported"),
        ("Lower MSE than uniform selection", "0.80× (95% interval 0.70 to 0.90)", "supported"),
        ("Lower MSE than pointwise selection", "1.25× (95% interval 1.10 to 1.40)", "refuted"),
        ("Lower MSE than no correction", "0.50× (95% interval 0.20 to 1.20)", "inconclusive"),
        (
            "Lower MSE than marginal weights",
            "2.00×, with no interval to judge it by",
            "inconclusive",
        ),
        (
            "Half of GRPO's tokens at equal steps",
            "0.50× in training steps; 0.75× with head pretraining. Its settings fix this share, so "
            "it only checks them",
            "no test",
        ),
        ("More accurate than GRPO at equal steps", "0.0 points higher", "inconclusive"),
        ("More accurate than DUET at equal tokens", "needs a finished run of duet", "not run"),
        (
            "Average accuracy with Qwen3-4B",
            "needs Qwen/Qwen3-4B and the paper's five benchmarks",
            "not run",
        ),
    ],
)
def test_a_claim_stands_beside_our_figure(report, claim, ours, mark):
    found = row(report, "tables/claims.csv", claim=claim)
    assert (found["ours"], found["mark"]) == (ours, mark)


def test_with_three_seeds_the_costs_are_judged(tmp_path):
    runs = {
        (arm, seed): {"steps": [3, 5], "step_tokens": tokens, "pretraining": pretraining}
        for arm, tokens, pretraining in (("grpo", 200, 0), ("pair", 100, 150))
        for seed in range(3)
    }
    marks = {
        each.name: each.cells[1:] for each in claims_table(fake_results(tmp_path, runs), []).rows
    }
    assert marks["Half of GRPO's tokens at equal steps"][1] == "no test"
    assert marks["Less time than GRPO at equal steps"] == ["0.50× in training steps", "supported"]
    ours, mark = marks["GRPO's accuracy on half of its tokens"]
    assert (ours[:5], mark) == ("0.65×", "inconclusive")
    assert ours.endswith("with head pretraining; 0.50× without")


def test_no_variant_stands_in_for_an_unfinished_pair_in_the_claims(tmp_path):
    runs = {(arm, 0): {"steps": [1, 2], "step_tokens": 10} for arm in ("grpo", "variant")}
    results = fake_results(tmp_path, runs)
    assert claims_table(results, []).rows
    results.study["arms"]["pair"] = None
    assert not claims_table(results, []).rows


def test_a_study_without_pair_has_no_claims_and_fixed_groups_have_no_gates(tmp_path):
    runs = {(arm, 0): {"steps": [1, 2], "step_tokens": 10} for arm in ("grpo", "rloo")}
    page = (make_report(tmp_path, runs) / "index.html").read_text()
    assert not re.search('id="(claims|gates)"', page)
    assert not list(tmp_path.glob("tables/claims.*"))


def test_the_page_says_what_was_compared_and_how_to_repeat_it(report):
    page = " ".join((report / "index.html").read_text().split())
    for said in (
        "GRPO samples a fixed group for each prompt",
        "4 prompts × 16 rollouts, learning_rate: 0.0001",
        "chains of arithmetic modulo 10",
        "snakemake --cores 2 --configfile study.yaml",
        "seeds: [0, 1]",
        "PAIR 0.2.0, torch 2.0",
        "v1; v2",
        "Example CPU, 2 processors",
        "single turn",
    ):
        assert said in page


def test_every_token_ratio_that_a_reader_sees_is_to_the_reference(report):
    assert row(report, "tables/equal-tokens.csv", arm="pair")["tokens_over_reference"] == 0.95
    odd = row(report, arm=f"'{ODD_NAME}", matched_on="tokens", benchmark="easy")
    assert odd["tokens_over_reference"] == 0.95
    assert "Token ratio" not in (report / "index.html").read_text()


def test_figures_are_named_after_what_they_show(report):
    names = {path.stem for path in report.glob("figures/*.pdf")}
    assert {"accuracy-by-seed", "audit-efficiency-per-flop-start"} <= names
    assert not any(re.fullmatch(r"(arm|audit-\w+)-\d+", name) for name in names)


def test_the_curve_of_head_quality_has_a_table_and_a_figure(report):
    found = row(report, "tables/audit-heads-0.csv", heads="Pass rates, 50% reliable")
    assert (found["skill"], found["batch_budget_high"]) == pytest.approx((1 / 3, 3))
    assert 'href="figures/audit-heads-start.pdf"' in (report / "index.html").read_text()
    assert (report / "figures/audit-heads-start.pdf").exists()


def test_no_cell_of_any_file_is_a_formula_or_a_latex_command(report):
    for path in [*report.glob("*.csv"), *report.glob("tables/*.csv")]:
        texts = pl.read_csv(path).select(pl.col(pl.String))
        assert not any(column.str.contains(r"^\s*[=+\-@]").any() for column in texts), path
    assert set(pl.read_csv(report / "samples.csv")["response"]) == {f"'{ODD_TEXT}"}
    latex = "".join(path.read_text() for path in report.glob("tables/equal-tokens*.tex"))
    assert r"\$\textbackslash{}frac\{\$ \& 5\% (approximate)" in latex.replace(r"\hspace{0pt}", "")
    assert r"\strut grpo\strut" in latex and r"easy (\%)" in latex


def test_the_latex_fits_its_line_and_a_float(report, tmp_path):
    pdflatex = shutil.which("pdflatex") or missing("pdflatex")
    described = TableRow("mine", ["Keeps naïve groups with τ ≥ λ, 好. " + "W" * 200])
    columns = [Column(str(n), f"Benchmark number {n}", ".1%") for n in range(12)]
    cells = [Estimate(0.5, 0.25, 0.75)] * 12
    rows = [TableRow(f"half_group_pair_loss_{n}", cells, ["control"] * (n % 2)) for n in range(60)]
    large = latex_files("large", Table(Column("arm", "Arm"), columns, rows))
    assert "".join(large.values()).count("50.0 [25.0, 75.0]") == 60 * 12
    texts = [path.read_text() for path in report.glob("tables/*.tex")] + list(large.values())
    texts += latex_files("", Table(Column("arm", "Arm"), [Column("a", "A")], [described])).values()
    floats = "".join(
        rf"\begin{{table}}{text}\caption{{A}}\end{{table}}\clearpage" for text in texts
    )
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{floats}\end{{document}}"
    )
    command = [pdflatex, "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout and "Float too large" not in done.stdout


def test_one_run_and_an_audit_that_shows_nothing(tmp_path):
    runs = {("pair", 0): {"steps": [1, 2], "step_tokens": 10}}
    make_report(tmp_path, runs, audit=False, matched_steps=None, untrained=False)
    page = (tmp_path / "index.html").read_text("utf-8")
    assert set(pl.read_csv(tmp_path / "summary.csv")["matched_on"]) == {"tokens"}
    assert "none is compared" in page
    assert "no gradient to audit" in page
    assert "does not tell the estimators apart" in page
    assert not re.search(
        r'id="(warnings|missing|code-notes|equal-steps)"|\bnan\b|efficient as full', page
    )


def test_the_pdfs_embed_a_font_that_is_not_type_3(report):
    for path in report.glob("figures/*.pdf"):
        assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()


def test_the_samples_come_from_each_arms_best_and_worst_run(tmp_path):
    runs = {
        ("grpo", seed): {"steps": [1, 2], "step_tokens": 10, "solved": [1, solved]}
        for seed, solved in enumerate((5, 0, 9))
    }
    samples = fake_results(tmp_path, runs).samples
    assert samples.filter(benchmark="easy", id="0")["seed", "status"].rows() == [
        (2, "correct"),
        (1, "no_answer"),
    ]
