import atexit
from contextlib import ExitStack

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/prepare.smk"
include: "rules/train.smk"
include: "rules/evaluate.smk"
include: "rules/audit.smk"
include: "rules/report.smk"
include: "rules/paths.smk"
include: "rules/publish.smk"


def hold_studies():
    """Refuse a second Snakemake, which would queue every job again. A dead one blocks nothing."""
    from pair.study.jobs import lease

    held = ExitStack()
    atexit.register(held.close)
    for name in SCHEDULES:
        folder = Path("results", name, lease.CONTROLLER)
        held.enter_context(lease.alone(folder, f"running the study {name}"))


onstart:
    check_cluster()
    drop_default_rate_limit()
    with one_line_errors():
        hold_studies()
        start_jobs()


onsuccess:
    announce_reports()


onerror:
    repeat_errors()
