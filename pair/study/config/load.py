"""Reads a study and refuses, before any job starts, what could not run."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pair.backends.models.configs import trainable_config
from pair.core import usercode
from pair.core.sections import as_mapping, build_section, check_keys, checked, located
from pair.core.settings import (
    BUILTIN_MODELS,
    BUILTIN_REWARD,
    ENVIRONMENT_REWARD,
    UNTRAINED,
    Grading,
    Model,
    ProblemSet,
    Reward,
    Training,
)
from pair.errors import require
from pair.methods.base import prefix_length
from pair.methods.registry import method_class
from pair.study.config.arms import Arm, audited_arms, pick_arms, resolve_arms
from pair.study.config.defaults import apply_defaults, chain_task
from pair.study.config.schema import Data, Seeds, Stages, Study
from pair.study.jobs.job import job_class, kind_names
from pair.tasks.chains.problems import LOOKUP, MAX_COUNT, SPLITS
from pair.tasks.gym import SPLIT_BY_REMAINDER, make_task
from pair.tasks.loading.locations import (
    GYM,
    MBPP_IDS,
    NAMED,
    RELEASE_ROWS,
    hub_set,
    is_chains,
    is_gym,
    local_path,
)
from pair.tasks.reward_functions import signature_of
from pair.tasks.tools.toolset import Toolset

FOLDER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def load_study(raw: Mapping[str, Any]) -> Study:
    study = load_without_training(raw)
    require(bool(study.arms), "arms is empty; name at least one, such as `arms: {grpo: {}}`")
    arms = resolve_arms(study)
    _check_contrasts(study, [arm.name for arm in arms])
    _check_max_seeds(study)
    _check_schedules(study, arms)
    for key in ("memory_gb", "hours"):
        if rules := getattr(study.cluster, key):
            queued = [kind for kind in kind_names() if not job_class(kind).is_local]
            check_keys(rules, queued, f"cluster.{key}")
    for arm in arms:
        _check_range(arm, study.grading)
    repeated = [name for name in study.rerun if name not in repeated_states(study)]
    pick_arms(pick_arms(arms, study.only, "only") or arms, repeated, "rerun")

    study.data.benchmarks = study.data.benchmarks or _default_benchmarks(study.data)
    own_reward = _check_benchmarks(study)
    for name, problems in study.data.benchmarks.items():
        require(
            _rows_of(problems) != _rows_of(study.data.train),
            f"data.benchmarks.{name} is the training set; a benchmark must be held out",
        )
    if study.search.learning_rates:
        _check_search(study, own_reward)
    return study


def load_for_evaluation(raw: Mapping[str, Any]) -> Study:
    study = load_without_training({**raw, "audit": {"enabled": False}})
    _check_benchmarks(study)
    return study


def load_without_training(raw: Mapping[str, Any]) -> Study:
    """All that an audit needs: there may be no arms and no benchmarks."""
    training, stages = _first_stage(as_mapping(raw.get("training"), "training"))
    study = build_section(Study, {**raw, "training": training})
    study.stages = stages
    if "extendable" not in raw:
        # The state would double the disk of a study whose user has said that disk is short.
        study.extendable = study.max_disk_gb is None
    check_model(study.model)
    apply_defaults(study, raw)
    if study.training.budget_steps:
        # The unused `budget_tokens` must not affect any job's cache key, so reset it.
        study.training.budget_tokens = Training.budget_tokens
        study.evaluation.matched_steps = study.training.budget_steps
    _check_names("study", [study.study])

    _check_names("arms", study.arms, reserved=(UNTRAINED,))
    _check_names("arms", [arm.name for arm in resolve_arms(study)])

    has_reward = _check_environment(study)
    _check_rewards(study.grading, "grading", study, has_reward)
    if has_reward:
        study.grading = _with_environment_reward(study.grading)
    _check_rewards(benchmark_grading(study), "evaluation.grading", study, has_reward)

    if study.audit.enabled:
        _check_audit(study)
    _check_problems("data.train", study.data.train, study, not study.grading.uses_builtin())
    return study


def repeated_states(study: Study) -> set[str]:
    """The states, such as `outdated`, that `rerun` names.

    An arm of the same name takes priority.
    """
    return ({"outdated", "damaged", "deleted"} - study.arms.keys()) & set(study.rerun)


def benchmark_grading(study: Study) -> Grading:
    settings, changes = asdict(study.grading), study.evaluation.grading
    if changes.keys() & {"reward", "rewards"}:
        settings |= {"reward": None, "rewards": {}}
    return build_section(Grading, settings | changes, "evaluation.grading")


def required_columns(grading: Grading) -> list[str] | None:
    """None unless a reward is given columns as arguments."""
    signatures = list(map(signature_of, grading.own_rewards()))
    if all(each.style == "pair" for each in signatures):
        return None
    return sorted({name for each in signatures for name in each.columns})


def _check_benchmarks(study: Study) -> bool:
    """Returns whether a reward of the user's own grades them."""
    benchmarks, own_reward = study.data.benchmarks, not benchmark_grading(study).uses_builtin()
    _check_names("data.benchmarks", benchmarks, reserved=("average", "maths_average"))
    for name, problems in benchmarks.items():
        _check_problems(f"data.benchmarks.{name}", problems, study, own_reward, "test")
    for name in study.evaluation.samples_by_benchmark:
        require(
            name in benchmarks,
            f"evaluation.samples_by_benchmark: there is no benchmark {name!r}; "
            f"the benchmarks are {', '.join(benchmarks)}",
        )
    return own_reward


