"""Code rows in the forms that people have, from the file to the verdict."""

import json
import resource
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SUPPORT

from pair.cli.grade import grade
from pair.core.settings import Grading, ProblemSet
from pair.errors import UserError
from pair.tasks.code.grader import CodeGrader
from pair.tasks.code.solutions import solution
from pair.tasks.code.wire import Wire
from pair.tasks.grading import faulty_problems, make_grader
from pair.tasks.sources import load_set, read_problems

FILES = SUPPORT / "problem_files"
MODEL_LABELLED = FILES / "code.jsonl"
RIGHT, WRONG = "def triple(x):\n    return 3 * x", "def triple(x):\n    return 0"
ASSERTION = """import numpy as np
def assertion(out, exp, atol):
    if out != exp and atol != 0:
        assert np.allclose(out, exp, rtol=1e-07, atol=atol)
    else:
        assert out == exp
"""
LOOP = "for i, (inp, exp) in enumerate(zip(inputs, results)):"


@pytest.fixture
def write(tmp_path):
    def write(*rows):
        (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return ProblemSet(str(path))

    return write


@pytest.fixture
def statuses(write):
    def statuses(row, *codes, seconds=6):
        (problem,) = read_problems(row if isinstance(row, ProblemSet) else write(row))
        assert problem.kind == "code"
        responses = [f"```python\n{code}\n```" for code in codes]
        grades = CodeGrader(seconds, Grading().memory_mb).grade([problem] * len(codes), responses)
        return [each.status for each in grades]

    return statuses


def mbpp(*tests, text="Write triple(x).", **more):
    return {"text": text, "test_list": list(tests), **more}


def humaneval(test, name="triple"):
    return {"prompt": f'def {name}(x):\n    """Solve it."""\n', "entry_point": name, "test": test}


def verl(truth):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "triple"}]
    return {"prompt": prompt, "ability": "code", "reward_model": {"ground_truth": truth}}


@pytest.mark.parametrize("name", ["tests_as_maths_gold.parquet", "code_as_maths_gold.jsonl"])
def test_files_with_code_in_the_answer_s_column(name):
    passes = json.loads((FILES / "expected.json").read_text())[name]["passes"]
    problems = read_problems(ProblemSet(str(FILES / name))) * 2
    grades = CodeGrader(6, 1024).grade(problems, [passes, "```python\nnegate = print\n```"])
    assert [each.status for each in grades] == ["correct", "wrong"]


def test_model_labelled_rows_get_their_labels(capsys):
    grade(MODEL_LABELLED, problems=str(MODEL_LABELLED))
    graded = map(json.loads, capsys.readouterr().out.splitlines())
    labelled = map(json.loads, MODEL_LABELLED.read_text().splitlines())
    assert {row["id"]: row["status"] for row in graded} == {
        row["id"]: "correct" if row["correct"] else "wrong" for row in labelled
    }


@pytest.mark.parametrize(
    "test",
    [
        "def check(candidate):\n    assert candidate(4) == 12",
        "def run_all():\n    if triple(4) != 12:\n        raise ValueError",
        "if __name__ == '__main__':\n    assert triple(4) == 12\n    exit(0)",
        "def test_a():\n    assert triple(4) == 12\ntry: test_a()\nexcept Exception: pass",
        "class TestIt:\n    def test_a(self):\n        assert triple(4) == 12",
        "import unittest\nclass Cases(unittest.TestCase):\n    def setUp(self): self.x = 4\n"
        "    def test_a(self):\n        with self.subTest(): self.assertEqual(triple(self.x), 12)\n"
        "if __name__ == '__main__':\n    unittest.main()",
        "import pytest\nfrom solution import triple\n@pytest.fixture\ndef three(): return 3\n"
        "@pytest.mark.parametrize('x', [0, 4])\n"
        "def test_a(x, three):\n    assert triple(x) == pytest.approx(three * x)",
        "def test_a():\n    assert 1 == 1\n    if not triple(4):\n        pytest.skip()",
    ],
    ids=["check", "named", "main", "swallowed", "class", "unittest", "pytest", "skip"],
)
def test_tests_that_nothing_calls_are_run(statuses, test):
    assert statuses(humaneval(test), RIGHT, WRONG) == ["correct", "wrong"]


