# What jobs wait for without reading it, so that a fault shows before compute is spent.

REPLANNED = "results/{study}/versions/.marks/replan-{run}"


rule prepared:
    """Hold all compute back until the model and every problem set have been read."""
    input:
        planned(lambda study, _: study.preparations()),
    output:
        touch("results/{study}/versions/.marks/prepared"),
    localrule: True
    message:
        "the model and the problems are ready"


checkpoint replan:
    """Plan again, once a search, a contrast or a new problem set has decided what is to run."""
    input:
        planned(
            lambda study, found: study.awaited(Path(REPLANNED.format(**found))),
            is_due=lambda *_: True,
        ),
    output:
        touch(REPLANNED),
    localrule: True
    message:
        "see what else is to run"


rule preflight_passed:
    """Show the preflight's result here, since a node's output does not reach this terminal."""
    input:
        ancient("results/{study}/versions/preflight/{run}/manifest.json"),
    output:
        touch("results/{study}/versions/.marks/announced-{run}"),
    localrule: True
    params:
        summary=subpath(input[0], parent=True),
    message:
        "the preflight has passed"
    shell:
        "cat {params.summary:q}/summary.txt >&2 || true"
