"""Rewrites the many spellings of an answer as one, and takes away what does not matter."""

import re
from functools import lru_cache
from typing import Any

SYMBOLS = str.maketrans(
    dict(zip("−–＝，；：（）％∶", "--=,;:()%:", strict=True))
    | {chr(ord("①") + index): f" {index + 1}, " for index in range(20)}
    | {chr(ord("０") + digit): str(digit) for digit in range(10)}
    | {
        symbol: f"\\{name} "
        for symbol, name in zip(
            "∞∪∩π≤⩽≥⩾≠×·⋅÷±∈∅ℝαβγθλμω",
            re.split(
                " ",
                "infty cup cap pi le le ge ge ne times cdot cdot div pm in emptyset mathbb{R} "
                "alpha beta gamma theta lambda mu omega",
            ),
            strict=True,
        )
    }
    | {"½": r"\frac{1}{2}", "⅓": r"\frac{1}{3}", "⅔": r"\frac{2}{3}", "¼": r"\frac{1}{4}"}
    | {"¾": r"\frac{3}{4}", "℃": "°C", "、": ",", "或": " or ", "和": " and ", "。": "."}
    | dict.fromkeys("€£¥", "")
)
SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
TEXT = r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)|operatorname)\s*"

SPELLINGS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"^\[['\"]([^'\"]*)['\"]\]$", r"\1"),
        (r"\$,\$", ", "),
        (r"\\?\$|(?<!\\)\\[()\[\]]|`|^\*\*|\*\*(?=\.?$| [a-z]{2})", ""),
        (r"(?<= )\*\*(?=[\d\\-])", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm)(?![a-zA-Z])", ""),
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\[, ]| )(?=\d{3}(?!\d))", ""),
        (r"(?<!\\)\\[,;:! ]|\\q?quad|~", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\([lg])eq?(?:slant)?(?![a-zA-Z])", r"\\\1e "),
        (r"\\neq?(?![a-zA-Z])|(?<= )!=", r"\\ne "),
        (r"<=|\\le ", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"\\varnothing", r"\\emptyset"),
        (r"\+ ?\\infty", r"\\infty"),
        (r"(?:√|(?<![\\a-z])sqrt) ?(?:\(([^()]*)\)|([\d.]+|[a-z]))", r"\\sqrt{\1\2}"),
        (r"√", r"\\sqrt"),
        (r"\bnp\.", r"\\"),
        (r"(?<![\\a-zA-Z])pi\b", r"\\pi "),
        (r"(?:\^ ?\\circ|\^ ?\{ ?\\circ ?\}|\\degree|°)(?: ?[CF]\b)?", "°"),
        (rf"{TEXT}\{{ ?([ei]|-?[\d.,]+) ?\}}", r"\1"),
        (rf"{TEXT}\{{ ?([^{{}}]*?) ?\}}", r"\\text{\1}"),
        (r"\\text\{,? ?((?i:and|or))\}", r" \1 "),
        (r"\\?%|\\text\{per ?cent\}|\bper ?cent\b", "%"),
        (r"(?<=\d)\.(?=/)", ""),
        (r"(?i)(:\d\d) *(?:\\text\{)?([ap])\.? ?m\b\.?\}?", lambda m: f"{m[1]} {m[2].lower()}m"),
        (r"\s+", " "),
        (r"(?:(?<=[\d})])|(?<=\\pi)) ?(?:\\approx|≈) ?-?\d+\.\d+$", ""),
    ]
]

# Words that change or hedge a value, which is why they are never dropped as units or prose.
QUALIFIER = re.compile(
    r"(?i)\b(?:not?|never|\w+n't|cannot|or|and|but|if|unless|except|maybe|perhaps|either|than|"
    r"more|less|fewer|least|most|over|under|above|below|plus|minus|negative|twice|squared|cubed|"
    r"factorial|hundred|thousand|\w+illion|dozen|half|halves|third|quarter|fourth|fifth|"
    r"tenth|hundredth|wrong|incorrect|false|impossible|[ap]\.?m|pi|sqrt|a?sinh?|a?cosh?|a?tanh?|"
    r"roots? of|too|would|could|might|[xyz](?=\})|"
    r"alpha|beta|theta|infinity|abc\w*)s?\b|[万亿千百或]"
)
WORD = (
    r"(?:(?=[a-z]*[aeiou])[a-zA-Z][a-z]{3,}|"
    r"[ckm]m|m(?=/s)|[km]g|m[lL]|ft|lbs?|mph|sq|per|day|deg|min)"
)
TRIGONOMETRY = re.compile(r"\\(?:sin|cos|tan|cot|sec|csc)")
UNIT = re.compile(
    rf"(?<=[\d}})°])(?: ?(?:\\text\{{(?:[^\d{{}}=<>]|\^-?\d)+\}}|(?<= ){WORD}\b|[\u4e00-\u9fff])"
    r"(?:\^-?\d|\^\{-?\d\})?(?: ?(?:/ ?[a-z]{0,3}|\\cdot))?)++$"
)


@lru_cache(maxsize=1 << 14)
def tidy(answer: str) -> str:
    text = " ".join(answer.split()).translate(SYMBOLS)
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda run: f"^{{{run[0].translate(SUPERSCRIPTS)}}}", text)
    for pattern, replacement in SPELLINGS:
        text = pattern.sub(replacement, text)
    text = text.strip().removesuffix(".").strip(", ")
    return inside(text, r"(?:\\text)?\{", r"\}") or text


def without_unit(text: str) -> str:
    unit = UNIT.search(text)
    if unit and not QUALIFIER.search(unit[0]):
        text = text[: unit.start()]
    # The sine of 30° is not the sine of 30.
    return (text if TRIGONOMETRY.search(text) else text.strip().removesuffix("°")).strip()


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Brackets need not pair by shape, since intervals such as (0, 1] do not."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"(?P<cut>{separator})|[(\[{{}}\])]|\\[lr]angle", text):
        if match["cut"] is None:
            depth += 1 if match[0] in ("(", "[", "{", "\\langle") else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def inside(text: str, opening: str, closing: str) -> str | None:
    """What one pair of brackets holds, if it encloses the whole text."""
    match = re.fullmatch(rf"(?:{opening})(.*)(?:{closing})", text)
    if match is None:
        return None
    depth = 0
    for character in match[1]:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return None
    return match[1].strip()
