"""Rewrites the many spellings of an answer as one, and takes away what does not matter."""

import re
from functools import lru_cache
from typing import Any
from unicodedata import name, normalize

COMMANDS = (
    "∞infty ∪cup ∩cap ≤le ⩽le ≥ge ⩾ge ≠ne ×times ·cdot ⋅cdot ∙cdot ÷div ±pm ∈in ∅emptyset ∠angle "
    "ℝmathbb{R} πpi αalpha βbeta γgamma θtheta λlambda μmu µmu ωomega φphi σsigma ΩOmega"
)
# Only what Unicode's own normal form would keep, or would misread.
SYMBOLS = str.maketrans(
    {each[0]: f"\\{each[1:]} " for each in COMMANDS.split()}
    | {chr(ord("①") + index): f" {index + 1}, " for index in range(20)}
    | dict.fromkeys("−‐‑‒–—", "-")
    | dict.fromkeys("\u200b✅✔✓\ufe0f", "")
    | dict(zip("∶∕⁄∗º˚、。", "://*°°,.", strict=True))
    | {"或": " or ", "和": " and ", "\u2126": "\\Omega "}
)
SMALL_DIGITS = re.compile("(?P<power>[⁰¹²³⁴-⁹⁺⁻ⁿ]+)|(?P<index>[₀-₉]+)|[¼-¾⅐-⅞]")
ROOT_INDEX = {"∛": "[3]", "cbrt": "[3]", "∜": "[4]"}
ROWS = r"\\begin\{(?:array|matrix|cases|aligned|align\*?|gathered)\}(?:\{[lcr| ]+\})?"
ROWS += r"((?:(?!\\begin|\\end).)*)\\end\{[a-z*]+\}"
TEXT = r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|mbox|math(?:rm|bf|it|sf|tt)|operatorname)\s*"
UNITS = r"(?:\\text\{[^{}]*\}(?:\^\d|\^\{\d\})?(?: ?\\cdot)? ?)++"
CURRENCY = r"(?:Rs|USD|US|INR|EUR|GBP|RMB|CNY|AUD|CAD)\.?"
SIGN = "[$€£¥₹₩₽]"
# Case counts in short names and in strings of choices, as in Co, CO and AABB.
WORD = re.compile(r"[A-Z][a-z]{2,}|(?![A-J]+$)[A-Z]{4,}|No|NO|YES")
ALONE = r"^(?:\\text\{)?(?:the )?(?:set of )?"