def _check_names(key: str, names: Iterable[str], reserved: tuple[str, ...] = ()) -> None:
    # Some file systems ignore case.
    seen: set[str] = set()
    for name in names:
        require(
            FOLDER_NAME.fullmatch(name) is not None,
            f"{key}: {name!r} cannot name a folder; use up to 100 letters, digits and _ . + -, "
            "with a letter or digit first",
        )
        require(
            name.lower() not in reserved, f"{key}.{name}: the report uses this name; pick another"
        )
        require(name.lower() not in seen, f"{key}.{name} differs from another name at most by case")
        seen.add(name.lower())


def _check_contrasts(study: Study, arms: list[str]) -> None:
    contrast = study.contrast
    require(
        not contrast or len(contrast) == len(set(contrast)) == 2,
        f"contrast must name two arms, the candidate and then the reference, not {contrast}",
    )
    require(
        not (contrast and study.contrasts),
        "contrast must not be set beside contrasts; move it under them",
    )
    named = [("contrast", name) for name in contrast] + [
        (f"contrasts.{label}.{key}", getattr(each, key))
        for label, each in study.contrasts.items()
        for key in ("arm", "against")
    ]
    for key, name in named:
        require(name in arms, f"{key}: there is no arm {name!r}; the arms are {', '.join(arms)}")


def _first_stage(training: dict[str, Any]) -> tuple[dict[str, Any], tuple[int, ...]]:
    """The section with each budget's first stage alone, and all stages of the budget in use."""
    stages: list[int] = []
    for key in ("budget_tokens", "budget_steps"):
        if isinstance(given := training.get(key), list | tuple):
            stages = checked(Stages, given, f"training.{key}")
            training = training | {key: stages[0]}
        elif given is not None:
            stages = []
    return training, tuple(stages) if stages[1:] else ()


def _check_schedules(study: Study, arms: Iterable[Arm]) -> None:
    for arm in arms if study.stages else ():
        key = f"arms.{arm.entry}" if "lr_decay" in arm.training else "training"
        decay = arm.training.get("lr_decay", study.training.lr_decay)
        require(
            decay == "none",
            f"{key}.lr_decay must be none for a budget in stages, since {decay} decay ends with "
            "the first; or give the budget as one number",
        )


def _check_max_seeds(study: Study) -> None:
    if study.max_seeds is None:
        return
    from pair.analysis.statistics import MIN_SEEDS

    require(
        bool(study.contrast or study.contrasts),
        "max_seeds adds seeds to undecided contrasts, and the study declares none; declare one, "
        "as in `contrasts: {pair_wins: {arm: pair, against: grpo}}`",
    )
    least = max(MIN_SEEDS, len(study.seeds))
    require(
        study.max_seeds >= least,
        f"max_seeds must be at least {least}, to hold the study's seeds and allow a test, "
        f"not {study.max_seeds}",
    )


