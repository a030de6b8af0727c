"""Plain numbers, which are compared exactly and need no computer algebra."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from pair.tasks.maths.units import split_unit, units_agree

GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+"
DECIMAL = re.compile(
    rf"(?P<digits>[+-]? ?(?:(?:{GROUPED}|\d+)(?:\.\d*)?|\.\d+))"
    r"(?:[eE](?P<e>[+-]?\d{1,4})| ?(?:\\times|\\cdot|\*|x) ?10 ?\^ ?(?P<ten>\d|\{[+-]?\d{1,4}\}))?"
)
FRACTION = re.compile(
    r"(-?) ?(?:(?:(\d+) ?)?\\frac ?(\d|\{-?\d+\}) ?(\d|\{\d+\})|"
    r"(?:(\d+) )?(?!0\d)(\d+) ?/ ?(?!0)(\d+))"
)
REPEATING = re.compile(r"(-?)(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")
IN_BASE = re.compile(r"\(?(\d[\dA-F.]*)\)?_\{?\(?(\d+)\)?\}?")


@dataclass(frozen=True)
class Numeral:
    value: Fraction
    last_place: Fraction | None = None
    """The place value of a decimal's last digit. None for a fraction."""


def read_numeral(text: str) -> Numeral | None:
    if match := REPEATING.fullmatch(text):
        sign, whole, fixed, repeated = match.groups()
        tail = Fraction(int(repeated), 10 ** len(repeated) - 1)
        value = (int(whole + fixed or 0) + tail) / 10 ** len(fixed)
        return Numeral(-value if sign else value)
    if match := DECIMAL.fullmatch(text):
        power = (match["e"] or match["ten"] or "0").strip("{}")
        decimal = Decimal(re.sub("[ ,]", "", match["digits"]) + f"e{power}")
        place = Fraction(10) ** int(decimal.as_tuple().exponent)
        return Numeral(Fraction(decimal), place if "." in text else None)
    if match := FRACTION.fullmatch(text):
        sign, *parts = match.groups()
        whole, above, below = (int(part.strip("{}") or 0) for part in _fraction_parts(parts))
        if below and not (whole and not 0 < above < below):
            return Numeral((whole + Fraction(above, below)) * (-1 if sign else 1))
    return None


def _fraction_parts(groups: list[str | None]) -> list[str]:
    return [part or "" for part in (groups[:3] if groups[1] else groups[3:])]


def is_code(gold: str) -> bool:
    """Whether leading zeros count. Contests pad their answers, but only to three digits."""
    return bool(re.fullmatch(r"0\d{3,}", gold))


def without_percent(gold: str, answer: str) -> tuple[str, str, list[Fraction]]:
    """Both values, and the factors that may turn the answer into the gold's scale."""
    scale = Fraction(100) ** (gold.endswith("%") - answer.endswith("%"))
    return gold.removesuffix("%").strip(), answer.removesuffix("%").strip(), [Fraction(1), scale]


def terminates(value: Fraction) -> bool:
    return pow(10, value.denominator.bit_length(), value.denominator) == 0


def rounds_gold(gold: Numeral, exact: Fraction, scale: Fraction = Fraction(1)) -> bool:
    """Whether a decimal gold may stand for `exact`, whose own decimals never end."""
    place = gold.last_place
    if place is None:
        return False
    size = abs(gold.value) / place
    # Short decimals such as 22.5 and 1.25 are usually exact, and near many wrong answers.
    short = Fraction(1, 10) <= place / max(scale, Fraction(1)) <= 1 or gold.value.denominator in (
        2,
        4,
        8,
        16,
    )
    if size < 100 or short or gold.value * exact <= 0:
        return False
    excess = (abs(exact) - abs(gold.value)) / place
    return abs(excess) <= Fraction(1, 2) or (size >= 10_000 and 0 < excess < 1)


def rounds_answer(answer: Numeral, exact: Fraction) -> bool:
    """Whether a decimal answer gives six or more digits of `exact`, whose decimals never end."""
    place = answer.last_place
    if place is None or place >= Fraction(1, 10):
        return False
    return abs(answer.value) >= 100_000 * place and abs(answer.value - exact) <= place / 2


def same_numeral(gold: str, answer: str) -> bool | None:
    """The verdict on two tidied answers, or None unless both are plain numbers."""
    (gold, our_unit), (answer, their_unit) = split_unit(gold), split_unit(answer)
    gold, answer, scales = without_percent(gold, answer)
    gold_base, answer_base = IN_BASE.fullmatch(gold), IN_BASE.fullmatch(answer)
    if is_code(gold) or not units_agree(our_unit, their_unit):
        return None
    if gold_base and answer_base:
        return gold_base.groups() == answer_base.groups()
    if gold_base and re.fullmatch(r"[\dA-F.]+", answer):
        return gold_base[1] == answer
    if answer_base:
        return same_numeral(gold, answer_base[1]) if answer_base[2] == "10" else False
    ours, theirs = read_numeral(gold), read_numeral(answer)
    if ours is None or theirs is None:
        return None
    return any(
        ours.value == theirs.value * scale
        or (not terminates(theirs.value) and rounds_gold(ours, theirs.value * scale, scale))
        or (not terminates(ours.value) and rounds_answer(theirs, ours.value / scale))
        for scale in scales
    )
