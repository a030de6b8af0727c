"""Decides whether a gold is algebra, and compares what is. It may be slow, so workers run it."""

import re
from fractions import Fraction
from typing import Any

import sympy

from pair.tasks.maths import numerals
from pair.tasks.maths.grammar import DIGITS, LOG_OF_BASE, read_expression, sampled

QUOTIENT = r"[ (-]*[\d.]+[ )]*/[ (-]*[\d.]+[ )]*"
ARITHMETIC = r"[ (-]*[\d.]+(?:(?:[-+*/ ()]|x(?= ?\d)|\\times|\\cdot|\\div)++[\d.]++)++[ )]*"
# The grammar could read these golds, but they may well mean something else.
NOT_ALGEBRA = re.compile(
    "|".join(
        [
            rf"^(?!{QUOTIENT}$){ARITHMETIC}$",  # A date, range, score or size.
            r"^\d+ ?(?:[A-Z]{2,}|st|nd|rd|th|[ap]m)$",  # A code, an ordinal or an hour.
            r"^\d* ?(?:[A-Z][a-z]?(?:_\{?\d+\}?)? ?){2,}+$",  # A compound.
            r"(?<![a-zA-Z])[a-zA-Z]\^(?:\d|\{[^{}]*\}) ?\([^+-]*\)|f\^",  # An iterate or inverse.
            r"\^\{\(\w\)\}|[AC]_(?:\w|\{\w+\})\^",  # An upper index.
            r"^(?=.*[a-zA-Z] ?[a-zA-Z])[a-zA-Z ()]*$",  # Letters with no operation.
            r"^(?=.*[a-zA-Z]{3})[a-zA-Z ()/-]*$",  # Joined words.
            r"^(?=(?:.*-){2})[A-Z ()/+=-]*$",  # A path.
            # Names, or a product of matrices.
            r"^(?=.*[A-Z](?:\^\d)? ?(?:\\cdot ?)?[A-Z])(?:[A-Z\d ()^/+=-]|\\cdot)*$",
            r"^[\d.]+ (?=.*[A-Z])[a-zA-Z]{2,}$",  # A unit, such as Nm or mN.
            r"(?:(?<![a-z])[a-df-z]|[A-Z)])\^\{?[TH]|[A-Z]\)?\^\{-1\}",  # A transpose or inverse.
            r"(?<![a-zA-Z])[a-zA-Z]\)? ?\\times ?\(?[a-zA-Z]",  # A cross product.
        ]
    )
)
SUM_OR_PRODUCT = re.compile(r"\d+(?: ?(?:[+*]|\\cdot) ?\d+)+")
RANGE = re.compile(r"[\d.]+(?: ?- ?[\d.]+)+")
COMBINATIONS = re.compile(r"\bC(?:\((\d+), ?(\d+)\)|_\{?(\d+)\}?\^(?:\{(\d+)\}|(\d)))")


def value_of(text: str, gold: str) -> Any:
    if numeral := numerals.read_numeral(text):
        return sympy.Rational(numeral.value)
    return read_expression(text, gold)


def same_expression(gold: str, answer: str) -> bool:
    gold, answer, scales = numerals.without_percent(gold, answer)
    our_numeral, their_numeral = numerals.read_numeral(gold), numerals.read_numeral(answer)
    if our_numeral:
        answer = COMBINATIONS.sub(r"\\binom{\1\3}{\2\4\5}", answer)
    elif NOT_ALGEBRA.search(gold) and not (their_numeral and SUM_OR_PRODUCT.fullmatch(gold)):
        return False
    ours, theirs = value_of(gold, gold), value_of(answer, gold)
    if ours is None or theirs is None or RANGE.fullmatch(answer) or numerals.is_code(gold):
        return False
    if not ours.has(LOG_OF_BASE):
        theirs = theirs.xreplace({LOG_OF_BASE: sympy.log(10)})
    for scale in set(scales):
        if same_value(ours, theirs * scale):
            return True
        exact = endless_decimal(theirs) if our_numeral else None
        if our_numeral and exact and numerals.rounds_gold(our_numeral, exact * scale, scale):
            return True
        exact = endless_decimal(ours) if their_numeral else None
        if their_numeral and exact and numerals.rounds_answer(their_numeral, exact / scale):
            return True
    return False


def multiple(gold: list[str], answer: list[str]) -> Any:
    """The constant ratio of two relations, each taken as its left side less its right, or 0."""
    whole = "=".join(gold)
    sides = [value_of(side, whole) for side in gold + answer]
    if not len(gold) == len(answer) == 2 or None in sides or NOT_ALGEBRA.search(whole):
        return 0
    ours, theirs = sides[0] - sides[1], sides[2] - sides[3]
    # Any two identities, or true sums, would otherwise be equal.
    if not ours.expand().free_symbols or same_value(*sides[:2]):
        return 0
    ratio = sympy.S.One if same_value(ours, theirs) else (ours / theirs).cancel()
    return ratio if ratio.is_number and ratio.is_finite else 0


def endless_decimal(value: Any) -> Fraction | None:
    if value.is_Rational:
        fraction = Fraction(value.p, value.q)
        return None if numerals.terminates(fraction) else fraction
    number = value.evalf(DIGITS)
    return Fraction(str(number)) if number.is_Float and 1e-300 < abs(number) < 1e300 else None


def same_value(gold: Any, answer: Any) -> bool:
    """True only where algebra shows it. Numbers serve only to tell values apart quickly."""
    if gold == answer:
        return True
    if (gold.is_Number and answer.is_Number) or differs_somewhere(gold, answer):
        return False
    difference = (gold - answer).expand()
    if difference.is_number:
        return difference.equals(0) is True
    return bool(difference.cancel() == 0 or sympy.simplify(gold - answer) == 0)


def differs_somewhere(gold: Any, answer: Any) -> bool:
    ours, theirs = sampled(gold), sampled(answer)
    gap, size = abs(ours - theirs), abs(ours) + abs(theirs)
    # An expression that is exactly zero evaluates to noise, so it is left to the algebra.
    if not (gap.is_Float and size.is_Float) or size < 1e-30:
        return False
    return bool(gap > size * 1e-25)
