# What jobs wait for without reading it, so that a fault shows before compute is spent.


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
    """Plan again, since finished runs are kept only if the model and problems are unchanged."""
    input:
        planned(lambda study, _: study.preparations()),
    output:
        touch("results/{study}/versions/.marks/replan-{run}"),
    localrule: True
    message:
        "see whether the finished runs still stand"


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
