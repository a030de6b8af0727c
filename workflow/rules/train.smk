PROBE = Kind("probe")
HEADS = Kind("heads")
TRAIN = Kind("train")
TUNE = Kind("tune")


rule probe:
    """Check that the starting model can learn. Every later job waits for it."""
    input:
        model=PROBE.reads("model"),
        problems=PROBE.reads("data"),
        checks=PROBE.checks(),
    output:
        PROBE.manifest,
    log:
        PROBE.log,
    retries: PROBE.retries
    threads: PROBE.threads
    resources:
        **PROBE.resources(),
    params:
        **PROBE.params(),
    message:
        "{params.what}"
    shell:
        "{params.command}"


rule heads:
    """Pretrain the correctness and cost heads for one prefix length and seed."""
    input:
        model=HEADS.reads("model"),
        problems=HEADS.reads("data"),
        checks=HEADS.checks(),
    output:
        HEADS.manifest,
    log:
        HEADS.log,
    retries: HEADS.retries
    threads: HEADS.threads
    resources:
        **HEADS.resources(),
    params:
        **HEADS.params(),
    message:
        "{params.what}"
    shell:
        "{params.command}"


rule train:
    """Train one arm with one seed, up to the token budget."""
    input:
        model=TRAIN.reads("model"),
        problems=TRAIN.reads("data"),
        embeddings=TRAIN.reads("embed"),
        heads=TRAIN.reads("heads"),
        learning_rate=TRAIN.reads("tune"),
        checks=TRAIN.checks(),
    output:
        TRAIN.manifest,
    log:
        TRAIN.log,
    retries: TRAIN.retries
    threads: TRAIN.threads
    resources:
        **TRAIN.resources(),
    params:
        **TRAIN.params(),
    message:
        "{params.what}"
    shell:
        "{params.command}"


rule tune:
    """Choose an arm's learning rate from its trial runs."""
    input:
        trials=TUNE.reads("grade"),
        checks=TUNE.checks(),
    output:
        TUNE.manifest,
    log:
        TUNE.log,
    retries: 0
    localrule: True
    params:
        **TUNE.params(),
    message:
        "{params.what}"
    shell:
        "{params.command}"
