"""Converts TRL's settings into a method's, and refuses in one message all that cannot hold.

A setting at TRL's default is never refused, since the user did not choose it. The module
`adjustments` applies those that the method has no setting for.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from math import inf
from typing import Any

from datasets import Dataset, IterableDataset
from trl import GRPOConfig

from pair.core.sections import build_section
from pair.errors import UserError, require
from pair.integrations.trl.rewards import doubts_about_correctness
from pair.methods.base import Method
from pair.methods.losses import Aggregation

# TRL adds this to a standard deviation.
STD_EPSILON = 1e-4
AGGREGATIONS: dict[str, Aggregation] = {
    "grpo": "rollout_mean",
    "sapo": "rollout_mean",
    "dr_grpo": "sequence_sum",
    "luspo": "sequence_sum",
    "dapo": "token_mean",
    "bnpo": "token_mean",
    "cispo": "token_mean",
    "vespo": "token_mean",
}
UNCLIPPED = ("cispo", "sapo", "vespo")
"""These losses damp a ratio in their own way, in place of PPO's clipping."""

NO_STOP_RULE = (
    "this method decides after each token whether to stop, which a vLLM server cannot do: set "
    'vllm_mode="colocate"'
)
_LOSS = "the method's loss has no such term"
_ENGINE = "the engine that pauses and resumes rollouts would not follow it"
_REFUSED = {
    **dict.fromkeys(("entropy_coef", "use_adaptive_entropy", "router_aux_loss_coef"), _LOSS),
    **dict.fromkeys(("generation_kwargs", "vllm_structured_outputs_regex"), _ENGINE),
    "cast_lm_head_to_fp32": _ENGINE,
    "multi_objective_aggregation": "a method works from one reward for each response",
}
_DEFAULTS = {each.name: each.default for each in fields(GRPOConfig)}


def is_chosen(args: GRPOConfig, name: str) -> bool:
    value = getattr(args, name)
    # None, 0, False and an empty dict all switch a setting off, but for a threshold.
    is_off = value is None or (not value and not _DEFAULTS[name] and "threshold" not in name)
    return not is_off and value != _DEFAULTS[name]


def written(args: GRPOConfig, name: str) -> str:
    return f"{name}={getattr(args, name)!r}"


