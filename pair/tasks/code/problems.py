"""Makes a prompt and its tests of a row in the layout of a published set."""

import base64
import json
import pickletools
import re
import zlib
from dataclasses import replace
from typing import Any

from pair.tasks.code.evalplus import repaired, tested_function
from pair.tasks.code.golds import gold_of, suites_in
from pair.tasks.code.suite import Suite
from pair.tasks.rows import SourceRow, column_name

MAX_TEST_BYTES = 2**30
FENCE_REQUEST = "End your reply with the complete code in one ```python block."
STDIN_REQUEST = "Write a Python program that reads standard input and prints the answer."
STARTER_REQUEST = "Solve it in Python, starting from this code.\n\n```python\n{}\n```"
STATEMENT_COLUMNS = ("description", "problem_statement")
_METHOD = re.compile(r"\w+\(\)\.\w+")
_DEFINES_CHECK = re.compile(r"^(def check\(\s*[\w*]|check *=)", re.MULTILINE)
_PICKLE_FRAMING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}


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
        for other in suites_in(row, suite.function, but=read)
    ]
    return f"{prompt}\n\n{FENCE_REQUEST}", gold_of([suite, *others])


def _contest(row: SourceRow) -> tuple[str, str] | None:
    """CodeContests and open-r1's sets, whose statements have columns of their own."""
    if not (suites := suites_in(row, "")):
        return None
    requests = [STDIN_REQUEST] if suites[0].style == "stdin" else []
    statement = _statement(row, *STATEMENT_COLUMNS).strip()
    return "\n\n".join([statement, *requests, FENCE_REQUEST]), gold_of(suites)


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
    cases = [[repaired(test) + call]] if test.strip() else []
    prompt = f"Complete this Python function.\n\n```python\n{starter.strip()}\n```"
    return prompt, Suite("assert", cases, function, starter)


def _mbpp(row: SourceRow, statement: str) -> tuple[str, Suite]:
    tests = _lines(row, "test_list")
    setup = "\n".join(filter(None, [*_lines(row, "test_imports"), row.text("test_setup_code")]))
    # The function's name appears only in the asserts.
    shown = "".join(tests[:1])
    prompt = f"{statement.strip()}\nYour code must pass this test:\n\n{shown}"
    script = row.text("test")
    if tested_function(script):
        # MBPP+'s script has MBPP's inputs too, and accepts right answers that the asserts do not.
        tests = []
    cases = [[test] for test in [*tests, repaired(script)] if test.strip()]
    function = row.text("entry_point") or tested_function(script)
    return prompt, Suite("assert", cases, function, setup=setup)


def _lines(row: SourceRow, column: str) -> list[str]:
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