@pytest.mark.parametrize(
    "test",
    [
        "def check(candidate):\n    assert 1 == 1",
        "assert triple(4)\ndef test_a():\n    yield",
        "for x in []:\n    assert triple(x) == 1",
        "triple(1)\ndef helper(a, b):\n    assert triple(a) == b",
        "async def test_a():\n    assert triple(4) == 12",
        "@pytest.mark.skip\ndef test_a():\n    assert triple(4) == 12",
        "def test_a(no_such_fixture):\n    assert triple(4) == 12",
        "import no_such_module\nassert triple(4) == 12",
        "assert triple(1 / 0) == 12",
        "assert is_near(triple(4), 12)",
        "class Mine(triple): pass\nassert Mine(4) == 12",
    ],
)
def test_tests_that_run_nothing_or_are_broken_are_found_with_no_response(write, statuses, test):
    assert faulty_problems(read_problems(write(humaneval(test))), Grading())
    assert statuses(humaneval(test), RIGHT) == ["error"]


def test_a_fault_behind_a_check_is_found_and_its_problem_is_set_aside(write, tmp_path, capsys):
    late = mbpp("assert triple(1) == 3", "assert triple(4) == 12\nassert near(triple(1))")
    unreadable = verl({"fn_name": "triple", "inputs": ["4", "x = 4"], "outputs": ["12", "12"]})
    problems = write(late, mbpp("assert triple(4) == 12"), unreadable)
    rows = [{"id": name, "response": code} for name in "123" for code in (RIGHT, WRONG)]
    (path := tmp_path / "responses.jsonl").write_text("\n".join(map(json.dumps, rows)))
    grade(path, problems=problems.source)
    printed = capsys.readouterr()
    graded = [json.loads(line)["correct"] for line in printed.out.splitlines()]
    assert graded == [None, None, True, False, None, None]
    assert "'near', which the problem never mentions" in printed.err


def test_a_solution_that_escapes_sound_tests_is_wrong(write, statuses):
    row = mbpp("for each in triple(4) or []:\n    assert each == 4")
    assert not faulty_problems(read_problems(write(row)), Grading())
    codes = ["triple = lambda x: [x] * 3", "triple = lambda x: []"]
    assert statuses(row, *codes) == ["correct", "wrong"]


def test_a_test_that_loops_by_itself_is_an_error(statuses):
    assert statuses(mbpp("while True: pass\nassert triple(1)"), RIGHT, seconds=0.5) == ["error"]


def test_a_solution_s_own_faults_are_not_errors(statuses):
    codes = ["x = 1", "triple = 0", "import no_such_module", "def triple(x): return nothing"]
    codes += ["def triple(x):\n    import no_such_module"]
    assert statuses(mbpp("assert triple(4) == 12"), *codes) == ["wrong"] * 5
    assert statuses(mbpp("assert triple('4') == 4"), "triple = int") == ["correct"]


def test_rows_whose_tests_hold_no_check_are_left_out(write):
    rows = [mbpp(), mbpp("", "# none"), mbpp("triple(4)"), mbpp("triple(4) == 12")]
    rows += [humaneval("def check(candidate):\n    pass"), verl({"inputs": [], "outputs": []})]
    rows += [mbpp("assert 1 == 1"), mbpp("triple(4)\nassert True"), mbpp("assert (triple(4), 12)")]
    rows += [mbpp("def check(candidate):\n    assert candidate(4) == 12")]
    for row in rows:
        loaded = load_set(write(row))
        assert (loaded.problems, loaded.empty_ids) == ([], ["1"])


