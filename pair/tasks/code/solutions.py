"""Finds the one program that a response offers. Code is parsed here, and never run."""

import ast
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pair.tasks.fences import Block, parsed, python_blocks
from pair.tasks.thoughts import after_thought

READS_INPUT = re.compile(r"\binput\(|\bstdin\b|\b(open|read)\(0")
MORE_METHODS = re.compile(r"\n*([ \t]+@.*\n)*[ \t]+(async )?def \w+\((self|cls)\b")
MAX_UNFENCED_CHARACTERS = 200_000

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)
ANY_NAME = "*"


def solution(
    response: str, starter: str, names: Sequence[str] = (), needed: Sequence[str] = ()
) -> str | None:
    """`names` are those that the tests call, and `needed` all that they take from the solution."""
    text = after_thought(response)
    if blocks := python_blocks(text):
        programs = programs_in(blocks, starter)
        code = assembled(programs, chosen(programs, names), needed)
        return code if code.strip() else None
    if not text.strip() or len(text) > MAX_UNFENCED_CHARACTERS:
        return None
    code = completed(text, starter)
    return code if is_program(code) else None


def programs_in(blocks: list[Block], starter: str) -> list[str]:
    """An unmarked block may show output. Indented methods continue the class before them."""
    programs: list[str] = []
    for block in blocks:
        before = parsed(programs[-1]) if programs and MORE_METHODS.match(block.code) else None
        if before and before.body and isinstance(before.body[-1], ast.ClassDef):
            programs[-1] += f"\n{block.code}"
        elif is_program(code := completed(block.code, starter)) or block.language:
            programs.append(code)
    return programs or [completed(blocks[-1].code, starter)]


def chosen(programs: list[str], names: Sequence[str]) -> list[int]:
    """The last block that defines each name or, with no names, the last that reads input.

    Earlier ones are drafts. Later ones show how the solution is used, unless it has yet to print.
    """
    places = set()
    for name in map(re.escape, names):
        definition = re.compile(rf"\b(def|class) +{name}\b|^{name} *=", re.MULTILINE)
        places.update([at for at, code in enumerate(programs) if definition.search(code)][-1:])
    if places:
        return sorted(places)
    readers = [at for at, code in enumerate(programs) if not names and READS_INPUT.search(code)]
    if not readers:
        return [len(programs) - 1]
    later = range(readers[-1] + 1, 0 if prints(programs[readers[-1]]) else len(programs))
    return [readers[-1], *(at for at in later if is_program(programs[at]))]


def is_program(code: str) -> bool:
    tree = parsed(code)
    return tree is not None and any(map(does_something, tree.body))


def completed(code: str, starter: str) -> str:
    """Code that begins indented continues the starter."""
    lines = (line for line in code.split("\n") if line.strip() and not line.startswith("#"))
    if starter and next(lines, "").startswith((" ", "\t")):
        return f"{starter.rstrip()}\n{code}"
    return textwrap.dedent(code) if code.lstrip("\r\n").startswith((" ", "\t")) else code


def does_something(statement: ast.stmt) -> bool:
    """Tell code from prose such as `42` or `Answer: yes`, which is valid Python too."""
    if isinstance(statement, ast.Expr | ast.AnnAssign):
        return any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return True


@dataclass(frozen=True)
class TopLevelStatement:
    block: int
    code: str
    binds: set[str]
    changes: set[str]
    """Names whose values it may change in place, as `table[0] = 1` does."""
    uses: set[str]
    is_definition: bool


def assembled(programs: list[str], chosen: list[int], needed: Sequence[str]) -> str:
    """The chosen blocks, completed with what they use from the others.

    A name means its last definition, whether or not that passes, so a response has one guess.
    """
    if len(chosen) == len(programs) == 1:
        return programs[0]
    statements = [each for at, code in enumerate(programs) for each in statements_of(at, code)]
    own = [each for each in statements if each.block in chosen]
    others = [each for each in statements if each.block not in chosen]
    defined = {name for each in own for name in each.binds}
    pending = {*needed, ANY_NAME, *(name for each in own for name in each.uses)} - defined
    seen, taken = defined | pending, set[int]()
    while pending:
        name = pending.pop()
        # `n += 1` builds on an earlier value, and a function may call itself.
        fresh = (each for each in others if each.is_definition or name not in each.uses)
        last = max((each.block for each in fresh if name in each.binds), default=len(programs))
        for place, each in enumerate(others):
            if each.block >= last and name in each.binds | each.changes:
                taken.add(place)
                pending |= each.uses - seen
                seen |= each.uses
    pieces = [(at, programs[at]) for at in chosen]
    for each in (others[place] for place in sorted(taken)):
        # A helper that is shown after the program must exist before the program runs.
        is_free = each.is_definition and each.code.startswith(("def ", "import ", "from "))
        is_late = each.block > chosen[-1] and (is_free or not each.uses & defined)
        pieces.append((chosen[0] if is_late else each.block, each.code))
    order = sorted(range(len(pieces)), key=lambda at: (pieces[at][0], at < len(chosen)))
    code = "\n".join(pieces[at][1] for at in order)
    return "".join(FUTURE.findall(code)) + FUTURE.sub("", code)


def statements_of(block: int, code: str) -> Iterator[TopLevelStatement]:
    tree = parsed(code)
    for node in tree.body if tree else []:
        try:
            with warnings.catch_warnings(action="ignore"):
                table = symtable.symtable(text := ast.unparse(node), "", "exec")
        except (SyntaxError, ValueError, RecursionError):
            continue
        symbols = table.get_symbols()
        binds = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
        if isinstance(node, ast.ImportFrom) and node.names[0].name == ANY_NAME:
            binds.add(ANY_NAME)
        uses = set(globals_in(table)) | (binds if isinstance(node, ast.AugAssign) else set())
        is_definition = isinstance(node, DEFINITIONS)
        changes = set() if is_definition or "print" in uses else set(changed_by(node))
        yield TopLevelStatement(block, text, binds, changes, uses, is_definition)


def globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for child in table.get_children():
        yield from globals_in(child)


def changed_by(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        target: ast.AST | None = None
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = getattr(node.value.func, "value", None)
        elif isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load:
            target = node
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id


def prints(code: str) -> bool:
    """Whether running the code may print, by itself or through a function that it defines."""
    statements = list(statements_of(0, code))
    reached = [each for each in statements if not each.is_definition]
    for statement in reached:
        reached += [e for e in statements if e.binds & statement.uses and e not in reached]
    return any(re.search(r"\bprint\b|\bwrite(lines)?\b", each.code) for each in reached)
