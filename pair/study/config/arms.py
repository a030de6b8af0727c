"""Resolves a study's arms: each is a named method with every setting filled in.

An audit measures these, and adds controls and sweeps of the main settings.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from inspect import signature
from itertools import product
from math import prod
from typing import Any

from pair.core import usercode
from pair.core.sections import as_mapping, build_section, check_keys, checked, field_types, located
from pair.core.settings import Training
from pair.errors import UserError, require
from pair.methods.base import MethodSettings, prefix_length
from pair.methods.pair.settings import ABLATIONS
from pair.methods.registry import method_class
from pair.study.config.schema import Study

MAX_GRID_POINTS = 1000
# With the learning rate, these are the keys of `training` that an arm may set for itself.
ARM_TRAINING = (
    *("lr_warmup_ratio", "lr_decay", "lr_min_ratio", "weight_decay"),
    *("kl_weight", "importance_ratio", "loss_function", "mismatch_cap"),
)
REFERENCE = "full_groups"
# Bases of sweeps that are more than a method's name.
_BASES: dict[str, dict[str, Any]] = {"pair_batch": {"method": "pair", "budget": "batch"}}


@dataclass(frozen=True)
class Arm:
    name: str
    entry: str
    """Its key under `arms`, which the points of a grid share."""
    method: str
    settings: Any
    """An instance of the method's `Settings`."""
    learning_rate: float | None
    """None if the study's search is to choose it."""
    head_prefix: int | None
    """The prefix length of the pretrained heads that it needs, if any."""
    embedder: str | None
    training: dict[str, Any]
    """The keys of `ARM_TRAINING` that it sets."""
    learning_rate_from: str | None = None
    """The arm whose rate it takes. If that one takes another's, this names the last in line."""
    given: frozenset[str] = frozenset()
    """The keys that do not take their defaults."""
    head_turns: int | None = None
    """With tools, the turns after which its heads predict, in place of `head_prefix`."""


@dataclass(frozen=True)
class Audited:
    arm: Arm
    sweep: str | None = None
    """The method and the setting that it varies, as in `pair.fraction`."""
    value: float | None = None


def resolve_arms(study: Study) -> list[Arm]:
    ablations = _ablations(study)
    arms = _resolve_entries(study.arms | ablations, study, "arms")
    if study.search.ablations_inherit:
        arms = [_inheriting(arm) if arm.entry in ablations else arm for arm in arms]
    by_name = {arm.name: arm for arm in arms}
    return [_with_inherited_rate(arm, by_name) for arm in arms]


def _resolve_entries(entries: dict[str, Any], study: Study, heading: str) -> list[Arm]:
    return [
        _resolve(name, entry, given, study, f"{heading}.{entry}")
        for entry, raw in entries.items()
        for name, given in _grid_points(entry, raw, f"{heading}.{entry}")
    ]


def pick_arms(arms: Sequence[Arm], names: Sequence[str], key: str) -> list[Arm]:
    """The arms with these names. The name of a grid stands for all its points."""
    known = dict.fromkeys(name for arm in arms for name in (arm.entry, arm.name))
    for name in names:
        require(name in known, f"{key}: there is no arm {name!r}; the arms are {', '.join(known)}")
    return [arm for arm in arms if arm.name in names or arm.entry in names]


def _ablations(study: Study) -> dict[str, Any]:
    """Each is the arm `pair` with one setting changed."""
    if not study.ablations:
        return {}
    base = {"method": "pair"} | as_mapping(study.arms.get("pair"), "arms.pair")
    require(
        "pair" in study.arms and base["method"] == "pair",
        "ablations needs an arm named pair that runs the method pair",
    )
    return {name: base | change for name, change in ABLATIONS.items() if name not in study.arms}


def _inheriting(ablation: Arm) -> Arm:
    """If `pair` has a fixed or inherited rate, the ablation has copied that already."""
    if ablation.learning_rate is not None or ablation.learning_rate_from is not None:
        return ablation
    # If `pair` is a grid, the parent is its point with the same labels.
    return replace(ablation, learning_rate_from="pair" + ablation.name.removeprefix(ablation.entry))


