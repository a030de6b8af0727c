# The documented paths under results/<study>/. Each leads through a link into versions/.

RUN = r"(stage-\d+/)?(runs|responses|evaluations)/[^/]+/seed-\d+"
LINK = rf"({RUN}|audit|report)"
SUBFOLDER = r"(/model|/snapshots(/step-\d+)?|/tables|/figures)?"

if IS_MAIN_PROCESS:
    # Newer than any result, so that a link is set again even if its result is an old one.
    NOW = NamedTemporaryFile(prefix="pair-links-are-stale-")


if IS_MAIN_PROCESS:

    rule link:
        """Point a documented path at its result, once that has finished."""
        input:
            result=planned(linked_result),
            stale=NOW.name,
        output:
            touch("results/{study}/versions/.marks/linked/{path}"),
        log:
            "results/{study}/versions/.marks/logs/{path}.txt",
        localrule: True
        params:
            command=link_command,
        message:
            "link results/{wildcards.study}/{wildcards.path}"
        shell:
            "{params.command} 2> {log:q}"

    # These two run nothing, so Snakemake deletes nothing through a link.
    rule result_folder:
        """Ask for a run, an evaluation, the audit or the report by its folder."""
        input:
            behind_path,
        output:
            directory("results/{study}/{path}"),
        wildcard_constraints:
            path=LINK + SUBFOLDER,

    rule result_file:
        """Ask for one of their files, such as results/quickstart/report/index.html."""
        input:
            behind_path,
        output:
            "results/{study}/{path}",
        wildcard_constraints:
            path=rf"{LINK}/.+\.\w+",
