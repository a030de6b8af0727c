"""`pair status`."""

from pair.cli.settings import Files, MoreOverrides, Overrides, chosen_study


def status(configfile: Files = None, config: Overrides = None, more: MoreOverrides = None) -> None:
    """Show each run of a study as done, outdated, running, failed, damaged or due."""
    from pair.study.planning.plan import plan_as_it_stands
    from pair.study.planning.status import any_command, notices, statuses

    plan = plan_as_it_stands(chosen_study(configfile, config, more))
    rows = list(statuses(plan))
    width = max(len(row.name) for row in rows)
    for row in rows:
        print(f"{row.name:<{width}}  {row.state:<8}  {row.detail}".rstrip())
    for line in notices(plan, any_command):
        print(f"\n{line}")
