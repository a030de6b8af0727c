"""The caches that the slot decoder keeps between batches, and which of them give way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from pair.core.engine import Request

Tokens = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SequenceCache:
    """What the model has computed for one sequence."""

    cache: Tensor
    state_H: Tensor
    ends_a_turn: bool = False


class Memories:
    """A rollout that resumes holds one sequence, which is forgotten when its last holder moves on.

    Nobody says that a rollout has finished. So when room runs out, the sequences that the present
    requests have no use for give way: ended turns before pauses, and the oldest first.
    """

    def __init__(self, room_tokens: int) -> None:
        self.caches: dict[Tokens, SequenceCache] = {}
        self.holders: Counter[Tokens] = Counter()
        self._free = room_tokens
        self._held: dict[int, Tokens] = {}
        self._spare: dict[Tokens, None] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        self._spare = {}
        if resuming := [request for request in requests if request.resumes]:
            for request in resuming:
                self.hold(request.key, self.start_of(request))
            ended_first = sorted(self.caches, key=lambda each: not self.caches[each].ends_a_turn)
            wanted = set(map(self.start_of, requests))
            self._spare = dict.fromkeys(each for each in ended_first if each not in wanted)

    def start_of(self, request: Request) -> Tokens:
        """The remembered sequence that this one extends, or else this one."""
        sequence, held = request.sequence, self._held.get(request.key, ())
        extends = held in self.caches and sequence[: len(held)] == held
        return held if extends and sequence not in self.caches else sequence

    def hold(self, key: int, sequence: Tokens) -> None:
        self.holders[sequence] += 1
        self.let_go(key)
        self._held[key] = sequence
        self._spare.pop(sequence, None)

    def let_go(self, key: int) -> None:
        if sequence := self._held.pop(key, None):
            self.holders[sequence] -= 1
            if not self.holders[sequence]:
                del self.holders[sequence]
                self.forget(sequence)

    def make_room(self, sequence: Tokens) -> bool:
        """Whether it is new, and now fits."""
        if sequence in self.caches:
            return False
        while len(sequence) > self._free and self._spare:
            self.forget(next(iter(self._spare)))
        return len(sequence) <= self._free

    def remember(self, sequence: Tokens, memory: SequenceCache) -> None:
        self.caches[sequence] = memory
        self._free -= len(sequence)

    def forget(self, sequence: Tokens) -> None:
        self._spare.pop(sequence, None)
        if self.caches.pop(sequence, None):
            self._free += len(sequence)
