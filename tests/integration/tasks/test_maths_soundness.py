"""Whatever the grader accepts must be equal by arithmetic that shares none of its code.

With `PAIR_SOUNDNESS_SCALE=30` in the environment these run at length, and `-s` shows their counts.
"""

import ast
import os
import random
import re
from collections import Counter
from contextlib import closing

import mpmath
import pytest

from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.tasks.maths.grader import MathGrader
from pair.tasks.sources import read_problems

SCALE = int(os.environ.get("PAIR_SOUNDNESS_SCALE", "1"))
mp = mpmath.mp.clone()
mp.dps = 60


def paid(pairs):
    with closing(MathGrader(timeout=2)) as grader:
        problems = [Problem("1", "?", gold) for gold, _ in pairs]
        grades = grader.grade(problems, [f"<answer>{answer}</answer>" for _, answer in pairs])
    return [grade.status == "correct" for grade in grades]


def is_close(ours, theirs):
    return abs(ours - theirs) <= 1e-40 * (1 + abs(ours))


def unknown(name, point):
    """A random function of any number of arguments, whose order counts."""

    def call(*arguments):
        draws = random.Random(f"{name} {point}")
        return mp.sin(draws.random() + sum(draws.uniform(1, 2) * each for each in arguments)) + 2

    return call


# Each operation's spellings and its meaning. None stands for an unknown function.
OPERATIONS = {
    "add": (["{0} + {1}"], lambda a, b: a + b),
    "subtract": (["{0} - <1>"], lambda a, b: a - b),
    "times": ([r"<0> \cdot <1>", "({0})({1})", r"<0> \times <1>"], lambda a, b: a * b),
    "over": ([r"\frac{{{0}}}{{{1}}}", "<0>/<1>"], lambda a, b: a / b),
    "power": (["<0>^{{{1}}}"], lambda a, b: a**b),
    "minus": (["(-<0>)"], lambda a: -a),
    "square": (["<0>^2"], lambda a: a * a),
    "root": ([r"\sqrt{{{0}}}"], mp.sqrt),
    "size": ([r"\left|{0}\right|"], abs),
    "floor": ([r"\lfloor {0} \rfloor"], lambda a: mp.floor(a + mp.mpc(1e-50, 1e-50))),
    "sin": ([r"\sin({0})"], mp.sin),
    "cos": ([r"\cos\left({0}\right)"], mp.cos),
    "ln": ([r"\ln({0})"], mp.log),
    "exp": (["e^{{{0}}}", r"\exp({0})"], mp.exp),
    "f": (["f({0})"], None),
    "f'": (["f'({0})", r"f^{{\prime}}({0})"], None),
    "T": (["T({0})"], None),
    "phi": ([r"\phi({0})"], None),
    "g": (["g({0}, {1})"], None),
    "gcd": ([r"\gcd({0}, {1})"], None),
}
ARITY = {name: 1 + ("1" in spellings[0]) for name, (spellings, _) in OPERATIONS.items()}
LEAVES = ["x", "y", "X", "x_1", "x_{2}", "x'", r"\bar{x}", r"\theta", "1", "2", "3", "12", "0.5"]


def tree(draws, depth):
    if depth == 0 or draws.random() < 0.15:
        return draws.choice(LEAVES)
    name = draws.choice([*OPERATIONS, *["add", "times"] * 4])
    return (name, *(tree(draws, depth - 1) for _ in range(ARITY[name])))


def written(node, draws):
    if isinstance(node, str):
        return node
    parts = [written(each, draws) for each in node[1:]]
    closed = [part if part in LEAVES else f"({part})" for part in parts]
    spelling = re.sub(
        r"<(\d)>", lambda m: f"{{{int(m[1]) + 2}}}", draws.choice(OPERATIONS[node[0]][0])
    )
    return spelling.format(*[*parts, ""][:2], *closed)


def value(node, point):
    if isinstance(node, str):
        return mp.mpf(
            node if node[0].isdigit() else random.Random(f"{node} {point}").uniform(-2, 3)
        )
    arguments = [value(each, point) for each in node[1:]]
    if any(abs(each) > 1e6 for each in arguments):
        raise OverflowError
    result = (OPERATIONS[node[0]][1] or unknown(node[0], point))(*arguments)
    return mp.chop(result, 1e-50)


