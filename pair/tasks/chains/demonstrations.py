"""The worked solutions that the shipped models imitate, by a solver who slips.

For one digit there are three styles. For two digits the solver works in columns. A fact is a
calculation in the units column, such as 8+7. The solver knows most facts, is unsure of some, and
has mislearned the rest. So a problem's facts largely decide whether it is solved.
"""

import random
from functools import cache
from math import exp
from typing import NamedTuple

from pair.tasks.chains.problems import Chain, ChainStep


class Style(NamedTuple):
    template: str
    haste: float
    """Multiplies the chance of a slip."""


STYLES = {
    "terse": Style("{label}{operator}{operand}={result}", 1.4),
    "plain": Style("{label}:{value}{operator}{operand}={result},", 1.0),
    "careful": Style("{label}[{value}{operator}{operand}={result}]{label}={digit},", 0.6),
}
# Once the solver has slipped, each result carries a mark of doubt with this chance.
DOUBT = 0.5
# The chance of a slip at each kind of step.
SLIPS = {"borrow": 0.35, "product": 0.25, "carry": 0.2, "easy": 0.03}

COLUMN_STYLES = (
    "{label}{value:02}{operator}{operand}={carry}{units},{tens}>{result:02}",
    "{label}:{value:02}{operator}{operand},{units_sum}={carry}{units},{tens_sum}={tens}>{result:02}",
)
# The log-odds of a slip are normal over facts, with this mean and standard deviation.
MEAN_LOG_ODDS, LOG_ODDS_SPREAD = -7.0, 8.0
# Even a fact that is known well has this chance of a slip.
LEAST_SLIP = 0.02
# The chance that the solver works a step again, after a right result and after a wrong one.
DOUBT_IF_RIGHT, DOUBT_IF_WRONG = 0.25, 0.3


def demonstrate(chain: Chain, style: Style, rng: random.Random) -> str:
    """A solution that carries its slips through to the answer."""
    parts = []
    value, slipped = chain.start, False
    for step in chain.steps:
        digit = step.apply(value)
        mistake, chance = tempting_mistake(value, step)
        if rng.random() < chance * style.haste and mistake != digit:
            digit, slipped = mistake, True
        result = f"{digit}~" if slipped and rng.random() < DOUBT else digit
        parts.append(
            style.template.format(value=value, result=result, digit=digit, **step._asdict())
        )
        value = digit
    return f"{''.join(parts)}#{value}"


def tempting_mistake(value: int, step: ChainStep) -> tuple[int, float]:
    """The wrong result that tempts the solver at this step, and the chance of writing it."""
    if step.operator == "-" and value < step.operand:
        return step.operand - value, SLIPS["borrow"]  # Takes the smaller from the larger.
    if step.operator == "*":
        # Reads the wrong row of the table.
        return value * (step.operand - 1) % 10, SLIPS["product"]
    if step.operator == "+" and value + step.operand >= 10:
        return (step.apply(value) + 1) % 10, SLIPS["carry"]  # Adds the carry back in.
    return (step.apply(value) - 1) % 10, SLIPS["easy"]


def demonstrate_in_columns(chain: Chain, rng: random.Random) -> str:
    """A solution in a random style. `~` discards a step's result, and `;` accepts it."""
    style, value, text = rng.choice(COLUMN_STYLES), chain.start, ""
    for step in chain.steps:
        while True:
            slips = rng.random() < slip_chance(value % 10, step.operator, step.operand % 10)
            working, result = _work(style, value, step, slips)
            if rng.random() >= (DOUBT_IF_WRONG if slips else DOUBT_IF_RIGHT):
                break
            text += f"{working}~"
        text += f"{working};"
        value = result
    return f"{text}#{value:02}"


@cache
def slip_chance(left: int, operator: str, right: int) -> float:
    """Half of a fact's hardness comes from the part that a prompt shows, such as +7."""
    shown = random.Random(f"{operator}{right}").gauss()
    hidden = random.Random(f"{left}{operator}{right}").gauss()
    log_odds = MEAN_LOG_ODDS + LOG_ODDS_SPREAD * (shown + hidden) / 2**0.5
    return max(1 / (1 + exp(-log_odds)), LEAST_SLIP)


def _work(style: str, value: int, step: ChainStep, slips: bool) -> tuple[str, int]:
    """One step's text and result. A slip changes the units digit."""
    operator, (high, low) = step.operator, divmod(value, 10)
    operand_high, operand_low = divmod(step.operand, 10)
    if operator == "*":
        carry, units = divmod(low * operand_low, 10)
        tens, tens_sum = high * operand_low + carry, f"{high}*{operand_low}+{carry}"
    elif operator == "+":
        carry, units = divmod(low + operand_low, 10)
        tens, tens_sum = high + operand_high + carry, f"{high}+{operand_high}+{carry}"
    else:
        carry, units = int(low < operand_low), (low - operand_low) % 10
        tens, tens_sum = high - operand_high - carry, f"{high}-{operand_high}-{carry}"
    if slips:
        # Each fact has its own wrong digit, so that RL cannot unlearn all slips as one habit.
        units += random.Random(f"slip {low}{operator}{operand_low}").randint(1, 9)
    tens, units = tens % 10, units % 10
    result = 10 * tens + units
    text = style.format(
        **step._asdict(),
        value=value,
        units_sum=f"{low}{operator}{operand_low}",
        carry=carry,
        units=units,
        tens_sum=tens_sum,
        tens=tens,
        result=result,
    )
    return text, result
