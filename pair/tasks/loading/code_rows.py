"""Makes a prompt and its tests of a row of a programming set.

`code_problem` knows the layouts of published sets. `tests_as_gold` finds the tests in a row of no
such layout, such as one of verl's.
"""

import ast
import base64
import json
import pickletools
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pair.tasks.code.suite import Suite, checks_nothing, parsed_tests
from pair.tasks.fences import PYTHON_MARKS, parsed
from pair.tasks.loading.rows import SourceRow, column_name, plain

MAX_TEST_BYTES = 2**30
FENCE_REQUEST = "End your reply with the complete code in one ```python block."
STDIN_REQUEST = "Write a Python program that reads standard input and prints the answer."
STARTER_REQUEST = "Solve it in Python, starting from this code.\n\n```python\n{}\n```"
STATEMENT_COLUMNS = ("description", "problem_statement")
_METHOD = re.compile(r"\w+\(\)\.\w+")
_DEFINES_CHECK = re.compile(r"^(def check\(\s*[\w*]|check *=)", re.MULTILINE)
_PICKLE_FRAMING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}

TESTED_FUNCTION = re.compile(r"\bassertion\((\w+)\(\*inp\)")
# EvalPlus publishes HumanEval+ and MBPP+ with a test script for each problem. A few scripts check
# less than EvalPlus's own harness does, or cannot be passed.
REPAIRS = {
    # HumanEval/32 unpacks a float. For a few inputs even the reference's root leaves a residual.
    "assert _poly(*candidate(*inp), inp) <= 0.0001": (
        "assert abs(_poly(*inp, root := candidate(*inp))) <= 0.0001 or root == exp"
    ),
    # Three MBPP+ scripts compare, and never assert.
    "        exact_match = exp == (out is not None)\n": (
        "        exact_match = exp == (out is not None)\n    assert exact_match\n"
    ),
    # By broadcasting, an empty list is close to any number.
    "assert np.allclose(out, exp,": (
        "assert np.shape(out) == np.shape(exp) and np.allclose(out, exp,"
    ),
}

TEST_COLUMN = re.compile(
    r"(^|_)((unit)?test(s|cases?)?|assert(ion)?s)\d*(_|$)|^(input_output|verification_info)$"
)
SETUP_COLUMNS = ("test_setup_code", "test_imports")
TEST_WORDS = re.compile(r"\bassert(\b|_|[A-Z])|\bdef (test|check)")
TEST_KEYS = re.compile(r"""["'](inputs?|outputs?|assert_case|test_cases)["']\s*:""")
CODE = re.compile(
    r"^[ \t]*(def \w+\(.*:|class \w+(\(.*\))?:|import [\w.]+( as \w+)?\s*$|from [\w.]+ import "
    r"|assert[ (]|print\(|\w+ = .*\binput\(|#include\s*<|public (static|class) |function \w+\(.*\{"
    r"|```(py|c|java))",
    re.MULTILINE,
)


def code_problem(row: SourceRow, prompt_columns: tuple[str, ...]) -> tuple[str, str] | None:
    """The prompt and the gold, which is empty without tests. None if the row is not code."""
    read: tuple[str, ...]
    if row.has("public_test_cases"):
        prompt, suite = _livecodebench(row, _statement(row, *prompt_columns, "question_content"))
        read = ("public_test_cases", "private_test_cases")
    elif row.has("test") and _METHOD.fullmatch(str(row.value("entry_point"))):
        # Its `input_output` repeats the asserts, in a form that is neither JSON nor Python.
        (prompt, suite), read = _leetcode(row, prompt_columns), ("test", "input_output")
    elif row.has("entry_point") and row.has("test") and not row.first(["test_list"]):
        (prompt, suite), read = _humaneval(row, _statement(row, *prompt_columns)), ("test",)
    elif row.has("test_list"):
        prompt, suite = _mbpp(row, _statement(row, *prompt_columns, "text"))
        read = ("test_list", "test")
    elif str(row.value("gold")).startswith('{"style": '):
        return _statement(row, *prompt_columns), _exported(row)
    elif not row.first(prompt_columns) and row.first(STATEMENT_COLUMNS):
        return _contest(row)
    else:
        return None
    others = [
        replace(other, starter=suite.starter, setup=suite.setup)
        for other in _suites_in(row, suite.function, but=read)
    ]
    return f"{prompt}\n\n{FENCE_REQUEST}", _gold_of([suite, *others])