def _check_audit(study: Study) -> None:
    audit = study.audit
    with located("audit", ["prefix_tokens"]):
        prefix_length(audit.prefix_tokens, study.generation)
    require(
        bool(study.environment) or not audit.prefix_turns,
        "audit.prefix_turns needs tools; set environment.tools or environment.factory",
    )
    _check_names("audit.arms", audit.arms)
    audited_arms(study)
    if audit.problems:
        _check_problems("audit.problems", audit.problems, study, not study.grading.uses_builtin())
    if audit.run:
        runs = pick_arms(resolve_arms(study), [audit.run], "audit.run")
        require(len(runs) == 1, f"audit.run must name one point of the grid {audit.run}")
    kept = sorted({*study.evaluation.fractions, 1.0})
    require(
        set(audit.checkpoints) <= set(kept),
        f"audit.checkpoints must be among evaluation.fractions, {kept}",
    )


def _check_search(study: Study, own_reward: bool) -> None:
    """A rate chosen on the reported seeds or problems would inflate its own result."""
    search, data = study.search, study.data
    checked(Seeds, search.seeds, "search.seeds")
    require(
        not set(search.seeds) & set(study.seeds), "search.seeds must differ from the study's seeds"
    )
    require(
        is_chains(data.train) or not is_chains(search.problems),
        "search.problems must name validation problems, such as `{source: validation.jsonl}`",
    )
    if (task := chain_task(data.train)) and is_chains(search.problems):
        require(
            chain_task(search.problems) == task,
            f"search.problems must be of the training set's task, such as chains/{task}validation",
        )
    _check_problems("search.problems", search.problems, study, own_reward, "validation")
    require(
        _rows_of(search.problems) not in map(_rows_of, (data.train, *data.benchmarks.values())),
        "search.problems must be neither the training set nor a benchmark",
    )


def check_model(model: Model) -> None:
    folder = Path(model.name).expanduser()
    if model.name in BUILTIN_MODELS or folder.is_dir():
        require(model.revision is None, "model.revision applies only to a model on the hub")
        if model.name not in BUILTIN_MODELS:
            trainable_config(folder, f"model.name: the folder {model.name!r}")
    else:
        require(
            _HUB_NAME.fullmatch(model.name) is not None,
            f"model.name: there is no folder {model.name!r}",
        )


def _check_problems(
    key: str, problems: ProblemSet, study: Study, own_reward: bool, gym_split: str = "train"
) -> None:
    source, path = problems.source, local_path(problems)
    given = [name for name, value in vars(problems).items() if value not in (None, "auto")]
    for name in given:
        unused = _why_unused(name, problems, path)
        require(unused is None, f"{key}.{name} {unused}")
    if is_gym(problems):
        problems.split = problems.split or gym_split
        splits = dict.fromkeys(SPLIT_BY_REMAINDER)
        require(problems.split in splits, f"{key}.split must be one of {', '.join(splits)}")
        with located(key):
            make_task(source.removeprefix(GYM), problems.settings or {})
        return
    if is_chains(problems):
        require(
            source.removeprefix("chains/") in SPLITS,
            f"{key}.source: {source!r} is no split of chains; choose from {', '.join(SPLITS)}",
        )
        require(
            (problems.limit or 0) <= MAX_COUNT,
            f"{key}.limit must be at most {MAX_COUNT} for chains, not {problems.limit}",
        )
        require(
            chain_task(problems) != LOOKUP or bool(study.environment.factory),
            f"{key}.source: {source} can only be solved with its tool; set environment.factory "
            "to config/tools/records.py:Records",
        )
        return
    if problems.path:
        require(bool(path and path.exists()), f"{key}.path: there is no file {problems.path!r}")
    require(
        path is None or path.exists(),
        f"{key}.source: there is no file {source!r}; the named sets are {', '.join(NAMED)}",
    )
    require(
        problems.release in (None, *RELEASE_ROWS),
        f"{key}.release must be at most {max(RELEASE_ROWS)}, not {problems.release}",
    )
    if source == "mbpp" and problems.split:
        require(problems.split in MBPP_IDS, f"{key}.split must be one of {', '.join(MBPP_IDS)}")
    require(
        bool(study.environment.factory) or not problems.for_reset,
        f"{key}.for_reset needs environment.factory",
    )
    if study.environment.factory and problems.for_reset is None and source not in NAMED:
        problems.for_reset = True
    if own_reward and problems.kind == "auto" and source not in NAMED:
        problems.kind = "text"
    require(
        own_reward or problems.kind != "text", f"{key}.kind is text, which needs grading.reward"
    )


