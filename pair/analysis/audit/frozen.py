"""A fixed policy with its stored rollouts, their grades and their scores, and a sampler of them.

A score is the gradient of a response's log-probability. Axis K is the width of its sketch.
"""

import sys
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from pair.backends.engines.recordings import Recording
from pair.backends.engines.replay import ReplayEngine
from pair.backends.models.policy import Policy
from pair.backends.models.scoring import PolicyScorer
from pair.core.engine import Ending, Engine, TokenSequence
from pair.core.keys import derive_key
from pair.core.metered import Decode, MeteredSampler, checked_sketches
from pair.core.problems import Grade, Grader, Problem, Prompt, Response
from pair.core.rollouts import Group, Rollout
from pair.core.transcripts import written_places
from pair.methods.base import Sample

# A prime. Errors of single inner products average out over a population, so it can be narrow.
SKETCH_WIDTH = 4093
# If a response has at most this many stretches of constant advantage, its gradient is summed from
# cached sketches of its prefixes.
MAX_SEGMENTS = 4

# Draws number their steps from here, so that they are past any method's warm-up.
FIRST_STEP = 10**6


class FrozenPolicy:
    def __init__(
        self,
        policy: Policy,
        live: Engine,
        grader: Grader,
        decode: Decode,
        *,
        pool_size: int,
        max_tokens: int,
        seed: int,
        has_tools: bool = False,
    ) -> None:
        pool_seed = derive_key(seed, "population")
        self.engine = ReplayEngine(live, pool_size, max_tokens, pool_seed, has_tools)
        self.scorer = FrozenScorer(policy)
        self.seed = seed
        self.parts: dict[str, Any] = {
            "scorer": self.scorer,
            "grader": _GradedOnce(grader),
            "decode": decode,
            "max_tokens": max_tokens,
            "has_tools": has_tools,
        }
        """The arguments that all of its samplers share."""

    def live_sampler(self, prompts: Sequence[Prompt], budget_tokens: int) -> MeteredSampler:
        """A sampler of fresh rollouts, so that a method never warms up on the audited ones."""
        seed, live = derive_key(self.seed, "warm-up"), self.engine.live
        return MeteredSampler(
            prompts=prompts, engine=live, budget_tokens=budget_tokens, seed=seed, **self.parts
        )

    def freeze(self, prompts: Sequence[Prompt]) -> list[dict[str, Any]]:
        """Record and score these prompts' pools, in the form that `restore` takes."""
        engine, openings = self.engine, [(each.tokens, each.problem) for each in prompts]
        engine.record(openings)
        names = [engine.pool_name(*opening) for opening in openings]
        stored = [(name, each) for name in names for each in engine.pools[name]]
        score_RK = self.scorer.sketches([TokenSequence(e.prompt, e.tokens) for _, e in stored])
        return [
            recording.as_tree()
            | {"score_K": score_K}
            | ({"pool": name} if engine.has_tools else {})
            for (name, recording), score_K in zip(stored, score_RK, strict=True)
        ]

    def restore(self, rollouts: Sequence[dict[str, Any]]) -> None:
        self.engine.pools.clear()
        for stored in rollouts:
            made = Recording.from_tree(stored)
            self.engine.pools[tuple(stored.get("pool", made.prompt))].append(made)
            self.scorer.known[TokenSequence(made.prompt, tuple(made.tokens))] = stored["score_K"]


class _GradedOnce:
    """A rollout is replayed many times, and a test suite or a proof may take seconds."""

    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._grades: dict[tuple[Problem, str, Sequence[int], str], Grade] = {}
        self.has_answer, self.close = grader.has_answer, grader.close

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        # Two responses with one text may differ in the special tokens that mark a thought, and
        # two with the same tokens in what their environments kept hidden.
        keys = [
            (problem, text, text.tokens, repr(text.episode))
            if isinstance(text, Response)
            else (problem, text, (), "")
            for problem, text in zip(problems, responses, strict=True)
        ]
        if new := [key for key in dict.fromkeys(keys) if key not in self._grades]:
            grades = self._grader.grade([key[0] for key in new], [key[1] for key in new])
            self._grades.update(zip(new, grades, strict=True))
        return [self._grades[key] for key in keys]


