"""The defaults that follow from the model and from the rest of the study.

config/README.md gives each rule. The schema's own defaults hold for models of the built-in size.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from itertools import count, islice
from math import sqrt
from typing import Any

from pair.core.sections import as_mapping
from pair.core.settings import BUILTIN_MODELS, MISMATCH_CAP, Generation, ProblemSet, Training
from pair.study.config.model_config import context_length, model_config
from pair.study.config.schema import Audit, Evaluation, Study
from pair.study.installed import RESULTS
from pair.tasks.chains.problems import LOOKUP, TWO_DIGIT

# The sections whose keys decide results.
SECTIONS = ("data", "grading", "generation", "training", "heads", "search", "evaluation", "audit")
# The keys that `pair plan` shows.
ADAPTED = (
    *("training.learning_rate", "generation.max_tokens", "data.max_prompt_tokens"),
    *("training.budget_tokens", "training.mismatch_cap", "evaluation.fractions"),
    *("evaluation.samples", "evaluation.responses"),
    *("audit.prompts", "audit.head_tokens", "audit.sweep"),
)

BUILTIN_WEIGHTS, TOY_WEIGHTS, SMALL_WEIGHTS = 3e5, 1e7, 1e9
LOWEST_RATE = 1e-6
LORA_RATE_FACTOR = 10
TWO_DIGIT_CAP, SMALL_CAP, LARGE_CAP, THINKING_CAP = 288, 1024, 2048, 8192
# The cap also holds what tools return, and every turn.
TOOLS_CAP_FACTOR = 2
STEPS = 200
STEPS_PER_CHECKPOINT = 50
TOY_SAMPLES = 2


def apply_defaults(study: Study, given: Mapping[str, Any]) -> None:
    """Note which keys `given` leaves unset, and adapt their values to the study."""
    study.unset = tuple(
        f"{section}.{each.name}"
        for section in SECTIONS
        for each in fields(getattr(study, section))
        if each.name not in as_mapping(given.get(section), section)
    )
    for key, value in _adapted(study):
        if key in study.unset:
            _assign(study, key, value)


def default_values(study: Study) -> dict[str, Any]:
    """The value of each unset key, but for those that hold keys of their own."""
    values = {key: value_of(study, key) for key in study.unset}
    return {
        key: value
        for key, value in values.items()
        if not (is_dataclass(value) or isinstance(value, dict) or key == "audit.problems")
    }


def with_values(study: Study, values: Mapping[str, Any]) -> Study:
    changed = deepcopy(study)
    for key, value in values.items():
        _assign(changed, key, value)
    return changed


def value_of(study: Study, key: str) -> Any:
    section, name = key.split(".")
    return getattr(getattr(study, section), name)


def described(study: Study) -> list[str]:
    """A line for each key in use that took its value from the model or the study."""
    values = {key: value_of(study, key) for key in ADAPTED if key in study.unset}
    if "data.max_prompt_tokens" in values:
        values["data.max_prompt_tokens"] = "what the model's context holds"
    unused = (
        *(["training.learning_rate"] if study.search.learning_rates else []),
        *(["training.budget_tokens"] if study.training.budget_steps else []),
        *([] if study.audit.enabled else ["audit."]),
    )
    return [
        f"{key}: {str(value).lower()}"
        for key, value in values.items()
        if value is not None and not key.startswith(unused)
    ]


def chain_task(problems: ProblemSet) -> str:
    """What the splits of its built-in task begin with. Empty unless it is one of these two."""
    tasks = (TWO_DIGIT, LOOKUP)
    return next((each for each in tasks if problems.source.startswith(f"chains/{each}")), "")


def _assign(study: Study, key: str, value: Any) -> None:
    section, name = key.split(".")
    setattr(getattr(study, section), name, value)


def _adapted(study: Study) -> Iterator[tuple[str, Any]]:
    """Each value is applied before the next is worked out, so later rules see earlier ones."""
    training, generation, evaluation = study.training, study.generation, study.evaluation
    config = model_config(study.model, RESULTS / study.study) or {}
    weights, context = _weight_count(config), context_length(config)
    sets = (study.data.train, *study.data.benchmarks.values())
    has_two_digits = TWO_DIGIT in map(chain_task, sets) or (
        BUILTIN_MODELS.get(study.model.name) == "two_digit_model"
    )

    yield "training.learning_rate", _learning_rate(weights, bool(training.lora_rank))
    if generation.engine == "vllm":
        yield "training.mismatch_cap", MISMATCH_CAP
    yield "search.seeds", list(islice((each for each in count(1000) if each not in study.seeds), 2))

    cap = THINKING_CAP if study.data.thinking else LARGE_CAP
    if weights < TOY_WEIGHTS:
        cap = Generation.max_tokens
    elif weights < SMALL_WEIGHTS and not study.data.thinking:
        cap = SMALL_CAP
    cap *= TOOLS_CAP_FACTOR if study.environment else 1
    # Half of the context is left for the prompt.
    cap = min(cap, context // 2) if context else cap
    yield "generation.max_tokens", TWO_DIGIT_CAP if has_two_digits else cap

    # A response is taken to fill a quarter of the cap.
    length, batch = max(1, generation.max_tokens // 4), training.prompts * training.group_size
    if weights >= TOY_WEIGHTS or has_two_digits:
        yield "training.budget_tokens", STEPS * batch * length
    if weights < TOY_WEIGHTS:
        yield "evaluation.samples", None if evaluation.responses else TOY_SAMPLES
        return

    steps = training.budget_steps or training.budget_tokens / (batch * length)
    quarters = Evaluation().fractions
    fractions = quarters if steps >= 4 * STEPS_PER_CHECKPOINT else [0.5, 1.0]
    fractions = fractions if steps >= 2 * STEPS_PER_CHECKPOINT else [1.0]
    yield "evaluation.fractions", sorted({*fractions, *study.audit.checkpoints})
    # On each benchmark, a run's evaluation gets a quarter of the responses of its training.
    rollouts, checkpoints = steps * batch, len({*evaluation.fractions, 1.0})
    if not evaluation.samples:
        yield "evaluation.responses", max(1, round(rollouts / 4 / checkpoints))
    audited = round(rollouts / 4 / study.audit.group_size)
    yield "audit.prompts", min(Audit.prompts, max(4, audited))
    yield "audit.head_tokens", max(generation.max_tokens, round(rollouts * length / 10))
    yield "audit.sweep", False


def _weight_count(config: Mapping[str, Any]) -> float:
    """Roughly, and without embeddings. A model of unknown shape is taken to be large."""

    def first(*names: str) -> Any:
        return next((config[name] for name in names if isinstance(config.get(name), int)), None)

    width = first("hidden_size", "n_embd", "n_embed", "d_model")
    layers = first("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    return 12 * layers * width**2 if width and layers else float("inf")


def _learning_rate(weights: float, has_lora: bool) -> float:
    """It falls as 1/√weights, from the built-in model's rate to the usual one for billions."""
    highest = Training.learning_rate
    rate = min(highest, max(LOWEST_RATE, highest * sqrt(BUILTIN_WEIGHTS / weights)))
    return float(f"{rate * (LORA_RATE_FACTOR if has_lora else 1):.0e}")