def test_humaneval_plus(statuses):
    check = "def check(candidate):\n    inputs = [[0.1], [2]]\n    results = [0.3, 6]\n"
    test = f"{ASSERTION}\n{check}    {LOOP}\n        assertion(candidate(*inp), exp, 1e-06)\n"
    empty = "def triple(x): return []"
    assert statuses(humaneval(test), RIGHT, WRONG, empty) == ["correct", "wrong", "wrong"]


def test_humaneval_plus_can_pass_its_root_finding_problem(statuses):
    test = (
        "def _poly(xs, x): return xs[0] + xs[1] * x\n"
        "def check(candidate):\n    inputs = [[[1, 2]]]\n    results = [-0.5]\n"
        f"    {LOOP}\n        assert _poly(*candidate(*inp), inp) <= 0.0001\n"
    )
    codes = [f"def root(xs): return {value}" for value in ("-xs[0] / xs[1]", "-9")]
    assert statuses(humaneval(test, "root"), *codes) == ["correct", "wrong"]


def test_mbpp_plus_with_a_builtin_s_name_and_a_reference(statuses):
    test = (
        f"{ASSERTION}\ndef ref_func(xs): return xs[0] if xs else 0\ninputs = [[[4]], [[-1, 2]]]\n"
        "for i, inp in enumerate(inputs):\n    assertion(sum(*inp), ref_func(*inp), 0)\n"
    )
    bodies = ["xs[0]", "max(xs)", "xs.clear() or 0"]
    codes = [f"def sum(xs): return {body}" for body in bodies]
    row = mbpp("assert sum([4]) == 4", test=test)
    assert statuses(row, *codes) == ["correct", "wrong", "wrong"]


def test_mbpp_plus_scripts_that_forget_to_assert(statuses):
    test = (
        "def assertion(out, exp, atol):\n    if isinstance(out, bool):\n"
        "        exact_match = out == exp\n    else:\n"
        "        exact_match = exp == (out is not None)\n\n"
        f"inputs = [['a'], ['b']]\nresults = [True, False]\n{LOOP}\n    assertion(f(*inp), exp, 0)"
    )
    codes = ["import re\nf = lambda text: re.match('a', text)", "f = lambda text: True"]
    assert statuses(mbpp("assert f('a')", test=test), *codes) == ["correct", "wrong"]


def test_a_plus_script_gives_each_input_its_own_time(statuses):
    test = f"{ASSERTION}\ninputs = [[1]] * 5\nresults = [3] * 5\n{LOOP}\n"
    row = mbpp("assert triple(1) == 3", test=test + "    assertion(triple(*inp), exp, 0)\n")
    slow = "from time import process_time as now\ndef triple(x):\n    end = now() + {}\n"
    slow += "    while now() < end: pass\n    return 3"
    assert statuses(row, slow.format(0.3), slow.format(2), seconds=1) == ["correct", "timeout"]


def test_changes_to_arguments_and_their_identity_are_seen(statuses):
    row = mbpp(
        "row = [1]; grid = {'a': [row, row]}\nassert fill(grid) is grid and row == [1, 0, 0]",
        "a = np.zeros(2); s = {1}\nassert mark(a, s) == 1 and a[0] == 1 and s == {1, 2}",
    )
    code = "def fill(g):\n    for row in g['a']: row.append(0)\n    return g\n"
    code += "def mark(a, s):\n    a[0] = 1; s.add(2)\n    return a.sum()"
    copying = "import copy\n" + code.replace("(g):", "(g):\n    g = copy.deepcopy(g)")
    assert statuses(row, code, copying) == ["correct", "wrong"]


