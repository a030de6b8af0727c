"""The grammar of algebra that docs/grading.md states. A text is read whole, or not at all."""

import random
import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

DIGITS = 40
MAX_BITS = 200_000
MAX_ROOT_BITS = 4000
MAX_FACTORIAL = 10_000

LOG_OF_BASE = sympy.Symbol("log")
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(sympy, name) for name in ("sin", "cos", "tan", "cot", "sec", "csc")},
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan")},
    **{f"{name}h": getattr(sympy, f"{name}h") for name in ("sin", "cos", "tan")},
    "exp": lambda value: power(sympy.E, value),
    "ln": sympy.log,
    "lg": lambda value: sympy.log(value, 10),
    # Authors differ on its base, so the base is an unknown.
    "log": lambda value: sympy.log(value) / LOG_OF_BASE,
}
CONSTANTS = {"\\pi": sympy.pi, "e": sympy.E, "i": sympy.I}
ROUNDINGS = {"\\lfloor": ("\\rfloor", sympy.floor), "\\lceil": ("\\rceil", sympy.ceiling)}
GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|pi|rho|sigma|tau|phi|chi|"
    "psi|omega"
)
LETTER = rf"(?:\\(?:var)?(?:{GREEK}|{GREEK.title()}|hbar|ell)(?![a-zA-Z])|[a-zA-Z])"
BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"
VECTOR = ("\\vec", "\\overrightarrow", "\\hat")
TOKEN = re.compile(
    r"(?P<number>(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,4}(?![\w.]))?)"
    rf"|\\?(?P<function>{'|'.join(FUNCTIONS)})(?![a-zA-Z])"
    r"|(?P<unknown>(?:\\(?:gcd|lcm|max|min|det)|\\text\{[a-zA-Z]+\}|[a-zA-Z]{3,})(?= ?\())"
    r"|(?P<word>[a-zA-Z]{4,}|(?<=\w )(?:(?=.?.?[aeiou])[a-z]{3}|o[rf]|i[nsf]|to|by)\b)"
    rf"|(?P<symbol>(?:\\(?:vec|overrightarrow|hat|d?dot|bar|tilde) ?(?:\{{ ?(?:{LETTER} ?)+\}}|"
    rf"{LETTER})|\\[dD]elta {LETTER}|{LETTER})(?: ?_ ?(?:{BRACED}|\\[a-zA-Z]+|\w))?'*)"
    r"|(?P<sign>\\[a-zA-Z]+|\*\*|!!|\S)"
)
DERIVATIVE = re.compile(r"\\frac ?\{ ?d(?:\^\{?\d\}?)? ?([^{}]|\{[^{}]*\})*\} ?\{ ?d ?[a-zA-Z\\]")
OPENERS = {"(", "[", "{", "\\frac", "\\sqrt", "\\binom", *ROUNDINGS}
FACTOR_LETTER = re.compile(r"[a-ei-tv-z](?:_.+)?|\\(?:omega|lambda|alpha|beta|rho)")

Token = tuple[str, str]


class Unreadable(Exception):
    """The text is outside the grammar, or its value is undefined or too large."""


def tokens(text: str) -> list[Token]:
    found = []
    for match in TOKEN.finditer(text):
        kind = str(match.lastgroup)
        spelling = match[kind].replace(" ", "")
        if kind in ("symbol", "unknown"):
            spelling = re.sub(r"\\text|[{}]", "", spelling)
        # Digits that follow a letter belong to a name, as in H2O.
        is_name = kind == "number" and re.search(
            r"(?<![\\a-z])[a-z]$|[A-Z]$", text[: match.start()]
        )
        found.append(("word" if is_name else kind, spelling))
    return found


@lru_cache(maxsize=4096)
def factors_of(gold: str) -> frozenset[str]:
    """The symbols that multiply a bracket after them. Any other is an unknown function."""
    found, alone, bracketed = [*tokens(gold), ("", "")], set(CONSTANTS), []
    for at, (kind, name) in enumerate(found):
        if kind == "symbol" and found[at + 1][1] not in ("(", "["):
            alone.add(name)
        elif kind == "symbol":
            after = "".join(spelling for _, spelling in found[at + 2 :])
            bracketed.append((name, re.match(r"[^)]+[+-]", after)))
    names = [name for name, _ in bracketed]
    once = {name for name, is_sum in bracketed if is_sum and names.count(name) == 1}
    return frozenset({*alone, *filter(FACTOR_LETTER.fullmatch, once)} - {"f"})


