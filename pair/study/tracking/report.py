"""A study's W&B Report: the words and tables of its page, its curves, and the page itself."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import wandb_workspaces.reports.v2 as wr

from pair.analysis.evaluation.responses import benchmark_folders
from pair.analysis.report.results import AVERAGE, COSTS
from pair.core.digests import digest
from pair.study.tracking.curves import Curve
from pair.study.tracking.destination import Destination
from pair.study.tracking.finished import PAGE, FinishedJob, shared_page
from pair.study.tracking.runs import TOKENS, RunSpec
from pair.study.tracking.transcript import Transcript

NO_VERDICT = "There is no verdict yet. Run the study until it has a report, and publish again."
_TRAINING = {"train/reward": "Training reward", "train/response_tokens": "Tokens in a response"}
_STEP = "train/step"
_AXES = COSTS | {_STEP: "Training steps"}


def save_report(
    destination: Destination, study: str, charted: Sequence[FinishedJob], curves: Sequence[Curve]
) -> str:
    """Create or update this person's Report, unless it is current. Return its address."""
    entity, project, title = destination.entity, destination.project, f"PAIR study {study}"
    byline = _byline(destination.person)
    # Asking the server also finds one that was saved from another machine.
    saved = destination.api.reports(f"{entity}/{project}")
    earlier = next(
        (
            each
            for each in saved
            if each.display_name == title
            and (each.description or _byline((each.user or {}).get("username"))) == byline
        ),
        None,
    )
    content = digest([byline, *(each.run.id for each in charted)])
    receipt = destination.receipts.read("report")
    # Another folder of this person's may have replaced it since.
    is_intact = earlier and charted[-1].run.id in json.dumps(earlier.spec)
    if is_intact and receipt.get("content") == content:
        return receipt["url"]
    report = wr.Report(
        project=project,
        entity=entity,
        title=title,
        description=byline,
        blocks=_blocks(charted, curves),
        width="fluid",
    )
    report.id = earlier.id if earlier else ""
    report.save()
    destination.receipts.write("report", {"content": content, "url": report.url})
    return report.url


def _byline(person: str | None) -> str:
    return f"Published by {person}"


def _blocks(charted: Sequence[FinishedJob], curves: Sequence[Curve]) -> list[Any]:
    runs, grades, reports = (
        [each for each in charted if each.job.kind == kind] for kind in ("train", "grade", "report")
    )
    page = shared_page(reports[0]) if reports else ""
    sections = Transcript(page).sections() or {"verdict": [wr.H1("Verdict"), wr.P(NO_VERDICT)]}
    charts = sections.setdefault("curves", [])
    if curves:
        charts += _mean_charts(curves, _measures(grades))
    elif grades:
        plots = [(TOKENS, key, title) for key, title in _measures(grades).items()]
        charts += [wr.H1("Each run so far"), _grid([each.run for each in grades], plots)]
    if runs:
        # Steps are the one axis on which the seeds of an arm have the same points.
        plots = [(_STEP, key, title) for key, title in _TRAINING.items()]
        charts += [
            wr.H2("During training"),
            wr.P("Lines are means over seeds, and bands their range. Steps differ in cost."),
            _grid([each.run for each in runs], plots, by_arm=True),
        ]
    blocks = [block for each in sections.values() for block in each]
    if page:
        panel = wr.MediaBrowser(media_keys=[PAGE], num_columns=1, layout=wr.Layout(w=24, h=30))
        blocks += [
            wr.H1("The whole page"),
            wr.P("It adds figures and sample responses. Its files are in the report's artifact."),
            wr.PanelGrid(runsets=[_runset([reports[0].run])], panels=[panel], hide_run_sets=True),
        ]
    return blocks


def _measures(grades: Sequence[FinishedJob]) -> dict[str, str]:
    """The title of each metric that is worth a chart."""
    measures = {f"accuracy/{AVERAGE}": "Average accuracy"}
    for each in grades[:1]:
        if len(names := benchmark_folders(each.job.inputs)) > 1:
            measures |= {f"accuracy/{name}": f"Accuracy on {name}" for name in names}
        grading = each.job.stored_settings["grading"]
        if grading["reward"] or grading.get("rewards"):
            measures[f"mean_reward/{AVERAGE}"] = "Mean reward"
    return measures


def _mean_charts(curves: Sequence[Curve], measures: Mapping[str, str]) -> list[Any]:
    """A grid for each set of arms, since not all of them may compare in FLOPs or seconds."""
    first, *others = measures.items()
    wanted = [*((cost, *first) for cost in COSTS), *((TOKENS, *each) for each in others)]
    grids: dict[tuple[int, ...], list[tuple[str, str, str]]] = {}
    for plot in wanted:
        if shown := tuple(at for at, each in enumerate(curves) if plot[0] in each.rows[0]):
            grids.setdefault(shown, []).append(plot)
    return [_grid([curves[at].run for at in shown], plots) for shown, plots in grids.items()]


def _grid(
    runs: Sequence[RunSpec], plots: Sequence[tuple[str, str, str]], by_arm: bool = False
) -> wr.PanelGrid:
    """Each plot has its x, its y and its title."""
    panels = [
        wr.LinePlot(
            title=title,
            x=x,
            y=[y],
            title_x=_AXES[x],
            groupby_aggfunc="mean",
            groupby_rangefunc="minmax",
            max_runs_to_show=len(runs),
            layout=wr.Layout(x=12 * (index % 2), y=8 * (index // 2), w=12, h=8),
        )
        for index, (x, y, title) in enumerate(plots)
    ]
    return wr.PanelGrid(runsets=[_runset(runs, by_arm)], panels=panels)


def _runset(runs: Sequence[RunSpec], by_arm: bool = False) -> wr.Runset:
    """By id, so that trials, earlier versions and teammates' runs stay out."""
    filters = f"Metric('ID') in {[each.id for each in runs]}"
    return wr.Runset(filters=filters, groupby=["config.arm"] * by_arm)
