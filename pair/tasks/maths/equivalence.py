"""Reads an answer in the form of the gold, and compares the two. Both are tidied.

Intervals, their unions and inequalities are read as sets of real numbers. What fits no form matches
only as text. This may be slow, so it runs only in workers.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, permutations, product, starmap
from typing import Any, NamedTuple

import sympy

from pair.tasks.maths.expressions import multiple, same_expression, value_of
from pair.tasks.maths.notation import as_text, inside, split_outside_brackets, unwrapped
from pair.tasks.maths.numerals import (
    GROUPED,
    IN_BASE,
    QUALIFIER,
    same_numeral,
    split_unit,
    units_agree,
)

LETTERS = re.compile(r"\(?[A-J]\)?(?:(?:[,;]? ?|,? and | ?\\?& ?)\(?[A-J]\)?)+")
CHOICE = re.compile(
    r"(?:(?i:option|choice) )?"
    r"(?:\(([A-J])\)[.:]?|\[([A-J])\]|([A-J])(?:[:)]|\.(?!\d)|$|(?=,? (?:because|since) )))"
    r"(?:,? (?:because|since) .*|"
    r" ?(?![ ^_+*/=<>,;]|(?<! )\(|- |\\(?:cdot|times)|is\b|or\b|and\b)(?P<value>.*))"
)
SECOND_CHOICE = re.compile(r"(?<![\w\\])[A-HJ]\b|\([a-e]\)|\b(?:wrong|incorrect)\b")
SEPARATOR = r"[,;] ?(?:(?:and|or)\b)?|\b(?:and|or|OR)\b"
GROUPED_NUMBER = re.compile(rf"(?<![\d.])(?<!\d,){GROUPED}(?!,?\d)")
# A letter, a length, a ratio or a function's value, as opposed to a side of an equation to solve.
TERM = r"(?:\\?[a-zA-Z]+ ?|[{}]|_\w|_\{[^{}]*\}|(?<=[a-zA-Z])\([\w ,|=<>\\-]+\))++|\|[A-Z]+\|"
NAME = re.compile(
    rf"(?![a-z] ?[a-z]$)(?:{TERM})(?: ?[:/] ?(?:{TERM}))*|"
    r"\([a-zA-Z](?:_\w)?(?:, ?[a-zA-Z](?:_\w)?)+\)"
)
ASKED = re.compile(r"[a-zA-Z](?: ?\+? ?[a-zA-Z])+")
VARIABLE = re.compile(r"(?<![a-zA-Z\\_])[a-z](?![a-zA-Z_])")
LEAD_IN = re.compile(r"(?:([a-zA-Z' ]*)\b(?:is|are|equals)\b:?|([a-zA-Z ]{4,}(?: \d)?):)(?=.*\d)")
TAG = re.compile(r"(?<=[a-z]{2}) \(([A-Z])\)(?=\}?$)")
REMARK = re.compile(
    r"(?: is [a-z ]*sufficient condition.*| for (?:all|every|any) [a-z](?: ?\\in.*)?)?$"
)
MATRIX = re.compile(
    r"(-?[^+-]*?) ?(?:\\cdot ?)?\\begin\{[pb]matrix\}((?:(?!\\begin).)*)\\end\{[pb]matrix\}"
)

LINE = sympy.Interval(-sympy.oo, sympy.oo)
SIGN = r"<|>|\\[lgn]e(?![a-zA-Z])"
REGION = re.compile(rf"{SIGN}|\\cup|\\infty ?\)|\( ?- ?\\infty|\\mathbb ?\{{R\}}")


class Item(NamedTuple):
    """One entry of a list, and what the text calls it."""

    value: str
    name: str = ""


def is_equivalent(gold: str, answer: str) -> bool:
    if as_text(gold) == as_text(answer):
        return True
    if ours := letters(gold):
        # Only letters that are listed apart, and alphabetically, are a selection with no order.
        is_selection = ours == sorted(set(ours)) and not unwrapped(gold).isalpha()
        return ours == (sorted(letters(answer)) if is_selection else letters(answer))
    (our_letter, gold), (their_letter, answer) = choice(gold), choice(answer)
    if our_letter and their_letter:
        return our_letter == their_letter and (not (gold and answer) or same_answer(gold, answer))
    if not (gold and answer):
        return False
    if same_answer(gold, answer):
        return True
    # One value may be written several ways, as in "1/2 or 0.5".
    golds, answers = spellings(gold), spellings(answer)
    pairs = [*product(golds, answers), *permutations(golds, 2)]
    return len(pairs) > 1 and all(starmap(same_answer, pairs))


def letters(text: str) -> list[str]:
    return re.findall("[A-J]", text) if LETTERS.fullmatch(unwrapped(text)) else []


def choice(text: str) -> tuple[str, str]:
    """The letter of a multiple choice, if the text begins with one, and the value beside it."""
    opened = re.sub(r"^\\text\{([^{}]*)\} ?(?:\\text\{(\(?[A-J]\)?)\})?", r"\1 \2", text).strip()
    match = CHOICE.fullmatch(opened)
    if match is None:
        return "", text
    group = next(group for group in (1, 2, 3) if match[group])
    if SECOND_CHOICE.search(opened, match.end(group)):
        return "", text
    return match[group], match["value"] or ""


def spellings(text: str) -> list[str]:
    parts = split_outside_brackets(text, r", (?:or )?|\b(?:or|OR)\b")
    return parts if len(set(parts)) == len(parts) and "=" not in text else [text]


def same_answer(gold: str, answer: str) -> bool:
    (gold, our_remark), (answer, their_remark) = without_remark(gold), without_remark(answer)
    if our_remark and their_remark and as_text(our_remark) != as_text(their_remark):
        return False
    if (REGION.search(gold) or REGION.search(answer)) and same_region(gold, answer):
        return True
    # 120,240 is one number or two, but 1,000 and the pair (1,234) have only one reading.
    readings = dict.fromkeys((ungroup(gold, both), ungroup(answer, both)) for both in (True, False))
    return any(starmap(same_list, readings))


def without_remark(text: str) -> tuple[str, str]:
    opened = unwrapped(text)
    remark = next(REMARK.finditer(opened))[0]
    return (opened.removesuffix(remark), remark) if remark and "not" not in remark else (text, "")


def ungroup(text: str, ambiguous: bool) -> str:
    if re.search(r"[(\[]|\\\{", text):
        return text
    return GROUPED_NUMBER.sub(
        lambda number: number[0].replace(",", "") if ambiguous or ",0" in number[0] else number[0],
        text,
    )


def items(text: str) -> list[Item]:
    found: list[Item] = []
    parts = list(filter(None, split_outside_brackets(text, SEPARATOR)))
    for part in parts:
        value, name = named(part)
        # In "x = 1, 2" the name holds for both.
        name = name or (found[-1].name if found and "=" not in value else "")
        # A set of plain values is the list of them.
        members = inside(value, r"\\\{", r"\\\}") if len(parts) == 1 else None
        is_list = members and re.search(r"[\d,]", members) and not re.search(r"\\\{|\\emp", members)
        for each in split_outside_brackets(members, "[,;]") if members and is_list else [value]:
            signs = "+-" if each.count("\\pm") == 1 and "\\mp" not in each else ["\\pm"]
            found += [Item(each.replace("\\pm", sign), name) for sign in signs]
    return found


def named(text: str) -> Item:
    name, opened = "", re.sub(r"^\\text\{([^{}]*)\}", r"\1 ", text)
    if (lead := LEAD_IN.match(opened)) and not QUALIFIER.search(lead[0]):
        name, text = re.sub(r"^[Tt]he ", "", lead[1] or lead[2] or ""), opened[lead.end() :].strip()
    if tag := TAG.search(text):
        name, text = tag[1], TAG.sub("", text)
    *left, value = split_outside_brackets(text, r"=|\\in(?![a-z])")
    # With one variable on both sides, as in sin x = cos x, the left is no name.
    unknowns = set(
        VARIABLE.findall(re.sub(r"(?<![a-zA-Z])([a-zA-Z])\(.*\)", r"\1", " ".join(left)))
    )
    if left and all(map(NAME.fullmatch, left)) and not unknowns & set(VARIABLE.findall(value)):
        return Item(value, "=".join(sorted(left)))
    return Item(text, name.strip())


def same_list(gold_text: str, answer_text: str) -> bool:
    gold, answer = items(gold_text), items(answer_text)
    if len(gold) != len(answer):
        gold, answer = as_point(gold), as_point(answer)
    if not 0 < len(gold) == len(answer):
        return False
    if len(gold) == 1:
        return same_item(gold[0], answer[0])
    names, their_names = ({item.name for item in each} for each in (gold, answer))
    stems, their_stems = ({stem(name) for name in each} for each in (names, their_names))
    if len(stems) == 1 and 1 in (len(names), len(their_names)):
        gold, answer = ([Item(v, stem(name)) for v, name in each] for each in (gold, answer))
    units, their_units = ({split_unit(item.value)[1] for item in each} for each in (gold, answer))
    is_words = not all(item.name or is_maths(item.value) for item in gold)
    # Between statements about different things, "or" does not mean "and".
    if (is_words or len(stems) > 1 or re.search(SIGN, gold_text)) and (
        len(re.findall(r"\bor\b", gold_text)) != len(re.findall(r"\bor\b", answer_text))
    ):
        return False
    # Where one side says which value is which and the other does not, order must say it.
    if (
        is_words
        or len(names) > 1 == len(their_names)
        or len(their_stems) > 1 == len(names)
        or len(units) > 1 == len(their_units)
        or (len(stems) > 1 and len(names) < len(gold))
        or all(len(split_outside_brackets(gold_text, mark)) > 1 for mark in ",;")
    ):
        return all(map(same_item, gold, answer))
    return same_in_any_order(gold, answer)


def is_maths(text: str) -> bool:
    """Whether a list's entry is a value, as opposed to a word, a letter or a code."""
    value = split_unit(text)[0]
    if "=" in value or components(value)[0] or IN_BASE.fullmatch(value):
        return True
    return not value.isalpha() and same_expression(value, value)


