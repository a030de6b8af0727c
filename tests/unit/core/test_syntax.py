import ast
from itertools import combinations
from pathlib import Path

import pytest

import pair.core
from pair.core.python_source import syntax_digest


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = f(1, 'a')", '# Why\nx = f(\n    0x1,\n    u"a",\n)  # How\n'),
        ("x = 1", '"""A module."""\nx = 1'),
        ("class A:\n x: int\n y: int", 'class A:\n "A."\n x: int\n "X."\n y: int'),
        ("def f(): pass", 'def f():\n """Nothing."""'),
        ("def f(): ...", 'def f():\n """Nothing."""'),
        ("x = 'é'", "# coding: latin-1\r\nx = 'é'".encode("latin-1")),
    ],
)
def test_comments_layout_and_docstrings_do_not_count(first, second):
    assert syntax_digest(first) == syntax_digest(second)


def test_every_other_difference_counts():
    values = ["1", "1.0", "True", "'1'", "b'1'", "None", "''", "0", "[]", "['']", "[[], 1]"]
    values += ["[[1]]", "a[1:]", "a[:1]", "a - b", "b - a", "f'{a}'", "f'{a!r}'", "{**a}"]
    texts = [f"x = {value}" for value in values]
    texts += ["if a:\n b\n c", "if a:\n b\nc", "if a: b\nelse: pass\nd", "if a: pass\nelse: b\nd"]
    texts += ["def f(*, a=1, b): pass", "def f(*, a, b=1): pass", "from . import a", "import a"]
    texts += ["match a:\n case False: b", "match a:\n case None: b", "x = " + "1 + " * 500 + "1"]
    for first, second in combinations(texts, 2):
        assert syntax_digest(first) != syntax_digest(second), (first, second)


def test_real_modules_keep_their_digest_when_python_prints_them_afresh():
    texts = [path.read_text() for path in Path(pair.core.__file__).parent.glob("*.py")]
    assert [syntax_digest(ast.unparse(ast.parse(text))) for text in texts] == [
        syntax_digest(text) for text in texts
    ]


def test_a_field_that_a_later_python_adds_does_not_count(monkeypatch):
    before = syntax_digest("def f(): return 1")
    monkeypatch.setattr(ast.FunctionDef, "_fields", (*ast.FunctionDef._fields, "later"))
    monkeypatch.setattr(ast.FunctionDef, "later", [], raising=False)
    assert syntax_digest("def f():  return 1") == before