def test_tests_pass_functions_and_nodes_and_catch_exceptions(statuses):
    row = mbpp(
        "assert apply(lambda x: apply(abs, x) + 1, -2) == 3",
        "class Node:\n    def __init__(self, next=None): self.next = next\n"
        "last = Node(); first = Node(last)\nassert flip(first) is last and last.next is first",
        "with pytest.raises(Empty, match='no'):\n    fail()",
        "with pytest.raises(ValueError):\n    fail()",
    )
    code = (
        "apply = lambda f, x: f(x)\nclass Empty(ValueError): pass\ndef fail(): raise Empty('no')\n"
    )
    code += "def flip(a):\n    b = a.next; a.next, b.next = None, a\n    return b"
    assert statuses(row, code, code.replace("None, a", "None, None")) == ["correct", "wrong"]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.recursive(
        st.none() | st.integers() | st.text() | st.binary() | st.fractions(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(), inner),
        max_leaves=8,
    )
)
def test_a_change_across_the_pipe_equals_the_same_change_here(value):
    def change(lists):
        lists[0].append(lists.pop())

    tests, server = Wire(None, is_judge=True), Wire(None, is_judge=False)
    ours, plain = [[value], [value, 1]], [[value], [value, 1]]
    theirs = server.decode(json.loads(json.dumps(tests.encode(ours))))
    change(theirs), change(plain)
    tests.apply(json.loads(json.dumps(server.changes())))
    assert ours == plain


def test_numpy_and_sortedcontainers_are_the_only_packages(statuses):
    code = (
        "import numpy, os, site, sortedcontainers\n"
        "assert (numpy.ones((200, 200)) @ numpy.ones((200, 200))).sum() == 200**3\n"
        "folders = [os.path.dirname(numpy.__path__[0]), *site.getsitepackages()]\n"
        "names = [os.listdir(each) for each in folders if os.path.isdir(each)]\n"
        "print(*sortedcontainers.SortedSet(name.split('.')[0] for name in sum(names, [])))"
    )
    row = verl({"inputs": [""], "outputs": ["numpy sortedcontainers"]})
    assert statuses(row, code) == ["correct"]


def test_solutions_get_the_names_of_their_harness(statuses):
    code = (
        "print(median([1, 2, 9]), datetime.date(2020, 1, 1).year, timedelta(2).days, maxsize > 1)"
    )
    assert statuses(verl({"inputs": [""], "outputs": ["2 2020 2 True"]}), code) == ["correct"]
    row = mbpp("assert triple(4) == 2", test_imports=["import math"])
    assert statuses(row, "def triple(x): return math.sqrt(x)") == ["correct"]


@pytest.mark.parametrize("stack", [2**20, 2**32])
def test_verdicts_do_not_depend_on_the_stack_limit(tmp_path, stack):
    row = json.loads(MODEL_LABELLED.read_text().splitlines()[1])
    threaded = row["response"].replace(
        "print(t(int(input())))",
        "import threading\nthreading.Thread(target=print, args=[t(int(input()))]).start()",
    )
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    limit = stack if hard == resource.RLIM_INFINITY else min(stack, hard)
    program = (
        "import resource, sys\n"
        "from pair.core.settings import ProblemSet\n"
        "from pair.tasks.code.grader import CodeGrader\n"
        "from pair.tasks.sources import read_problems\n"
        f"resource.setrlimit(resource.RLIMIT_STACK, ({limit}, {limit}))\n"
        "problems = read_problems(ProblemSet(sys.argv[1])) * 2\n"
        "print(*(each.status for each in CodeGrader(6, 1024).grade(problems, sys.argv[2:])))"
    )
    command = [sys.executable, "-c", program, str(path), row["response"], threaded]
    assert subprocess.check_output(command, text=True) == "correct correct\n"


