"""Finds the final answer in a response, and the boxes of a gold."""

import json
import re
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from pair.tasks.maths.notation import tidy
from pair.tasks.maths.numerals import QUALIFIER, read_numeral
from pair.tasks.thoughts import after_thought

INSTRUCTION = "Reason step by step, and put the final answer in \\boxed{}."

BOX = re.compile(r"\\(?:boxed|fbox|framebox(?:\[\w+\])?)\s*\{")
BOX_OR_BRACE = re.compile(rf"(?P<box>{BOX.pattern})|\\.|[{{}}]", re.DOTALL)
NAME_BEFORE_BOX = re.compile(r"(?<![\w\\^+*/-])([a-zA-Z](?:_\w|_\{\w\})?) ?=[ $]*$")
SENTENCE_END = re.compile(
    r"(?:[.!?][$*\\\])]{0,4}\s|。|\n[^\w\\\n]*+(?=[A-Z][a-zA-Z]))" r"(?!\s*(?:Or\b|[a-z]))"
)
NUMBER = r"-?(?:(?:\d{0,40}\.)?\d{1,400}(?:/\d{1,40})?|\\[dt]?frac(?:\{\d+\}|\d){2})"
GUESS_BEFORE = re.compile(rf"[a-z:=>][ $*]*(?:\\\( ?)?(?<![a-z])({NUMBER})[ $*\\)]* or [ $*\\(]*$")
GUESS_AFTER = re.compile(rf"(?m)[ $*\\),]* or [ $*\\(]*({NUMBER})[ $*\\)]*(?:\.?$|\. |<)")
DENIAL = re.compile(
    r"(?i)(?:\b(?:can)?not|n['’]t|\bnever|\\neq?|≠)(?: be| equal| to)*"
    r"[\s$*\\(\[:}]*+(?:[a-z]? ?= ?[ $*]*)?$"
)
# A dash with a space after it is a sign only where a formula starts. Elsewhere it may be a bullet.
MINUS = re.compile(
    r"(?:(?<![\w-])[-−–]|(?:=|(?<!\S)\$\$?|\\[(\[]) ?[-−–] )(?:\\[,;!$]|\(|\\left\()*\Z"
)
# Any command beside a box is part of a formula, except those for layout, logic, order and units.
COMMAND = (
    r"\\(?!text|math|operatorname|[a-z]*box|q?quad|displaystyle|begin|end|left|right|[bB]ig|"
    r"bf|rm|[lL]arge|[hH]uge|color|bold|underline|[a-z]*square|checkmark|qed|tag|label|newline|"
    r"hfill|hspace|[a-zA-Z]*arrow|implies|iff|to\b|therefore|approx|sim|equiv|[pb]?mod|[lg]e|"
    r"in\b|circ|degree|Omega|mu|AA)[a-zA-Z]+"
)
GAP = r"(?: |\\[,;! ]|\\left|\\right)*+"
OPERAND = r"(?:[\d(]|\\[a-z]|[a-zA-Z]\b)"
FORMULA_BEFORE = re.compile(
    rf"(?:(?:(?:[\d)}}π]|\w!|(?<![a-zA-Z])[a-zA-Z]|{COMMAND}){GAP}[-−+*/×÷·]|[a-zA-Z] \+ |[\^√π±∓]|"
    rf"{COMMAND}(?:\[\d\])?|\d\}}|\}}\{{){GAP}[({{|]?{GAP}|"
    r"(?:\d|(?<![a-zA-Z\\])[a-zA-Z])(?:\(|\\left\()?|\w_\{?|[a-z]\(|\||[(\[][\d.-]+, ?|"
    r"(?:\$|\\[(\[] ?)\d+[.,:]|\b(?:negative|minus) (?:\$|\\\( ?)?)\Z"
)
FORMULA_AFTER = re.compile(
    rf"{GAP}[)}}]?{GAP}(?:[-−+*/×÷·]{GAP}(?!\\text|\\mathrm|[smh]\b){OPERAND}|\+ ?[a-zA-Z]|"
    rf"\^(?!\{{?\\(?:circ|prime))|[√π²³±∓]|{COMMAND}|\\mathrm\{{[ei]\}}|"
    r"(?![mgs])[!a-z](?:\$|\\[)\]]| ?\+))|[.,:]?\d|[a-z]\b|\([\d\\]|_[\d{]|\}\{|, ?[\d.-]+[)\]]|"
    r"(?:[ $*~]|\\[ ,)]|\\text\{)*+(?i:hundred|thousand|[a-z]+illion|dozen|squared|cubed)\b"
)
ANSWER_TAGS = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
ANSWER_IS = re.compile(r"(?i)^the (?:final |correct )?answer is:? ")
SIGN_OFF = re.compile(r"\. (?![B-E]\b)[A-Z](?:(?!\b[A-E]\b)[a-zA-Z ,.!'])*$")
MAX_LINE_CHARACTERS = 2000
QUOTED = re.compile(r"""(?:"[^"]*"|'[^']*')""")
QUOTED_LIST = re.compile(rf"\[\s*{QUOTED.pattern}(?:,\s*{QUOTED.pattern})*\s*\]")
ESCAPED = re.compile(r'(?:[^\\"]|\\[\\/]|\\u[0-9a-f]{4})*')
STYLED_NUMBER = re.compile(
    r"[{(]*(\d{1,99})?(?:\\[dt]?frac\{(\d{1,99})\}\{([1-9]\d{0,99})\})?[)}.]*"
)