def stem(name: str) -> str:
    return re.sub(r"[_ ]\{?\d\}?$", "", name)


def as_point(found: list[Item]) -> list[Item]:
    """x = 1, y = 2 as (x, y) = (1, 2)."""
    values, names = [item.value for item in found], [item.name for item in found]
    if len(found) < 2 or not all(names) or names != sorted(set(names)):
        return found
    return [Item(f"({', '.join(values)})", f"({','.join(names)})")]


def same_in_any_order(gold: list[Item], answer: list[Item]) -> bool:
    left = list(answer)
    for item in gold:
        if (match := next((other for other in left if same_item(item, other)), None)) is None:
            return False
        left.remove(match)
    return not left


def same_item(gold: Item, answer: Item) -> bool:
    ours, theirs = (split_outside_brackets(item.value, "=") for item in (gold, answer))
    if len(ours) == 1 and same_name(gold.name, answer.name):
        # Working that is shown with its result, as in m + n = 1 + 5 = 6, must hold throughout.
        *working, result = theirs
        if working and (working[0] == gold.name or is_asked(working[0], gold)):
            working = working[1:]
        elif gold.name and not answer.name and VARIABLE.search(gold.value):
            working, result = [], answer.value
        if same_part(gold.value, result) and all(
            same_part(gold.value, f"({step})") or same_part(gold.value, step) for step in working
        ):
            return True
    ours, theirs = [*filter(None, [gold.name]), *ours], [*filter(None, [answer.name]), *theirs]
    if len(ours) < 2:
        return False
    # As values, the sides of 2 + 3 = 5 are those of 1 + 4 = 5.
    if not re.search("[a-zA-Z]", re.sub(r"\\(?:frac|sqrt|times|cdot|div)", "", "=".join(ours))):
        return sorted(map(as_text, ours)) == sorted(map(as_text, theirs))
    if all_same(ours, theirs) or all_same(ours, theirs[::-1]):
        return True
    # An equation that is still to be solved is no answer to one that has been.
    value = value_of(gold.value, gold.value) if len(gold.name) == 1 else None
    if value is not None and value.is_number:
        return theirs[-1] == "0" and bool(multiple(ours, theirs) == 1)
    return bool(multiple(ours, theirs) != 0)


