"""A study's W&B Report: the verdict, the summary table, the arms, and their curves."""

from collections.abc import Sequence

import wandb_workspaces.reports.v2 as wr

from pair.analysis.evaluation.responses import benchmark_folders
from pair.core.digests import digest
from pair.core.storage.documents import read_document
from pair.study.tracking.destination import Destination
from pair.study.tracking.finished import Finished
from pair.study.tracking.history import SUMMARY
from pair.study.tracking.runs import TOKENS

_TRAINING_CURVES = ("train/reward", "train/response_tokens")
NO_VERDICT = "The study's report has not finished, so there is no verdict yet."


def save_report(destination: Destination, study: str, charted: Sequence[Finished]) -> str:
    """Create or update the Report, unless it is current. Return its address."""
    content = digest([each.run.id for each in charted])
    receipt = destination.receipts.read("report")
    entity, project, title = destination.entity, destination.project, f"PAIR study {study}"
    # Asking the server also finds one that was saved from another machine.
    saved = destination.api.reports(f"{entity}/{project}")
    earlier = next((each.id for each in saved if each.display_name == title), "")
    if earlier and receipt.get("content") == content:
        return receipt["url"]
    report = wr.Report(project=project, entity=entity, title=title, blocks=_blocks(charted))
    report.id = earlier
    report.save()
    destination.receipts.write("report", {"content": content, "url": report.url})
    return report.url


def _blocks(charted: Sequence[Finished]) -> list[object]:
    runs, grades, reports = (
        [each for each in charted if each.job.kind == kind] for kind in ("train", "grade", "report")
    )
    blocks = [wr.H1("Verdict")]
    if reports:
        verdict = read_document(reports[0].job.folder / "verdict.json")
        sentences = [*verdict.get("code_notes", []), *verdict["sentences"]]
        sentences += verdict["flags"]
        # A paragraph holds plain text, which a Markdown block would not.
        blocks += [wr.P(sentence) for sentence in sentences]
        table = wr.WeavePanelSummaryTable(table_name=SUMMARY, layout=wr.Layout(w=24, h=12))
        blocks.append(wr.PanelGrid(runsets=[_runset(reports, [])], panels=[table]))
        if arms := verdict["arms"]:
            blocks += [wr.H1("Arms"), *(wr.P(f"{name}: {text}") for name, text in arms.items())]
    else:
        blocks.append(wr.P(NO_VERDICT))
    if grades:
        names = benchmark_folders(grades[0].job.inputs)
        metrics = [f"accuracy/{name}" for name in ("average", *names)]
        grading = grades[0].job.settings["grading"]
        if grading["reward"] or grading.get("rewards"):
            metrics.append("mean_reward/average")
        blocks += [wr.H1("Evaluation"), _curves(grades, metrics)]
    if runs:
        blocks += [wr.H1("Training"), _curves(runs, _TRAINING_CURVES)]
    return blocks


def _curves(jobs: Sequence[Finished], metrics: Sequence[str]) -> wr.PanelGrid:
    panels = [
        wr.LinePlot(
            title=metric,
            x=TOKENS,
            y=[metric],
            title_x="Generated tokens",
            groupby_aggfunc="mean",
            groupby_rangefunc="minmax",
            max_runs_to_show=len(jobs),
            layout=wr.Layout(x=12 * (index % 2), y=8 * (index // 2), w=12, h=8),
        )
        for index, metric in enumerate(metrics)
    ]
    return wr.PanelGrid(runsets=[_runset(jobs, ["config.arm"])], panels=panels)


def _runset(jobs: Sequence[Finished], groupby: list[str]) -> wr.Runset:
    """By id, so that trials and the runs of earlier versions stay out of the curves."""
    return wr.Runset(filters=f"Metric('ID') in {[each.run.id for each in jobs]}", groupby=groupby)
