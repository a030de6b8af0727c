"""Writes a study's report."""

import logging

from pair.analysis.report.loading import load_results
from pair.analysis.report.page import write_report
from pair.analysis.rollouts.figures import starting_figures
from pair.core.storage.documents import write_document
from pair.study.jobs.job import Job
from pair.study.study_file import study_file

log = logging.getLogger(__name__)


def run(job: Job) -> None:
    results = load_results(job.settings, job.inputs)
    for warning in write_report(job.folder, results, study_file(results.settings)):
        log.warning("%s", warning)
    write_document(job.folder / "rollouts.json", starting_figures(job.inputs))