def _with_inherited_rate(arm: Arm, arms: dict[str, Arm]) -> Arm:
    source, line = arm, [arm.name]
    while (name := source.learning_rate_from) is not None:
        key = f"arms.{source.entry}.learning_rate_from"
        require(name in arms, f"{key}: there is no arm {name!r}; the arms are {', '.join(arms)}")
        require(name not in line, f"{key} makes a cycle: {' takes from '.join([*line, name])}")
        source = arms[name]
        line.append(name)
    if source is arm:
        return arm
    given = arm.given | (source.given & {"learning_rate"})
    return replace(
        arm, learning_rate=source.learning_rate, learning_rate_from=source.name, given=given
    )


def _grid_points(entry: str, raw: object, place: str) -> Iterator[tuple[str, dict[str, Any]]]:
    given, key = as_mapping(raw, place), f"{place}.grid"
    grid = as_mapping(given.pop("grid", None), key)
    for setting, values in grid.items():
        require(isinstance(values, list) and bool(values), f"{key}.{setting} must list some values")
        require(setting not in given, f"{key}.{setting} is also set beside the grid")
    size = prod(map(len, grid.values()))
    require(size <= MAX_GRID_POINTS, f"{key} has {size} points; the limit is {MAX_GRID_POINTS}")
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        labels = [f"{setting}-{_label(value)}" for setting, value in point.items()]
        yield "+".join([entry, *labels]), given | point


def _label(value: object) -> str:
    text = "null" if value is None else str(value).lower()
    return re.sub(r"[^a-z0-9.-]+", "_", text)


def _resolve(name: str, entry: str, given: dict[str, Any], study: Study, key: str) -> Arm:
    method = str(given.get("method", entry))
    with located(f"{key}.method"):
        method_type = method_class(method)
    schema: Any = method_type.Settings
    names = list(field_types(schema))
    common = ("method", "grid", "learning_rate", "learning_rate_from")
    check_keys(given, [*common, *names, *ARM_TRAINING], key)

    # A method that declares a batch shape of its own keeps it.
    inherited = {
        setting: getattr(study.training, setting)
        for setting, default in asdict(MethodSettings()).items()
        if getattr(schema, setting) == default
    }
    given = inherited | given
    rate = None if study.search.learning_rates else study.training.learning_rate
    if "learning_rate" in given:
        rate = _training_value("learning_rate", given, key)
    parent = given.get("learning_rate_from")
    require(
        parent is None or isinstance(parent, str),
        f"{key}.learning_rate_from must be the name of an arm, not {parent!r}",
    )
    require(
        parent is None or "learning_rate" not in given,
        f"{key}.learning_rate_from replaces learning_rate; set only one",
    )
    own = {setting: given[setting] for setting in names if setting in given}
    settings = build_section(schema, own, key)
    if usercode.is_reference(method):
        _check_storable(settings, key)
    require(
        bool(study.environment) or not getattr(settings, "prefix_turns", None),
        f"{key}.prefix_turns needs tools, and the study has no environment; use prefix_tokens",
    )
    turns = method_type.head_turns(settings) if study.environment else None
    with located(key, names):
        head_prefix = method_type.head_prefix(settings, study.generation)
    # If the method has a setting of the same name, the value goes to it and not to the trainer.
    training = {
        each: _training_value(each, given, key)
        for each in ARM_TRAINING
        if each in given and each not in names
    }
    if loss := training.get("loss_function", study.training.loss_function):
        with located(f"{key if 'loss_function' in training else 'training'}.loss_function"):
            _check_loss(loss)
    embedder = method_type.embedder(settings)
    chosen = frozenset({*given, *(["learning_rate"] if rate is None else [])})
    return Arm(
        name, entry, method, settings, rate, head_prefix, embedder, training, parent, chosen, turns
    )


def _training_value(setting: str, given: dict[str, Any], key: str) -> Any:
    return checked(field_types(Training)[setting], given[setting], f"{key}.{setting}")