def rewritten(node, draws):
    """The tree after one step that a student might take, rightly or wrongly."""
    if isinstance(node, str):
        return draws.choice(
            [draws.choice(LEAVES), ("root", ("square", node)), ("ln", ("exp", node))]
        )
    name, first, *rest = node
    if draws.random() < 0.4:
        at = draws.randrange(1, len(node))
        return (*node[:at], rewritten(node[at], draws), *node[at + 1 :])
    steps = [first, (name, *rest, first), ("minus", ("minus", node))]
    steps.append((draws.choice([each for each in ARITY if ARITY[each] == ARITY[name]]), *node[1:]))
    if not isinstance(first, str):
        steps += [(first[0], *((name, each, *rest) for each in first[1:]))] * 3
    return draws.choice(steps)


def agree(gold, answer):
    """None if the two are defined together at none of the points."""
    verdicts = []
    for point in range(6):
        try:
            ours, theirs = value(gold, point), value(answer, point)
        except (ZeroDivisionError, OverflowError):
            continue
        if mp.isfinite(ours) and mp.isfinite(theirs):
            verdicts.append(is_close(ours, theirs))
    return all(verdicts) if verdicts else None


def test_expressions_that_are_accepted_agree_at_random_points():
    draws = random.Random(0)
    golds = [tree(draws, draws.choice([1, 2, 3])) for _ in range(200 * SCALE)]
    trees = [(gold, rewritten(gold, draws)) for gold in golds]
    pairs = [(written(gold, draws), written(answer, draws)) for gold, answer in trees]
    outcomes = list(zip(paid(pairs), (agree(*each) for each in trees), strict=True))
    counts = Counter(outcomes)
    print(f"(paid, equal): {counts}")
    assert [pair for pair, each in zip(pairs, outcomes, strict=True) if each == (True, False)] == []
    # Rejecting everything would be sound too.
    assert counts[True, True] > 2 * counts[False, True]
    assert counts[False, False] > len(pairs) / 4


FILES = [
    "math500/test.jsonl",
    "olympiadbench/test.jsonl",
    "minerva/test.jsonl",
    "aime24/test.jsonl",
    "aime25/test.jsonl",
    "amc23/test.jsonl",
    "gsm8k/test.jsonl",
    "deepscaler_verl/dsr_sub.parquet",
    "dapo_math_17k/dapo-math-17k.parquet",
]
LAYOUT = r"\\(?:left|right|quad|text|mbox|mathrm|!|(?:begin|end)\{\w+\})"
SYMBOL = re.compile(rf"{LAYOUT}|\\[\\$%{{}}\[\]]|\\[()]|(\\[a-zA-Z]+|[^\s${{}}\\~])")
KINDS = ["0123456789", "abcnxyt", "ABCR", "+-/", "([", ")]", "<>=", [r"\pi ", r"\sin ", r"\ln "]]


def mutant(gold, draws):
    """The gold with two symbols swapped, or one dropped or changed."""
    found = [match for match in SYMBOL.finditer(gold) if match[1]]
    first, second = sorted((draws.choice(found), draws.choice(found)), key=re.Match.start)
    if first is not second and draws.random() < 0.4:
        ours, theirs = (each[0] + " " * (len(each[0]) > 1) for each in (first, second))
        between = gold[first.end() : second.start()]
        return gold[: first.start()] + theirs + between + ours + gold[second.end() :]
    chosen = draws.choice(found)
    kind = next((kind for kind in KINDS if chosen[0] in kind), draws.choice(KINDS))
    new = draws.choice(["", draws.choice(kind), draws.choice(kind)])
    return gold[: chosen.start()] + new + gold[chosen.end() :]


@pytest.fixture(scope="module")
def golds(real_data):
    files = FILES if SCALE > 1 else FILES[:3]
    problems = (each for file in files for each in read_problems(ProblemSet(str(real_data / file))))
    return sorted({problem.gold for problem in problems})


