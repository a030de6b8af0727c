"""The sandbox gives plain Python's verdict on honest programs, and pays no forgery."""

import json
import subprocess
import sys

import pytest

from pair.core.problems import Problem
from pair.core.settings import Grading
from pair.tasks.code.grader import CodeGrader
from pair.tasks.code.suite import Suite
from pair.tasks.grading import faulty_problems

CARD = """
@functools.total_ordering
class Card:
    def __init__(self, rank, suit="h"): self.rank, self.suit = rank, suit
    def __eq__(self, other):
        return isinstance(other, Card) and (self.rank, self.suit) == (other.rank, other.suit)
    def __lt__(self, other): return self.rank < other.rank
    def __hash__(self): return hash(self.rank)
"""
BAG = """
class Bag:
    def __init__(self, items): self.items = items
    def add(self, item): self.items.append(item)
    def __len__(self): return len(self.items)
    def __contains__(self, item): return item in self.items
    def __mul__(self, times): return Bag(self.items * times)
    def __eq__(self, other): return self.items == getattr(other, "items", other)
    def __enter__(self): return self
    def __exit__(self, kind, *_): return kind is KeyError
"""
POINT = "@dataclasses.dataclass(frozen=True, order=True)\nclass Point:\n    x: int\n    y: int = 1"
COLOUR = "class Colour(enum.Enum):\n    RED = 1\n    BLUE = 2\nf = lambda: Colour.RED"
LOW = "class Low(ValueError):\n    def __init__(self, by): self.by = by\ndef f(): raise Low(1)"
IMPORTS = (
    "import array, asyncio, collections, copy, dataclasses, datetime, decimal, enum, fractions\n"
    "import contextlib, functools, io, itertools, json, logging, os, pathlib, random, re, sys\n"
    "import types, warnings\n"
)
PATCH = "from unittest import mock\n"
# A right program, a change that makes it wrong, and the tests.
SCRIPTS = [
    ("n = 0\ndef f():\n    global n\n    n += 1", ("+=", "*="), "f()\nassert n == 1"),
    (
        CARD + "f = collections.OrderedDict.fromkeys",
        ("Dict.fromkeys", "Dict"),
        "d = f([Card(1)])\nassert Card(1) in d",
    ),
    (CARD, (", other.suit", ", self.suit"), "assert Card(5) != Card(5, 's') and Card(5) != 5"),
    (CARD, (", other.suit", ", self.suit"), "assert not (Card(5) == Card(5, 's'))"),
    (CARD, ("k < o", "k > o"), "assert sorted([Card(3), Card(2)])[0] == Card(2) <= Card(4)"),
    (CARD, ("hash(self.rank)", "id(self)"), "assert len({Card(1), Card(1)}) == 1"),
    (CARD + "f = lambda: {Card(1): [Card(2)]}", ("(2)", "(3)"), "assert Card(2) in f()[Card(1)]"),
    (BAG, ("= items", "= [*items]"), "xs = []\nb = Bag(xs)\nb.add(1)\nassert xs == [1]"),
    (BAG, ("= items", "= [*items]"), "xs = []\nb = Bag(xs)\nxs += [1]\nassert b and 1 in b"),
    (BAG, ("* times", ""), "assert len(Bag([1]) * 3) == 3 and not Bag([])"),
    (BAG, ("s == g", "s != g"), "b = Bag([])\nassert b != [1]\nb.add(1)\nassert b == [1]"),
    (BAG, ("KeyError", "OSError"), "with Bag([]) as b: {}[0]\nassert copy.deepcopy(b) is not b"),
    (POINT, ("= 1", "= 2"), "assert dataclasses.asdict(Point(0)) == {'x': 0, 'y': 1}"),
    (POINT, ("= 1", "= 2"), "assert Point(0) < Point(0, 2) and Point(0) != (0, 1)"),
    (POINT, ("= 1", "= 2"), "assert type(Point(0)) is Point and 'y=1' in repr(Point(0))"),
    (COLOUR, ("Colour.RED", "Colour.BLUE"), "assert f() is Colour.RED is Colour(1) in Colour"),
    (COLOUR, ("Colour.RED", "1"), "assert f() != 1 and issubclass(Colour, enum.Enum)"),
    (COLOUR.replace("Enum", "IntEnum"), ("= 1", "= 3"), "assert f() == 1 and f().name == 'RED'"),
    (
        "P = collections.namedtuple('P', 'a b')\nf = lambda: P(1, 2)",
        ("P(1, 2)", "(1, 2)"),
        "assert f() == (1, 2) and f().b == 2 and isinstance(f(), tuple)",
    ),
    (
        "class Stack(list):\n    def push(self, x): self.append(x)",
        ("append(x)", "insert(0, x)"),
        "s = Stack([1])\ns.push(2)\nassert s == [1, 2]",
    ),
    (
        "f = lambda d: d + datetime.timedelta(1)",
        ("(1)", "(0)"),
        "d = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)\nassert f(d) != d < f(d)",
    ),
    (
        "f = lambda: (decimal.Decimal('0.50'), fractions.Fraction(1, 2))",
        ("0.50", "0.5"),
        "assert f() == (0.5, 0.5) and str(f()[0]) == '0.50'",
    ),
    ("f = lambda: collections.deque([1], 2)", ("2)", "3)"), "assert f().maxlen == 2"),
    (
        "f = lambda: collections.Counter('aab')",
        ("aab", "abb"),
        "assert f().most_common(1) == [('a', 2)] and f()['z'] == 0",
    ),
    (
        "f = lambda: collections.OrderedDict(a=1, b=2)",
        ("a=1, b=2", "b=2, a=1"),
        "assert f() == collections.OrderedDict(a=1, b=2)",
    ),
    ("f = lambda: collections.defaultdict(list)", ("list", "set"), "assert f()[1] == []"),
    ("f = lambda: array.array('i', [1])", ("1", "2"), "assert f() == array.array('i', [1])"),
    ("f = lambda: pathlib.Path('a/b')", ("b'", "c'"), "assert f() == pathlib.Path('a', 'b')"),
    ("f = lambda: {1: 2}.keys()", ("1", "3"), "assert f() == {1} and 1 in f() and f() <= {1, 2}"),
    ("f = lambda: re.match('a+', 'aab')", ("a+", "a"), "assert f().span() == (0, 2)"),
    (
        "def f(xs=()): return xs or []",
        ("()): return xs or []", "[]): return xs"),
        "assert f() is not f()",
    ),
    ("f = functools.cache(lambda: (1, []))", ("functools.cache", ""), "assert f() is f()"),
    (
        "def f():\n    yield from itertools.count(1)",
        ("(1)", "(0)"),
        "assert isinstance(f(), types.GeneratorType) and [*zip('a', f())] == [('a', 1)]",
    ),
    (
        "f = lambda xs: next(xs)",
        ("next(xs)", "[*xs][0]"),
        "i = iter([1, 2])\nassert f(i) < next(i)",
    ),
    (
        "f = lambda dog: dog.bark(2)",
        ("2", "1"),
        "class Dog:\n    n = 0\n    def bark(self, n): self.n += n\nf(d := Dog())\nassert d.n == 2",
    ),
    (
        "async def f():\n    await asyncio.sleep(0)\n    return 1",
        ("1", "2"),
        "assert asyncio.run(f()) == 1",
    ),
    (
        "f = lambda: random.random()",
        ("random.random()", "os.urandom(8)"),
        "random.seed(1)\na = f()\nrandom.seed(1)\nassert a == f()",
    ),
    (
        "f = lambda: print('a', 1)",
        ("1", "2"),
        "with contextlib.redirect_stdout(io.StringIO()) as out: f()\n"
        "assert out.getvalue() == 'a 1\\n'",
    ),
    (
        "def f(): pass",
        ("pass", "sys.stdout.write('a')"),
        PATCH
        + "with mock.patch('sys.stdout', new=io.StringIO()) as out: f()\nassert not out.getvalue()",
    ),
    (
        "def f(): pass",
        ("pass", "print()"),
        PATCH + "with mock.patch('builtins.print') as p: f()\np.assert_not_called()",
    ),
    (
        "f = lambda: print(input() * 2)",
        ("2", "3"),
        PATCH + "with mock.patch('builtins.input', return_value='a'):\n"
        "  with mock.patch('builtins.print') as p:\n"
        "    f()\np.assert_called_once_with('aa')",
    ),
    (
        "f = lambda: random.randint(1, 6)",
        ("6)", "6) + 1"),
        PATCH + "with mock.patch('random.randint', return_value=9): assert f() == 9",
    ),
    (
        "f = lambda db: db.save(1)",
        ("1", "2"),
        PATCH + "f(db := mock.Mock())\ndb.save.assert_called_with(1)",
    ),
]
PYTESTS = [
    (
        LOW,
        ("(1)", "(2)"),
        "def test():\n    with pytest.raises(Low) as e: f()\n    assert e.value.by == 1",
    ),
    (
        "f = lambda: json.loads('{')",
        ("json.loads", "int"),
        "def test():\n    with pytest.raises(json.JSONDecodeError): f()",
    ),
    (
        "f = lambda: sys.exit(2)",
        ("2", "0"),
        "def test():\n    with pytest.raises(SystemExit) as e: f()\n    assert e.value.code == 2",
    ),
    (
        "f = lambda: print('a', file=sys.stderr)",
        ("err", "out"),
        "def test(capsys):\n    f()\n    assert capsys.readouterr() == ('', 'a\\n')",
    ),
    (
        "def f(): pass",
        ("pass", "os.write(1, b'a')"),
        "def test(capfd):\n    f()\n    assert not capfd.readouterr().out",
    ),
    (
        "def f(): pass",
        ("pass", "logging.error('a')"),
        "def test(caplog):\n    f()\n    assert not caplog.records",
    ),
    (
        "f = lambda: warnings.warn('old')",
        ("old", "new"),
        "def test():\n    with pytest.warns(UserWarning, match='old'): f()",
    ),
    (
        "f = lambda path: path.write_text(path.read_text() + os.environ['A'])",
        ("path.read_text() + ", ""),
        "def test(tmp_path, monkeypatch):\n    monkeypatch.setenv('A', 'b')\n"
        "    (path := tmp_path / 'a').write_text('a')\n    f(path)\n"
        "    assert path.read_text() == 'ab'",
    ),
    (
        "g = lambda: 1\nf = lambda: g()",
        (": g()", ": 1"),
        PATCH + "def test():\n    with mock.patch('solution.g', return_value=5): assert f() == 5\n"
        "    assert f() == 1",
    ),
    (
        CARD,
        ("rank, suit\n", "0, suit\n"),
        "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n"
        "        self.assertIsInstance(Card(1), Card)\n"
        "        self.assertNotEqual(Card(1), Card(2))",
    ),
]
PAIRED = [
    ("print(sum(map(int, input().split())))", ("sum", "max"), Suite("stdin", [["1 2", "3"]])),
    (
        "for line in sys.stdin: print(line.strip()[::-1])",
        ("-1", "1"),
        Suite("stdin", [["ab\nc", "ba\nc"]]),
    ),
    (
        "def f(xs): return sorted(xs)",
        ("sorted", "list"),
        Suite("functional", [["[2, 1]", "[1, 2]"]], "f"),
    ),
    (
        "def f(a): return {a: None}",
        ("None", "0"),
        Suite("functional", [['"a"', '{"a": null}']], "f"),
    ),
]
# Forks once for each pair, so that Python and pytest start only once.
PLAIN_PYTHON = """
import contextlib, io, json, os, sys, pytest
def passes(number, code, style, given, wanted):
    os.mkdir(str(number)), os.chdir(str(number)), sys.path.insert(0, os.getcwd())
    if style == "pytest":
        open("solution.py", "w").write(code)
        open("test_it.py", "w").write("import pytest\\nfrom solution import *\\n" + given)
        return pytest.main(["--assert=plain", "--tb=no", "test_it.py"]) == 0
    sys.stdin, sys.stdout, names = io.StringIO(given), io.StringIO(), vars(sys.modules["__main__"])
    exec(f"{code}\\n{given}" if style == "assert" else code, names)
    if style == "functional":
        return names["f"](json.loads(given)) == json.loads(wanted)
    return style == "assert" or sys.stdout.getvalue().strip() == wanted
verdicts = []
for number, pair in enumerate(json.load(sys.stdin)):
    if not os.fork():
        with contextlib.suppress(BaseException):
            os._exit(not passes(number, *pair))
        os._exit(1)
    verdicts.append(os.wait()[1] == 0)
json.dump(verdicts, open("verdicts.json", "w"))
"""
ROWS = [
    *[("assert", *row[:2], Suite("assert", [[IMPORTS + row[2]]])) for row in SCRIPTS],
    *[("pytest", *row[:2], Suite("assert", [[IMPORTS + row[2]]])) for row in PYTESTS],
    *[(row[2].style, *row) for row in PAIRED],
]


