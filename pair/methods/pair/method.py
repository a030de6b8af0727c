"""PAIR starts every rollout, finishes a random subset, and reweights pairs to stay unbiased.

Source: "PAIR: Pairwise-Aware Inclusion Reweighting for Adaptive Rollout Allocation in RLVR", arXiv
2608.11368, which we know through its abstract and two summaries. The three stages, the pair weights
and the guarantee are the paper's: the update is unbiased for RLOO's on the full group.

The sources do not give the design objective, the heads' form and loss, the monitor or any default,
so those are our own. The loss is divided by the length cap, a constant.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from pair.core.rollouts import Group, Rollout
from pair.core.sampler import Sampler
from pair.core.settings import Generation
from pair.errors import require
from pair.estimator import advantages
from pair.estimator.convex import solve_with_cvxpy
from pair.estimator.design import Design, DesignFailure, pointwise_probabilities, solve
from pair.methods.base import Context, Method, Minibatch, prefix_length
from pair.methods.losses import Credit, Loss, ratio_range
from pair.methods.pair.candidates import (
    CandidateOutcome,
    Forecast,
    forecast,
    fraction_for,
    generate_prefixes,
    observe,
    shuffled,
    spent_share,
    without_costs,
)
from pair.methods.pair.evidence import EvidenceMonitor
from pair.methods.pair.monitor import Monitor, inspect_scores
from pair.methods.pair.settings import PairSettings

if TYPE_CHECKING:
    from pair.methods.pair.heads import Heads

log = logging.getLogger(__name__)

CORRECTIONS = {
    "pair": advantages.pair_advantages,
    "none": advantages.finished_only_advantages,
    "marginal": advantages.marginal_advantages,
    "self_normalised": advantages.self_normalised_advantages,
}
VARIANTS = {
    ("correction", "none"): "Here nothing is reweighted, so the gradient is biased.",
    ("correction", "marginal"): "Here single rollouts are reweighted, instead of pairs.",
    ("correction", "self_normalised"): "Here a group's pair weights are divided by their sum.",
    ("budget", "batch"): "Here all the prompts of a step share one token budget.",
    ("design", "uniform"): "Here every rollout has the same chance of being finished.",
    ("design", "pointwise"): "Here each rollout's chance is set without regard to its group.",
    ("cost_head", False): "Here the length of a rollout is not predicted.",
    ("shuffle", True): "Here its predictions are shuffled, so they carry no information.",
    ("standardise", True): "Here its advantages are standardised, so the gradient is biased.",
}


class Pair(Method):
    title = "PAIR"
    monitors_heads = is_featured = True
    Settings = PairSettings
    settings: PairSettings

    def __init__(self, settings: PairSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.prefix_tokens = prefix_length(settings.prefix_tokens, Generation(context.max_tokens))
        self.heads = restore_heads(context.heads)
        self.monitor = Monitor()
        self.evidence: EvidenceMonitor | None = None
        if settings.monitor == "evidence":
            self.evidence = EvidenceMonitor(settings.budget == "batch", context.max_tokens)

    def step(self, sampler: Sampler) -> list[Minibatch]:
        settings = self.settings
        require(sampler.has_tools or not settings.prefix_turns, "prefix_turns needs tools")

        # Stage 1: prefixes and predictions.
        groups = sampler.take(settings.prompts)
        candidates = sampler.start(groups, settings.group_size)
        generate_prefixes(sampler, candidates, self.prefix_tokens, self.head_turns(settings))
        sampler.grade(candidates)
        raw = forecast(groups, self.heads, sampler.max_tokens)
        predicted = self.evidence.recalibrated(raw) if self.evidence else raw

        # Stage 2: the design.
        probability_PR = self.probabilities(sampler, predicted)

        # Stage 3: continue and reweight. There is one draw, never repeated or topped up.
        drawn_PR = sampler.random("continue").random(probability_PR.shape) < probability_PR
        sampler.extend(list(compress(candidates, drawn_PR.flat)))
        sampler.grade(candidates)
        seen = observe(groups, predicted, probability_PR)
        loss = Loss(
            clip=ratio_range(settings.clip_low, settings.clip_high), updates=settings.updates
        )
        minibatches = loss.of_credits(self.credits(groups, seen), sampler.max_tokens)

        note_design(candidates, predicted, seen)
        # The design's expected cost. It can be below the budget if `cost_weight` is above zero.
        planned = (probability_PR * predicted.cost_PR).sum()
        sampler.log(**self.monitor.watch(predicted, seen, planned))
        if self.evidence and self.heads:
            sampler.log(**self.evidence.watch(raw, predicted, seen))
        if settings.token_share:
            sampler.log(token_share=spent_share(predicted, seen))
        if settings.monitor_every and sampler.step % settings.monitor_every == 0:
            sampler.log(**inspect_scores(sampler, groups, seen))
        self.train_heads(predicted, seen)
        return minibatches

    def probabilities(self, sampler: Sampler, predicted: Forecast) -> np.ndarray:
        settings, fraction = self.settings, self.fraction(sampler, predicted)
        warming_up = self.context.heads is None and sampler.step <= settings.warmup_steps
        is_uniform = warming_up or settings.design == "uniform"
        if self.evidence:
            harmful = self.evidence.harmful_heads()
            harmful &= self.heads_in_use() if settings.fallback and not is_uniform else set()
            predicted = self.evidence.without(harmful, predicted)
            sampler.log(fallback=bool(harmful))
            sampler.log(outcome_fallback="outcome" in harmful, cost_fallback="cost" in harmful)
        sampler.log(design_failed=False)
        if not is_uniform:
            if settings.shuffle:
                predicted = shuffled(predicted, sampler.random("shuffle"))
            if not settings.cost_head:
                predicted = without_costs(predicted)
            length_PR = predicted.prefix_tokens_PR + predicted.cost_PR
            design = Design(
                predicted.correct_PR,
                predicted.cost_PR,
                fraction * predicted.cost_PR.sum(axis=1),
                settings.floor,
                settings.covariance_weight,
                settings.cost_weight,
                shared_budget=settings.budget == "batch",
                length_PR=length_PR if settings.length_aware else None,
            )
            try:
                if settings.design == "pointwise":
                    return pointwise_probabilities(design)
                return solve_with_cvxpy(design) if settings.solver == "cvxpy" else solve(design)
            except DesignFailure as failure:
                log.warning("Step %d uses uniform probabilities: %s", sampler.step, failure)
                sampler.log(design_failed=True)
        return np.where(predicted.open_PR, fraction, 1.0)

    def fraction(self, sampler: Sampler, predicted: Forecast) -> float:
        """κ for this step."""
        settings = self.settings
        if settings.token_share is None:
            return settings.fraction
        fraction = fraction_for(settings.token_share, predicted)
        sampler.log(share_unreachable=fraction < settings.floor)
        return max(fraction, settings.floor)

    def heads_in_use(self) -> set[str]:
        return {"outcome", "cost"} if self.settings.cost_head else {"outcome"}

    def credits(self, groups: Sequence[Group], seen: CandidateOutcome) -> list[Credit]:
        draw = seen.reward_PR, seen.probability_PR, seen.finished_PR
        cap = self.settings.max_pair_weight
        if cap is None:
            advantage_PR = CORRECTIONS[self.settings.correction](*draw)
        else:
            advantage_PR = advantages.capped_pair_advantages(*draw, cap)
        credits = []
        for index, group in enumerate(groups):
            done_R = seen.finished_PR[index]
            advantage_R, weight_R = advantage_PR[index, done_R], seen.weight_PR[index, done_R]
            if self.settings.standardise and advantage_R.any():
                variance = np.cov(seen.reward_PR[index, done_R], aweights=weight_R)
                advantage_R = advantage_R / (np.sqrt(variance) + 1e-6)
            finished = list(compress(group.rollouts, done_R))
            credits.append(Credit(finished, advantage_R, len(group.rollouts), weight_R))
        return credits

    def train_heads(self, predicted: Forecast, seen: CandidateOutcome) -> None:
        from pair.methods.pair.heads import Examples, Heads

        if not predicted.open_PR.any():
            return
        self.heads = self.heads or Heads(predicted.state_RH.shape[1], self.context.seed)
        open_PR, count = predicted.open_PR, len(predicted.state_RH)
        examples = Examples(
            predicted.state_RH,
            seen.success_PR[open_PR],
            seen.suffix_tokens_PR[open_PR],
            seen.weight_PR[open_PR],
            np.zeros(count, dtype=bool),
        )
        self.heads.update(examples[seen.finished_PR[open_PR]], count)

    def health_warnings(self, steps: Sequence[Mapping[str, Any]]) -> list[str]:
        events = {
            "fell back to uniform probabilities": "design_failed",
            "set aside the head that predicts success": "outcome_fallback",
            "set aside the head that predicts length": "cost_fallback",
            "could not keep to token_share; lower prefix_tokens or floor": "share_unreachable",
        }
        return [
            f"{count} of {len(steps)} steps {event}."
            for event, column in events.items()
            if (count := sum(bool(row.get(column)) for row in steps))
        ]

    def state_dict(self) -> dict[str, Any]:
        state = {"heads": self.heads and self.heads.state_dict(), "monitor": asdict(self.monitor)}
        return state | ({"evidence": self.evidence.state_dict()} if self.evidence else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.heads = restore_heads(state["heads"])
        self.monitor = Monitor(dict(state["monitor"]["smoothed"]))
        if self.evidence and "evidence" in state:
            self.evidence.load_state_dict(state["evidence"])

    @classmethod
    def head_prefix(cls, settings: PairSettings, generation: Generation) -> int | None:
        length = prefix_length(settings.prefix_tokens, generation)
        # The uniform design uses no predictions, so it does not pay for pretraining the heads.
        return None if settings.design == "uniform" else length

    @classmethod
    def head_turns(cls, settings: PairSettings) -> int | None:
        return settings.prefix_turns or (None if settings.prefix_tokens else 1)

    @classmethod
    def has_plain_loss(cls, settings: PairSettings) -> bool:
        return True

    @classmethod
    def is_approximate(cls, settings: PairSettings) -> bool:
        reweighted = settings.correction != "pair" or settings.max_pair_weight is not None
        return reweighted or settings.standardise or settings.updates > 1

    @classmethod
    def is_control(cls, settings: PairSettings) -> bool:
        return settings.shuffle or settings.design == "uniform"

    @classmethod
    def describe_arm(cls, settings: PairSettings, summary: str) -> str:
        found = [text for (key, value), text in VARIANTS.items() if getattr(settings, key) == value]
        return " ".join([summary, *found])


def restore_heads(state: dict[str, Any] | None) -> "Heads | None":
    # Imported late, since the heads need torch and checking a config must not.
    from pair.methods.pair.heads import Heads

    return Heads.from_state(state) if state else None


def note_design(candidates: Sequence[Rollout], predicted: Forecast, seen: CandidateOutcome) -> None:
    columns = {
        "prefix_tokens": predicted.prefix_tokens_PR,
        "predicted_correct": predicted.correct_PR,
        "predicted_cost": predicted.cost_PR,
    }
    for name, value_PR in columns.items():
        for rollout, value in zip(candidates, value_PR.ravel().tolist(), strict=True):
            rollout.notes[name] = value
    for rollout, probability in zip(candidates, seen.probability_PR.flat, strict=True):
        rollout.inclusion_probability = probability
