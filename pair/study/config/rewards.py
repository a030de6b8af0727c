"""Checks a study's rewards: their signatures, the columns that they need, and their range."""

from pair.core.sections import located
from pair.core.settings import BUILTIN_REWARD, Grading
from pair.errors import require
from pair.methods.registry import method_class
from pair.study.config.arms import Arm
from pair.tasks.reward_functions import signature_of


def check_signatures(grading: Grading, key: str) -> None:
    named = [(f"rewards.{name}", each.function) for name, each in grading.rewards.items()]
    for place, function in [("reward", grading.reward), *named]:
        if function and function != BUILTIN_REWARD:
            with located(f"{key}.{place}"):
                signature_of(function)


def required_columns(grading: Grading) -> list[str] | None:
    """None unless a reward is given columns as arguments."""
    signatures = list(map(signature_of, grading.own_rewards()))
    if all(each.style == "pair" for each in signatures):
        return None
    return sorted({name for each in signatures for name in each.columns})


def check_range(arm: Arm, grading: Grading) -> None:
    """Of all rewards, only the built-in grader has a range that is known before it is called."""
    rewards = [each for each in grading.all_rewards() if each.weight]
    builtin = sum(each.weight for each in rewards if each.function == BUILTIN_REWARD)
    fits = 0 <= builtin < 1 or (builtin == 1 and len(rewards) == 1)
    require(
        fits or not method_class(arm.method).needs_unit_rewards(arm.settings),
        f"arms.{arm.entry}: {arm.method} needs rewards in [0, 1], which the weights under "
        "grading.rewards do not keep; make them add up to 1",
    )
