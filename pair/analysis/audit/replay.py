"""Runs a method's own training step on a frozen policy again and again, and tallies its gradients.

The method first warms up on rollouts that are never replayed.

Axes: P audited prompts, K the sketch's width, D draws. A draw is one step.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pair.analysis.audit.efficiency import Tally
from pair.analysis.audit.frozen import FrozenPolicy, NotAuditable, ReplaySampler, TooFewPrompts
from pair.core.engine import TokenSequence
from pair.core.metered import MeteredSampler
from pair.core.problems import Prompt
from pair.core.rollouts import Group
from pair.core.settings import Generation
from pair.errors import UserError
from pair.methods.base import Context, Method, MethodSettings, with_signal
from pair.methods.pair.heads import pretrain_heads

MAX_WARM_UP_STEPS = 10_000

# Passes that an arm makes over the population, unless they need new backward passes.
PASSES = 4
MAX_EPOCHS = 1000


@dataclass
class Auditor:
    frozen: FrozenPolicy
    audited: Sequence[Prompt]
    others: Sequence[Prompt]
    warm_up_tokens: int
    heads: dict[tuple[int, int | None], dict[str, Any] | None] = field(default_factory=dict)
    """The heads fitted so far, by the tokens and the turns of their prefix."""

    def tally(self, kind: type[Method], settings: MethodSettings) -> Tally:
        """Tally a method's draws, halving `prompts` until there are enough audited prompts."""
        while True:
            method = self.warmed(kind, settings)
            self.frozen.engine.live.release()
            try:
                return tally_draws(method, self.frozen, self.audited)
            except TooFewPrompts as shortage:
                try:
                    settings = replace(settings, prompts=settings.prompts // 2)
                except UserError:
                    raise shortage from None

    def warmed(self, kind: type[Method], settings: MethodSettings) -> Method:
        max_tokens = self.frozen.engine.max_tokens
        prefix = kind.head_prefix(settings, Generation(max_tokens))
        turns = kind.head_turns(settings) if self.frozen.engine.has_tools else None
        heads = None if prefix is None else self.fitted_heads(prefix, turns)
        pool = [*self.audited, *self.others]
        method = kind(settings, Context(self.frozen.seed, max_tokens, pool, heads))
        if heads or kind.state_dict is Method.state_dict:
            return method
        prompts = self.audited if method.remembers_prompts else self.others
        unseen = len(prompts) if method.remembers_prompts else 0
        sampler = self.frozen.live_sampler(prompts, self.warm_up_tokens)
        while (sampler.progress < 1 or unseen > 0) and sampler.step < MAX_WARM_UP_STEPS:
            sampler.begin_step()
            method.step(sampler)
            unseen -= len(sampler.groups)
        return method

    def fitted_heads(self, tokens: int, turns: int | None = None) -> dict[str, Any] | None:
        if (tokens, turns) not in self.heads:
            sampler = self.frozen.live_sampler(self.others, self.warm_up_tokens)
            heads = pretrain_heads(sampler, tokens, self.frozen.seed, turns)
            self.heads[tokens, turns] = heads.state_dict() if heads else None
        return self.heads[tokens, turns]


def tally_draws(method: Method, frozen: FrozenPolicy, prompts: Sequence[Prompt]) -> Tally:
    """The method's state, as it stands now, is restored before each draw."""
    sampler, state = ReplaySampler(frozen, prompts), deepcopy(method.state_dict())
    sums = _Sums(len(prompts), frozen.scorer.sketch_width)
    place_of = {prompt.id: place for place, prompt in enumerate(prompts)}
    population, known = len(prompts) * frozen.engine.pool_size, frozen.scorer.backward_passes
    started, prefix_tokens = 0, 0.0
    for epoch in range(1, MAX_EPOCHS + 1):
        while sums.visits_P.min() < epoch:
            method.load_state_dict(deepcopy(state))
            sampler.begin_step()
            flops = sampler.ledger.flops
            part_BK = _gradient_by_prompt(method, sampler, frozen)
            places = [place_of[group.prompt.id] for group in sampler.groups]
            tokens = [sum(len(each.tokens) for each in group.rollouts) for group in sampler.groups]
            sums.add(places, part_BK, np.array(tokens), sampler.ledger.flops - flops)
            rollouts = [each for group in sampler.groups for each in group.rollouts]
            started += len(rollouts)
            prefix_tokens += sum(each.notes.get("prefix_tokens", 0) for each in rollouts)
        needs_backward_passes = frozen.scorer.backward_passes - known > population / 10
        if started >= population * (1 if needs_backward_passes else PASSES):
            break
    return sums.tally(prefix_tokens, method.settings.prompts, frozen.engine.ignored_stops)


def _gradient_by_prompt(
    method: Method, sampler: MeteredSampler, frozen: FrozenPolicy
) -> np.ndarray:
    """One step's gradient, by the prompts that it took. Every ratio is 1, so nothing is clipped."""
    minibatches = method.step(sampler)
    if not sampler.groups:
        raise NotAuditable("a step took no prompt")
    part_BK = np.zeros((len(sampler.groups), frozen.scorer.sketch_width))
    for minibatch in minibatches:
        samples = [sample for sample in minibatch.samples if sample.advantage_T.any()]
        sampler.record_training([sample.exchange for sample in with_signal(minibatch)])
        rows = _rows_of([sample.exchange for sample in samples], sampler.groups)
        for row, gradient_K in zip(rows, frozen.scorer.gradients(samples), strict=True):
            part_BK[row] += gradient_K / minibatch.denominator
    if not np.isfinite(part_BK).all():
        raise NotAuditable("its gradient is not finite")
    return part_BK


def _rows_of(exchanges: Sequence[TokenSequence], groups: Sequence[Group]) -> list[int]:
    """The group of each. With tools, rollouts of different problems may have the same tokens."""
    own, by_prompt = {}, defaultdict(list)
    for row, group in enumerate(groups):
        for prompt, response in (rollout.exchange for rollout in group.rollouts):
            own[id(response)] = row
            by_prompt[prompt].append((row, response))

    def by_tokens(prompt: tuple[int, ...], part: Sequence[int]) -> int:
        rows = {row for row, whole in by_prompt[prompt] if whole[: len(part)] == list(part)}
        if not rows:
            raise NotAuditable(
                "it trains on rollouts of earlier steps, whose worth depends on how far the "
                "policy has moved"
            )
        if len(rows) > 1:
            raise NotAuditable(
                "it trains on copies of responses, and one of them could belong to several problems"
            )
        return rows.pop()

    return [own[id(e.response)] if id(e.response) in own else by_tokens(*e) for e in exchanges]


class _Sums:
    """Running sums for each prompt, from which the variance is computed once the mean is known."""

    def __init__(self, prompts: int, width: int) -> None:
        self.visits_P, self.draws_P, self.tokens_P, self.flops_P = np.zeros((4, prompts))
        self.moment_P = np.zeros(prompts)
        self.own_PK, self.whole_PK = np.zeros((2, prompts, width))
        self.tokens_D: list[int] = []

    def add(
        self, places: list[int], part_BK: np.ndarray, tokens_B: np.ndarray, flops: float
    ) -> None:
        gradient_K, share = part_BK.sum(axis=0), 1 / len(places)
        self.visits_P[places] += 1
        self.draws_P[places] += share
        self.tokens_P[places] += tokens_B
        self.flops_P[places] += flops * (tokens_B / tokens_B.sum() if tokens_B.any() else share)
        self.moment_P[places] += part_BK @ gradient_K
        self.own_PK[places] += part_BK
        self.whole_PK[places] += share * gradient_K
        self.tokens_D.append(tokens_B.sum())

    def tally(self, prefix_tokens: float, prompts: int, ignored_stops: int) -> Tally:
        batch = self.visits_P.sum() / len(self.tokens_D)
        mean_PK = batch * self.own_PK / self.visits_P[:, None]
        mean_K = mean_PK.mean(axis=0)
        # Each prompt's share of Σ ‖ĝ − mean‖², which is Σ ⟨its part − mean / batch, ĝ − mean⟩.
        centred_P = (self.own_PK + self.whole_PK) @ mean_K - self.draws_P * (mean_K @ mean_K)
        return Tally(
            visits_P=self.visits_P,
            draws_P=self.draws_P,
            tokens_P=self.tokens_P,
            flops_P=self.flops_P,
            noise_P=self.moment_P - centred_P,
            mean_PK=mean_PK.astype(np.float32),
            tokens_D=np.array(self.tokens_D),
            prefix_tokens=prefix_tokens / len(self.tokens_D),
            prompts=prompts,
            ignored_stops=ignored_stops,
        )