@lru_cache(maxsize=4096)
def read_expression(text: str, gold: str) -> Any:
    """An exact SymPy value, or None. The gold says which letters are functions."""
    if infinite := re.fullmatch(r"(-?) ?\\infty", text):
        return -sympy.oo if infinite[1] else sympy.oo
    try:
        return Parser(tokens(text), factors_of(gold)).until("")
    except Unreadable:
        return None


def require(condition: object) -> None:
    if not condition:
        raise Unreadable


def defined(value: Any) -> Any:
    require(not value.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo))
    return value


def sampled(value: Any) -> Any:
    """The value as a number, with each unknown at a point that its name decides."""
    point = {each: random.Random(each.name).uniform(1.1, 1.4) for each in value.free_symbols}
    point |= dict.fromkeys(value.atoms(AppliedUndef), 1.3)
    return value.xreplace({key: sympy.Float(at, DIGITS) for key, at in point.items()}).evalf(DIGITS)


def is_within(value: Any, limit: float) -> bool:
    size = abs(value if value.is_Rational else sampled(value))
    return bool(size.is_comparable and size <= limit)


def has_vector(value: Any) -> bool:
    return any(symbol.name.startswith(VECTOR) for symbol in value.free_symbols)


def times(left: Any, right: Any) -> Any:
    require(not (has_vector(left) and has_vector(right)))
    return left * right


def power(base: Any, exponent: Any) -> Any:
    require(not has_vector(base) and (base, exponent) != (0, 0))
    if base not in (1, -1):
        sizes = [max(abs(part.p), part.q).bit_length() for part in base.atoms(sympy.Rational)]
        bits = max([2, *sizes])
        require(is_within(exponent, MAX_BITS / bits))
        require(exponent.is_Integer or bits <= MAX_ROOT_BITS)
    if base.is_negative and exponent.is_Rational and exponent.q % 2:
        return (-1) ** (exponent.p % 2) * (-base) ** exponent
    return defined(base**exponent)


def counting(function: Any, *arguments: Any) -> Any:
    require(all(is_within(each, MAX_FACTORIAL) for each in arguments))
    return defined(function(*arguments))


