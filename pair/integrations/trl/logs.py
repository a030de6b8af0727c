"""Writes a method's step into TRL's metrics and its table of completions, under TRL's names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from trl.trainer.grpo_trainer import redact_secrets

from pair.analysis.rollouts import WEIGHTED_REWARD
from pair.core.engine import Ending
from pair.core.rollouts import Group, Rollout
from pair.integrations.rewards import RewardSampler
from pair.integrations.trl.rewards import TrlGrade
from pair.methods.base import Minibatch


def log_step(trainer: Any, sampler: RewardSampler, minibatches: Sequence[Minibatch]) -> None:
    """Log one step. Means weight each rollout by 1/π, where π is its chance of being finished."""
    metrics = trainer._metrics["train"]
    started = [rollout for group in sampler.groups for rollout in group.rollouts]
    trainer.state.num_input_tokens_seen += sum(
        len(each.prompt.tokens) + len(each.tokens) for each in started
    )
    metrics["num_tokens"] = [trainer.state.num_input_tokens_seen]
    metrics["generated_tokens"] = [sampler.ledger.generated_tokens]
    graded = [(each, each.grade) for each in started if isinstance(each.grade, TrlGrade)]
    values = {f"method/{name}": value for name, value in sampler.metrics.items()}
    values["completions/finished_ratio"] = len(graded) / max(1, len(started))
    if sampler.has_tools and started:
        metrics["observation_tokens"] = [sampler.ledger.observation_tokens]
        calls = sum(each.tool_calls for each in started)
        values["tools/call_frequency"] = calls / len(started)
        values["tools/failure_frequency"] = sum(each.tool_errors for each in started) / max(
            1, calls
        )
    if graded:
        values |= _means(graded, trainer.reward_func_names)
        groups = [
            [each.reward for each in group.rollouts if each.grade] for group in sampler.groups
        ]
        if compared := [len(set(rewards)) == 1 for rewards in groups if len(rewards) > 1]:
            values["frac_reward_zero_std"] = float(np.mean(compared))
    if sampler.basis == "unknown":
        values.pop("accuracy", None)
        metrics.pop("accuracy", None)
    reported: dict[str, list[float]] = {}
    for name, each in gather_object(list(trainer._pending_metrics.items())):
        reported.setdefault(name, []).extend(each)
    trainer._pending_metrics.clear()
    for name, value in (
        values | {name: float(np.mean(each)) for name, each in reported.items()}
    ).items():
        metrics[name].append(value)
    if trainer.log_completions:
        trainer.completion_table = _table(graded, minibatches, trainer.reward_func_names)


def reward_spread(groups: Sequence[Group]) -> float:
    """The standard deviation of a step's rewards, which is logged as `reward_std`."""
    started = [rollout for group in groups for rollout in group.rollouts]
    graded = [(each, each.grade) for each in started if isinstance(each.grade, TrlGrade)]
    return float(np.nan_to_num(_means(graded, ())["reward_std"])) if graded else 0.0


def _means(
    graded: Sequence[tuple[Rollout, TrlGrade]], functions: Sequence[str]
) -> dict[str, float]:
    weight_R = np.array([1 / rollout.inclusion_probability for rollout, _ in graded])

    def moments(values: Sequence[float]) -> tuple[float, float]:
        value_R = np.array(values, dtype=float)
        known_R = ~np.isnan(value_R)
        if not (count := known_R.sum()):
            return np.nan, np.nan
        mean = np.average(value_R[known_R], weights=weight_R[known_R])
        variance = np.average((value_R[known_R] - mean) ** 2, weights=weight_R[known_R])
        return float(mean), float(np.sqrt(variance * count / max(1, count - 1)))

    lengths = [len(rollout.tokens) for rollout, _ in graded]
    found = {
        "completions/mean_length": moments(lengths)[0],
        "completions/min_length": float(min(lengths)),
        "completions/max_length": float(max(lengths)),
        "completions/clipped_ratio": moments([each.ending == Ending.LENGTH for each, _ in graded])[
            0
        ],
        "accuracy": moments(
            [grade.status == "correct" if grade.is_judged else np.nan for _, grade in graded]
        )[0],
    }
    ended = [np.nan if each.ending == Ending.LENGTH else len(each.tokens) for each, _ in graded]
    known = [length for length in ended if not np.isnan(length)]
    # TRL logs zeros where every response was cut off.
    found["completions/mean_terminated_length"] = moments(ended)[0] if known else 0.0
    found["completions/min_terminated_length"] = float(min(known, default=0))
    found["completions/max_terminated_length"] = float(max(known, default=0))
    found["reward"], found["reward_std"] = moments(
        [grade.reward if grade.is_scored else np.nan for _, grade in graded]
    )
    for place, name in enumerate(functions):
        own = moments([grade.by_function[place] for _, grade in graded])
        found[f"rewards/{name}/mean"], found[f"rewards/{name}/std"] = own
    return found


def _table(
    graded: Sequence[tuple[Rollout, TrlGrade]],
    minibatches: Sequence[Minibatch],
    functions: Sequence[str],
) -> dict[str, Any]:
    """Tabulate the finished rollouts. Each advantage is weighted, and summed over its tokens."""
    samples = [sample for minibatch in minibatches for sample in minibatch.samples]
    # Equal responses may have different weights, so a rollout is found by its own list of tokens.
    advantages = {id(each.exchange.response): float(each.advantage_T.sum()) for each in samples}
    grades = [grade for _, grade in graded]
    names = dict.fromkeys(name for grade in grades for name in grade.extra)
    extra = {name: redact_secrets([grade.extra.get(name) for grade in grades]) for name in names}
    extra["tokens"] = [len(rollout.tokens) for rollout, _ in graded]
    extra["probability"] = [rollout.inclusion_probability for rollout, _ in graded]
    extra[WEIGHTED_REWARD] = [grade.reward if grade.is_scored else np.nan for grade in grades]
    return {
        "prompt": redact_secrets([grade.prompt for grade in grades]),
        "completion": redact_secrets([grade.completion for grade in grades]),
        "rewards": {
            name: [grade.by_function[place] for grade in grades]
            for place, name in enumerate(functions)
        },
        "advantages": [advantages.get(id(each.exchange.response), 0.0) for each, _ in graded],
        "extra": extra,
    }
