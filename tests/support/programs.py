"""One small problem in each style of test suite, and how to grade answers to it."""

import pytest

from pair.core.problems import Problem
from pair.tasks.code.grader import CodeGrader
from pair.tasks.code.suite import Suite

STDIN = Suite("stdin", [["1\n", "2\n"], ["2\n", "4\n"]])
FUNCTIONAL = Suite("functional", [["1", "2"], ["2", "4"]], "double")
ASSERT = Suite("assert", [["assert double(1) == 2"], ["assert double(2) == 4"]])
DOUBLE = "def double(x):\n    return 2 * x\n"
each_style = pytest.mark.parametrize("suite", [STDIN, FUNCTIONAL, ASSERT], ids=lambda s: s.style)


def grade(suite, *codes, seconds=2.0):
    problems = [Problem("p", "", suite.dumps(), "code")] * len(codes)
    return CodeGrader(seconds, 256).grade(problems, [f"```python\n{code}\n```" for code in codes])


def statuses(suite, *codes, **limits):
    return [each.status for each in grade(suite, *codes, **limits)]


def program(suite, body=DOUBLE, before=""):
    return f"{before}\n{body}\n" + ("print(double(int(input())))" if suite is STDIN else "")
