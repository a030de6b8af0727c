"""A whole rollout as it is stored, and any stretch of it as the live engine would give it."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from pair.core.engine import Continuation, Ending, Request
from pair.core.problems import Episode
from pair.core.transcripts import written


@dataclass(frozen=True)
class Recording:
    """Lengths count the tokens that the model wrote. Failed calls are not counted apart."""

    prompt: tuple[int, ...]
    """With what the environment added to it."""
    tokens: list[int]
    logprobs: list[float]
    top_two: list[Sequence[float]]
    """What a stop rule sees after each written token but an EOS."""
    ending: Ending | None
    tool_calls: int = 0
    episode: Episode | None = None

    def as_tree(self) -> dict[str, Any]:
        names = ("prompt", "tokens", "logprobs", "top_two")
        tree = {name: np.array(getattr(self, name)) for name in names}
        if self.episode:
            # As an array, since a file's other text must fit its header.
            text = json.dumps([self.ending, self.tool_calls, asdict(self.episode)])
            tree["episode"] = np.frombuffer(text.encode(), np.uint8)
        return tree

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Recording":
        tokens, top_two = tree["tokens"].tolist(), tree["top_two"].tolist()
        parts = tuple(tree["prompt"].tolist()), tokens, tree["logprobs"].tolist(), top_two
        if "episode" not in tree:
            return cls(*parts, Ending.EOS if len(top_two) < len(tokens) else None)
        ending, calls, episode = json.loads(tree["episode"].tobytes())
        return cls(*parts, Ending(ending), calls, Episode(**episode))

    def replay(self, request: Request) -> tuple[Continuation, bool]:
        """What the request gets, and whether its stop rule asked in vain for an early stop.

        Such a stop would change the policy whose gradient is audited. An aborted rollout has no
        episode.
        """
        start = len(written(request.response))
        end = min(start + request.new_tokens, len(self.logprobs))
        if request.turns is not None:
            pauses = [start, *(each for each in self._turn_ends if each > start)]
            end = min([end, *pauses[request.turns :]])
        length, verdict = self._verdict(request, start, end)
        is_aborted = verdict == Ending.ABORTED
        end = length if is_aborted else end
        is_whole = end == len(self.logprobs) and not is_aborted
        observed = sum(self._runs[1::2][: self._answered(end)])
        result = Continuation(
            self.tokens[len(request.response) : end + observed],
            self.logprobs[start:end],
            verdict if is_aborted else self.ending if is_whole else None,
        )
        if self.episode:
            calls = self.tool_calls if is_whole else self._calls(end)
            result.prompt, result.tool_calls = self.prompt, calls - self._calls(start)
            result.episode = self.episode if is_whole else None
        return result, verdict == Ending.STOPPED

    def _verdict(self, request: Request, start: int, end: int) -> tuple[int, Ending | None]:
        """The stop rule's first verdict, with the length at which it came."""
        if request.stop_rule:
            tokens = written(self.tokens)
            for length in range(start + 1, end + 1):
                place = length - 1 - bisect_left(self._turn_ends, length)
                is_seen = length not in self._turn_ends and place < len(self.top_two)
                if is_seen and (found := request.stop_rule(tokens[:length], *self.top_two[place])):
                    return length, found
        return end, None

    @cached_property
    def _runs(self) -> list[int]:
        """The sizes of the turns, with those of the observations between them."""
        return [len(list(run)) for _, run in groupby(self.tokens, lambda token: token < 0)]

    @cached_property
    def _turn_ends(self) -> list[int]:
        """The lengths at which an observation follows."""
        return list(accumulate(self._runs[:-1:2]))

    def _answered(self, length: int) -> int:
        return bisect_right(self._turn_ends, length)

    def _calls(self, length: int) -> int:
        """Those that have been answered by this length. Each has a message after its turn's."""
        assert self.episode
        results = [message["role"] == "tool" for message in self.episode.messages]
        turns = accumulate(not is_result for is_result in results)
        return sum(results[: bisect_right(list(turns), self._answered(length))])
