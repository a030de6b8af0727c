"""What an arm is, in words that need no other page."""

from collections.abc import Mapping
from typing import Any

from pair.analysis.pages import counted
from pair.methods.base import MethodSettings
from pair.methods.registry import METHODS, headline, method_class

Arm = Mapping[str, Any]
"""As the report's job stores it: its `method`, `settings` and `summary`."""

FIXED_GROUPS = ("grpo", "rloo", "dr_grpo")
BATCH_SHAPE = tuple(vars(MethodSettings()))
SINGLE_ROLLOUT = "This is PAIR+ with one constant baseline in place of its predictions."
VARIANTS: dict[str, dict[tuple[str, Any], str]] = {
    "pair": {
        ("correction", "none"): "Here nothing is reweighted, so the gradient is biased.",
        ("correction", "marginal"): "Here single rollouts are reweighted, instead of pairs.",
        ("correction", "self_normalised"): "Here a group's pair weights are divided by their sum.",
        ("budget", "batch"): "Here all the prompts of a step share one token budget.",
        ("design", "uniform"): "Here every rollout has the same chance of being finished.",
        ("design", "pointwise"): "Here each rollout's chance is set without regard to its group.",
        ("cost_head", False): "Here the length of a rollout is not predicted.",
        ("shuffle", True): "Here its predictions are shuffled, so they carry no information.",
        ("standardise", True): "Here its advantages are standardised, so the gradient is biased.",
    },
    "headroom_drift": {
        ("rank", "newest"): "Here it replays the newest groups instead.",
        ("max_drift", None): "Here a group is replayed however far the policy has moved.",
    },
    "rap_walk": {("walk", False): "Here it uses plain win rates, and ignores cycles."},
}


def describe(arm: Arm) -> str:
    method, settings = arm["method"], arm["settings"]
    if method not in METHODS:
        return f"{arm['summary']} It is the study's own method, {method}.".strip()
    if method == "pair_plus":
        opening = SINGLE_ROLLOUT if settings["baseline"] == "constant" else headline(method)
        size = settings["rollouts_per_prompt"]
        prompts = settings["prompts"] * settings["group_size"] // size
        text = f"{opening} Here a step has {prompts} prompts × {counted(size, 'rollout')}."
        if settings["history"]:
            text += " Its baselines use each prompt's earlier rewards."
        if (candidates := settings["candidates"]) > 1:
            text += f" It draws its prompts from {candidates * prompts}, favouring uncertain ones."
        return text
    sentences = [headline(method)]
    sentences += [
        text for setting, text in VARIANTS.get(method, {}).items() if setting in settings.items()
    ]
    if settings.get("loss") == "pair" and method != "rloo":
        sentences.append("Here it trains with PAIR's loss.")
    elif (advantage := settings.get("advantage")) and advantage != _defaults(method)["advantage"]:
        sentences.append(f"Here its advantages are of the kind {advantage} instead.")
    return " ".join(sentences)


def changes(arm: Arm) -> dict[str, Any]:
    """Its method's settings that are not the defaults. Of a user's method, all the settings."""
    defaults = _defaults(arm["method"])
    return {
        key: value
        for key, value in sorted(arm["settings"].items())
        if key not in BATCH_SHAPE and (key not in defaults or value != defaults[key])
    }


def _defaults(method: str) -> dict[str, Any]:
    return vars(method_class(method).Settings()) if method in METHODS else {}


def is_control(arm: Arm, training: Mapping[str, Any]) -> bool:
    """Whether it decides nothing from predictions or outcomes, and is no published baseline."""
    method, settings = arm["method"], arm["settings"]
    if method == "pair":
        return settings["shuffle"] or settings.get("design") == "uniform"
    if method == "pair_plus":
        return settings["baseline"] == "constant"
    is_reshaped = any(settings.get(key, training[key]) != training[key] for key in BATCH_SHAPE)
    return method == "rloo" or (method in FIXED_GROUPS and is_reshaped)
