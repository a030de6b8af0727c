"""Plain numbers and their units, which are compared exactly and need no computer algebra.

One side may leave out a unit, or other words after a value, but may not change them.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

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

# Words that change or hedge a value, which is why they are never dropped as units or prose.
QUALIFIER = re.compile(
    r"(?i)\b(?:not?|never|\w+n't|cannot|or|and|but|if|unless|except|maybe|perhaps|either|than|"
    r"alternative\w*|possibl[ey]|probably|otherwise|else|instead|actually|rather|too|would|could|"
    r"might|least|most|(?<!left )over|under|above|below|plus|minus|"
    r"twice|thrice|(?:doub|trip)led|halved|itself|bn|"
    r"squared|cubed|factorial|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|zero|"
    r"\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|\w+illion|lakh|crore|"
    r"dozen|halves|(?:half|third|quarter|(?:four|fif|six|seven|eigh|nin|ten|twelf|teen|tie|"
    r"\w+(?:teen|tie|red|sand|llion))th|negative|wrong|incorrect|false)(?! [a-z]{3,}s\b)|"
    r"impossible|[ap]\.?m|pi|sqrt|a?sinh?|a?cosh?|a?tanh?|roots? of|(?-i:k)(?=\})|[xyz](?=\})|"
    r"alpha|beta|theta|infinity|abc\w*)s?\b(?!-\w+ [a-z]{3,}s\b)|[万亿千百或不非负半]|以[上下]"
)
WORD = (
    r"(?:(?=[a-z]*[aeiou])[a-zA-Z][a-z]{3,}|"
    r"[ckm]m|m(?=/s)|[km]g|m[lL]|ft|lbs?|mph|sq|per|day|deg|min)"
)
TRIGONOMETRY = re.compile(r"\\(?:sin|cos|tan|cot|sec|csc)")
NAMED = rf"\\text\{{(?:[^\d{{}}=<>]|\^-?\d)+\}}|(?<= ){WORD}\b|[\u4e00-\u9fff]"
UNIT = re.compile(
    rf"(?:(?<=[\d}})°%])|(?<=\\pi))(?: ?(?:{NAMED}|"
    rf"\((?:{WORD}\b(?:\^\d)? ?|\\text\{{[a-z ]+\}})+\))"
    r"(?:\^-?\d|\^\{-?\d\})?(?: ?(?:/ ?[a-z]{0,3}|\\cdot))?)++$"
)

PREFIXES = "k:kilo c:centi d:deci m:milli u:micro n:nano M:mega G:giga T:tera :"
METRIC = (
    "m:meter m:metre g:gram s:second s:sec L:liter L:litre L:l W:watt J:joule V:volt N:newton "
    "Hz:hertz Pa:pascal ohm:ohm eV:electronvolt mol:mole A:ampere A:amp B:byte b:bit F:farad"
)
OTHERS = (
    "in:inch in:inches ft:foot ft:feet yd:yard mi:mile lb:pound oz:ounce gal:gallon min:minute "
    "h:hr h:hour yr:year deg:degree rad:radian C:celsius F:fahrenheit K:kelvin %:percent "
    "/:per /:a /:an /:each /:every dollar:USD dollar:dollarsign euro:eurosign lb:poundsign "
    "rupee:rupeesign yen:yensign dollar:US rupee:Rs rupee:INR euro:EUR lb:GBP"
)
SYMBOLS = {
    long + name: short + symbol
    for short, long in (prefix.split(":") for prefix in PREFIXES.split())
    for symbol, name in (unit.split(":") for unit in METRIC.split())
} | {"ml": "mL", **{unit.split(":")[1]: unit.split(":")[0] for unit in OTHERS.split()}}
SIGNS = {"%", "deg", "dollar", "euro", "lb", "rupee", "yen"}
SPELLINGS = [
    (r"\\text|\\cdot|\bin (?:all|total)\b|[{}().]", " "),
    (r"\bmph\b", "mi/h"),
    (r"\bkph\b", "km/h"),
    (r"\b(?:square|sq) +(\w+)", r"\1^2"),
    (r"\bcubic +(\w+)", r"\1^3"),
    (r"(\w+) *\^ *-(?:1|(\d))", r"/\1 \2"),
]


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


def split_unit(text: str) -> tuple[str, str]:
    """A tidied answer's value, and the unit or words after it."""
    match = UNIT.search(text)
    cut = match.start() if match and not QUALIFIER.search(match[0]) else len(text)
    value, unit = text[:cut].strip(), text[cut:]
    # The sine of 30° is not the sine of 30.
    if value.endswith("°") and value.count("°") == 1 and not TRIGONOMETRY.search(value):
        return value[:-1].strip(), f"deg {unit}"
    return value, f"% {unit}" if value.endswith("%") else unit


def units_agree(gold: str, answer: str) -> bool:
    """Whether the words are the same, where both have any."""
    short, long = sorted((words(gold), words(answer)), key=len)
    # A sign says only what is counted, since $5 may also be "5 dollars per hour" or "5 a day".
    if len(short) == 1 and short[0] in SIGNS and long[0] in (short[0], "/"):
        return True
    return not short or short == long


def words(unit: str) -> list[str]:
    """The words in order, each in one spelling. Case counts in symbols, as in mW and MW."""
    for pattern, replacement in SPELLINGS:
        unit = re.sub(pattern, replacement, unit)
    found = []
    for word in re.findall(r"[a-zA-Z]+|[^\s^]", unit):
        word = word.lower() if len(word) > 3 and (word.istitle() or word.isupper()) else word
        singular = word.removesuffix("s") if len(word) > 2 else word
        found.append(SYMBOLS.get(word) or SYMBOLS.get(singular, singular))
    return found