SPELLINGS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\\\\)\[[\d.]+ ?[a-z]{2}\]", ""),
        # In bold, a letter is a vector or a matrix, unless it is a choice.
        (r"\\(?:mathbf|boldsymbol|bm) ?\{?((?<=\{)[a-z](?=\})|(?<= )[a-z])\}?", r"\\vec{\1}"),
        (r"(?<=\d) ?\\mathbf\{([A-Z])\}", r"\\vec{\1}"),
        (r"\^ ?\{((?: ?\\prime)+) ?\}|\^(\\prime)", lambda m: "'" * m[0].count("prime")),
        (r"\\mathrm\{d\}(?= ?[a-zA-Z\\^])", "d"),
        (r"\\(?:text)?color(?:box)? ?(?:\[\w+\])?\{[^{}]*\}|\\(?:underline|boldsymbol|bm)\b", ""),
        (r"\$,\$", ", "),
        (r"\\(pounds|euro)", lambda m: "€" if m[1] == "euro" else "£"),
        (r"^(\d[\d.,]*) ?([€£¥₹₩₽])\.?$", r"\2\1"),
        (
            rf"(?:^(?=\$[ \d.,]+$)|\\|(?!\$))({SIGN}) ?(\d(?:[\d.,]*\d)?)(?=\.?$|, | and )",
            lambda m: rf"{m[2]}\text{{{name(m[1]).split()[-2].lower()}sign}}",
        ),
        (rf"\\?{SIGN}|(?<!\\)\\[()\[\]]|`|^\*\*|\*\*(?=\.?$|\)| [a-z]{{2}})", ""),
        (r"(?<= )\*\*(?=[\d\\-])", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm|bf|[lL]arge)(?![a-zA-Z])", ""),
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\[, ]| )(?=\d{3}(?!\d))", ""),
        # A tilde is a space in LaTeX, but in plain text it negates the term that it opens.
        (r"(?<![^ (])~(?=[a-zA-Z]\b|[(~])", r"\\neg "),
        (r"(?<!\\)\\[,;:! ]|\\q?quad|~", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\([lg])eq?(?:slant)?(?![a-zA-Z])", r"\\\1e "),
        (r"\\neq?(?![a-zA-Z])|(?<= )!=", r"\\ne "),
        (r"<=|\\le ", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"\\[lr]?vert(?![a-z])", "|"),
        (r"\\([lr])brace", lambda m: "\\{" if m[1] == "l" else "\\}"),
        (r"\\varnothing|\\\{ *\\\}", r"\\emptyset"),
        (r"\\mathbb ?R", r"\\mathbb{R}"),
        (rf"[(\[] *{ROWS} *[)\]]", r"\\begin{pmatrix}\1\\end{pmatrix}"),
        (rf"^ *(?:\\\{{)? *{ROWS}[ .]*$", lambda m: as_equations(m[1]) or m[0]),
        (r"(?:^|\{)([^{}]+?) ?\\choose\b ?([^{}]+)(?:\}|$)", r"\\binom{\1}{\2}"),
        (r"(?:\^|(?<=\w)\*\*) ?([-+]\d+)|(?<=\b10)\^(\d\d+)", r"^{\1\2}"),
        (r"(^|[=(,] ?)\{([\d.-]+)\}", r"\1\2"),
        (r"(?<![\w})])(?<![\w})] )\+ ?\\infty", r"\\infty"),
        (r"[√∛∜]|(?<![\\a-z])(?:sqrt|cbrt)", lambda m: f"√{ROOT_INDEX.get(m[0], '')}"),
        (r"√(\[\d\])? ?(?:\(([^()]*)\)|([\d.]+|[a-z]))", r"\\sqrt\1{\2\3}"),
        (r"√", r"\\sqrt"),
        (r"\bnp\.", r"\\"),
        (r"(?<![\\a-zA-Z])(pi\b|(?:exp|ln|log|(?:arc)?(?:sin|cos|tan))(?=[(_]))", r"\\\1 "),
        (r"(?:\^ ?\\circ|\^ ?\{ ?\\circ ?\}|\\degree|°)", "°"),
        (r"° ?([CF])\b", r"°\\text{\1}"),
        (rf"({TEXT}\{{[^{{}}]*\^)\{{(-?\d)\}}", r"\1\2"),
        (rf"{TEXT}\{{ ?([ei]|-?[\d.,]+) ?\}}", r"\1"),
        (rf"{TEXT}\{{ ?([^{{}}]*?) ?\}}", r"\\text{\1}"),
        (r"\\text\{,? ?((?i:and|or))\}", r" \1 "),
        (
            rf"\\frac\{{({UNITS})\}}\{{({UNITS})\}}",
            r"\1/\2",
        ),
        (r"(?<=\d) *(?:\\text\{([kM])\}|([kM]))? *\\(?:text\{\\)?Omega *\}?$", r"\\text{\1\2ohm}"),
        (r"(?<=\d) *\\mu *\\text\{", r"\\text{u"),
        (rf"^(?:\\text\{{)?({CURRENCY})\}}? *([\d.,]*\d)\}}?$", r"\2\\text{\1}"),
        (rf"^ *(?:\\text\{{{CURRENCY}\}}|(\\text\{{)?{CURRENCY}) *(?=\d)", r"\1"),
        (rf"(?i){ALONE}(?:all reals|(?:all|any) real numbers?)[.}}]*$", r"\\mathbb{R}"),
        (rf"(?i){ALONE}(?:empty set|no (?:real )?solutions?)[.}}]*$", r"\\emptyset"),
        (r"\\?%|\\text\{per ?cent\}|\bper ?cent\b", "%"),
        (r"(?<=\d)\.(?=/)", ""),
        (r"(?i)(:\d\d) *(?:\\text\{)?([ap])\.? ?m\b\.?\}?", lambda m: f"{m[1]} {m[2].lower()}m"),
        (r"\s+", " "),
        (r"(?:(?<=[\d})])|(?<=\\pi)) ?(?:\\approx|≈) ?-?\d+\.\d+$", ""),
    ]
]


