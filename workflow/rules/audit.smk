rule freeze:
    """Store a population of complete rollouts with their gradients."""
    input:
        job_inputs("freeze"),
    output:
        manifest("freeze"),
    log:
        job_log("freeze"),
    conda:
        "../../environment.yml"
    threads: job_threads("freeze")
    resources:
        **job_resources("freeze"),
    params:
        command=job_command,
    shell:
        "{params.command}"


rule audit:
    """Measure each estimator's bias and variance on the frozen population."""
    input:
        job_inputs("audit"),
    output:
        manifest("audit"),
    log:
        job_log("audit"),
    conda:
        "../../environment.yml"
    threads: job_threads("audit")
    resources:
        **job_resources("audit"),
    params:
        command=job_command,
    shell:
        "{params.command}"
