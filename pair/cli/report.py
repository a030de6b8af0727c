"""`pair report`."""

from pair.cli.settings import DEFAULT_STUDY, Files, MoreOverrides, Overrides, merged_settings


def report(configfile: Files = None, config: Overrides = None, more: MoreOverrides = None) -> None:
    """Build a report from the runs that have finished so far, even while the study is running."""
    from pair.config.load import load_study
    from pair.workflow.local import run_job
    from pair.workflow.plan import plan_partial_report
    from pair.workflow.stage import stage_beside

    plan = plan_partial_report(
        load_study(merged_settings(configfile or [DEFAULT_STUDY], config, more))
    )
    ((link, folder),) = plan.links.items()
    stage_beside(plan, link)
    if folder not in plan.finished:
        run_job(plan.jobs[folder])
    print(f"The report is {link / 'index.html'}")