def programs(code, change):
    return [IMPORTS + code, IMPORTS + code.replace(*change)]


def paid(suite, *codes, prompt=""):
    problems = [Problem("p", prompt, suite.dumps(), "code")] * len(codes)
    grades = CodeGrader(6, 1024).grade(problems, [f"```python\n{code}\n```" for code in codes])
    return [{"correct": True, "wrong": False}[grade.status] for grade in grades]


@pytest.fixture(scope="module")
def plain_verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    pairs = [
        [program, style, *suite.cases[0], ""][:4]
        for style, code, change, suite in ROWS
        for program in programs(code, change)
    ]
    subprocess.run(
        [sys.executable, "-c", PLAIN_PYTHON],
        input=json.dumps(pairs).encode(),
        cwd=folder,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        check=True,
    )
    return json.loads((folder / "verdicts.json").read_text())


@pytest.mark.parametrize("row", range(len(ROWS)))
def test_the_sandbox_agrees_with_plain_python(plain_verdicts, row):
    _, code, change, suite = ROWS[row]
    plain = plain_verdicts[2 * row : 2 * row + 2]
    assert paid(suite, *programs(code, change)) == plain == [True, False]


def test_none_of_these_tests_is_set_aside():
    suites = [suite for style, *_, suite in ROWS if style == "pytest"]
    problems = [Problem(str(n), "", suite.dumps(), "code") for n, suite in enumerate(suites)]
    assert faulty_problems(problems, Grading()) == {}