def updates_per_batch(args: GRPOConfig) -> int:
    return max(1, args.steps_per_generation // args.gradient_accumulation_steps)


def mismatch_cap(args: GRPOConfig) -> float | None:
    """The most that a token is weighted by, for the gap between vLLM and the trainer."""
    if not (args.use_vllm and args.vllm_importance_sampling_correction):
        return None
    return args.vllm_importance_sampling_clip_max or inf


def refuse_unsupported(
    kind: type[Method], name: str, given: Mapping[str, Any], passed: Mapping[str, Any]
) -> None:
    """Needs no model. `passed` holds the trainer's arguments, and `given` the method's."""
    causes = list(_faults_of_dataset(passed))
    if passed.get("rollout_func"):
        causes.append(f"rollout_func: {_ENGINE}")
    args, settings = passed.get("args"), None
    if isinstance(args, GRPOConfig):
        causes += [*_faults_of_config(args), *_faults_of_layout(args, kind)]
        settings = _settings(kind, name, given, args, causes)
    needed_by = name if settings and kind.needs_correctness(settings) else None
    causes += doubts_about_correctness(passed, needed_by)
    _refuse(causes)


def method_settings(
    kind: type[Method], name: str, given: Mapping[str, Any], args: GRPOConfig
) -> Any:
    """Build the method's settings from those in `given`, and derive the rest from TRL's."""
    causes: list[str] = []
    settings = _settings(kind, name, given, args, causes)
    _refuse(causes)
    if hasattr(settings, "std_epsilon"):
        settings.std_epsilon = STD_EPSILON
    return settings


def _refuse(causes: list[str]) -> None:
    numbered = [f"({place}) {cause}" for place, cause in enumerate(causes, 1)]
    listed = ". ".join(numbered if len(causes) > 1 else causes)
    require(not causes, f"PairTrainer cannot run with this: {listed}")


def _faults_of_dataset(passed: Mapping[str, Any]) -> Iterator[str]:
    dataset, has_environment = passed.get("train_dataset"), passed.get("environment_factory")
    if isinstance(dataset, IterableDataset):
        yield "an IterableDataset: methods choose among all of the prompts"
    elif isinstance(dataset, Dataset):
        # A row, since a transform may add columns.
        columns = set(dataset[0]) if len(dataset) else set()
        if not columns or not ("prompt" in columns or has_environment):
            yield "train_dataset has no " + ("column 'prompt'" if columns else "rows")
        elif (has_environment or passed.get("tools")) and isinstance(dataset[0].get("prompt"), str):
            yield "tools with prompts that are text: each must be a list of chat messages"
        for column in sorted(columns & {"image", "images"}):
            yield f"the column {column}: rollouts are text"


def _faults_of_config(args: GRPOConfig) -> Iterator[str]:
    for name, reason in _REFUSED.items():
        if is_chosen(args, name):
            yield f"{written(args, name)}: {reason}"
    for name, known in {
        "loss_type": AGGREGATIONS,
        "scale_rewards": ("group", "batch", "none"),
        "importance_sampling_level": ("token", "sequence"),
    }.items():
        if getattr(args, name) not in known:
            yield f"{written(args, name)}: it must be one of {', '.join(known)}"
    for name in ("max_completion_length", "temperature"):
        if (getattr(args, name) or 0) <= 0:
            yield f"{written(args, name)}: it must be above zero"
    generations, accumulated = args.steps_per_generation, args.gradient_accumulation_steps
    if max(generations, accumulated) % min(generations, accumulated):
        yield (
            f"one of steps_per_generation ({generations}) and gradient_accumulation_steps "
            f"({accumulated}) must be a multiple of the other"
        )
    if args.num_iterations > 1 and generations < accumulated:
        yield "num_iterations needs steps_per_generation of at least gradient_accumulation_steps"


def _faults_of_layout(args: GRPOConfig, kind: type[Method]) -> Iterator[str]:
    # The first mode is TRL's default, which the user did not choose.
    if mismatch_cap(args) and (
        args.vllm_importance_sampling_mode not in ("sequence_mask", "token_truncate")
        or args.vllm_importance_sampling_clip_min
    ):
        yield (
            "no token or rollout is dropped for vLLM's mismatch: set vllm_importance_sampling_mode"
            '="token_truncate" and no vllm_importance_sampling_clip_min'
        )
    if args.use_vllm and args.vllm_mode == "server" and kind.has_stop_rule:
        yield NO_STOP_RULE
    for name in ("tp_size", "cp_size", "sp_size"):
        if (getattr(args.parallelism_config, name, None) or 1) > 1:
            yield f"parallelism_config's {name}: each process must train on whole responses"
    if args.deepspeed and not args.ds3_gather_for_generation and not args.use_vllm:
        yield "ds3_gather_for_generation=False: without vLLM, each process samples a whole model"


def _settings(
    kind: type[Method], name: str, given: Mapping[str, Any], args: GRPOConfig, causes: list[str]
) -> Any:
    """The settings that hold, or None. It adds to `causes` why any other does not."""
    for key, source in (("prompts", "generation_batch_size"), ("group_size", "num_generations")):
        if key in given:
            causes.append(f"{key} follows from GRPOConfig's {source}; set that instead")
    # Several generation batches within one optimiser step are one larger batch.
    batches = max(1, args.gradient_accumulation_steps // args.steps_per_generation)
    prompts = args.generation_batch_size * batches // args.num_generations
    own = dict(given) | {"prompts": prompts, "group_size": args.num_generations}
    settings = None
    try:
        settings = build_section(kind.Settings, own, name)
    except UserError as error:
        causes.append(str(error))
    for key, (source, value) in _chosen(args, prompts).items():
        setting = written(args, source)
        is_own_loss = hasattr(kind.Settings, "aggregation") and given.get("loss") != "pair"
        if given.get(key, value) != value or (key == "advantage" and given.get("standardise")):
            causes.append(f"the method's {key} contradicts GRPOConfig's {setting}")
        elif settings and hasattr(kind.Settings, key) and (is_own_loss or key == "updates"):
            try:
                settings = build_section(kind.Settings, own | {key: value}, name)
                own[key] = value
            except UserError as error:
                causes.append(f"{setting}: {error}")
        elif settings and key in ("aggregation", "advantage") and not kind.has_plain_loss(settings):
            causes.append(f"{setting}: the method {name} has no setting `{key}` to take it")
    return settings


def _chosen(args: GRPOConfig, prompts: int) -> dict[str, tuple[str, Any]]:
    """Map each method setting to the TRL setting that the user changed, and the value to use."""
    chosen: dict[str, tuple[str, Any]] = {}
    if 1 < updates_per_batch(args) <= prompts:
        chosen["updates"] = ("steps_per_generation", updates_per_batch(args))
    if is_chosen(args, "loss_type") and args.loss_type in AGGREGATIONS:
        chosen["aggregation"] = ("loss_type", AGGREGATIONS[args.loss_type])
    if is_chosen(args, "scale_rewards"):
        chosen["advantage"] = ("scale_rewards", "centred")
    if args.loss_type not in UNCLIPPED:
        if is_chosen(args, "epsilon"):
            chosen["clip_low"] = chosen["clip_high"] = ("epsilon", args.epsilon)
        if args.epsilon_high is not None:
            chosen["clip_high"] = ("epsilon_high", args.epsilon_high)
    return chosen
