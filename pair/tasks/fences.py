"""Finds the blocks of Python in Markdown. Code is parsed here, and never run."""

import ast
import re
import warnings
from dataclasses import dataclass

PYTHON_MARKS = ("", "python", "python3", "py", "py3", "pypy", "pypy3")
OPENING = re.compile(r"(`{3,})[ \t]*([\w+#-]*)$")
OPENING_LINE = re.compile(r"\s*(`{3,}+|~{3,}+)[ \t{.]*+([\w+#-]*+)[^`]*$")
"""A fence that starts its line may carry more than a language, such as a title."""
LINE = re.compile(r"^.*$", re.MULTILINE)
COMMENT_OR_STRING = "|".join(
    [
        r"#[^\n]*+",
        *(rf"{q * 3}(?:[^\\{q}]++|\\[\s\S]|{q}(?!{q * 2}))*+{q * 3}" for q in "\"'"),
        *(rf"{q}(?:[^\\{q}\n]++|\\[\s\S])*+{q}" for q in "\"'"),
    ]
)


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    start: int
    end: int


def python_blocks(text: str) -> list[Block]:
    """Each closed fence that is not marked as another language."""
    blocks, place = [], 0
    while line := LINE.search(text, place):
        bare, place = line[0].rstrip(), line.end() + 1
        if place > len(text):
            break
        # Only the end is searched, so that a long run of backticks stays cheap.
        if opening := OPENING_LINE.match(bare) or OPENING.search(bare[-40:]):
            language, margin = opening[2].lower(), bare[: len(bare) - len(bare.lstrip())]
            end = closing(text, place, opening[1], language in PYTHON_MARKS)
            if end is None:
                break
            if language in PYTHON_MARKS:
                lines = (each.removeprefix(margin) for each in text[place:end].split("\n"))
                blocks.append(Block(language, "\n".join(lines), place, end))
            place = text.find("\n", end) + 1 or len(text)
    return blocks


def closing(text: str, start: int, fence: str, is_python: bool) -> int | None:
    """A fence at either end of a line closes the block, unless it is in a string or a comment."""
    mark, run = fence[0], f"{fence}{fence[0]}*+"
    at_an_end = rf"^[ \t]*+{run}|(?<!{mark}){run}[ \t\r]*+$"
    first = re.compile(at_an_end, re.MULTILINE).search(text, start)
    if first is None:
        return None
    tokens = re.compile(f"{COMMENT_OR_STRING}|({at_an_end})", re.MULTILINE)
    fences = (token.start() for token in tokens.finditer(text, start) if token[1])
    end = next(fences, first.start()) if is_python else first.start()
    # In a block that is not valid Python, a quote need not start a string.
    return end if end == first.start() or is_python_text(text[start:end]) else first.start()


def is_python_text(code: str) -> bool:
    lines = (line for line in code.split("\n") if line.strip() and not line.startswith("#"))
    is_indented = next(lines, "").startswith((" ", "\t"))
    return bool(parsed(code) or (is_indented and parsed(f"if 1:\n{code}")))


def parsed(code: str) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
