"""Finds the final answer in a response."""

import re
from functools import cache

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


@cache
def answer_line(prefix: str) -> re.Pattern[str]:
    """The prefix at the start of a line or sentence, in any markdown, and the value after it."""
    word = re.escape(prefix.strip().removesuffix(":"))
    colon = "[:：]" if prefix.strip().endswith(":") else ""
    # A one-letter prefix in the other case is more likely a variable.
    word = f"(?i:{word})" if len(word) > 1 else word
    return re.compile(
        r"(?:^[ \t>#*_`+-]{0,12}|[.!。] [*_`]{0,3})(?i:(?:the )?final )?"
        rf"{word}[*_` ]{{0,4}}{colon}[*_`\s]*+(?:(?:\$\$|\\\[)\s*+)?(?P<value>[^\n]*)",
        re.MULTILINE,
    )


def final_answer(response: str, prefix: str = "Answer:") -> str | None:
    """The last closed box or, failing that, the last line that starts with the prefix."""
    text = after_thinking(response)
    if boxed := last_box(text):
        return boxed
    values = answer_line(prefix).findall(text)
    if not values or "\\boxed" in values[-1]:
        return None
    return values[-1].strip("*_`$ \t\r") or None


def has_final_answer(text: str, prefix: str) -> bool:
    """For a response in progress, whose last line may yet grow."""
    text = after_thinking(text)
    return bool(last_box(text) or final_answer(text.rpartition("\n")[0], prefix))
