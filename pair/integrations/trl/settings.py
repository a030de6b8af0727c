"""Converts TRL's settings into a method's, and raises an error that names any unsupported one.

A setting at TRL's default is never refused, since the user did not choose it.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from trl import GRPOConfig

from pair.core.sections import build_section
from pair.errors import require
from pair.methods.base import Method

# TRL adds this to a group's standard deviation.
STD_EPSILON = 1e-4

_LOSS = "the method's own loss has no such term"
_ENGINE = "the methods pause and resume rollouts, which needs our own engine"
_REFUSED = {
    **dict.fromkeys(("delta", "entropy_coef", "use_adaptive_entropy"), _LOSS),
    **dict.fromkeys(("top_entropy_quantile", "off_policy_mask_threshold"), _LOSS),
    **dict.fromkeys(("router_aux_loss_coef", "multi_objective_aggregation"), _LOSS),
    **dict.fromkeys(("generation_kwargs", "cache_implementation"), _ENGINE),
    "use_transformers_continuous_batching": _ENGINE,
    "mask_truncated_completions": "leaving out truncated rollouts would bias the method's gradient",
    "cast_lm_head_to_fp32": "our engine would not follow it",
}
_AGGREGATIONS = {"grpo": "rollout_mean", "dr_grpo": "sequence_sum"}
_DEFAULTS = {each.name: each.default for each in fields(GRPOConfig)}


def refuse_unsupported(args: GRPOConfig) -> None:
    for name, reason in _REFUSED.items():
        value = getattr(args, name)
        # None, 0, False and an empty list all switch a setting off.
        is_off = not value and name != "top_entropy_quantile"
        require(
            is_off or value == _DEFAULTS[name],
            f"PairTrainer does not support {name}={value!r}: {reason}",
        )
    require(bool(args.max_completion_length), "PairTrainer needs a max_completion_length")
    require(args.temperature > 0, f"temperature must be above zero, not {args.temperature}")


def method_settings(
    kind: type[Method], name: str, given: Mapping[str, Any], args: GRPOConfig
) -> Any:
    """Build the method's settings from those in `given`, and derive the rest from TRL's."""
    for key, source in (("prompts", "generation_batch_size"), ("group_size", "num_generations")):
        require(key not in given, f"{key} follows from GRPOConfig's {source}; set that instead")
    generations, accumulated = args.steps_per_generation, args.gradient_accumulation_steps
    require(
        max(generations, accumulated) % min(generations, accumulated) == 0,
        f"one of steps_per_generation ({generations}) and gradient_accumulation_steps "
        f"({accumulated}) must be a multiple of the other",
    )
    require(
        args.num_iterations == 1 or generations >= accumulated,
        "num_iterations needs steps_per_generation of at least gradient_accumulation_steps",
    )
    # Several generation batches within one optimiser step are one larger batch.
    rollouts = args.generation_batch_size * max(1, accumulated // generations)
    shape = {"prompts": rollouts // args.num_generations, "group_size": args.num_generations}

    own = shape | dict(given)
    is_exact = not kind.is_approximate(build_section(kind.Settings, own, name))
    taken: dict[str, Any] = {}
    for key, (source, value) in _chosen(args, generations // accumulated).items():
        setting = f"{source}={getattr(args, source)!r}"
        require(
            hasattr(kind.Settings, key) and value is not None,
            f"the method {name} does not support {setting}, since its own loss replaces TRL's",
        )
        require(given.get(key, value) == value, f"{key} contradicts GRPOConfig's {setting}")
        require(
            not (
                is_exact
                and kind.is_approximate(build_section(kind.Settings, own | {key: value}, name))
            ),
            f"{setting} would void the guarantee of the method {name}; to accept that, "
            f"also pass {key}={value!r}",
        )
        taken[key] = value
    settings = build_section(kind.Settings, own | taken, name)
    require(
        args.num_iterations == 1 or getattr(settings, "clip_low", None) is not None,
        f"the method {name} does not support num_iterations={args.num_iterations}, since its "
        "loss does not clip",
    )
    if hasattr(settings, "std_epsilon"):
        settings.std_epsilon = STD_EPSILON
    return settings


def _chosen(args: GRPOConfig, updates: int) -> dict[str, tuple[str, Any]]:
    """Map each method setting to the TRL setting that the user changed, and the value to use."""
    chosen: dict[str, tuple[str, Any]] = {}
    if updates > 1:
        chosen["updates"] = ("steps_per_generation", updates)
    if args.loss_type != _DEFAULTS["loss_type"]:
        chosen["aggregation"] = ("loss_type", _AGGREGATIONS.get(args.loss_type))
    if args.scale_rewards != _DEFAULTS["scale_rewards"]:
        chosen["advantage"] = ("scale_rewards", {"none": "centred"}.get(args.scale_rewards))
    # With one update to a batch, every ratio is 1 and clipping does nothing.
    if updates > 1 or args.num_iterations > 1:
        if args.epsilon != _DEFAULTS["epsilon"]:
            chosen["clip_low"] = chosen["clip_high"] = ("epsilon", args.epsilon)
        if args.epsilon_high is not None:
            chosen["clip_high"] = ("epsilon_high", args.epsilon_high)
    return chosen
