"""Scores one model on benchmarks, through the same jobs as a study's evaluation."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import polars as pl

from pair.analysis.evaluation.metrics import metrics_table
from pair.analysis.evaluation.responses import benchmark_folders
from pair.core.sections import as_mapping
from pair.core.settings import BUILTIN_MODEL, ENVIRONMENT_REWARD
from pair.core.storage.documents import MANIFEST
from pair.core.storage.spreadsheets import write_csv
from pair.errors import UserError, require
from pair.study.config.load import load_for_evaluation
from pair.study.config.model_config import context_length, model_config
from pair.study.config.schema import Study
from pair.study.jobs.job import JOB_FILE, Job, without
from pair.study.kinds.data import DataJob
from pair.study.kinds.train import TrainJob
from pair.study.links import link_result
from pair.study.local import run_here
from pair.study.outputs import require_own_file, require_own_folder
from pair.study.planning.plan import plan_evaluation_alone
from pair.tasks.workers import usable_cores

# The least cap that the context allows, since nothing probes whether responses are cut off.
LONGEST_RESPONSE = 2048


def score_model(
    model: str,
    sources: Sequence[str],
    limit: int | None,
    sampling: Mapping[str, Any],
    settings: Mapping[str, Any],
    out: Path,
) -> pl.DataFrame:
    """`settings` are a study's, and the other arguments take precedence over them."""
    require_own_folder(out, "responses", "grades")
    require_own_file(out / "summary.csv", ",pass_at_samples,", ",format_version\n")
    names = ("model", "data", "generation", "evaluation", "grading", "environment", "compute")
    raw = {name: as_mapping(settings.get(name), name) for name in names}
    for name, trained_with in _settings_of_run(Path(model).expanduser()).items():
        replaced = ["rewards"] if "reward" in raw[name] else []
        raw[name] = without(trained_with, *replaced) | raw[name]
    is_run = (Path(model).expanduser() / JOB_FILE).is_file()
    revision = raw["model"].get("revision") if raw["model"].get("name", model) == model else None
    raw["model"] = {"name": str(Path(model, "model")) if is_run else model, "revision": revision}
    raw["evaluation"] |= sampling
    if "responses" not in raw["evaluation"]:
        # There is no training to be in proportion with.
        raw["evaluation"].setdefault("samples", 2)
    raw["compute"].setdefault("threads", usable_cores())
    raw["data"].pop("train", None)
    if sources:
        raw["data"]["benchmarks"] = {name: {"source": each} for name, each in _named(sources)}
        raw["evaluation"]["samples_by_benchmark"] = {
            name: count
            for name, count in (raw["evaluation"].get("samples_by_benchmark") or {}).items()
            if name in raw["data"]["benchmarks"]
        }
    require(bool(raw["data"].get("benchmarks")), "name a benchmark with --benchmark")
    if limit is not None:
        sets = as_mapping(raw["data"]["benchmarks"], "data.benchmarks").items()
        raw["data"]["benchmarks"] = {
            name: as_mapping(each, name) | {"limit": limit} for name, each in sets
        }
    study = load_for_evaluation({**raw, "seeds": settings.get("seeds", [0])})

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"--out: {out} cannot be made: {error.strerror}") from None
    has_cap = study.evaluation.max_tokens or "max_tokens" in raw["generation"]
    if not has_cap and model != BUILTIN_MODEL:
        study.evaluation = replace(study.evaluation, max_tokens=_default_cap(study, out))

    plan = run_here(plan_evaluation_alone(study, out), lambda plan: plan.due)
    for path, folder in plan.links.items():
        link_result(path, folder)
    grades = plan.jobs[plan.links[out / "grades"]]
    protocol = {key: getattr(study.evaluation, key) for key in ("temperature", "top_p", "top_k")}
    protocol["max_tokens"] = study.evaluation.max_tokens or study.generation.max_tokens
    table = metrics_table(grades.folder, benchmark_folders(grades.inputs), protocol)
    write_csv(out / "summary.csv", table)
    return table


def describe(table: pl.DataFrame) -> str:
    lines, width = [], max(map(len, table["benchmark"]))
    for row in table.iter_rows(named=True):
        notes = [f"{row['problems']:,} problems × {row['samples']} samples"]
        if row["too_long"]:
            notes.append(f"{row['too_long']:,} more left out, as over data.max_prompt_tokens")
        if row["truncated"]:
            notes.append(f"{row['truncated']:.0%} cut off at --max-tokens {row['max_tokens']}")
        interval = f"[{row['accuracy_low']:.1%}, {row['accuracy_high']:.1%}]"
        lines.append(
            f"{row['benchmark']:<{width}}  {row['accuracy']:6.1%} {interval}  {'; '.join(notes)}"
        )
    return "\n".join(lines)


def _settings_of_run(folder: Path) -> dict[str, dict[str, Any]]:
    """The run's settings for prompting, generating, calling tools and finding answers.

    Its rewards count only if its environment has one, which would otherwise decide by itself.
    """
    if not (folder / JOB_FILE).is_file():
        return {}
    run = Job.read(folder.resolve())
    if not isinstance(run, TrainJob):
        raise UserError(f"{folder} is a {run.kind} job, not a run")
    require((folder / MANIFEST).exists(), f"the run {folder} has not finished")
    found: dict[str, dict[str, Any]] = {
        "generation": asdict(run.generation),
        "grading": {"answer_prefix": run.grading.answer_prefix},
    }
    if run.environment:
        found["environment"] = asdict(run.environment)
    if any(each.function == ENVIRONMENT_REWARD for each in run.grading.rewards.values()):
        found["grading"]["rewards"] = asdict(run.grading)["rewards"]
    if (run.inputs["data"] / JOB_FILE).is_file():
        data = DataJob.read(run.inputs["data"])
        found["data"] = asdict(data.prompts) | {"max_prompt_tokens": data.max_prompt_tokens}
    return found


def _named(sources: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Name each benchmark after its file, adding the folder's name where two would clash."""

    def short(source: str, parts: int) -> str:
        *folders, name = Path(source).parts[-parts:] or [""]
        name = re.sub(r"(?i)\.(jsonl?|ndjson|[ct]sv|parquet|arrow)(\.gz)?$", "", name)
        return re.sub(r"[^A-Za-z0-9_.+-]+", "_", "-".join([*folders, name])).lstrip("_.+-") or "set"

    plain = [short(source, 1) for source in sources]
    seen = set()
    for source, name in zip(sources, plain, strict=True):
        given = re.fullmatch(r"([\w.+-]+)=(.+)", source)
        if given and not Path(source).exists():
            name, source = given.groups()
        elif plain.count(name) > 1:
            name = short(source, 2)
        require(name not in seen, f"two benchmarks are named {name}; write one as NAME=SOURCE")
        seen.add(name)
        yield name, source


def _default_cap(study: Study, out: Path) -> int:
    context = context_length(model_config(study.model, out) or {}) or 2 * LONGEST_RESPONSE
    return max(study.generation.max_tokens, min(LONGEST_RESPONSE, context // 2))
