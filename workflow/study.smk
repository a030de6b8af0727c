from snakemake.utils import min_version

min_version("9.27")


include: "rules/internals.smk"
include: "rules/common.smk"
include: "rules/terminal.smk"
include: "rules/jobs.smk"
include: "rules/checks.smk"
include: "rules/paths.smk"
include: "rules/publish.smk"


onstart:
    with one_line_errors():
        show_progress()
        start_studies()


onsuccess:
    announce_reports()


onerror:
    announce_errors()
