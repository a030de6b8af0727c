# A cluster job has no plan, and never runs this rule.
if IS_MAIN_PROCESS:

    rule publish:
        """Send what has finished to Weights & Biases. It has no inputs, so it trains nothing."""
        log:
            f"results/{STUDY.study}/wandb/publish.txt",
        retries: 0
        localrule: True
        params:
            python=sys.executable,
            study=lambda wildcards: json.dumps(SETTINGS),
        shell:
            "{params.python:q} -m pair.tracking {params.study:q} {log:q}"
