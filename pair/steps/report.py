"""Writes a study's summary table and its page."""

import logging

from pair.report.loading import load_results
from pair.report.page import render_page
from pair.report.spreadsheet import write_pass_at_k, write_summary
from pair.report.summary import summarise
from pair.workflow.job import Job

logger = logging.getLogger(__name__)


def run(job: Job) -> None:
    study = job.settings["study"]
    results = load_results(study, job.settings["arms"], job.inputs)
    for warning in results.warnings:
        logger.warning("%s", warning)
    tables = summarise(results)
    write_summary(job.folder / "summary.csv", tables, results.columns)
    write_pass_at_k(job.folder / "pass_at_k.csv", tables)
    (job.folder / "index.html").write_text(render_page(study, results, tables), encoding="utf-8")
