# Trains every arm of a study at matched compute, then evaluates, audits and reports.

from snakemake.utils import min_version

min_version("9.27")

# Snakemake merges config files, so a study named by --configfile must not see the default one.
if workflow.is_main_process and not workflow.overwrite_configfiles:

    configfile: f"{workflow.basedir}/config/config.yaml"


include: "workflow/rules/common.smk"


rule all:
    default_target: True
    input:
        study_targets,


include: "workflow/rules/prepare.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/audit.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/publish.smk"


onstart:
    stage_jobs()


onsuccess:
    announce_report()


onerror:
    repeat_errors()
