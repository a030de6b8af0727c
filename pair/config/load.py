"""Reads a study and refuses, before any job starts, what could not run."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pair import usercode
from pair.config.arms import pick_arms, resolve_arms
from pair.config.schema import BUILTIN_MODEL, Data, Model, ProblemSet, Study
from pair.config.sections import build_section, located
from pair.errors import require
from pair.methods.base import prefix_length
from pair.tasks.chains.problems import MAX_COUNT, SPLITS

UNTRAINED = "untrained"
FOLDER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def load_study(raw: Mapping[str, Any]) -> Study:
    # On the command line, `only=grpo,pair` arrives as text.
    lists = {key: raw[key].split(",") for key in ("only", "rerun") if isinstance(raw.get(key), str)}
    study = build_section(Study, {**raw, **lists})
    _check_names("study", [study.study])
    _check_seeds(study.seeds)

    require(bool(study.arms), "arms is empty; name at least one, such as `arms: {grpo: {}}`")
    _check_names("arms", study.arms, reserved=UNTRAINED)
    arms = resolve_arms(study)
    _check_names("arms", [arm.name for arm in arms])
    pick_arms(pick_arms(arms, study.only, "only") or arms, study.rerun, "rerun")
    if study.audit.enabled:
        with located("audit", ["prefix_tokens"]):
            prefix_length(study.audit.prefix_tokens, study.generation)

    if study.grading.reward:
        with located("grading.reward"):
            require(callable(usercode.load(study.grading.reward)), "it is not a function")

    _check_model(study.model)
    _check_problems("data.train", study.data.train)
    study.data.benchmarks = study.data.benchmarks or _default_benchmarks(study.data)
    _check_names("data.benchmarks", study.data.benchmarks, reserved="average")
    for name, problems in study.data.benchmarks.items():
        _check_problems(f"data.benchmarks.{name}", problems)
        require(
            problems.source != study.data.train.source,
            f"data.benchmarks.{name} is the training set; a benchmark must be held out",
        )
    return study


def is_chains(problems: ProblemSet) -> bool:
    return problems.source.startswith("chains/")


def _check_names(key: str, names: Iterable[str], reserved: str | None = None) -> None:
    # Some file systems ignore case.
    seen: set[str] = set()
    for name in names:
        require(
            FOLDER_NAME.fullmatch(name) is not None,
            f"{key}: {name!r} cannot name a folder; use up to 100 letters, digits and _ . + -, "
            "with a letter or digit first",
        )
        require(name.lower() != reserved, f"{key}.{name}: the report uses this name; pick another")
        require(name.lower() not in seen, f"{key}.{name} differs from another name at most by case")
        seen.add(name.lower())


def _check_seeds(seeds: list[int]) -> None:
    require(bool(seeds), "seeds is empty; give at least one")
    require(min(seeds) >= 0, f"seeds must not be negative: {seeds}")
    require(len(set(seeds)) == len(seeds), f"seeds must all differ: {seeds}")


def _check_model(model: Model) -> None:
    folder = Path(model.name).expanduser()
    if model.name == BUILTIN_MODEL or folder.is_dir():
        require(model.revision is None, "model.revision applies only to a model on the hub")
        require(
            model.name == BUILTIN_MODEL or (folder / "config.json").is_file(),
            f"model.name: the folder {model.name!r} has no config.json",
        )
    else:
        require(
            _HUB_NAME.fullmatch(model.name) is not None,
            f"model.name: there is no folder {model.name!r}",
        )


def _check_problems(key: str, problems: ProblemSet) -> None:
    source = problems.source
    if is_chains(problems):
        require(
            source.removeprefix("chains/") in SPLITS,
            f"{key}.source: {source!r} is no split of chains; choose from {', '.join(SPLITS)}",
        )
        require(
            (problems.limit or 0) <= MAX_COUNT,
            f"{key}.limit must be at most {MAX_COUNT} for chains, not {problems.limit}",
        )
    else:
        require(Path(source).expanduser().is_file(), f"{key}.source: there is no file {source!r}")


def _default_benchmarks(data: Data) -> dict[str, ProblemSet]:
    require(
        is_chains(data.train),
        "data.benchmarks is empty; name at least one, such as `test: {source: test.jsonl}`",
    )
    return {split: ProblemSet(f"chains/{split}") for split in ("test", "test_long")}
