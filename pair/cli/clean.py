"""`pair clean`."""

import shlex
from typing import Annotated

import typer

from pair.cli.settings import Files, Overrides, chosen_study

Names = Annotated[
    list[str] | None,
    typer.Argument(
        help="Training to delete although no newer run replaces it: ARM or ARM/seed-N.",
        show_default=False,
    ),
]


def clean(
    delete: Annotated[
        bool, typer.Option("--delete", "--yes", help="Delete them. Without this, only list them.")
    ] = False,
    configfile: Files = None,
    config: Overrides = None,
    names: Names = None,
) -> None:
    """List the stored jobs that a study no longer uses, with their sizes on disk."""
    from tqdm import tqdm

    from pair.study import cleaning
    from pair.study.planning.plan import plan_as_it_stands

    def in_words(size: int) -> str:
        return tqdm.format_sizeof(size, "B")

    # The words after --config arrive here too.
    overrides = [word for word in names or [] if "=" in word]
    named = [word for word in names or [] if "=" not in word]
    plan = plan_as_it_stands(chosen_study(configfile, config, overrides))
    kept = cleaning.spared(plan, named)
    sizes = {folder: cleaning.size_of(folder) for folder in cleaning.unused(plan, named)}
    for folder, size in sizes.items():
        print(f"{in_words(size):>8}  {folder}")
        if delete:
            cleaning.delete(folder)
    total = in_words(sum(sizes.values()))
    if sizes and delete:
        print(f"Deleted {len(sizes)} folders, and freed {total}.")
    elif sizes:
        print(f"Nothing was deleted. To free {total}, give this command again with --delete.")
    elif not kept:
        print(f"The study uses all that {plan.root} holds.")
    if kept:
        print("The study does not use this training. No newer run replaces it, so it is kept:")
        for run in kept:
            print(f"{in_words(cleaning.size_of(run.folder)):>8}  {run.names[0]}  {run.folder}")
        words = ["pair", "clean", "--delete", kept[0].names[0]]
        words += [word for file in configfile or [] for word in ("--configfile", str(file))]
        words += ["--config", *config, *overrides] if config else []
        print(f"To delete a run, name it or its arm, as in: {shlex.join(words)}")