class Parser:
    def __init__(self, found: list[Token], factors: frozenset[str]) -> None:
        self._tokens, self._at, self._factors = [*found, ("end", ""), ("end", "")], 0, factors
        self._closers: list[str] = []

    def until(self, closer: str) -> Any:
        """A sum, and the token that must end it."""
        self._closers.append(closer)
        value = self._sum()
        require(self._take(self._closers.pop()))
        return value

    def _peek(self) -> str:
        return self._tokens[self._at][1]

    def _take(self, *spellings: str) -> bool:
        is_next = self._peek() in spellings
        self._at += is_next
        return is_next

    def _spelling(self, start: int) -> str:
        return "".join(spelling for _, spelling in self._tokens[start : self._at])

    def _sum(self) -> Any:
        value = self._signed(self._product)
        while self._peek() in ("+", "-"):
            value += self._signed(self._product)
        return value

    def _signed(self, read: Callable[[], Any]) -> Any:
        if self._take("-"):
            return -self._signed(read)
        return self._signed(read) if self._take("+") else read()

    def _product(self) -> Any:
        value = self._juxtaposed()
        while True:
            if self._take("\\cdot", "\\times", "*"):
                value = times(value, self._signed(self._juxtaposed))
            elif self._take("/", "\\div"):
                # A single factor, since 1/2x has two readings.
                value *= power(self._signed(self._factor), sympy.S.NegativeOne)
            else:
                return value

    def _juxtaposed(self, is_argument: bool = False) -> Any:
        is_zero, value = self._peek() == "0", self._factor()
        while self._factor_follows() and not (is_argument and self._function_at(self._at)):
            require(not is_zero and not (is_argument and self._peek() == "("))
            value = times(value, self._factor())
        return value

    def _function_at(self, at: int) -> bool:
        return self._tokens[at][0] in ("function", "unknown")

    def _factor_follows(self) -> bool:
        (_, before), (kind, spelling), after = self._tokens[self._at - 1 : self._at + 2]
        if kind == "number":
            return before in (")", "!") or (after[1] == "^" and spelling[0] != ".")
        if spelling in ("|", "{"):
            return self._closers[-1] != "|" if spelling == "|" else after[0] != "number"
        return kind in ("symbol", "function", "unknown") or spelling in OPENERS

    def _factor(self) -> Any:
        value = self._atom()
        if self._take("!"):
            value = counting(sympy.factorial, value)
        if self._take("^", "**"):
            value = power(value, self._signed(self._exponent))
        return value * sympy.pi / 180 if self._take("°") else value

    def _exponent(self) -> Any:
        is_symbol = self._tokens[self._at][0] == "symbol"
        return self._argument() if is_symbol else self._atom(is_mixed=False)

    def _argument(self) -> Any:
        """What TeX gives a command: a group, or else one letter or digit."""
        kind, spelling = self._tokens[self._at]
        if kind == "number" and len(spelling) > 1:
            require(spelling.isdigit())
            self._tokens[self._at] = (kind, spelling[1:])
            return sympy.Integer(spelling[0])
        if kind == "symbol":
            self._at += 1
            return CONSTANTS.get(spelling) or sympy.Symbol(spelling)
        return self._atom(is_mixed=False)

    def _atom(self, is_mixed: bool = True) -> Any:
        start, (kind, spelling) = self._at, self._tokens[self._at]
        self._at += 1
        if kind == "number":
            return self._number(spelling, is_mixed)
        if kind == "function":
            return self._function(spelling)
        if kind in ("symbol", "unknown"):
            return self._named(spelling)
        if spelling in ("(", "{"):
            return self.until(")" if spelling == "(" else "}")
        if spelling == "[":
            # Around anything but a sum, these may mean the integer part.
            value = self.until("]")
            require(re.search(r"[^[{][+-]", re.sub(BRACED, "g", self._spelling(start))))
            return value
        if spelling == "|":
            return sympy.Abs(self.until("|"))
        if spelling in ROUNDINGS:
            closer, rounding = ROUNDINGS[spelling]
            return rounding(self.until(closer))
        if spelling == "\\sqrt":
            index = self.until("]") if self._take("[") else sympy.Integer(2)
            return power(self._argument(), power(index, sympy.S.NegativeOne))
        require(spelling in ("\\frac", "\\binom"))
        above, below = self._argument(), self._argument()
        if spelling == "\\binom":
            return counting(sympy.binomial, above, below)
        if derivative := DERIVATIVE.match(self._spelling(start)):
            # Alone, d/dx acts on what follows it.
            require(derivative[1])
            return sympy.Symbol(re.sub(r"\^\{(\d)\}", r"^\1", self._spelling(start)))
        return above * power(below, sympy.S.NegativeOne)

    def _number(self, digits: str, is_mixed: bool) -> Any:
        require(not re.match(r"0\d", digits))
        value, start = sympy.Rational(Fraction(digits)), self._at
        if not (is_mixed and self._peek() == "\\frac"):
            return value
        ahead = "".join(spelling for _, spelling in self._tokens[start : start + 7])
        if not re.match(r"\\frac(?:\{\d+\}|\d){2}", ahead):
            return value
        part = self._atom()
        require(digits.isdigit() and part < 1)
        return value + part

    def _named(self, name: str) -> Any:
        if name in self._factors or self._peek() not in ("(", "["):
            return CONSTANTS.get(name) or sympy.Symbol(name)
        require(self._take("("))
        self._closers.append(")")
        arguments = [self._sum()]
        while self._take(","):
            arguments.append(self._sum())
        require(self._take(self._closers.pop()))
        return sympy.Function(f"@{name}".replace("@\\", "@"))(*arguments)

    def _function(self, name: str) -> Any:
        base = self._argument() if name == "log" and self._take("_") else None
        exponent = self._argument() if self._take("^") else sympy.S.One
        if exponent == -1:
            name, exponent = f"arc{name}", sympy.S.One
        require(name in FUNCTIONS and exponent.is_positive)
        if self._peek() in ("(", "{", "["):
            argument = self._atom()
        else:
            argument = self._juxtaposed(is_argument=True)
            # The sine of x/2, or half the sine of x?
            require(self._peek() != "/" or self._function_at(self._at + 1))
        if base is None:
            return power(defined(FUNCTIONS[name](argument)), exponent)
        require(base != 0)
        return power(defined(sympy.log(argument, base)), exponent)
