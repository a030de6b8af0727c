"""`pair plan`."""

from pair.cli.settings import DEFAULT_STUDY, Files, MoreOverrides, Overrides, merged_settings


def plan(configfile: Files = None, config: Overrides = None, more: MoreOverrides = None) -> None:
    """Forecast a study's jobs, tokens, disk, GPU memory, GPU-hours and statistical power."""
    from pair.config.load import load_study
    from pair.forecast.text import describe
    from pair.workflow.plan import plan_study

    study = load_study(merged_settings(configfile or [DEFAULT_STUDY], config, more))
    print(describe(study, plan_study(study)))