def is_asked(text: str, gold: Item) -> bool:
    return not gold.name and bool(NAME.fullmatch(text) or ASKED.fullmatch(text))


def same_name(gold: str, answer: str) -> bool:
    short, long = sorted((gold, answer), key=len)
    is_mentioned = len(short) == 1 and re.search(rf"[a-z]{{2}} {short}(?: [a-z]{{2}}|$)", long)
    return not short or as_text(short) == as_text(long) or bool(is_mentioned)


def same_part(gold: str, answer: str) -> bool:
    if as_text(gold) == as_text(answer):
        return True
    if (verdict := same_numeral(gold, answer)) is not None:
        return verdict
    (gold, our_unit), (answer, their_unit) = split_unit(gold), split_unit(answer)
    if not units_agree(our_unit, their_unit):
        return False
    (our_shape, ours), (their_shape, theirs) = components(gold), components(answer)
    if our_shape != their_shape:
        return False
    if our_shape in ("set", "union"):
        return same_in_any_order([*map(Item, ours)], [*map(Item, theirs)])
    if our_shape in ("<", "\\le"):
        return all_same(ours, theirs) or bool(multiple(ours, theirs) == 1)
    if our_shape:
        return all_same(ours, theirs)
    return as_text(gold) == as_text(answer) or same_expression(gold, answer)


def all_same(gold: Sequence[str], answer: Sequence[str]) -> bool:
    return len(gold) == len(answer) and all(map(same_part, gold, answer))


def components(text: str) -> tuple[str, list[str]]:
    """The shape and the parts of a matrix, tuple, interval, set, union or inequality."""
    if matrix := MATRIX.fullmatch(text):
        rows = [row.split("&") for row in matrix[2].split("\\\\") if row.strip()]
        cells = [cell.strip() for row in rows for cell in row]
        if factor := {"-": "-1"}.get(matrix[1], matrix[1]):
            cells = [f"({factor}) \\cdot ({cell})^1" for cell in cells]
        return "()" if len(cells) == len(rows) else str([*map(len, rows)]), cells
    for shape, content in [
        (text[:1] + text[-1:], inside(text, r"[(\[]", r"[)\]]")),
        ("()", inside(text, r"\\langle", r"\\rangle")),
        ("set", inside(text, r"\\\{", r"\\\}")),
    ]:
        parts = split_outside_brackets(content or "", ";" if ";" in text else ",")
        if content and (len(parts) > 1 or shape == "set"):
            return shape, parts
    if len(parts := split_outside_brackets(text, r"\\cup(?![a-z])")) > 1:
        return "union", parts
    signs, parts = re.findall(SIGN, text), split_outside_brackets(text, SIGN)
    if not 0 < len(signs) == len(parts) - 1:
        return "", []
    if set(signs) <= {">", "\\ge"}:
        signs, parts = ["<" if sign == ">" else "\\le" for sign in signs[::-1]], parts[::-1]
    return " ".join(signs), parts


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
