"""The units and other words after a value. One side may leave them out, but not change them."""

import re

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
