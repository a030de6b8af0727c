"""An engine that replays stored rollouts of one frozen policy, in place of generating new ones.

A step never gets one rollout twice, and the order never depends on what the rollouts hold, so each
step is a true sample of the policy.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pair.backends.engines.recordings import Recording
from pair.core.engine import Continuation, Engine, Request
from pair.core.keys import derive_key
from pair.core.problems import Problem

Tokens = tuple[int, ...]
PoolName = tuple[int | str, ...]
Opening = tuple[Tokens, Problem | None]
"""A prompt before the environment adds to it, and its problem."""


class ReplayEngine:
    def __init__(
        self, live: Engine, pool_size: int, max_tokens: int, seed: int, has_tools: bool = False
    ) -> None:
        """`live` generates any rollout not yet stored, even beyond the first `pool_size`."""
        self.live = live
        self.pool_size = pool_size
        self.max_tokens = max_tokens
        self.seed = seed
        self.has_tools = has_tools
        self.pools: dict[PoolName, list[Recording]] = defaultdict(list)
        # Visits start at 0, 1/2, 1/4, 3/4, … of the pool, so groups of any size cover it evenly.
        self._starts = sorted(range(pool_size), key=lambda place: f"{place:032b}"[::-1])
        self._states: dict[Tokens, np.ndarray] = {}
        self.prefill_tokens = 0
        self.rewind()

    def rewind(self) -> None:
        """Restart the replay, so that every arm gets the same rollouts."""
        self._visits: Counter[PoolName] = Counter()
        self._dealt: Counter[PoolName] = Counter()
        self._read: set[Tokens] = set()
        self._place_of_key: dict[int, tuple[PoolName, int]] = {}
        self.ignored_stops = 0

    def pool_name(self, prompt: Tokens, problem: Problem | None) -> PoolName:
        """With tools, problems that share their tokens may get different tasks from `reset`."""
        return (problem.id,) if self.has_tools and problem else prompt

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        opened = []
        for request in filter(self._is_rollout, requests):
            if request.key not in self._place_of_key:
                opened.append((request.prompt, request.problem))
                self._place_of_key[request.key] = self._deal(self.pool_name(*opened[-1]))
        self.record(opened)

        results = [self._replay(request) for request in requests]
        prompts, paused = set(), []
        for request, result in zip(requests, results, strict=True):
            prompts.add(prompt := result.prompt or request.prompt)
            if request.pause and result.ending is None:
                paused.append((result, (prompt, (*request.response, *result.tokens))))
        self.prefill_tokens += sum(map(len, prompts - self._read))
        self._read |= prompts
        self._read_states([sequence for _, sequence in paused])
        for result, (prompt, response) in paused:
            result.state_H = self._states[prompt + response]
        return results

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        raise RuntimeError("a frozen policy takes no new weights")

    def release(self) -> None:
        """End a step, so that its rollouts can be replayed again."""
        self._visits.update(self._dealt.keys())
        self._dealt, self._read, self._place_of_key = Counter(), set(), {}

    def record(self, openings: Iterable[Opening]) -> None:
        """Grow each one's pool to `pool_size`, or to what this step has been dealt of it."""
        named = {self.pool_name(*opening): opening for opening in openings}
        missing = [
            (name, place, _TopTwo())
            for name in named
            for place in range(len(self.pools[name]), max(self.pool_size, self._dealt[name]))
        ]
        if not missing:
            return
        requests = [
            Request(
                derive_key(self.seed, place, *name),
                named[name][0],
                self.max_tokens,
                stop_rule=rule,
                problem=named[name][1],
            )
            for name, place, rule in missing
        ]
        for (name, _, rule), made in zip(missing, self.live.extend(requests), strict=True):
            parts = made.prompt or named[name][0], made.tokens, made.logprobs, rule.seen
            self.pools[name].append(Recording(*parts, made.ending, made.tool_calls, made.episode))
        self.live.release()

    def _is_rollout(self, request: Request) -> bool:
        """With tools, even a rollout's state before its first token depends on its recording."""
        return bool(request.new_tokens or (self.has_tools and request.problem))

    def _deal(self, name: PoolName) -> tuple[PoolName, int]:
        turn = self._dealt[name]
        self._dealt[name] += 1
        if turn >= self.pool_size:
            return name, turn
        return name, (self._starts[self._visits[name] % self.pool_size] + turn) % self.pool_size

    def _replay(self, request: Request) -> Continuation:
        if not self._is_rollout(request):
            return Continuation()
        name, place = self._place_of_key[request.key]
        result, ignored_a_stop = self.pools[name][place].replay(request)
        self.ignored_stops += ignored_a_stop
        return result

    def _read_states(self, paused: Sequence[tuple[Tokens, Tokens]]) -> None:
        requests = [
            Request(0, prompt, 0, response, pause=True)
            for prompt, response in dict.fromkeys(paused)
            if prompt + response not in self._states
        ]
        if requests:
            for request, result in zip(requests, self.live.extend(requests), strict=True):
                assert result.state_H is not None
                self._states[request.sequence] = result.state_H
            self.live.release()


@dataclass
class _TopTwo:
    """A stop rule that never stops, and records each token's two highest probabilities."""

    seen: list[Sequence[float]] = field(default_factory=list)

    def __call__(self, tokens: Sequence[int], top: float, second: float) -> None:
        self.seen.append((top, second))