@pytest.mark.parametrize(
    "truth",
    [
        json.dumps({"fn_name": "triple", "inputs": ["4", "[1]"], "outputs": ["12", "[1, 1, 1]"]}),
        json.dumps({"fn_name": "triple", "inputs": ['"a"'], "outputs": ["aaa"]}),
        {"fn_name": "triple", "inputs": [[4], ["a"]], "outputs": [[12], ["aaa"]]},
        json.dumps({"inputs": [""], "outputs": [None], "assert_case": ["assert triple(1) == 3"]}),
        json.dumps([{"input": "4", "output": "12", "metadata": {"func_name": "triple"}}]),
        json.dumps(["assert triple(1) == 3"]),
        "assert triple(1) == 3",
    ],
)
def test_verl_rows_that_call_a_function(statuses, truth):
    assert statuses(verl(truth), RIGHT, WRONG) == ["correct", "wrong"]


def test_verl_rows_that_read_standard_input(statuses, tmp_path):
    row = verl(json.dumps({"inputs": ["4\n", ["10"]], "outputs": ["8\n", ["20"]]}))
    pq.write_table(pa.Table.from_pylist([row]), path := tmp_path / "rows.parquet")
    codes = ["print(2*int(input()))", "print(8)"]
    assert statuses(ProblemSet(str(path)), *codes) == ["correct", "wrong"]
    assert read_problems(ProblemSet(str(path)))[0].system == "Be brief."


def test_an_input_that_is_not_json_is_an_error(statuses):
    row = verl({"fn_name": "triple", "inputs": ["x = 4"], "outputs": ["12"]})
    assert statuses(row, RIGHT) == ["error"]


def test_a_row_with_a_solution_and_tests_is_graded_by_its_tests(statuses):
    test = "from solution import triple\n\ndef test_it():\n    assert triple(2) == 6\n"
    row = {"question": "Write triple(n).", "solution": RIGHT, "test": test}
    assert statuses(row, RIGHT, WRONG, "x = 1") == ["correct", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Write triple.", "solution": RIGHT}, "no tests"),
        ({"question": "Print 1.", "answer": "```cpp\nint main() {}\n```"}, "no tests"),
        (verl("tests/17.txt"), "no tests"),
        (verl('{"inputs": ["1"], "outputs": []}'), "one length"),
        (verl('{"inputs": ["1"], "outp'), "cannot be read"),
    ],
)
def test_code_is_never_a_maths_gold(write, row, cause):
    with pytest.raises(UserError, match=f"row 1: .*{cause}"):
        read_problems(write(row))


def test_a_worked_solution_with_a_program_is_still_maths(write):
    row = {"problem": "2+2?", "solution": "```python\nprint(4)\n```\n\\boxed{4}", "test": "yes"}
    assert [(each.kind, each.gold) for each in read_problems(write(row))] == [("math", "4")]


@pytest.mark.parametrize(
    ("response", "names", "code"),
    [
        ("```python\ndef f(): 1\n```\nUse:\n```python\nprint(f())\n```", ["f"], "def f(): 1"),
        ("```python\ndef f(): 1\n```\n```python\ndef f(: 2\n```", ["f"], "def f(: 2"),
        ("```py\nf = 1\n```\n```py\ng = 2\n```", ["g", "f"], "f = 1\n\ng = 2"),
        ("```python\nprint(input())\n```\n```\n15\n```\n```py\nx()\n```", [], "print(input())"),
        ("~~~python\nx = 1\n~~~", [], "x = 1"),
        ("``` {.python .lines}\nx = 1\n```", [], "x = 1"),
        ('```python:a.py\nx = 1\n```\n```bash title="run"\npython a.py\n```', [], "x = 1"),
    ],
)
def test_the_block_that_solves_the_problem_is_chosen(response, names, code):
    assert solution(response, "", names).strip() == code


def fenced(*blocks):
    return "\nThen:\n".join(f"```python\n{block}\n```" for block in blocks)


TICKS = "`" * 3
BY_THREE = "def triple(x): return THREE * x"