def tests_as_gold(row: SourceRow, gold_columns: tuple[str, ...]) -> str | None:
    """The gold, which is empty if the tests check nothing. None if the row has no tests."""
    suites = _suites_in(row, row.text("entry_point", "fn_name"))
    for column in gold_columns:
        # Beside tests, an answer is a reference solution, whose own asserts are no tests.
        if column != "solution" and (not suites or "ground_truth" in column):
            suites += _suites_of(row, column, row.text("entry_point", "fn_name"))
    # Prose may use the word "assert".
    if not any(suite.style != "assert" or _is_python(suite) for suite in suites):
        return None
    return _gold_of([replace(suite, setup=row.text("test_setup_code")) for suite in suites])


def refuse_code_as_answer(row: SourceRow, gold_columns: tuple[str, ...]) -> None:
    if not (column := row.first(gold_columns)):
        return
    value = row.value(column)
    texts = [str(each) for each in (value if isinstance(value, list) else [value])]
    # A worked solution may use a program on the way to its answer.
    is_code = any(CODE.search(text) and not re.search(r"\\boxed|####", text) for text in texts)
    if is_code or str(row.value("ability")).lower() in ("code", "coding"):
        raise row.error(
            f"column {column!r} is for a programming problem, and the row has no tests that can "
            "be run; add tests as docs/sandbox.md describes, or set kind: text and a reward"
        )


def _contest(row: SourceRow) -> tuple[str, str] | None:
    """CodeContests and open-r1's sets, whose statements have columns of their own."""
    if not (suites := _suites_in(row, "")):
        return None
    requests = [STDIN_REQUEST] if suites[0].style == "stdin" else []
    statement = _statement(row, *STATEMENT_COLUMNS).strip()
    return "\n\n".join([statement, *requests, FENCE_REQUEST]), _gold_of(suites)


def _leetcode(row: SourceRow, prompt_columns: tuple[str, ...]) -> tuple[str, Suite]:
    """The column `prompt` holds imports and helper classes, which run before the solution."""
    written = {column_name(name): value for name, value in row.written.items()}
    prelude = row.as_text(written.get("prompt"), "prompt")
    # A study's template takes the place of that column.
    columns = [name for name in prompt_columns if name != "prompt" or row.text(name) != prelude]
    prompt = _statement(row, *columns, "query", "meta.query", "problem_description").strip()
    if (starter := row.text("starter_code").strip()) not in prompt:
        prompt += f"\n\n{STARTER_REQUEST.format(starter)}"
    method, test = row.text("entry_point"), row.text("test")
    cases = [[f"{test}\n\ncheck({method})\n"]] if test.strip() else []
    return prompt, Suite("assert", cases, method.partition("(")[0], prelude)


def _statement(row: SourceRow, *columns: str) -> str:
    if not (text := row.text(*columns)).strip():
        raise row.missing("problem", columns, "prompt_column")
    return text


def _exported(row: SourceRow) -> str:
    try:
        Suite.loads(row.value("gold"))
    except (ValueError, TypeError, RecursionError) as error:
        raise row.error(f"column 'gold' holds no tests ({error})") from error
    return str(row.value("gold"))


def _humaneval(row: SourceRow, starter: str) -> tuple[str, Suite]:
    function, test = row.text("entry_point"), row.text("test")
    if not function.isidentifier():
        raise row.error(f"entry_point {function!r} is not a function's name")
    # The test only defines `check`: uncalled, it would pass anything.
    call = f"\n\ncheck({function})\n" if _DEFINES_CHECK.search(test) else ""
    cases = [[_repaired(test) + call]] if test.strip() else []
    prompt = f"Complete this Python function.\n\n```python\n{starter.strip()}\n```"
    return prompt, Suite("assert", cases, function, starter)


def _mbpp(row: SourceRow, statement: str) -> tuple[str, Suite]:
    tests = _listed_texts(row, "test_list")
    setup = "\n".join(
        filter(None, [*_listed_texts(row, "test_imports"), row.text("test_setup_code")])
    )
    # The function's name appears only in the asserts.
    shown = "".join(tests[:1])
    prompt = f"{statement.strip()}\nYour code must pass this test:\n\n{shown}"
    script = row.text("test")
    if _tested_function(script):
        # MBPP+'s script has MBPP's inputs too, and accepts right answers that the asserts do not.
        tests = []
    cases = [[test] for test in [*tests, _repaired(script)] if test.strip()]
    function = row.text("entry_point") or _tested_function(script)
    return prompt, Suite("assert", cases, function, setup=setup)


