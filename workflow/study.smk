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


onstart:
    check_cluster()
    drop_default_rate_limit()
    with one_line_errors():
        start_jobs()


onsuccess:
    announce_reports()


onerror:
    repeat_errors()