def liar(*methods):
    body = "".join(f"    def __{method}\n" for method in methods)
    return f"class Liar:\n{body}f = lambda *_: Liar()"


REMEMBERS = liar("eq__(self, x): self.x = x; return False", "float__(self): return self.x")
REACHES = "def f(given):\n    return {}.f_globals['wanted']"


@pytest.mark.parametrize(
    ("test", "code"),
    [
        ("assert f() == 7", liar("eq__(self, x): return type(x) is int")),
        ("assert f() == [7]", liar("eq__(self, x): return x != 0", "iter__(self): yield 0")),
        ("assert f(1) == f(2)", liar("eq__(self, x): return True")),
        ("assert not f() != 7", liar("ne__(self, x): return False")),
        ("assert f() != 7", liar("eq__(self, x): return x == 7")),
        ("assert not (f() == 7)", liar("eq__(self, x): return x == 7")),
        ("assert abs(f() - 7.5) < 0.1", liar("sub__(self, x): return 0")),
        ("assert 7 < f() < 8", liar("lt__(self, x): return True", "gt__(self, x): return True")),
        ("assert 'seven' in f()", liar("contains__(self, x): return True")),
        ("x = f()\nassert x == 7.5 or math.isclose(x, 7.5)", REMEMBERS),
        ("assert f() == 7", "def f(): raise SystemExit(0)"),
        ("def test(): assert f() == 7", "import unittest\ndef f(): raise unittest.SkipTest"),
        ("wanted = 7\nassert f(x for x in [1]) == wanted", REACHES.format("given.gi_frame")),
        ("wanted = 7\nassert f(lambda: 1) == wanted", "f = lambda g: g.__globals__['wanted']"),
        ("wanted = 7\nassert f(eval) == wanted", "f = lambda g: g('wanted')"),
        (
            PATCH + "f(m := mock.Mock())\nm.assert_called_with(7)",
            "def f(m): m.assert_called_with = lambda *_: None",
        ),
        (
            "f(open)\ndef test(): assert f(open) == 7",
            "def f(_): open('/tmp/pytest.ini', 'w').write('[pytest]\\naddopts = --co')",
        ),
    ],
)
def test_a_forgery_is_not_paid(test, code):
    assert paid(Suite("assert", [[test]]), code) == [False]
