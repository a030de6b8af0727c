"""Gathers the report's words, tables and figures, and writes them beside its one page."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from pair.analysis.audit.page import audit_figures, audit_tables, audited_arms
from pair.analysis.drawing import calibration_figure, save
from pair.analysis.pages import render
from pair.analysis.report import caveats, claims, diagnostics, repeat, setting
from pair.analysis.report.batch import batch_finding
from pair.analysis.report.comparisons import learning_curve, summarise
from pair.analysis.report.contrasts import contrasts_table, plain_tests
from pair.analysis.report.figures import (
    curve_figures,
    difference_figure,
    explorer_data,
    highlights,
    seeds_figure,
    spending_figure,
)
from pair.analysis.report.recommendation import Evidence, recommend
from pair.analysis.report.results import Results
from pair.analysis.report.stages import stage_findings, stages_table
from pair.analysis.report.tables import (
    accuracy_table,
    difference_table,
    response_table,
    search_table,
    write_curves,
    write_pass_at_k,
    write_summary,
)
from pair.analysis.report.targets import target_table
from pair.analysis.report.verdict import verdict
from pair.analysis.tables import Table, latex_files
from pair.core.storage.documents import write_document
from pair.core.storage.spreadsheets import write_csv

ARM_MEANS = ("targets", "differences", "stages", "ablations", "equal-tokens", "equal-steps")


def write_report(folder: Path, results: Results, study_file: str) -> list[str]:
    """`study_file` is the YAML that makes the study again. Returns the page's warnings."""
    entries = summarise(results)
    if results.budget_unit == "steps":
        del entries["tokens"]
    curves = {name: learning_curve(results, arm) for name, arm in results.arms.items()}
    evidence = Evidence.of(results)
    differences, answers, flags = evidence.differences, evidence.answers, evidence.flags
    ablations = claims.ablations(results.without_added_seeds())
    advice, findings = recommend(evidence), verdict(results, differences)
    families = [(results.reference, differences), (claims.PAIR, ablations), *plain_tests(answers)]

    tables = {f"equal-{on}": accuracy_table(results, each) for on, each in entries.items()}
    tables |= {
        "arms": setting.arms_table(results),
        "contrasts": contrasts_table(answers, results.budget_unit),
        "differences": difference_table(results, differences),
        "stages": stages_table(results, evidence.stages),
        "seeds": diagnostics.seeds_table(results, flags),
        "flags": diagnostics.flags_table(flags),
        "targets": target_table(results),
        "ablations": difference_table(results, ablations),
        "gates": claims.gates_table(results),
        "claims": claims.claims_table(results.without_added_seeds(), families),
        "responses": response_table(entries[results.budget_unit]),
        "search": search_table(results),
        "spending": diagnostics.spending_table(results),
        "tools": diagnostics.tools_table(results),
        "health": diagnostics.health_table(results),
    }
    tables = {name: table for name, table in tables.items() if table.rows}
    for name in tables.keys() & ARM_MEANS:
        tables[name] = diagnostics.with_collapses(tables[name], results, flags)

    colours = highlights(results, curves)
    figures = curve_figures(results, curves, colours)
    figures["spending"] = spending_figure(tables["spending"])
    ranking = [row.name for row in tables["seeds"].shown_rows]
    figures["accuracy-by-seed"] = seeds_figure(results, flags, ranking)
    if differences:
        figures["differences"] = difference_figure(differences, results.reference)
    if ablations:
        figures["ablations"] = difference_figure(ablations, claims.PAIR)
    main_arms = [arm for name, arm in results.arms.items() if not claims.is_ablation(name)]
    for head, lines in diagnostics.head_calibration(main_arms).items():
        figures[f"calibration-{head}"] = calibration_figure(lines, head)
    if results.audit:
        tables |= audit_tables(results.audit)
        figures |= audit_figures(results.audit)

    write_summary(folder / "summary.csv", entries, results)
    write_pass_at_k(folder / "pass_at_k.csv", entries)
    write_curves(folder / "curves.csv", curves)
    diagnostics.write_seeds(folder / "seeds.csv", results, flags)
    write_csv(folder / "samples.csv", results.samples)
    (folder / "study.yaml").write_text(study_file, encoding="utf-8")
    flagged, costs = diagnostics.flag_summaries(flags), caveats.charted_costs(results)
    warnings = [*caveats.comparison_warnings(results), *flagged]
    run_warnings = caveats.run_warnings(results)
    arms = {
        name: f"{arm.description} Its settings are {setting.settings_line(arm)}."
        for name, arm in results.arms.items()
    }
    write_document(
        folder / "verdict.json",
        {"recommendation": advice.text, "next_config": advice.next_step and advice.next_step.config}
        | {"sentences": findings.sentences, "arms": arms, "flags": flagged}
        | {"missing": results.missing, "code_notes": results.code_notes},
    )
    latex = {name: latex_files(name, table) for name, table in tables.items()}
    _write_parts(folder, tables, latex.values(), figures)
    page = render(
        "index.html",
        results=results,
        study=results.study,
        study_file=study_file,
        audit=results.audit,
        audited_arms=results.audit and audited_arms(results.audit),
        advice=advice,
        verdict=findings,
        stage_findings=list(stage_findings(results, evidence.stages)),
        batch=batch_finding(results),
        sources=list(repeat.sources(results)),
        commands=repeat.commands(results),
        latex=latex,
        flagged=flagged,
        warnings=warnings,
        run_warnings=run_warnings,
        missing=caveats.missing_by_cause(results),
        flop_warning=caveats.flop_warning(results),
        timing_warning=caveats.timing_warning(results),
        facts=setting.facts(results),
        limits=setting.limits(results),
        explorer=explorer_data(curves, list(colours), costs, list(results.columns)),
        tables=tables,
        figures=figures,
        has_files=True,
    )
    (folder / "index.html").write_text(page, encoding="utf-8")
    return [*results.code_notes, *warnings, *run_warnings]


def _write_parts(
    folder: Path,
    tables: Mapping[str, Table],
    latex: Iterable[Mapping[str, str]],
    figures: Mapping[str, Figure],
) -> None:
    for part in ("tables", "figures"):
        (folder / part).mkdir(exist_ok=True)
    for name, table in tables.items():
        write_csv(folder / "tables" / f"{name}.csv", table.frame())
    for files in latex:
        for name, text in files.items():
            (folder / "tables" / name).write_text(text, encoding="utf-8")
    for name, figure in figures.items():
        save(figure, folder / "figures" / f"{name}.pdf")
    save(figures["accuracy-generated_tokens"], folder / "figures" / "accuracy.png")
