"""Applies to a method's minibatches those of TRL's settings that the method has no key for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pair.integrations.trl.logs import reward_spread
from pair.integrations.trl.settings import (
    AGGREGATIONS,
    STD_EPSILON,
    UNCLIPPED,
    is_chosen,
    mismatch_cap,
    updates_per_batch,
    written,
)
from pair.methods.base import Method, Minibatch, Sample

_SAMPLING = "responses are not drawn from the policy's whole distribution"
_BIASES = {
    **dict.fromkeys(("top_p", "top_k", "min_p", "repetition_penalty"), _SAMPLING),
    "mask_truncated_completions": "responses that reach the length cap are not trained on",
    "top_entropy_quantile": "tokens of low entropy are not trained on",
    "off_policy_mask_threshold": "bad responses that have become unlikely are not trained on",
    "num_iterations": "later passes are off-policy",
}


def adjusted(trainer: Any, minibatches: Sequence[Minibatch]) -> list[Minibatch]:
    minibatches = [_adjusted(trainer, each) for each in minibatches]
    count = updates_per_batch(trainer.args)
    if count == 1 or len(minibatches) > 1 or getattr(trainer.method.settings, "updates", 1) > 1:
        return list(minibatches)
    (whole,) = minibatches
    return [
        replace(
            whole,
            samples=[whole.samples[place] for place in part],
            denominator=whole.denominator / count,
            on_policy=whole.on_policy and turn == 0,
        )
        for turn, part in enumerate(np.array_split(np.arange(len(whole.samples)), count))
    ]


def caveats(args: Any, method: Method, name: str) -> list[str]:
    """What a user must be told before training: each is a sentence."""
    biases = {key: why for key, why in _BIASES.items() if is_chosen(args, key)}
    if updates_per_batch(args) > 1:
        biases["steps_per_generation"] = "later updates are off-policy"
    if is_chosen(args, "loss_type") and AGGREGATIONS[args.loss_type] != "sequence_sum":
        biases["loss_type"] = "it divides by the lengths of responses"
    if args.scale_rewards == "batch":
        biases["scale_rewards"] = "it divides by the spread of the batch's rewards"
    found = []
    if biases:
        listed = "; ".join(f"{written(args, key)}, since {why}" for key, why in biases.items())
        found.append(
            f"These settings are applied, and each gives up an unbiased gradient: {listed}"
        )
    if mismatch_cap(args) and args.vllm_importance_sampling_mode != "token_truncate":
        found.append(
            "vLLM's mismatch is corrected as by token_truncate, since TRL's default drops rollouts"
        )
    if not method.grades_whole_groups:
        found.append(
            f"With the method {name}, one call of a reward function may hold part of a group, or "
            "other prompts than in TRL. It must score each response by itself, without comparing "
            "them or splitting its batch by num_generations"
        )
    return found


def _adjusted(trainer: Any, minibatch: Minibatch) -> Minibatch:
    args, method, cap = trainer.args, trainer.method, trainer.max_completion_length
    samples, denominator = list(minibatch.samples), minibatch.denominator
    aggregation = getattr(method.settings, "aggregation", None)
    if method.has_plain_loss(method.settings):
        aggregation = AGGREGATIONS[args.loss_type] if is_chosen(args, "loss_type") else None
        if aggregation == "rollout_mean":
            samples = [_scaled(each, cap / len(each.logprob_T)) for each in samples]
        elif aggregation == "token_mean":
            denominator = _weighted_tokens(samples) or denominator
    if args.loss_type == "luspo":
        denominator /= cap
    if args.mask_truncated_completions:
        ends = {*trainer.eos_token_ids, trainer._tokenizer.pad_token_id}
        # A method may stop a response before the cap, with no end token.
        kept = [
            each
            for each in samples
            if len(each.exchange.response) < cap or each.exchange.response[-1] in ends
        ]
        if aggregation == "token_mean" and _weighted_tokens(kept):
            denominator *= _weighted_tokens(kept) / _weighted_tokens(samples)
        samples = kept
    # Equal rewards still have advantages against a baseline from earlier steps.
    if args.scale_rewards == "batch" and (spread := reward_spread(trainer._sampler.groups)):
        spread += STD_EPSILON
        samples = [replace(each, advantage_T=each.advantage_T / spread) for each in samples]
    clip = _clip(trainer, minibatch.clip)
    return replace(minibatch, samples=samples, denominator=denominator, clip=clip)


def _clip(trainer: Any, own: tuple[float, float] | None) -> tuple[float, float] | None:
    """TRL's bounds where the user chose them, or asked for off-policy updates that have none."""
    args, low, high = trainer.args, 1 - trainer.epsilon_low, 1 + trainer.epsilon_high
    if args.loss_type in UNCLIPPED:
        return None
    if own is None:
        return (low, high) if args.num_iterations * updates_per_batch(args) > 1 else None
    if is_chosen(args, "epsilon"):
        return low, high
    return own if args.epsilon_high is None else (own[0], high)


def _scaled(sample: Sample, factor: float) -> Sample:
    return replace(sample, advantage_T=factor * sample.advantage_T, weight=factor * sample.weight)


def _weighted_tokens(samples: Sequence[Sample]) -> float:
    return float(sum(each.weight * len(each.logprob_T) for each in samples))
