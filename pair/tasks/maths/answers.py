"""Finds the final answer in a response."""

import re

INSTRUCTION = "Reason step by step, and put the final answer in \\boxed{}."

BOX_OR_BRACE = re.compile(r"\\boxed\s*\{|\\.|[{}]", re.DOTALL)


def after_thinking(response: str) -> str:
    """What follows the last `</think>`, up to any thought that is never closed."""
    return response.rpartition("</think>")[2].partition("<think>")[0]


def last_box(text: str) -> str | None:
    """The content of the last `\\boxed{}` that is closed. Escaped braces do not count."""
    open_braces: list[re.Match[str]] = []
    last: re.Match[str] | None = None
    end = 0
    for match in BOX_OR_BRACE.finditer(text):
        if match[0] == "{" or match[0].startswith("\\boxed"):
            open_braces.append(match)
        elif match[0] == "}" and open_braces:
            opening = open_braces.pop()
            if opening[0] != "{" and (last is None or opening.start() > last.start()):
                last, end = opening, match.start()
    return text[last.end() : end].strip() if last else None


def final_answer(response: str) -> str | None:
    return last_box(after_thinking(response)) or None
