"""Finds the reports of several studies, and writes the page that compares them."""

from collections.abc import Sequence
from pathlib import Path

from pair.analysis.pages import file_name
from pair.analysis.report.loading import load_results
from pair.analysis.report.recorded import is_record, read_record
from pair.analysis.report.studies import Outline, comparison_page, differences_in_words, outline
from pair.errors import UserError, require
from pair.study.config.arms import ARM_TRAINING
from pair.study.jobs.job import JOB_FILE, Job
from pair.study.outputs import require_own_file
from pair.study.planning.plan import RESULTS


def compare_studies(names: Sequence[str], page: Path | None) -> list[str]:
    """Returns the lines for the terminal."""
    require(
        len(names) > 1,
        f"name a second study to compare with {names[0]}; to report one study, give its file "
        "with --configfile",
    )
    reports = {name: _report_folder(name) for name in names}
    require(len(set(reports.values())) == len(names), "the same study is named twice")
    loaded = {name: _load(folder) for name, folder in reports.items()}
    studies = {study.name: study for study in loaded.values()}
    if len(studies) < len(loaded):
        # Colleagues often give their studies the same name, so their paths tell them apart.
        studies = loaded
    page = page or RESULTS / f"{file_name('-vs-'.join(studies))}.html"
    require(page.suffix == ".html", f"--out must name an .html file, not {page}")
    require_own_file(page, "· PAIR comparison</title>")
    text = comparison_page(studies)
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{page}: {error.strerror}") from None
    return [*differences_in_words(studies), f"The comparison is {page}"]


def _report_folder(name: str) -> Path:
    given = Path(name).expanduser()
    places = [
        root / each
        for root in (given, RESULTS / name)
        for each in ("report", "partial-report", "recorded")
    ]
    for folder in (*places, given):
        if is_record(folder) or all((folder / n).is_file() for n in (JOB_FILE, "verdict.json")):
            return folder.resolve()
    raise UserError(
        f"{name} is not a study with a report; name a folder such as results/quickstart, after "
        "the study has run or `pair report --configfile FILE` has reported it"
    )


def _load(folder: Path) -> Outline:
    if not (folder / JOB_FILE).is_file():
        return read_record(folder, ARM_TRAINING)
    job = Job.read(folder)
    return outline(load_results(job.stored_settings, job.inputs))
