"""`pair report`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pair.cli.settings import Files, Overrides, chosen_study
from pair.errors import require

Studies = Annotated[
    list[str] | None,
    typer.Argument(
        help="Two or more studies to compare, by name or by folder.", show_default=False
    ),
]
Page = Annotated[Path | None, typer.Option(help="Where to write the page that compares them.")]


def report(
    configfile: Files = None, config: Overrides = None, studies: Studies = None, out: Page = None
) -> None:
    """Report the runs that have finished so far, or compare several studies."""
    # After --config or --configfile, positional arguments are more overrides, not studies.
    if studies and not (config or configfile):
        from pair.study.comparing import compare_studies

        print(*compare_studies(studies, out), sep="\n")
    else:
        require(out is None, "--out applies only to a comparison, as in `pair report A B`")
        _report_so_far(configfile, config, studies)


def _report_so_far(configfile: Files, config: Overrides, more: list[str] | None) -> None:
    from pair.study.links import link_result
    from pair.study.local import run_job, stage
    from pair.study.planning.plan import plan_partial_report
    from pair.study.progress import write_progress

    plan = plan_partial_report(chosen_study(configfile, config, more))
    ((path, folder),) = plan.links.items()
    words = [word for file in configfile or () for word in ("--configfile", str(file))]
    words += ["--config", *config, *(more or ())] if config else []
    progress = write_progress(plan, plan.jobs[folder], shlex.join(["pair", "report", *words]))
    if progress:
        print(f"The unfinished runs are in {progress}")
    if not any(name.startswith("train:") for name in plan.jobs[folder].inputs):
        name = plan.study.study
        require(
            progress is not None,
            f"no run of the study {name} has taken a step to show yet; for another study, name its "
            "file with --configfile",
        )
        return
    if folder in plan.due:
        stage(plan, [plan.jobs[folder]])
        run_job(plan.jobs[folder])
    link_result(path, folder)
    print(f"The report is {path / 'index.html'}")