class Box(NamedTuple):
    start: int
    end: int
    content: str


def boxes(text: str) -> list[Box]:
    """The closed boxes that lie in no other. Escaped braces do not count."""
    first = BOX.search(text)
    open_braces: list[re.Match[str]] = []
    edges: list[tuple[re.Match[str], int]] = []
    for match in BOX_OR_BRACE.finditer(text, first.start()) if first else ():
        if match["box"] or match[0] == "{":
            open_braces.append(match)
        elif match[0] == "}" and open_braces and (opening := open_braces.pop())["box"]:
            edges += [(opening, 1), (match, -1)]
    found, depth, cuts = [], 0, []
    for edge, change in sorted(edges, key=lambda each: each[0].start()):
        cuts.append(edge)
        if (depth := depth + change) == 0:
            content = " ".join(text[left.end() : right.start()] for left, right in pairwise(cuts))
            found.append(Box(cuts[0].start(), edge.end(), content.strip()))
            cuts = []
    return found


def as_list(text: str, found: list[Box]) -> str:
    """Join boxes into one answer. Distinct names, as in `x = \\boxed{1}`, are kept."""
    found = [box for box in found if box.content]
    before = [NAME_BEFORE_BOX.search(text, max(0, box.start - 16), box.start) for box in found]
    names = [name[1] for name in before if name]
    if len(set(names)) == len(found) > 1:
        return ", ".join(f"{name}={box.content}" for name, box in zip(names, found, strict=True))
    return ", ".join(dict.fromkeys(box.content for box in found))


def boxed_gold(text: str) -> str | None:
    """All the boxes of a gold as one list, since each is needed. None if it has no box."""
    if not (found := boxes(text)):
        return None
    # Worked solutions often box one number several times, in several styles.
    is_one = len({_value_of(box.content) for box in found}) == 1
    return found[-1].content if is_one else as_list(text, found)


def _value_of(box: str) -> Fraction | str:
    """A whole or mixed number by its value, and anything else by its spelling."""
    parts = STYLED_NUMBER.fullmatch(re.sub(r"\\(?:text|math)[a-z]*|\s", "", box))
    if parts is None or not any(parts.groups()):
        return box
    return int(parts[1] or 0) + Fraction(int(parts[2] or 0), int(parts[3] or 1))


def gold_answer(gold: str) -> str:
    """The answer in a gold that may be a worked solution, or a list that was stored as text."""
    gold = gold.rpartition("####")[2].strip()
    if QUOTED_LIST.fullmatch(gold):
        parts = dict.fromkeys(quoted[1:-1] for quoted in QUOTED.findall(gold))
        gold = ", ".join(
            json.loads(f'"{part}"', strict=False) if ESCAPED.fullmatch(part) else part
            for part in parts
        )
    return boxed_gold(gold) or gold


def in_context(text: str, box: Box) -> Box:
    """The box with its sign. If it is denied, or is part of a formula, it keeps its frame.

    No gold has a frame, so that answer is wrong.
    """
    lead = max(0, box.start - 40), box.start
    is_part = FORMULA_BEFORE.search(text, *lead) or FORMULA_AFTER.match(text, box.end)
    if is_part or DENIAL.search(text, *lead):
        return box._replace(content=rf"\boxed{{{box.content}}}")
    # Bracketed, so that the minus before a box of x + 1 does not give -x + 1.
    return box._replace(content=f"-({box.content})") if MINUS.search(text, *lead) else box


