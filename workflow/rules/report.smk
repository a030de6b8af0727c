rule report:
    """Write the page, its tables and its figures."""
    input:
        job_inputs("report"),
    output:
        manifest("report"),
        report(
            manifest("report").replace("manifest.json", "index.html"),
            category="Results",
            labels={"Study": "{study}", "File": "Report"},
        ),
        report(
            manifest("report").replace("manifest.json", "summary.csv"),
            category="Results",
            labels={"Study": "{study}", "File": "Summary table"},
        ),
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
