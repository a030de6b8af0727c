"""The tests of a programming problem. As JSON, they are the problem's `gold`.

Assert-style tests are read, without being run, to plan how the judge will run them.
"""

import ast
import builtins
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from pair.tasks.fences import parsed

MODULES = {name: name for name in (*sys.stdlib_module_names, "numpy", "pytest")} | {"np": "numpy"}
# A string such as "this.txt" must not import these, and a test runner changes the others itself.
PATCHABLE = sys.stdlib_module_names - {"this", "antigravity", "idlelib", "unittest", "warnings"}
CHECKING_CALL = re.compile(r"assert|^raises$|^warns$")
FAILING_CALL = re.compile(r"^(fail|exit|quit|_exit)$")
EVALPLUS_LOOP = re.compile(r"for i, .* in enumerate\((zip\(inputs, results\)|inputs)\):")
EVALPLUS_SHARES = 10
# Python refuses to parse a very long integer, and its value does not matter here.
LONG_INTEGER = re.compile(r"(?<!\d)\d{640,}")
OBSERVED = {
    "files": r"open|tmp_?(path|dir)\w*|tempfile|os|pathlib|Path|shutil",
    "descriptors": r"capfd\w*",
    "logs": r"caplog|assert(No)?Logs",
    "warnings": r"warns|warnings|recwarn|deprecated_call|assertWarns\w*",
    "seeds": r"seed",
    "stops": r"StopIteration",
}
"""What tests may look at besides values, and the names that show that they do."""
DOTTED = re.compile(r"\w{1,40}(\.\w{1,40}){1,3}")
Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Suite:
    style: Literal["stdin", "functional", "assert"]
    cases: list[list[str]]
    """Pairs of input and expected output. Functional inputs hold one JSON value a line, and outputs
    one JSON value; any further item is another output that passes. In the assert style each case is
    one piece of Python, run after the solution."""
    function: str = ""
    """The method of `Solution`, or the plain function, that the tests call."""
    starter: str = ""
    """Code that the prompt shows and that a solution may continue or rely on."""
    setup: str = ""
    """Code that runs after the solution and before assert-style cases."""
    more: list["Suite"] = field(default_factory=list)
    """The row's other columns of tests. Each runs apart, and a solution must pass them all."""

    def parts(self) -> list["Suite"]:
        return [self, *self.more]

    def dumps(self) -> str:
        return json.dumps(self, default=written)

    @classmethod
    def loads(cls, gold: str) -> Self:
        fields = {**json.loads(gold)}
        more = [Suite(**each) for each in fields.pop("more", [])]
        return cls(**fields, more=more)


def written(suite: Suite) -> dict[str, object]:
    return {name: value for name, value in vars(suite).items() if value or name != "more"}


@dataclass(frozen=True)
class Piece:
    source: str
    check_lines: list[int]
    uncalled: list[str]
    """Calls to add, for checking functions that the tests define but never call."""
    collected: list[str]
    """The names given to pytest. Empty if the piece defines no test function or test class."""
    shares: int
    """Its time limit, as a multiple of the limit for one case."""


@dataclass(frozen=True)
class JudgePlan:
    pieces: list[Piece]
    """The setup, and then the cases."""
    function: str
    wanted: list[str]
    """The names that the solution may supply."""
    called: list[str]
    """Those of them that the tests call, and do not define."""
    constants: list[str]
    """Those of them that an assert reads without calling."""
    needed: list[str]
    """Those of them that the tests do not define."""
    observed: list[str]
    patchable: list[str]
    """The standard modules that the tests name, and so may patch."""
    modules: dict[str, str]
    """Modules that the tests may use without importing them."""
    imports: str
    """What the tests import at the top. If that fails, no solution is to blame."""
    shared_imports: str
    """The setup's imports, which MBPP's harness also gives to the solution."""
    needs_pytest: bool
    is_evalplus: bool
    names_solution: bool
    """Whether the tests name anything that a solution would supply."""

    def unasked(self, statement: str) -> list[str]:
        """Names that the problem never mentions, so that no solution could know to define them."""
        words = set(re.findall(r"\w+", statement))
        return sorted(set(self.wanted) - words) if words & {self.function, *self.called} else []

    def classes_asked(self, statement: str) -> list[str]:
        """The classes that the problem asks for, as far as its wording shows."""
        text = statement.lower()
        in_tests = self.needed if "class" in text or not re.search(r"function|def ", text) else []
        names = {*in_tests, *re.findall(r"class `?(\w+)", statement)} - {"Solution"}
        return sorted(name for name in names if name[:1].isupper())