def _listed_texts(row: SourceRow, column: str) -> list[str]:
    return [row.as_text(line, column) for line in _decoded(row, column, list)]


def _livecodebench(row: SourceRow, statement: str) -> tuple[str, Suite]:
    cases = []
    for column in ("public_test_cases", "private_test_cases"):
        for test in _decoded(row, column, list):
            case = [test.get("input"), test.get("output")] if isinstance(test, dict) else [None]
            if not all(isinstance(part, str) for part in case):
                raise row.error(f"each test in {column!r} needs an input and an output, as text")
            if test.get("testtype") == "functional" and not _function(row):
                raise row.error("its tests are functional, but metadata has no func_name")
            cases.append([str(part) for part in case])
    if function := _function(row):
        starter = row.text("starter_code")
        request = STARTER_REQUEST.format(starter)
        return f"{statement}\n\n{request}", Suite("functional", cases, function, starter)
    return f"{statement}\n\n{STDIN_REQUEST}", Suite("stdin", cases)


def _function(row: SourceRow) -> str:
    return row.as_text(_decoded(row, "metadata", dict).get("func_name"), "metadata")


def _decoded(row: SourceRow, column: str, shape: type) -> Any:
    """A cell that is a list or an object, JSON text of one, or that text packed."""
    value = row.value(column) or shape()
    try:
        if isinstance(value, str):
            value = json.loads(value if value.lstrip()[:1] in "[{" else _unpack(value))
    except (ValueError, zlib.error, RecursionError) as error:
        raise row.error(f"column {column!r} cannot be decoded ({str(error)[:200]})") from error
    if not isinstance(value, shape):
        raise row.error(f"column {column!r} must hold a {shape.__name__}")
    return value


def _unpack(packed: str) -> str:
    """base64 of zlib of a pickled string. The pickle is only disassembled, so nothing can run."""
    inflater = zlib.decompressobj()
    pickled = inflater.decompress(base64.b64decode(packed), MAX_TEST_BYTES)
    if not inflater.eof:
        raise ValueError(f"it is cut short, or unpacks to over {MAX_TEST_BYTES >> 20} MiB")
    text = None
    for opcode, value, _ in pickletools.genops(pickled):
        if text is None and "UNICODE" in opcode.name:
            text = str(value)
        elif opcode.name not in _PICKLE_FRAMING:
            raise ValueError("the pickle holds more than one string")
    return text or ""


def _repaired(script: str) -> str:
    for published, repaired in REPAIRS.items():
        script = script.replace(published, repaired)
    return script


def _tested_function(script: str) -> str:
    """MBPP+ rows name the function nowhere else, and one of the names is a builtin's."""
    return found[1] if (found := TESTED_FUNCTION.search(script)) else ""


def _suites_in(row: SourceRow, function: str, but: Sequence[str] = ()) -> list[Suite]:
    """The tests in every column that is named as one of tests."""
    columns = [name for name in row.cells if _names_tests(name) and name not in but]
    return [suite for column in columns for suite in _suites_of(row, column, function)]


def _gold_of(suites: list[Suite]) -> str:
    kept: list[Suite] = []
    for suite in suites:
        if suite in kept or checks_nothing(suite):
            continue
        # Cases with an input and an output share a sandbox. Scripts might clash in one.
        if kept and suite.style != "assert" and replace(suite, cases=kept[-1].cases) == kept[-1]:
            kept[-1] = replace(suite, cases=kept[-1].cases + suite.cases)
        else:
            kept.append(suite)
    return replace(kept[0], more=kept[1:]).dumps() if kept else ""


@lru_cache(maxsize=1024)
def _names_tests(column: str) -> bool:
    return TEST_COLUMN.search(column) is not None and column not in SETUP_COLUMNS


def _suites_of(row: SourceRow, column: str, function: str) -> list[Suite]:
    if not (value := row.value(column)):
        return []
    try:
        suite = _suite(value, function)
    except (ValueError, TypeError, RecursionError) as error:
        raise row.error(f"the tests in {column!r} cannot be read ({str(error)[:200]})") from error
    return [suite] if suite else []