def as_equations(rows: str) -> str:
    """A system of equations as a list. Other rows, such as a function's pieces, give nothing."""
    listed = [re.sub(r"& ?=|= ?&", "=", row).strip(" ,.") for row in rows.split("\\\\")]
    listed = list(filter(None, listed))
    return ", ".join(listed) if all("=" in row and "&" not in row for row in listed) else ""


def full_size(small: re.Match[str]) -> str:
    text = normalize("NFKC", small[0])
    command = "^" if small["power"] else "_" if small["index"] else "\\frac"
    return command + "".join(f"{{{part}}}" for part in text.split("⁄"))


@lru_cache(maxsize=1 << 14)
def tidy(answer: str) -> str:
    text = " ".join(answer.split())
    if not text.isascii():
        text = normalize("NFKC", SMALL_DIGITS.sub(full_size, text).translate(SYMBOLS))
    for pattern, replacement in SPELLINGS:
        text = pattern.sub(replacement, text)
    text = text.strip().removesuffix(".").strip(", ")
    while inner := inside(text, r"(?:\\text)?\{", r"\}"):
        text = inner
    return text


def unwrapped(text: str) -> str:
    return " ".join(re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).split())


@lru_cache(maxsize=1 << 14)
def as_text(tidied: str) -> tuple[str, ...]:
    """The words, numbers and signs in order, without spacing, needless braces or words' case."""
    text = re.sub(r"(\\[a-zA-Z]+)", r"\1 ", unwrapped(tidied).removesuffix("."))
    text = re.sub(r"(?<=[_^]) ?\{(\d+)\}(?!\d)", r"\1", text)
    text = re.sub(r"\\frac +(\d) ?(\d)", r"\\frac \1 \2 ", text)
    text = re.sub(r"(?<!\\)\{ ?(\w|\\[a-zA-Z]+) *\}", r" \1 ", text)
    if re.fullmatch(r"[a-zA-Z']{2,}(?:,? [a-zA-Z']+)+", text):
        text = text.replace(",", "").lower()
    text = re.sub(r"(?<![\\a-zA-Z])([a-zA-Z]) +(?=[a-zA-Z](?![a-zA-Z]))", r"\1", text)
    found = re.findall(r"\\?[a-zA-Z]+|\d+|\S", text)
    return tuple(each.lower() if WORD.fullmatch(each) else each for each in found)


def as_brackets(text: str) -> str:
    """The text's brackets, if it holds nothing else. Tidying would take them for LaTeX's own."""
    text = re.sub(r"^\\text(?:tt)?\{(.*)\}$", r"\1", text.strip("$` "))
    text = re.sub(r"\\([lr]angle|[lg]t)", lambda m: "<" if m[1][0] == "l" else ">", text)
    text = re.sub(r"\\(?:left|right|quad|[,;]|(?=[ {}]))|\s", "", text)
    return "" if text.strip("()[]{}<>") else text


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


def currencies(text: str) -> set[str]:
    """The signs that `tidy` may drop. A bare dollar sign only opens or closes a formula."""
    text = text.replace(r"\euro", "€").replace(r"\pounds", "£")
    return set(re.findall(rf"(?:(?<=\\)|(?!\$)){SIGN}", text))
