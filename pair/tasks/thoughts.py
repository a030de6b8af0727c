"""Finds the part of a response that lies outside its thoughts. Only that part can earn a reward."""

import re
from collections.abc import Iterable, Iterator

from pair.core.problems import Response
from pair.tasks.fences import is_python_text, python_blocks

Markers = tuple[str, str]
"""What opens a thought, and what closes it."""

KNOWN_MARKERS: tuple[Markers, ...] = (
    ("<think>", "</think>"),  # DeepSeek, Qwen, GLM, Nemotron, OLMo
    ("[THINK]", "[/THINK]"),  # Mistral
    ("<|channel>", "<channel|>"),  # Gemma
    ("<|channel|>analysis", "<|channel|>final<|message|>"),  # gpt-oss
    ("<|channel|>commentary", "<|channel|>final<|message|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker, Sky-T1
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    ("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ("<|content_thinking|>", "<|content_text|>"),  # Inkling
    ("to=self<|message|>", "to=user<|message|>"),  # Muse
    ("<seed:think>", "</seed:think>"),  # Seed-OSS
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<thought>", "</thought>"),  # EXAONE
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
)
FENCE = re.compile("```|~~~")
BARE_PROGRAM = re.compile(r"\s*(def|class|import|from|return) ")


class Thoughts:
    def __init__(self, markers: Iterable[Markers]) -> None:
        self._closings: dict[str, set[str]] = {}
        for opening, closing in markers:
            self._closings.setdefault(opening, set()).add(closing)
        self.markers = set(self._closings).union(*self._closings.values())
        longest_first = sorted(self.markers, key=len, reverse=True)
        self._marker = re.compile("|".join(map(re.escape, longest_first)))

    def after(self, text: str) -> str:
        """What follows the last closed thought, up to any thought that never ends.

        A closing marker needs no opening one, which may have been in the prompt.
        """
        start, unclosed = self._scan(text)
        return text[start : unclosed.start() if unclosed else None]

    def left_open(self, text: str) -> str:
        """The opening marker of a thought that the text does not close, or nothing."""
        unclosed = self._scan(text)[1]
        return unclosed[0] if unclosed else ""

    def opened_last(self, text: str) -> str:
        """The opening marker with which the text ends, or nothing."""
        return max(filter(text.rstrip().endswith, self._closings), key=len, default="")

    def _scan(self, text: str) -> tuple[int, re.Match[str] | None]:
        start, unclosed = 0, None
        for marker in self._outside_code(text):
            if unclosed is None and marker[0] in self._closings:
                unclosed = marker
            elif unclosed is None or marker[0] in self._closings[unclosed[0]]:
                start, unclosed = marker.end(), None
        return start, unclosed

    def _outside_code(self, text: str) -> Iterator[re.Match[str]]:
        """A marker in valid Python is part of a string or a comment, and marks nothing."""
        if not self._marker.search(text) or (BARE_PROGRAM.match(text) and is_python_text(text)):
            return
        place = 0
        # A fence that a thought leaves open would take the answer's fence for its end.
        while marker := self._marker.search(text, place):
            blocks = (
                python_blocks(text[place:]) if FENCE.search(text, place, marker.start()) else []
            )
            for block in blocks:
                start, end = place + block.start, place + block.end
                if marker and start <= marker.start() < end and is_python_text(block.code):
                    marker = self._marker.search(text, end)
            if marker is None:
                return
            yield marker
            place = marker.end()


KNOWN_THOUGHTS = Thoughts(KNOWN_MARKERS)
# Without its special tokens, gpt-oss's text keeps the bare names of its channels.
BARE_ANALYSIS = re.compile(r"\s*(?:assistant)?analysis(?=[A-Z\d\\$])")


def after_thought(response: str) -> str:
    """The part that may hold an answer. Plain text is read by the markers of known families."""
    if isinstance(response, Response) and response.after_thought is not None:
        return response.after_thought
    if BARE_ANALYSIS.match(response):
        return response.partition("assistantfinal")[2]
    return KNOWN_THOUGHTS.after(response)
