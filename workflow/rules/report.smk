rule report:
    """Write the summary tables and the page."""
    input:
        job_inputs("report"),
    output:
        manifest("report"),
    log:
        job_log("report"),
    conda:
        "../../environment.yml"
    threads: job_threads("report")
    resources:
        **job_resources("report"),
    params:
        command=job_command,
    shell:
        "{params.command}"


rule link:
    """Give Snakemake a job when only the links are out of date, so that `onstart` sets them."""
    output:
        touch("results/{study}/versions/linked-{identity}"),
    localrule: True
