"""The gold of a maths problem, the answer marker that it asks for, and its instruction."""

import re
from functools import lru_cache

from pair.tasks.maths.answers import INSTRUCTION, boxed_gold

GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
# AIME pads to three digits. In a longer run, such as 0011, the zeros may be the point.
PADDED_INTEGER = re.compile(r"^(-?)(\d{1,3}|[1-9]\d*)(?:\.0+)?$")
BARE_BOX = re.compile(r"\\boxed\s+([^\s${]+)\s*\$")
ASKS_FOR_ANSWER = re.compile(
    r"\\boxed\b(?!\s*\{[^{}]*\d)"
    r"""|(["'`“*]|\b(form|format|with|after|as):?\s+)(Final )?Answer:"""
)
AFTER_HASHES = re.compile(r"(?<!#)####(?!#)\s*([^\n]*)\Z")
NUMBER_AFTER_HASHES = re.compile(r"(?m)#### *(-?[\d,/]+(?:\.\d+)?) *$")
STATES = r"(?:\banswer(?: is:?|\**:\**)|<answer>)"
STATED_ANSWER = re.compile(
    rf"(?im){STATES}\s*+([^\n]{{1,200}}?)\.?(?:\s*</answer>|[ \r]*$|(?={STATES}))"
)
TYPOGRAPHIC = str.maketrans("−－．０１２３４５６７８９", "--.0123456789")

ABOUT_ANSWER = re.compile(r"(?i)\b(answer|result|respon[ds]|reply|output|format|solution)")
# Hashes at the start of a line are a heading, unless a blank for the answer follows them.
HASHES = re.compile(r"(?m)(?:[\w:,] +|[\"'`“‘(])####(?![#.])|^#### ?(?:[<\[{]|answer\W*$)")
QUOTED_MARKER = re.compile(
    r"""\b(?:after|with|form|format|prefix|by):?\s+["'`“]([A-Za-z][A-Za-z_ ]{0,30}:)"""
)


def marked_answers(solution: str) -> list[str]:
    """What a solution marks as its answers, by the first of these that it uses.

    A last line after `####`; its boxes, which make one answer; `Answer:` or `<answer>` at its end.
    """
    if last := AFTER_HASHES.search(solution):
        return [*NUMBER_AFTER_HASHES.findall(solution), *(marked_answers(last[1]) or [last[1]])]
    if (boxed := boxed_gold(solution)) is not None:
        return [boxed]
    if bare := BARE_BOX.findall(solution):
        return bare
    stated = list(STATED_ANSWER.finditer(solution))
    return [each[1] for each in stated] if stated and stated[-1].end() == len(solution) else []


def gold_of(answer: str) -> str:
    """The final answer alone, with a number in its plain form."""
    answer = answer.strip()
    gold = [answer, *marked_answers(answer)][-1].strip().translate(TYPOGRAPHIC)
    if GROUPED_DIGITS.fullmatch(gold):
        gold = gold.replace(",", "")
    if integer := PADDED_INTEGER.match(gold):
        return integer[1] + (integer[2].lstrip("0") or "0")
    return gold


def with_instruction(prompt: str, system: str = "", instruction: str | None = None) -> str:
    """Ask for the answer in a form that the grader finds, unless the problem already does."""
    if (
        instruction == ""
        or ASKS_FOR_ANSWER.search(f"{system}\n{prompt}")
        or asked_prefix(system, prompt)
    ):
        return prompt
    return f"{prompt.rstrip()}\n\n{instruction or INSTRUCTION}"


@lru_cache(maxsize=4096)
def asked_prefix(system: str, prompt: str) -> str | None:
    """The answer marker that the problem asks for, or None.

    `Answer:` also gives None, since `grading.answer_prefix` takes its place.
    """
    text = f"{system}\n{prompt}"
    for match in (*HASHES.finditer(text), *QUOTED_MARKER.finditer(text)):
        if ABOUT_ANSWER.search(text, max(0, match.start() - 120), match.end() + 60):
            marker = match[1] if match.lastindex else "####"
            return None if marker.lower().endswith("answer:") else marker
    return None