def plan_of(suite: Suite) -> JudgePlan | None:
    """None if the tests are of another style, or are not valid Python."""
    if suite.style != "assert":
        return None
    sources = [suite.setup, *(case[0] for case in suite.cases)]
    trees = [tree for source in sources if (tree := parsed_tests(source))]
    if len(trees) < len(sources):
        return None
    nodes, targets = [], set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if type(node) is not ast.Constant:
            nodes.append(node)
        elif type(node.value) is str and DOTTED.fullmatch(node.value):
            targets.add(node.value.rpartition(".")[0])
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    owners = {getattr(node.value, "id", "") for node in nodes if isinstance(node, ast.Attribute)}
    modules = {name: MODULES[name] for name in sorted(owners & MODULES.keys())}
    bound = {name for node in nodes for name in names_bound_by(node)}
    wanted = (names - modules.keys() - vars(builtins).keys()) | ({suite.function} - {""})
    if not wanted - bound:
        # Tests that name only builtins ask for a function with a builtin's name.
        wanted |= innermost_calls(nodes)
    callees = {getattr(node.func, "id", "") for node in nodes if isinstance(node, ast.Call)}
    asserted = {
        node.id
        for statement in nodes
        if isinstance(statement, ast.Assert)
        for node in ast.walk(statement.test)
        if isinstance(node, ast.Name)
    }
    fixtures = [
        node.name
        for tree in trees
        for node in tree.body
        if isinstance(node, Function)
        and (node.decorator_list or re.match("set_?up|tear_?down", node.name, re.IGNORECASE))
        and not node.name.startswith("test")
    ]
    pieces = [
        piece_of(source, tree, names, fixtures) for source, tree in zip(sources, trees, strict=True)
    ]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    from_module = {node.attr for node in attributes if getattr(node.value, "id", "") == "solution"}
    words = {*names, *bound, *filter(None, imported), *(node.attr for node in attributes)}
    words |= {"os"} & targets | ({"os"} if words & {"setenv", "delenv"} else set())
    patchable = {*modules, *targets, *filter(None, imported), *({"os"} & words)}
    return JudgePlan(
        pieces,
        suite.function,
        sorted(wanted),
        sorted((wanted - bound) & callees),
        sorted((wanted - bound - callees - {suite.function}) & asserted),
        sorted(wanted - bound | from_module),
        [
            key
            for key, shown in OBSERVED.items()
            if any(re.fullmatch(shown, each) for each in words)
        ],
        sorted(name for name in patchable if name.partition(".")[0] in PATCHABLE),
        modules,
        "\n".join(map(imports_of, trees)),
        imports_of(trees[0], but="pytest"),
        "pytest" in {*bound, *modules, *imported} or any(piece.collected for piece in pieces),
        any(map(EVALPLUS_LOOP.search, sources)),
        bool(suite.function or wanted - bound or "solution" in names),
    )


def parsed_tests(source: str) -> ast.Module | None:
    return parsed(LONG_INTEGER.sub("1", source))


def checks_nothing(suite: Suite) -> bool:
    """Whether no solution could fail these tests, as far as reading them can show."""
    if suite.style != "assert" or not suite.cases:
        return not suite.cases
    # EvalPlus's scripts are slow to parse. Invalid Python is reported when it is run.
    if EVALPLUS_LOOP.search(suite.cases[-1][0]) or not (plan := plan_of(suite)):
        return False
    return not (plan.names_solution and any(piece.check_lines for piece in plan.pieces))


def piece_of(source: str, tree: ast.Module, used: set[str], fixtures: list[str]) -> Piece:
    tests, uncalled = [], []
    already_run = {
        getattr(node.value.func, "id", "")
        for node in tree.body
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    }
    for node in definitions(tree.body):
        if isinstance(node, ast.ClassDef):
            if any(each.name.startswith("test") for each in definitions(node.body)):
                tests.append(node.name)
            continue
        required = len(node.args.args) - len(node.args.defaults)
        if node.name.startswith("test"):
            # One that takes arguments, and that the tests call themselves, is a helper.
            if node.name not in (used if required else already_run):
                tests.append(node.name)
        elif node.name not in {*used, *fixtures} and check_lines(node):
            if not required:
                uncalled.append(f"{node.name}()")
            elif node.name == "check" or node.args.args[0].arg == "candidate":
                uncalled.append(f"{node.name}(candidate)")
    shares = EVALPLUS_SHARES if EVALPLUS_LOOP.search(source) else max(1, len(tests))
    return Piece(source, check_lines(tree), uncalled, tests and [*tests, *fixtures], shares)


def definitions(block: list[ast.stmt]) -> Iterator[Function | ast.ClassDef]:
    for node in block:
        if isinstance(node, Function | ast.ClassDef):
            yield node
        elif isinstance(node, ast.If | ast.Try | ast.With):
            yield from definitions(node.body)


def check_lines(tree: ast.AST) -> list[int]:
    return sorted({node.lineno for node in statements(tree) if is_check(node)})


def statements(tree: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, ast.expr):
            yield from statements(node)


def is_check(node: ast.stmt) -> bool:
    """An assert, a call such as `assertEqual`, or a branch that can end in failure."""
    if isinstance(node, ast.If | ast.Try):
        return "__name__" not in ast.dump(getattr(node, "test", ast.Pass())) and any(
            isinstance(each, ast.Raise | ast.Assert) or FAILING_CALL.search(callee(each))
            for each in statements(node)
        )
    if isinstance(node, ast.Assert):
        # `assert (result == 1, "message")` tests a tuple, and so holds as surely as `assert True`.
        is_constant = isinstance(node.test, ast.Constant) and node.test.value
        return not (is_constant or isinstance(node.test, ast.Tuple))
    return bool(CHECKING_CALL.search(callee(node)))


def callee(node: ast.stmt) -> str:
    call = (
        node.items[0].context_expr if isinstance(node, ast.With) else getattr(node, "value", None)
    )
    if not isinstance(call, ast.Call):
        return ""
    return getattr(call.func, "attr", "") or getattr(call.func, "id", "")


def innermost_calls(nodes: list[ast.AST]) -> set[str]:
    return {
        node.func.id
        for node in nodes
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Name)
        and sum(isinstance(inner, ast.Call) for inner in ast.walk(node)) == 1
    }


def names_bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return [node.id]
    if isinstance(node, Function | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.arg):
        return [node.arg]
    if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "solution":
        return [alias.asname or alias.name for alias in node.names]
    return []


def imports_of(tree: ast.Module, but: str = "") -> str:
    nodes = (node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom))
    left_out = {"solution", "__future__", but}
    return "\n".join(line for line in map(ast.unparse, nodes) if not left_out & set(line.split()))
