"""A fixed policy with its stored rollouts, their grades and their scores, and a sampler of them.

A score is the gradient of a response's log-probability. Axis K is the width of its sketch.
"""

import sys
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from pair.backends.engines.replay import Recording, ReplayEngine
from pair.backends.models.policy import Policy
from pair.backends.models.scoring import PolicyScorer
from pair.core.engine import Engine, TokenSequence
from pair.core.keys import derive_key
from pair.core.metered import Decode, MeteredSampler, checked_sketches
from pair.core.problems import Grade, Grader, Problem, Prompt, Response
from pair.core.rollouts import Group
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
    ) -> None:
        self.engine = ReplayEngine(live, pool_size, max_tokens, derive_key(seed, "population"))
        self.scorer = FrozenScorer(policy)
        self.seed = seed
        self.parts: dict[str, Any] = {
            "scorer": self.scorer,
            "grader": _GradedOnce(grader),
            "decode": decode,
            "max_tokens": max_tokens,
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
        self.engine.record({prompt.tokens: self.engine.pool_size for prompt in prompts})
        stored = [
            (each.tokens, made) for each in prompts for made in self.engine.pools[each.tokens]
        ]
        score_RK = self.scorer.sketches(
            [TokenSequence(prompt, each.tokens) for prompt, each in stored]
        )
        return [
            {name: np.array(values) for name, values in vars(recording).items()}
            | {"prompt": np.array(prompt), "score_K": score_K}
            for (prompt, recording), score_K in zip(stored, score_RK, strict=True)
        ]

    def restore(self, rollouts: Sequence[dict[str, Any]]) -> None:
        self.engine.pools.clear()
        for stored in rollouts:
            prompt, tokens = tuple(stored["prompt"].tolist()), stored["tokens"].tolist()
            recording = Recording(tokens, stored["logprobs"].tolist(), stored["top_two"].tolist())
            self.engine.pools[prompt].append(recording)
            self.scorer.known[TokenSequence(prompt, tuple(tokens))] = stored["score_K"]


class _GradedOnce:
    """A rollout is replayed many times, and a test suite or a proof may take seconds."""

    def __init__(self, grader: Grader) -> None:
        self._grader = grader
        self._grades: dict[tuple[Problem, str, Sequence[int]], Grade] = {}
        self.has_answer, self.close = grader.has_answer, grader.close

    def grade(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[Grade]:
        # Two responses with one text may differ in the special tokens that mark a thought.
        keys = [
            (problem, text, text.tokens if isinstance(text, Response) else ())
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
                prefixes += [TokenSequence(prompt, response[: last + 1]) for last in last_S]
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