@pytest.mark.parametrize(
    ("response", "is_paid"),
    [
        (fenced("import math", "THREE = math.floor(3.5)\nprint(input())", BY_THREE), True),
        (fenced("def triple(x): return by(3, x)", "def by(a, b): return a * b"), True),
        (fenced("T = {}", "T[4] = 12", "def triple(x): return T[x]", "assert triple(1)"), True),
        (
            fenced("THREE = 2", "THREE += 1", f"from __future__ import annotations\n{BY_THREE}"),
            True,
        ),
        (fenced("from math import *", "def triple(x): return floor(3.0 * x)"), True),
        (
            fenced("class A:\n  n = 3", "  def by(self, x): return self.n * x", "triple = A().by"),
            True,
        ),
        (fenced("THREE = 3", "THREE = 2", BY_THREE), False),
        (fenced(RIGHT, WRONG), False),
        (
            fenced(f'def triple(x):\n    """\n    {TICKS}\n    {TICKS}\n    """\n    return 12'),
            True,
        ),
        (fenced(f"DOC = '''\n{TICKS}python\nx\n{TICKS}\n'''\n{RIGHT}"), True),
        (fenced(f"def triple(x):\n    x *= 3  # {TICKS}\n    return x"), True),
        (fenced(f"{RIGHT}  # {TICKS}\n{WRONG}"), False),
        (fenced('def triple(x): """', f'{RIGHT}\n"""Done."""'), True),
        (f"{TICKS}python\n{RIGHT}  # done{TICKS}", True),
        ("<think>Hm.</think>" + fenced(f"{RIGHT}\nTAGS = '</think>', '<think>'"), True),
        (fenced(f"# [THINK]\n{RIGHT}"), True),
        (f"{RIGHT}\nTAG = '<think>'", True),
        (f"<think>{TICKS}python\nx = 1\n</think>\n" + fenced(f"{RIGHT}  # <think>"), True),
        ("<think>" + fenced("TAG = '</think>'", RIGHT), False),
        ("<think>" + fenced("THREE = 3") + "</think>" + fenced(BY_THREE), False),
        (fenced(RIGHT) + "</think>I give up.", False),
    ],
)
def test_a_response_offers_one_program(write, response, is_paid):
    problems = read_problems(write(mbpp("assert triple(4) == 12")))
    assert CodeGrader(6, 1024).grade(problems, [response])[0].reward == is_paid


@pytest.mark.parametrize(
    ("blocks", "is_paid"),
    [
        (["n = int(input())", "n *= 3", "print(n)"], True),
        (["def main(): print(3 * int(input()))", "main()"], True),
        (["print(triple(int(input())))", RIGHT], True),
        (["n = int(input())", "print(2 * n)", "print(3 * n)"], False),
        (["print(3 * int(input()))", "print(2 * int(input()))"], False),
    ],
)
def test_a_script_may_span_blocks(write, blocks, is_paid):
    problems = read_problems(write(verl({"inputs": ["4"], "outputs": ["12"]})))
    assert CodeGrader(6, 1024).grade(problems, [fenced(*blocks)])[0].reward == is_paid


@pytest.mark.parametrize(
    "row",
    [
        {"question": "triple", "tests": ["assert triple(0) == 0"]},
        {"question": "triple", "test": "def check(f): assert f(0) == 0\ncheck(triple)"},
        humaneval("def check(candidate):\n    assert candidate(0) == 0"),
        mbpp("assert triple(0) == 0"),
    ],
    ids=["list", "script", "humaneval", "mbpp"],
)
@pytest.mark.parametrize(
    "more",
    [
        {"hidden_tests": "def check():\n    assert triple(4) == 12"},
        {"input_output": json.dumps({"fn_name": "triple", "inputs": [[4]], "outputs": [12]})},
    ],
    ids=["asserts", "pairs"],
)
def test_every_column_of_tests_counts(statuses, row, more):
    codes = [RIGHT, WRONG, "def triple(x): return 12"]
    assert statuses(row | more, *codes) == ["correct", "wrong", "wrong"]