def _check_storable(settings: Any, key: str) -> None:
    """A job builds the settings again from JSON, defaults included."""
    try:
        stored = json.dumps(asdict(settings))
    except TypeError as error:
        raise UserError(f"{key}: settings must be numbers, text, lists or dicts: {error}") from None
    build_section(type(settings), json.loads(stored), key)


def _check_loss(reference: str) -> None:
    function = usercode.load(reference)
    try:
        signature(function).bind("logprob_T", "samples", "minibatch")
    except (TypeError, ValueError):
        raise UserError(f"{reference} must take (logprob_T, samples, minibatch)") from None


def audited_arms(study: Study) -> list[Audited]:
    arms = resolve_arms(study) + _resolve_entries(study.audit.arms, study, "audit.arms")
    names = [arm.name for arm in arms]
    for name in names:
        require(names.count(name) == 1, f"audit.arms.{name} has the name of an arm under arms")
        require(name != REFERENCE, f"the audit uses the name {name}; give that arm another")

    controls = {name: entry for name, entry in _controls(study).items() if name not in names}
    audited = [Audited(arm) for arm in (*arms, *_resolve_entries(controls, study, "audit"))]
    for base, setting, values in _sweeps(study) if study.audit.sweep else ():
        for value in values:
            name = f"{base}+{setting}-{value}"
            entry = _entry(study, **_BASES.get(base, {"method": base}), **{setting: value})
            (arm,) = _resolve_entries({name: entry}, study, "audit")
            if name not in names:
                audited.append(Audited(arm, f"{base}.{setting}", value))
    return audited


def _controls(study: Study) -> dict[str, dict[str, Any]]:
    controls = {REFERENCE: _entry(study, "rloo")}
    if study.audit.sweep:
        controls["single_rollout"] = _entry(study, "pair_plus", baseline="constant")
        controls["pair_plus"] = _entry(study, "pair_plus")
    return controls


def _sweeps(study: Study) -> Iterator[tuple[str, str, list[Any]]]:
    audit, generation = study.audit, study.generation
    sizes = sorted({size for halvings in range(4) if (size := audit.group_size >> halvings) >= 2})
    prefix = prefix_length(audit.prefix_tokens, generation)
    prefixes = (prefix // 2, prefix, 2 * prefix, 4 * prefix)
    yield "rloo", "group_size", sizes
    yield "pair", "group_size", sizes[-3:]
    if turns := audit.turns(bool(study.environment)):
        yield "pair", "prefix_turns", list(range(max(1, turns - 1), turns + 3))
    else:
        yield "pair", "prefix_tokens", [n for n in prefixes if 0 < n < generation.max_tokens]
    fractions = [each for each in (0.25, 0.5, 0.75) if each >= audit.floor]
    yield "pair", "fraction", fractions
    if audit.extended:
        yield "pair_batch", "fraction", fractions
        # The design's objective grows as G², and a token's price must fall as responses lengthen.
        unit = audit.group_size**2 / generation.max_tokens
        prices = [float(f"{multiple * unit:.2g}") for multiple in (0, 2, 4, 8, 16)]
        yield "pair", "cost_weight", prices
        yield "pair_batch", "cost_weight", prices
    rollouts = study.training.prompts * study.training.group_size
    yield "pair_plus", "rollouts_per_prompt", [each for each in (1, 4) if rollouts % each == 0]


def _entry(study: Study, method: str, **settings: Any) -> dict[str, Any]:
    """An audited arm's settings. `prompts` is scaled to keep the rollouts per step about equal."""
    if method == "pair_plus":
        return {"method": method} | settings
    audit = study.audit
    entry: dict[str, Any] = {"method": method, "group_size": audit.group_size}
    if method == "pair":
        keys = ("prefix_tokens", "prefix_turns", "fraction", "floor")
        entry |= {key: getattr(audit, key) for key in keys}
    entry |= settings
    return entry | {"prompts": study.training.prompts * audit.group_size // entry["group_size"]}
