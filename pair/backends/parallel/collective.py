"""The ranks of one job, and an engine, a grader and a scorer that split each call across them.

A method thus sees the whole batch on every rank, and its allocation cannot depend on the number of
ranks. With a single process, nothing here communicates.
"""

import heapq
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from pair.core.engine import (
    Continuation,
    Engine,
    Request,
    Summarise,
    Summary,
    TokenSequence,
    TokenStats,
)
from pair.core.flops import ForwardCost
from pair.core.metered import Scorer
from pair.core.problems import Grade, GraderWrapper, Problem
from pair.errors import UserError

# A rank may wait this long for another's slowest rollouts, or for a model to be saved.
TIMEOUT = timedelta(hours=3)

Item = TypeVar("Item")


class Ranks:
    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank = dist.get_rank(group) if group else 0
        self.size = dist.get_world_size(group) if group else 1

    @classmethod
    def join(cls, on_gpu: bool) -> "Ranks":
        """Join the other processes, if torchrun started any."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not dist.is_initialized():
            if on_gpu:
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            dist.init_process_group("nccl" if on_gpu else "gloo", timeout=TIMEOUT)
        # Python objects travel on the CPU, where they cannot run a GPU out of memory.
        return cls(dist.new_group(backend="gloo", timeout=TIMEOUT))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Item) -> list[Item]:
        """Every rank's value, in order of rank."""
        values = [value] * self.size
        if self._group:
            dist.all_gather_object(values, value, self._group)
        return values

    def sum(self, array: np.ndarray) -> np.ndarray:
        """The sum of every rank's array. One that has nothing to add may give a scalar zero."""
        shape = np.broadcast_shapes(*self.gather(array.shape))
        total = torch.tensor(np.broadcast_to(array, shape), dtype=torch.float64)
        if self._group:
            dist.all_reduce(total, group=self._group)
        return total.numpy()

    def wait(self) -> None:
        self.gather(None)

    def balance(self, costs: Sequence[int]) -> list[list[int]]:
        """For each rank, the rising indices of its items.

        The most expensive item left goes to the rank with the least work so far.
        """
        shares: list[list[int]] = [[] for _ in range(self.size)]
        loads = [(0, rank) for rank in range(self.size)]
        for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
            load, rank = loads[0]
            shares[rank].append(index)
            heapq.heapreplace(loads, (load + costs[index], rank))
        return [sorted(share) for share in shares]


def map_across(
    ranks: Ranks,
    work: Callable[[list[Item]], Any],
    items: Sequence[Item],
    owners: Sequence[int] | None = None,
) -> list[Any]:
    owner_of = [each % ranks.size for each in (range(len(items)) if owners is None else owners)]
    mine = [item for item, owner in zip(items, owner_of, strict=True) if owner == ranks.rank]
    done: Sequence[Any] = work(mine) if mine else []
    results = [iter(share) for share in ranks.gather(done)]
    return [next(results[owner]) for owner in owner_of]


@dataclass
class CollectiveEngine:
    own: Engine
    ranks: Ranks
    prefill_tokens: int = 0

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        # By key, so that a rollout resumes on the rank that holds its cache.
        # A request for a prompt's state alone has no key of its own.
        owners = [
            each.key if each.new_tokens or each.response else place
            for place, each in enumerate(requests)
        ]
        results = map_across(self.ranks, self.own.extend, requests, owners)
        self.prefill_tokens = sum(self.ranks.gather(self.own.prefill_tokens))
        return results

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self.own.load_weights(weights)

    def release(self) -> None:
        self.own.release()


@dataclass
class CollectiveGrader(GraderWrapper):
    """Grades each response on one rank only, since ranks could disagree about a timeout."""

    ranks: Ranks

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        def grade(pairs: list[tuple[Problem, str]]) -> list[Grade]:
            return self.inner.grade([each for each, _ in pairs], [text for _, text in pairs])

        return map_across(self.ranks, grade, list(zip(problems, responses, strict=True)))


class FailureAsGrades(GraderWrapper):
    """Carries a failure from the rank that met it to every rank, so that all can save.

    The sampler raises the error again, once the ranks have exchanged their grades.
    """

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        try:
            return self.inner.grade(problems, responses)
        except UserError as error:
            return [Grade.failed(str(error))] * len(responses)


@dataclass
class CollectiveScorer:
    own: Scorer
    ranks: Ranks

    @property
    def forward_cost(self) -> ForwardCost:
        return self.own.forward_cost

    def logprobs(self, sequences: Sequence[TokenSequence]) -> list[np.ndarray]:
        return map_across(self.ranks, self.own.logprobs, sequences)

    def summary(
        self,
        sequences: Sequence[TokenSequence],
        summarise: Summarise,
        known: Mapping[int, TokenStats],
    ) -> tuple[Summary, list[int]]:
        held = self.ranks.gather(list(known))
        unread = sorted(set(range(len(sequences))).difference(*held))
        extra = self.ranks.balance([len(sequences[place].response) for place in unread])
        shares = [own + [unread[i] for i in more] for own, more in zip(held, extra, strict=True)]
        mine = shares[self.ranks.rank]
        (values, total), _ = self.own.summary(
            [sequences[place] for place in mine],
            lambda _, stats: summarise(mine, stats),
            dict(enumerate(known.values())),
        )
        by_place = dict(zip(chain(*shares), chain(*self.ranks.gather(values)), strict=True))
        return ([by_place[place] for place in range(len(sequences))], self.ranks.sum(total)), unread

    def sketches(self, sequences: Sequence[TokenSequence]) -> np.ndarray:
        return np.array(map_across(self.ranks, self.own.sketches, sequences))