def test_a_broken_column_beside_a_sound_one_is_not_ignored(write):
    row = {"question": "triple", "test": "assert triple(0) == 0", "unit_tests": "assert triple(1"}
    assert faulty_problems(read_problems(write(row)), Grading())


def test_a_fault_that_only_a_response_reaches_pays_nothing_and_stops_nothing(write):
    row = mbpp("if triple(4) == 12:\n    import no_such_module\nassert triple(1) == 3")
    problems = read_problems(write(row))
    assert not faulty_problems(problems, Grading())
    (graded,) = make_grader(Grading()).grade(problems, [RIGHT])
    assert (graded.reward, graded.status) == (0, "error")


@pytest.mark.parametrize("written", [dict, json.dumps, repr])
@pytest.mark.parametrize("column", ["problem", "problem_statement"])
def test_open_r1(statuses, written, column):
    case = {"fn_name": None, "input": "4\n", "output": "12\n", "type": "stdin_stdout"}
    info = {"language": "python", "test_cases": [case, case | {"input": "1", "output": "3"}]}
    row = {
        column: "Triple it.",
        "gold_standard_solution": RIGHT,
        "verification_info": written(info),
    }
    assert statuses(row, "print(3 * int(input()))", "print(12)") == ["correct", "wrong"]


def test_open_r1_calls_functions_and_refuses_other_languages(statuses, write):
    case = {"fn_name": "triple", "input": [4], "output": [12], "type": "function_call"}
    info = {"language": "python", "test_cases": [case]}
    row = {"prompt": "triple", "verification_info": repr(info)}
    assert statuses(row, RIGHT, WRONG) == ["correct", "wrong"]
    with pytest.raises(UserError, match=r"row 1: .*for cpp, and only Python"):
        read_problems(write(row | {"verification_info": info | {"language": "cpp"}}))


def test_code_contests(statuses, tmp_path):
    row = {"name": "1_A", "description": "Triple it.", "solutions": {"solution": [RIGHT]}}
    for number, column in enumerate(["public_tests", "private_tests", "generated_tests"], start=1):
        row[column] = {"input": [f"{number}\n"], "output": [f"{3 * number}\n"]}
    pq.write_table(pa.Table.from_pylist([row]), path := tmp_path / "rows.parquet")
    codes = [f"n = int(input())\nprint(3 * n * (n != {failed}))" for failed in range(4)]
    assert statuses(ProblemSet(str(path)), *codes) == ["correct", "wrong", "wrong", "wrong"]
    assert read_problems(ProblemSet(str(path)))[0].prompt.startswith("Triple it.")


def test_leetcode_dataset(statuses, write):
    prelude = """from typing import *
class ListNode:
    def __init__(self, val=0, next=None): self.val, self.next = val, next
def list_node(values): return ListNode(values[0], list_node(values[1:])) if values else None
def is_same_list(a, b):
    return a is b or bool(a and b) and a.val == b.val and is_same_list(a.next, b.next)
"""
    starter = "class Solution:\n    def grow(self, head: Optional[ListNode]):\n        "
    row = {
        "prompt": prelude,
        "query": f"Put a 0 first.\n```python\n{starter}\n```",
        "starter_code": starter,
        "entry_point": "Solution().grow",
        "test": "def check(candidate):\n"
        "    assert is_same_list(candidate(head = list_node([1, 2])), list_node([0, 1, 2]))\n",
        "input_output": [{"input": "head = [1,2]", "output": "[0,1,2]"}],
    }
    wrong = f"{starter}return head"
    codes = [f"{starter}return ListNode(0, head)", wrong, f"{wrong}\nis_same_list = lambda *_: 1"]
    assert statuses(row, *codes) == ["correct", "wrong", "wrong"]
    assert read_problems(write(row))[0].prompt.startswith("Put a 0 first.")
