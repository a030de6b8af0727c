"""Finds tests in a row that follows no benchmark's layout, such as one of verl's."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pair.tasks.code.fences import PYTHON_MARKS, parsed
from pair.tasks.code.plans import checks_nothing, parsed_tests
from pair.tasks.code.suite import Suite
from pair.tasks.loading.json_files import plain
from pair.tasks.rows import SourceRow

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


def tests_as_gold(row: SourceRow, gold_columns: tuple[str, ...]) -> str | None:
    """The gold, which is empty if the tests check nothing. None if the row has no tests."""
    suites = suites_in(row, row.text("entry_point", "fn_name"))
    for column in gold_columns:
        # Beside tests, an answer is a reference solution, whose own asserts are no tests.
        if column != "solution" and (not suites or "ground_truth" in column):
            suites += _suites_of(row, column, row.text("entry_point", "fn_name"))
    # Prose may use the word "assert".
    if not any(suite.style != "assert" or _is_python(suite) for suite in suites):
        return None
    return gold_of([replace(suite, setup=row.text("test_setup_code")) for suite in suites])


def suites_in(row: SourceRow, function: str, but: Sequence[str] = ()) -> list[Suite]:
    """The tests in every column that is named as one of tests."""
    columns = [name for name in row.cells if _names_tests(name) and name not in but]
    return [suite for column in columns for suite in _suites_of(row, column, function)]


def gold_of(suites: list[Suite]) -> str:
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
