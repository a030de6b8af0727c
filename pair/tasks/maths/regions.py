"""Reads intervals, their unions and inequalities as sets of real numbers."""

import re
from itertools import pairwise
from typing import Any

import sympy

from pair.tasks.maths.expressions import value_of
from pair.tasks.maths.notation import inside, split_outside_brackets

LINE = sympy.Interval(-sympy.oo, sympy.oo)
SIGN = r"<|>|\\[lgn]e(?![a-zA-Z])"
REGION = re.compile(rf"{SIGN}|\\cup|\\infty ?\)|\( ?- ?\\infty|\\mathbb ?\{{R\}}")


def same_region(gold: str, answer: str) -> bool:
    our_names: set[str] = set()
    their_names: set[str] = set()
    ours, theirs = read_region(gold, our_names), read_region(answer, their_names)
    if ours is None or theirs is None or len(our_names | their_names) > 1:
        return False
    return ours == theirs or ours.symmetric_difference(theirs) == sympy.EmptySet


def read_region(text: str, names: set[str]) -> Any:
    """The set, or None. The variables met on the way are added to `names`."""
    builder = re.fullmatch(r"\\\{ ?[a-z] ?(?:\||\\mid|:)(.*)\\\}", text)
    text = builder[1].strip() if builder else text
    for separator, join in [
        (r",? ?\bor\b|\\cup(?![a-z])", sympy.Union),
        (r",? ?\band\b|\\cap(?![a-z])", sympy.Intersection),
        (",", sympy.Union),
    ]:
        if len(parts := split_outside_brackets(text, separator)) > 1:
            regions = [read_region(part, names) for part in parts]
            if None in regions:
                return None
            # "x > 0, x ≠ 1" lists conditions, whereas "x < 0, x > 1" lists pieces.
            if separator == "," and sympy.Intersection(*regions) != sympy.EmptySet:
                return (sympy.Intersection(*regions) if re.search(SIGN, text) else None) or None
            return join(*regions) or None
    if named := re.fullmatch(r"([a-zA-Z]) ?(?:=|\\in(?![a-z]))(.*)", text):
        names.add(named[1])
        text = named[2].strip()
    if text == r"\mathbb{R}":
        return LINE
    if len(parts := re.split(f"({SIGN})", text)) > 1:
        terms = [value_of(part.strip(), text) for part in parts[::2]]
        return None if None in terms else solution_set(terms, parts[1::2], names)
    ends, members = inside(text, r"[(\[]", r"[)\]]"), inside(text, r"\\\{", r"\\\}")
    comma = ";" if ";" in text else ","
    values = [
        value_of(part, text) for part in split_outside_brackets(ends or members or text, comma)
    ]
    if not all(
        value is not None and value.is_number and value.is_extended_real for value in values
    ):
        return None
    if ends is None:
        return sympy.FiniteSet(*values)
    if len(values) != 2 or re.search(r"\[ ?- ?\\infty|\\infty ?\]", text):
        return None
    return sympy.Interval(*values, text[0] == "(", text[-1] == ")") or None


def solution_set(terms: list[Any], signs: list[str], names: set[str]) -> Any:
    """Only a solved inequality counts: an unsolved one may just repeat the question."""
    unknowns = [term for term in terms if not (term.is_number and term.is_extended_real)]
    if len(unknowns) != 1 or not unknowns[0].is_Symbol:
        return None
    names.add(str(unknowns[0]))
    region = LINE
    for sign, (left, right) in zip(signs, pairwise(terms), strict=True):
        if left.is_number and right.is_number:
            return None
        bound = left if left.is_number else right
        if sign == "\\ne":
            region -= sympy.FiniteSet(bound)
            continue
        strict = sign in "<>"
        if (sign in ("<", "\\le")) == left.is_number:
            region &= sympy.Interval(bound, sympy.oo, left_open=strict)
        else:
            region &= sympy.Interval(-sympy.oo, bound, right_open=strict)
    return region or None
