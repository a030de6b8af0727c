"""Whether two LaTeX answers mean the same. It may never return, so it runs only in workers."""

import logging
import re
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

# It warns that its own timeouts are off; the worker pool keeps the time instead.
logging.getLogger("math_verify").setLevel(logging.ERROR)

MATH_DELIMITER = re.compile(r"(?<!\\)\$")
E_NOTATION = re.compile(r"^(-?\d+(?:\.\d+)?)[eE]\+?(-?\d+)$")


@lru_cache(maxsize=4096)
def read_latex(answer: str) -> list[Any]:
    latex = " ".join(MATH_DELIMITER.sub("", answer).split())
    # LaTeX would read the e of 4.5e33 as Euler's number.
    latex = E_NOTATION.sub(r"\1 \\times 10^{\2}", latex)
    return parse(f"\\boxed{{{latex}}}", [LatexExtractionConfig()], parsing_timeout=None)


def is_equivalent(gold: str, answer: str) -> bool:
    return verify(read_latex(gold), read_latex(answer), timeout_seconds=None, raise_on_error=True)