def test_every_real_gold_accepts_itself(golds):
    print(f"{len(golds)} golds")
    assert all(
        paid([(gold, rf"\boxed{{{gold}}}") for gold in golds if gold.count("{") == gold.count("}")])
    )


AS_PYTHON = [
    # What the documented rules let an answer leave out or restyle.
    (r"\\(?:left|right|quad|!|\$)|\$|\\?%|\^\{?\\circ ?\}?|(?<=\d)_\{?\d*\}?$", ""),
    (r"\\(?:text|mbox|mathrm)\{(.*?)\}", lambda m: re.sub(r"[()]|e?s?$", "", m[1].lower())),
    (r"\b[a-zA-Z]{5,}|a\.m", lambda m: m[0].lower().replace(".", "")),
    (r"^ +|[. ]+$|(?<![\d.])0+(?=\d)", ""),
    (r"(?<=\d)e(?=[+-]?\d+$)", "*10^"),
    (r"\\(?:cdot|times)", "*"),
    (r"\\([dt]?frac) *(\d) *(\d)", r"\\frac{\2}{\3}"),
    (r"\\(sin|cos|ln|log|sqrt) *(\w[\w ]*)", r"\\\1(\2)"),
    (r"\\(sin|cos|ln)(?: *(\^\{\d\}))? *(\\[a-zA-Z]+)", r"\\\1(\3)\2"),
    (r"\\l(floor|ceil)", r"\\\1("),
    (r"\\r(?:floor|ceil)", ")"),
    (r"\} *\{", ","),
    (r"\\neq?", "="),
    (r"^(\w+) = (?=\w+(?:, \d+)+$)", r"\1,"),
    (r"\\[dt]frac", r"\\frac"),
]
KNOWN = {name: getattr(mp, name) for name in ("sin", "cos", "ln", "exp", "sqrt", "floor", "ceil")}
KNOWN |= {"frac": lambda a, b: a / b, "log": mp.log10, "binom": mp.binomial}


def meaning(text):
    """Its values at a random point, by Python's own parser, or else its spelling."""
    for pattern, replacement in AS_PYTHON:
        text = re.sub(pattern, replacement, text)
    program, ends_value = "", False
    for token in re.findall(r"(?:\\[a-zA-Z]+|[a-zA-Z])(?: ?_\w|_\{[^{}]*\})?|[\d.]+|\S", text):
        name = token.lstrip("\\").replace(" ", "")
        is_value = name not in KNOWN and re.match(r"[\w.]", name)
        program += "*" * bool(ends_value and (is_value or name in KNOWN or name in "({"))
        number = name if re.match(r"[\d.]", name) else random.Random(name).uniform(1, 2)
        signs = {"{": "(", "}": ")", "^": "**", "=": "!="}
        program += f"mpf('{number}')" if is_value else signs.get(name, name)
        ends_value = is_value or name in ")}"
    try:
        entries = ast.parse(f"[{program}]", mode="eval").body.elts
        return sorted(mp.nstr(evaluated(entry), 30) for entry in entries)
    except (NameError, SyntaxError, TypeError, ValueError, ZeroDivisionError):
        return text.replace(" ", "")


def evaluated(entry):
    if isinstance(entry, ast.Compare):
        return ["sides differ by", abs(evaluated(entry.left) - evaluated(entry.comparators[0]))]
    return eval(ast.unparse(entry), {"mpf": mp.mpf, **KNOWN})


def test_no_mutant_of_a_real_gold_is_paid_unless_it_means_the_same(golds):
    draws = random.Random(0)
    mutants = [(gold, mutant(gold, draws)) for gold in golds for _ in range(SCALE)]
    pairs = [pair for pair in dict.fromkeys(mutants) if len({"".join(x.split()) for x in pair}) > 1]
    accepted = [pair for pair, is_paid in zip(pairs, paid(pairs), strict=True) if is_paid]
    print(f"{len(pairs)} mutants, {len(accepted)} paid")
    assert accepted
    assert [pair for pair in accepted if meaning(pair[0]) != meaning(pair[1])] == []
