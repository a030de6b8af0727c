"""Turns sampled tokens into the responses that graders read."""

import re
from collections.abc import Sequence
from typing import Any

from pair.backends.models.loading import decode
from pair.core.problems import Response
from pair.tasks.templates import begun_reply, thought_markers, turn_starts
from pair.tasks.thoughts import Thoughts


class ResponseReader:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._thoughts = Thoughts(thought_markers(tokenizer))
        starts = turn_starts(tokenizer)
        self._turn_start = starts[0]
        self._opened_by = {
            "".join(start.split()): opening
            for start in starts
            if (opening := self._thoughts.left_open(start))
        }
        added = tokenizer.added_tokens_decoder
        special = {token: each.content for token, each in added.items() if each.special}
        # A whole marker that is left outside the thoughts is part of a program.
        unwanted = (text for text in special.values() if text not in self._thoughts.markers)
        self._special_text = re.compile("|".join(map(re.escape, unwanted)))
        markers = "\n".join(self._thoughts.markers)
        self._hidden_markers = {token for token, text in special.items() if text in markers}

    def __call__(
        self, responses: Sequence[Sequence[int]], prompts: Sequence[Sequence[int]]
    ) -> list[Response]:
        whole = list(map(tuple, prompts))
        opening = {prompt: self._opening(prompt) for prompt in set(whole)}
        texts = decode(self._tokenizer, responses)
        return [
            Response.of(text, tuple(tokens), self._after_thought(opening[prompt], text, tokens))
            for text, tokens, prompt in zip(texts, responses, whole, strict=True)
        ]

    def _opening(self, prompt: Sequence[int]) -> str:
        """The marker of a thinking block that the prompt leaves open, and does not just mention."""
        text = self._with_special(prompt)
        # Some tokenizers put spaces around special tokens.
        squeezed = "".join(text.split())
        by_template = (each for start, each in self._opened_by.items() if squeezed.endswith(start))
        by_prefill = self._thoughts.left_open(begun_reply(text, self._turn_start))
        return next(by_template, "") or by_prefill or self._thoughts.opened_last(text)

    def _after_thought(self, opening: str, text: str, tokens: Sequence[int]) -> str:
        if self._hidden_markers.isdisjoint(tokens):
            return self._thoughts.after(opening + text)
        marked = opening + self._with_special(tokens)
        return self._special_text.sub("", self._thoughts.after(marked))

    def _with_special(self, tokens: Sequence[int]) -> str:
        return decode(self._tokenizer, [tokens], skip_special_tokens=False)[0]
