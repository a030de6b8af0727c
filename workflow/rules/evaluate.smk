rule generate:
    """Sample responses to the benchmarks from each checkpoint of a run."""
    input:
        job_inputs("generate"),
    output:
        manifest("generate"),
    log:
        job_log("generate"),
    conda:
        "../../environment.yml"
    threads: job_threads("generate")
    resources:
        **job_resources("generate"),
    params:
        command=job_command,
    shell:
        "{params.command}"


rule grade:
    """Grade stored responses, so that a new grader needs no new samples."""
    input:
        job_inputs("grade"),
    output:
        manifest("grade"),
    log:
        job_log("grade"),
    conda:
        "../../environment.yml"
    threads: job_threads("grade")
    resources:
        **job_resources("grade"),
    params:
        command=job_command,
    shell:
        "{params.command}"
