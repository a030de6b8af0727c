"""`pair train`."""

from typing import Annotated

import typer

from pair.cli.settings import Files, MoreOverrides, Overrides, chosen_study
from pair.errors import require


def train(
    arm: Annotated[str, typer.Argument(help="The name of one arm of the study.")],
    seed: Annotated[int | None, typer.Option(min=0, help="By default the study's first.")] = None,
    configfile: Files = None,
    config: Overrides = None,
    more: MoreOverrides = None,
) -> None:
    """Train one arm in this process with the current code, for debugging.

    Reports ignore the run.
    """
    from pair.study.config.arms import pick_arms, resolve_arms
    from pair.study.local import train_in_foreground

    study = chosen_study(configfile, config, more)
    arms = pick_arms(resolve_arms(study), [arm], "pair train")
    require(len(arms) == 1, f"{arm} is a grid; name one of its points, such as {arms[0].name}")
    folder = train_in_foreground(study, arms[0], study.seeds[0] if seed is None else seed)
    print(f"The run is in {folder}")
