rule heads:
    """Pretrain the correctness and cost heads for one prefix length and seed."""
    input:
        job_inputs("heads"),
    output:
        manifest("heads"),
    log:
        job_log("heads"),
    conda:
        "../../environment.yml"
    threads: job_threads("heads")
    resources:
        **job_resources("heads"),
    params:
        command=job_command,
    shell:
        "{params.command}"


rule train:
    """Train one arm with one seed, up to the token budget."""
    input:
        job_inputs("train"),
    output:
        manifest("train"),
    log:
        job_log("train"),
    conda:
        "../../environment.yml"
    threads: job_threads("train")
    resources:
        **job_resources("train"),
    params:
        command=job_command,
    shell:
        "{params.command}"


rule tune:
    """Choose an arm's learning rate from its trial runs."""
    input:
        job_inputs("tune"),
    output:
        manifest("tune"),
    log:
        job_log("tune"),
    localrule: True
    conda:
        "../../environment.yml"
    threads: 1
    params:
        command=job_command,
    shell:
        "{params.command}"
