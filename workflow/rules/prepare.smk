rule model:
    """Fetch the starting model. Local, since compute nodes are often offline."""
    input:
        job_inputs("model"),
    output:
        manifest("model"),
    log:
        job_log("model"),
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
    localrule: True
    conda:
        "../../environment.yml"
    threads: job_threads("embed")
    params:
        command=job_command,
    shell:
        "{params.command}"
