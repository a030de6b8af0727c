rule model:
    """Fetch the starting model. Local, since compute nodes are often offline."""
    input:
        job_inputs("model"),
    output:
        manifest("model"),
    log:
        job_log("model"),
    retries: 0
    localrule: True
    conda:
        "../../environment.yml"
    threads: 1
    params:
        command=job_command,
    shell:
        "{params.command}"


rule data:
    """Fetch, check and tokenise one problem set. Local, since compute nodes are often offline."""
    input:
        job_inputs("data"),
    output:
        manifest("data"),
    log:
        job_log("data"),
    retries: 0
    localrule: True
    conda:
        "../../environment.yml"
    threads: 1
    params:
        command=job_command,
    shell:
        "{params.command}"


rule overlap:
    """Look for the benchmarks' problems in the training set, which it may have to fetch."""
    input:
        job_inputs("overlap"),
    output:
        manifest("overlap"),
    log:
        job_log("overlap"),
    retries: 0
    localrule: True
    conda:
        "../../environment.yml"
    threads: 1
    params:
        command=job_command,
    shell:
        "{params.command}"


rule embed:
    """Give the training problems sentence embeddings. Local, since it fetches their model."""
    input:
        job_inputs("embed"),
    output:
        manifest("embed"),
    log:
        job_log("embed"),
    retries: 0
    localrule: True
    conda:
        "../../environment.yml"
    threads: job_threads("embed")
    params:
        command=job_command,
    shell:
        "{params.command}"


rule preflight:
    """Check a compute node. On a cluster, every job that is not local waits for it."""
    input:
        job_inputs("preflight"),
    output:
        manifest("preflight"),
    log:
        job_log("preflight"),
    retries: 0
    conda:
        "../../environment.yml"
    threads: job_threads("preflight")
    resources:
        **job_resources("preflight"),
    params:
        command=job_command,
    shell:
        "{params.command}"
