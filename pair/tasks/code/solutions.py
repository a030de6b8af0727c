"""Finds the one program that a response offers. Code is parsed here, and never run."""

import ast
import re
import textwrap
from collections.abc import Sequence

from pair.tasks.code.assembly import assembled, prints
from pair.tasks.code.fences import Block, parsed, python_blocks
from pair.tasks.thoughts import after_thought

READS_INPUT = re.compile(r"\binput\(|\bstdin\b|\b(open|read)\(0")
MORE_METHODS = re.compile(r"\n*([ \t]+@.*\n)*[ \t]+(async )?def \w+\((self|cls)\b")
MAX_UNFENCED_CHARACTERS = 200_000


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