def _why_unused(name: str, problems: ProblemSet, path: Path | None) -> str | None:
    source, is_file = problems.source, path is not None and path.is_file()
    if is_gym(problems):
        applies = name in ("source", "limit", "split", "seed", "settings")
        return None if applies else "does not apply to reasoning-gym"
    if name in ("seed", "settings"):
        return "applies only to reasoning-gym"
    if is_chains(problems):
        return None if name in ("source", "limit") else "does not apply to chains"
    if name == "path" and source not in NAMED:
        return "applies only to a named set; give any other file as source"
    if name == "revision" and path is not None:
        return "applies only to a set on the hub"
    if name == "release" and (source != "livecodebench" or is_file):
        return "applies only to livecodebench, on the hub or in a folder of its files"
    if name in ("split", "subset") and (name, source) != ("split", "mbpp"):
        if is_file:
            return "does not apply to a single file"
        if path is None and hub_set(problems).files:
            return f"does not apply to {source}"
    return None


def _rows_of(problems: ProblemSet) -> object:
    """A key that is equal for two problem sets that read the same rows."""
    if is_gym(problems):
        return problems.source, problems.split
    path, hub = local_path(problems), hub_set(problems)
    place = path.resolve() if path else (hub.repository, hub.subset)
    return place, hub.split, problems.start_date, problems.end_date


def _default_benchmarks(data: Data) -> dict[str, ProblemSet]:
    if is_gym(data.train):
        return {"test": replace(data.train, split="test", limit=None)}
    require(
        is_chains(data.train),
        "data.benchmarks is empty; name at least one, such as `test: {source: test.jsonl}`",
    )
    if task := chain_task(data.train):
        return {"test": ProblemSet(f"chains/{task}test")}
    return {split: ProblemSet(f"chains/{split}") for split in ("test", "test_long")}


def _check_environment(study: Study) -> bool:
    """Returns whether it has a `get_reward`. The data job checks the rest, with transformers."""
    environment = study.environment
    require(
        study.data.chat_template or not environment,
        "data.chat_template must be true beside environment, since the template writes the tools "
        "and their results",
    )
    with located("environment.tools"):
        Toolset([usercode.load(each) for each in environment.tools])
    with located("environment.factory"):
        rewarding = Toolset.named_in(environment).rewarding()
    lacking = [name for name, has_reward in rewarding.items() if not has_reward]
    others = [each for each in study.grading.all_rewards() if each.function != ENVIRONMENT_REWARD]
    require(
        len(lacking) in (0, len(rewarding)) or bool(others),
        f"environment.factory: nothing would grade the problems of {lacking}, which have no "
        "get_reward; give them one, or name a reward under grading",
    )
    return any(rewarding.values())


def _with_environment_reward(grading: Grading) -> Grading:
    """As in TRL, it adds to the other rewards. Those still decide what is correct."""
    rewards = dict(zip(grading.rewards or ["reward"], grading.all_rewards(), strict=False))
    if any(each.function == ENVIRONMENT_REWARD for each in rewards.values()):
        return grading
    name = "get_reward" if ENVIRONMENT_REWARD in rewards else ENVIRONMENT_REWARD
    return replace(grading, reward=None, rewards=rewards | {name: Reward(ENVIRONMENT_REWARD)})


def _check_rewards(grading: Grading, key: str, study: Study, has_reward: bool) -> None:
    named = [(f"rewards.{name}", each.function) for name, each in grading.rewards.items()]
    for place, function in [("reward", grading.reward), *named]:
        require(
            function != ENVIRONMENT_REWARD or has_reward,
            f"{key}.{place} needs an environment.factory whose class has a method get_reward",
        )
        if function in grading.own_rewards():
            with located(f"{key}.{place}"):
                needs_environments = signature_of(function).needs_environments
            require(
                bool(study.environment.factory) or not needs_environments,
                f"{key}.{place} takes `environments`, and so needs environment.factory",
            )


def _check_range(arm: Arm, grading: Grading) -> None:
    """Of all rewards, only the built-in grader has a range that is known before it is called."""
    rewards = [each for each in grading.all_rewards() if each.weight]
    builtin = sum(each.weight for each in rewards if each.function == BUILTIN_REWARD)
    fits = 0 <= builtin < 1 or (builtin == 1 and len(rewards) == 1)
    require(
        fits or not method_class(arm.method).needs_unit_rewards(arm.settings),
        f"arms.{arm.entry}: {arm.method} needs rewards in [0, 1], which the weights under "
        "grading.rewards do not keep; make them add up to 1",
    )