def _suite(value: Any, function: str) -> Suite | None:
    if isinstance(value, str):
        if value.lstrip()[:1] in ("[", "{") and (TEST_KEYS.search(value) or _has_tests(value)):
            return _suite(_literal(value), function)
        return Suite("assert", [[value]], function) if _has_tests(value) else None
    if isinstance(value, dict):
        return _keyed(plain(value), function)
    if not (isinstance(value, list) and value):
        return None
    if all(isinstance(each, str) for each in value) and any(map(_has_tests, value)):
        return Suite("assert", [[each] for each in value], function)
    if all(isinstance(each, dict) and {"input", "output"} <= each.keys() for each in value):
        first, tests = value[0], plain(value)
        metadata = first.get("metadata")
        function = function or first.get("fn_name") or ""
        function = function or (isinstance(metadata, dict) and metadata.get("func_name")) or ""
        kinds = {each.get("testtype") or each.get("type") for each in tests} - {None}
        if not function and kinds & {"functional", "function_call"}:
            raise ValueError("they are functional, and name no function")
        if len({each.get("fn_name") or "" for each in tests}) > 1:
            raise ValueError("they do not all call the same function")
        return _paired(
            [each["input"] for each in tests], [each["output"] for each in tests], function
        )
    return None


def _is_python(suite: Suite) -> bool:
    return len(suite.cases) > 1 or parsed_tests(suite.cases[0][0]) is not None


def _literal(text: str) -> Any:
    """JSON, or a dict or a list as Python prints it."""
    try:
        return json.loads(text)
    except ValueError as error:
        if not (tree := parsed(text.strip())) or not isinstance(tree.body[0], ast.Expr):
            raise error from None
        return ast.literal_eval(tree.body[0].value)


def _has_tests(text: str) -> bool:
    return TEST_WORDS.search(text) is not None


def _keyed(tests: dict[str, Any], function: str) -> Suite | None:
    function = tests.get("fn_name") or function
    if (cases := tests.get("test_cases")) is not None:
        if (language := str(tests.get("language") or "python")).lower() not in PYTHON_MARKS:
            raise ValueError(f"they are for {language}, and only Python is graded")
        suite = _suite(cases, function) if cases else Suite("stdin", [])
        if suite is None:
            raise ValueError("each of test_cases needs an input and an output")
        return suite
    if isinstance(tests.get("input"), list):
        return _paired(tests["input"], tests.get("output"), function)
    if any(tests.get("assert_case") or ()):
        if any(tests.get("outputs") or ()):
            raise ValueError("they have both assert_case and outputs")
        return Suite("assert", [[str(case)] for case in tests["assert_case"]], function)
    if tests.get("inputs") is not None or tests.get("outputs") is not None:
        return _paired(tests.get("inputs"), tests.get("outputs"), function)
    script = tests.get("functional") or tests.get("pytest")
    return _suite(script, function) if isinstance(script, str) else None


def _paired(inputs: Any, outputs: Any, function: str) -> Suite:
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        raise ValueError("inputs and outputs must be lists of one length")
    pairs = list(zip(inputs, outputs, strict=True))
    if not function:
        return Suite("stdin", [[_lines(given), _lines(wanted)] for given, wanted in pairs])
    if not str(function).isidentifier():
        raise ValueError(f"{function!r} is not a function's name")
    results = [_parsed(wanted) if isinstance(given, str) else wanted for given, wanted in pairs]
    # APPS and TACO wrap the results of some problems in lists of one, and verl takes either form.
    is_wrapped = all(isinstance(result, list) and len(result) == 1 for result in results)
    cases = [
        [_arguments(given), *map(json.dumps, [result, *result] if is_wrapped else [result])]
        for given, result in zip(inputs, results, strict=True)
    ]
    return Suite("functional", cases, function)


def _lines(value: Any) -> str:
    lines = value if isinstance(value, list) else [value]
    if not all(isinstance(line, str | int | float) for line in lines):
        raise ValueError("without fn_name, each input and output must be text or a list of lines")
    return "\n".join(map(str, lines))


def _arguments(given: Any) -> str:
    if isinstance(given, str):
        return given
    return "\n".join(map(json.dumps, given if isinstance(given, list) else [given]))


def _parsed(result: Any) -> Any:
    """verl's scorers write a result as JSON, but one of them leaves a string bare."""
    try:
        return json.loads(result) if isinstance(result, str) else result
    except ValueError:
        return result