def is_rounding(guess: str, boxed: str) -> bool:
    """Whether a decimal beside a box is just its rounded value.

    For a formula, assume that it is.
    """
    decimal, exact = read_numeral(guess), read_numeral(tidy(boxed[:MAX_LINE_CHARACTERS]))
    if not (decimal and decimal.last_place):
        return False
    return exact is None or abs(decimal.value - exact.value) < decimal.last_place


def closing_list(text: str, found: list[Box]) -> str:
    """The last box, listed with any others of its sentence and a guess joined by "or"."""
    first = len(found) - 1
    while first and not SENTENCE_END.search(text, found[first - 1].end, found[first].start):
        first -= 1
    before = GUESS_BEFORE.search(text, max(0, found[first].start - 40), found[first].start)
    after = GUESS_AFTER.match(text, found[-1].end)
    listed = [in_context(text, box) for box in found[first:] if box.content] + [
        Box(*guess.span(1), guess[1])
        for guess in (before, after)
        if guess and not is_rounding(guess[1], found[-1].content)
    ]
    return as_list(text, sorted(listed)) if found[-1].content else ""


@cache
def answer_line(prefix: str) -> re.Pattern[str]:
    """The prefix at the start of a line or clause, in any markdown, and the value after it."""
    word = re.escape(prefix.strip().removesuffix(":"))
    colon = "[:：]" if prefix.strip().endswith(":") else ""
    # A one-letter prefix in the other case, or after a comma, is more likely a variable.
    word, stops = (f"(?i:{word})", ".!。,;") if len(word) > 1 else (word, ".!。")
    return re.compile(
        rf"(?:^(?:[^\w\n\"'“]|_){{0,12}}|[{stops}] [^\w\n\"'“]{{0,4}}_{{0,2}})"
        r"(?i:(?:(?:so|thus|hence|therefore) \**)?(?:the |my )?(?:final |correct )?)"
        rf"{word}(?: is(?=:))?[*_` ]{{0,4}}{colon}[*_`\s]*+(?:(?:\$\$|\\\[)\s*+)?(?P<value>[^\n]*)",
        re.MULTILINE,
    )


def stated_answer(text: str, prefix: str) -> str:
    """The last answer line or pair of answer tags, without the words that only frame it."""
    if tagged := [Box(*tags.span(), tags[1].strip()) for tags in ANSWER_TAGS.finditer(text)]:
        # Only an answer line inside the tags, or after them, can replace their content.
        value, text = closing_list(text, tagged), f"{tagged[-1].content}\n{text[tagged[-1].end :]}"
    else:
        value = ""
    value = [value, *answer_line(prefix).findall(text)][-1].strip()
    if BOX.search(value) or "\\boxed" in value:
        return ""
    sign_off = SIGN_OFF.search(value) if len(value) < MAX_LINE_CHARACTERS else None
    if sign_off and not QUALIFIER.search(sign_off[0]):
        value = value[: sign_off.start()]
    return ANSWER_IS.sub("", value).strip("*_`$ \t\r")


def restates(line: str, boxed: str) -> bool:
    """Whether an answer line is a plain sentence around the boxed value."""
    before, found, after = line.partition(boxed)
    words = re.sub(r"\\[()$]|[$*]", "", f"{before} {after}")
    is_prose = re.fullmatch(r"[a-zA-Z ,.:']*", words) and len(words.split()) > 2
    joined = before[-1:].isalnum() or before.endswith(".") or after[:1].isalnum()
    return bool(found and is_prose and not joined and not QUALIFIER.search(words))


def final_answer(response: str, prefix: str = "Answer:") -> str | None:
    """The last answer that is marked, whether by boxes, an answer line or answer tags."""
    text = after_thought(response)
    found = boxes(text)
    # A box that is cut off withdraws the answers before it.
    if cut_off := list(BOX.finditer(text, found[-1].end if found else 0)):
        return stated_answer(text[cut_off[-1].end() - 1 :], prefix) or None
    if not found or not (boxed := closing_list(text, found)):
        return stated_answer(text, prefix) or None
    # The box's closing brace stays, so that what follows it does not start a line.
    stated = stated_answer(text[found[-1].end - 1 :], prefix)
    return stated if stated and not restates(stated, boxed) else boxed


def has_final_answer(response: str, prefix: str) -> bool:
    """For a response in progress, whose last line may yet grow."""
    text = after_thought(response)
    if any(box.content for box in boxes(text)[-1:]) or ANSWER_TAGS.search(text):
        return True
    return bool(stated_answer(text.rpartition("\n")[0], prefix))
