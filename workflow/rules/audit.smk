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


rule replay:
    """Run one method's own training step on the frozen population, many times."""
    input:
        job_inputs("replay"),
    output:
        manifest("replay"),
    log:
        job_log("replay"),
    conda:
        "../../environment.yml"
    threads: job_threads("replay")
    resources:
        **job_resources("replay"),
    params:
        command=job_command,
    shell:
        "{params.command}"


rule audit:
    """Measure each arm's bias and efficiency, and say which to use."""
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