class FrozenScorer(PolicyScorer):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, SKETCH_WIDTH)
        self.known: dict[TokenSequence, np.ndarray] = {}
        self.backward_passes = 0

    def sketches(
        self, sequences: Sequence[TokenSequence], token_weights: Sequence[np.ndarray] | None = None
    ) -> np.ndarray:
        if token_weights is not None:
            self.backward_passes += len(sequences)
            return checked_sketches(super().sketches(sequences, token_weights))
        keys = [TokenSequence(prompt, tuple(response)) for prompt, response in sequences]
        if missing := [key for key in dict.fromkeys(keys) if key not in self.known]:
            self.backward_passes += len(missing)
            self.known.update(
                zip(missing, checked_sketches(super().sketches(missing)), strict=True)
            )
        return np.array([self.known[key] for key in keys])

    def gradients(self, samples: Sequence[Sample]) -> np.ndarray:
        """For each sample, the sketch of Σ advantage · ∇ log-probability over its tokens."""
        gradient_RK = np.zeros((len(samples), self.sketch_width))
        uneven, rows, drops, prefixes = [], [], [], []
        for row, sample in enumerate(samples):
            prompt, response = sample.exchange
            drop_T = sample.advantage_T - np.append(sample.advantage_T[1:], 0)
            (last_S,) = drop_T.nonzero()
            if len(last_S) > MAX_SEGMENTS:
                uneven.append(row)
            else:
                rows += [row] * len(last_S)
                drops += drop_T[last_S].tolist()
                end_S = written_places(response)[last_S] + 1
                prefixes += [TokenSequence(prompt, response[:end]) for end in end_S]
        for row, drop, sketch_K in zip(rows, drops, self.sketches(prefixes), strict=True):
            gradient_RK[row] += drop * sketch_K.astype(float)
        if uneven:
            gradient_RK[uneven] = self.sketches(
                [samples[row].exchange for row in uneven],
                [samples[row].advantage_T for row in uneven],
            )
        return gradient_RK


class NotAuditable(Exception):
    """The method cannot be audited. The message says why."""


class TooFewPrompts(NotAuditable):
    pass


class ReplaySampler(MeteredSampler):
    """Never repeats a prompt within a step, since the repeat would be mistaken for signal."""

    def __init__(self, frozen: FrozenPolicy, prompts: Sequence[Prompt]) -> None:
        super().__init__(
            prompts=prompts,
            engine=frozen.engine,
            budget_tokens=sys.maxsize,
            seed=frozen.seed,
            **frozen.parts,
        )
        frozen.engine.rewind()
        self.step = FIRST_STEP
        self._upcoming = chain.from_iterable(map(self._order_in, count()))
        self._passed_over: list[int] = []

    def take(self, count: int) -> list[Group]:
        if len(self.groups) + count > len(self._prompts):
            raise TooFewPrompts(
                f"one step takes more than the {len(self._prompts)} audited prompts"
            )
        taken = {group.prompt.id for group in self.groups}
        waiting, self._passed_over = iter(self._passed_over), []
        places = chain(waiting, self._upcoming)
        groups: list[Group] = []
        while len(groups) < count:
            prompt = self._prompts[place := next(places)]
            if prompt.id in taken:
                self._passed_over.append(place)
            else:
                taken.add(prompt.id)
                groups.append(Group(prompt))
        self._passed_over += waiting
        self.groups += groups
        return groups

    def grade(self, rollouts: Sequence[Rollout]) -> None:
        if self.has_tools and any(each.ending == Ending.ABORTED for each in rollouts):
            raise NotAuditable(
                "it grades the rollouts that it aborts, and with tools a recording holds only the "
                "outcome of a whole episode"
            )
        super().grade(rollouts)
