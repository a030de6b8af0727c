"""Reads the stored jobs that a report is made from."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import polars as pl
from safetensors import SafetensorError, safe_open

from pair.analysis.audit.store import read_audit
from pair.analysis.dialogues import spoken
from pair.analysis.evaluation.metrics import metrics_at
from pair.analysis.evaluation.responses import (
    RunRecord,
    benchmark_folders,
    count_too_long,
    read_run_record,
)
from pair.analysis.report.results import (
    ArmResults,
    Measurement,
    Provenance,
    Results,
    RunResults,
)
from pair.core.settings import UNTRAINED
from pair.core.storage.documents import MANIFEST, read_document
from pair.core.storage.tables import read_table
from pair.methods.descriptions import changed_settings, describe_arm
from pair.tasks.store import load_texts

PROBLEMS_PER_BENCHMARK = 2
LONGEST_TEXT = 2000
SAMPLES = pl.Schema(
    dict.fromkeys(("benchmark", "id", "prompt", "arm", "status", "response"), pl.String())
    | {"seed": pl.Int64()}
)

SHOWN_LIBRARIES = ("python", "torch", "transformers", "vllm")


RunLoader = Callable[[int, Path, Path], RunResults]
"""Takes a seed, and the folders of one stage's training and grades."""


def load_results(settings: Mapping[str, Any], inputs: Mapping[str, Path]) -> Results:
    load = cache(_load_run)
    *earlier, last = (
        load_stage(settings, inputs, load, stage) for stage in range(_stage_count(settings))
    )
    return replace(
        last,
        audit=read_audit(inputs["audit"]) if "audit" in inputs else None,
        samples=_load_samples(last, inputs),
        provenance=_load_provenance(inputs),
        too_long={name: count_too_long(each) for name, each in benchmark_folders(inputs).items()},
        earlier_stages=earlier,
    )


def load_stage(
    settings: Mapping[str, Any], inputs: Mapping[str, Path], load: RunLoader, stage: int = -1
) -> Results:
    """The runs up to the end of one stage, counted from 0, and nothing else of the study."""
    study, count = settings["study"], _stage_count(settings)
    budgets = (study.get("stages") or [1])[: stage % count + 1]
    if count > 1:
        study = _with_budget(study, budgets[-1])

    def graded(arm: str) -> dict[int, Path]:
        names = {seed: f"grade:{arm}:{seed}" for seed in settings.get("seeds") or study["seeds"]}
        return {seed: inputs[name] for seed, name in names.items() if name in inputs}

    def load_run(arm: str, seed: int) -> RunResults:
        ends = (f":{number}" * (number < count) for number in range(1, len(budgets) + 1))
        folders = ((f"train:{arm}:{seed}{end}", f"grade:{arm}:{seed}{end}") for end in ends)
        parts = [load(seed, inputs[train], inputs[grade]) for train, grade in folders]
        return _joined(parts, budgets, matches_steps=not study["training"]["budget_steps"])

    def mixed_with(arm: str) -> frozenset[str]:
        pairs = settings["mixed_code"]
        return frozenset(b if a == arm else a for a, b in pairs if arm in (a, b))

    def load_arm(name: str, stored: Mapping[str, Any]) -> ArmResults:
        runs = [load_run(name, seed) for seed in graded(name)]
        tuned = inputs.get(f"tune:{name}")
        search = read_document(tuned / "search.json") if tuned else None
        told = describe_arm(stored, study["training"])
        return ArmResults(
            name,
            runs,
            method=stored["method"],
            approximate=stored["approximate"],
            is_control=told.is_control,
            allocates=not told.has_fixed_groups,
            monitors_heads=told.monitors_heads,
            search=search,
            changes=changed_settings(stored) | stored.get("training", {}),
            has_failures=any(
                each["failed"] for each in settings["missing"] if each["name"] == name
            ),
            description=told.summary,
            featured_as=told.featured_as,
            batch=told.batch,
            learning_rate=search["learning_rate"] if search else stored["learning_rate"],
            learning_rate_from=stored.get("learning_rate_from"),
            mixed_with=mixed_with(name),
        )

    untrained = [_load_untrained(seed, grades) for seed, grades in graded(UNTRAINED).items()]
    start = ArmResults(UNTRAINED, untrained, mixed_with=mixed_with(UNTRAINED))
    return Results(
        study=study,
        untrained=start if untrained else None,
        arms={name: load_arm(name, arm) for name, arm in settings["arms"].items() if graded(name)},
        missing=settings["missing"],
        audit=None,
        samples=pl.DataFrame(schema=SAMPLES),
        code_notes=settings["code_notes"],
        settings=settings,
    )


def _stage_count(settings: Mapping[str, Any]) -> int:
    return len(settings["study"].get("stages") or [None])


def _with_budget(study: Mapping[str, Any], budget: int) -> dict[str, Any]:
    if not study["training"]["budget_steps"]:
        return {**study, "training": study["training"] | {"budget_tokens": budget}}
    training, evaluation = {"budget_steps": budget}, {"matched_steps": budget}
    changed = {"training": study["training"] | training}
    return {**study, **changed, "evaluation": study["evaluation"] | evaluation}


def _joined(
    stages: Sequence[RunResults], budgets: Sequence[int], matches_steps: bool
) -> RunResults:
    """Each stage has its own checkpoints, as shares of its budget, and every step so far."""
    last = stages[-1]
    if len(stages) == 1:
        return last
    matched = (each.at_matched_steps for each in stages if matches_steps or each is last)
    loads = [each.other_load for each in stages]
    return replace(
        last,
        at_fraction={
            fraction * budget / budgets[-1]: measurement
            for each, budget in zip(stages, budgets, strict=True)
            for fraction, measurement in each.at_fraction.items()
        },
        at_matched_steps=next(filter(None, matched), None),
        machine=" and then ".join(dict.fromkeys(each.machine for each in stages)),
        other_load=None if None in loads else max(filter(None, loads), default=0.0),
    )


def _load_run(seed: int, train: Path, grade: Path) -> RunResults:
    logs = {name: read_table(train / f"{name}.parquet") for name in ("steps", "rollouts")}
    return replace(load_scores(seed, train, grade), steps=logs["steps"], rollouts=logs["rollouts"])


def load_scores(seed: int, train: Path, grade: Path) -> RunResults:
    """A run without its logs, which is all that a contrast needs."""
    record, manifest = read_run_record(train), read_document(train / MANIFEST)
    grades = read_table(grade / "grades.parquet")
    at_fraction: dict[float, Measurement] = {}
    at_matched_steps = None
    for checkpoint in record.checkpoints:
        measurement = Measurement(
            checkpoint.step,
            checkpoint.generated_tokens,
            record.pretraining_tokens,
            checkpoint.flops,
            checkpoint.seconds,
            metrics_at(grades, checkpoint.step),
            record.pretraining_seconds,
        )
        at_fraction |= dict.fromkeys(checkpoint.fractions, measurement)
        if checkpoint.matched:
            at_matched_steps = measurement
    return RunResults(
        seed,
        at_fraction,
        at_matched_steps,
        record.warnings + _grading_warnings(grades),
        flop_basis=_flop_basis(record, manifest),
        machine=_machine(manifest),
        other_load=record.other_load,
    )


def _flop_basis(record: RunRecord, manifest: Mapping[str, Any]) -> str:
    ways = {"attention": "with", "requests": "without", "partly_attention": "partly without"}
    if record.flops_from in ways:
        return f"from what the method asked for, {ways[record.flops_from]} attention"
    compute = manifest["settings"]["compute"]
    return (
        f"{'partly ' * (record.flops_from == 'both')}from the engine's work, with "
        f"compute.cache_tokens {compute['cache_tokens']} and compute.ranks {compute['ranks']}"
    )


def _load_untrained(seed: int, grade: Path) -> RunResults:
    grades = read_table(grade / "grades.parquet")
    start = Measurement(0, 0, 0, 0, 0, metrics_at(grades, 0))
    return RunResults(seed, {1.0: start}, start, _grading_warnings(grades))


def _grading_warnings(grades: pl.DataFrame) -> list[str]:
    if count := grades.filter(status="error").height:
        return [f"the grader failed on {count:,} of {grades.height:,} benchmark responses."]
    return []


def _load_samples(results: Results, inputs: Mapping[str, Path]) -> pl.DataFrame:
    """The final responses of each arm's best and worst run, to the first problems."""
    prompts = {
        (name, problem): text
        for name, folder in benchmark_folders(inputs).items()
        for problem, text in list(load_texts(folder).items())[:PROBLEMS_PER_BENCHMARK]
    }
    rows: dict[tuple[str, str], list[tuple[str | int, ...]]] = {key: [] for key in prompts}
    for arm, seed in _extreme_runs(results):
        if f"generate:{arm}:{seed}" not in inputs:
            continue
        responses = read_table(inputs[f"generate:{arm}:{seed}"] / "responses.parquet")
        grades = read_table(inputs[f"grade:{arm}:{seed}"] / "grades.parquet")
        last = responses.with_columns(grades["status"]).filter(sample=0, step=pl.max("step"))
        for (benchmark, problem), prompt in prompts.items():
            found = last.filter(benchmark=benchmark, id=problem).row(0, named=True)
            row = (clipped(prompt), arm, found["status"], _shown(found), seed)
            rows[benchmark, problem].append((benchmark, problem, *row))
    return pl.DataFrame([row for each in rows.values() for row in each], SAMPLES, orient="row")


def _shown(row: Mapping[str, Any]) -> str:
    if "episode" not in row:
        return clipped(row["response"])
    episode = json.loads(row["episode"])
    return "\n".join(map(clipped, spoken(episode["messages"], episode["opening"])))


def _extreme_runs(results: Results) -> Iterator[tuple[str, int]]:
    for arm in results.everyone:
        runs = sorted(arm.runs, key=lambda run: -run.final.accuracy(results.benchmarks))
        ends = runs[:1] if arm is results.untrained else (runs[0], runs[-1])
        yield from dict.fromkeys((arm.name, run.seed) for run in ends)


def clipped(text: str) -> str:
    """The end stays, since it holds the answer."""
    half, surplus = LONGEST_TEXT // 2, len(text) - LONGEST_TEXT
    return (
        f"{text[:half]}\n[{surplus:,} characters left out]\n{text[-half:]}" if surplus > 0 else text
    )


def _load_provenance(inputs: Mapping[str, Path]) -> Provenance:
    def manifests(kind: str) -> dict[Path, dict[str, Any]]:
        folders = [folder for name, folder in inputs.items() if name.startswith(f"{kind}:")]
        return {folder: read_document(folder / MANIFEST) for folder in folders}

    runs = manifests("train")
    if not runs:
        return Provenance()
    code: dict[str, set[str | None]] = {}
    user_files: dict[str, str] = {}
    for manifest in (runs | manifests("generate") | manifests("grade")).values():
        user_files |= manifest.get("settings", {}).get("user_digests", {})
        for file, digest in (manifest.get("code") or {}).items():
            code.setdefault(file, set()).add(digest)
    folder, first = next(iter(runs.items()))
    model, data = (
        folder.parent.parent / kind / first["inputs"][kind]["identity"]
        for kind in ("model", "data")
    )
    problems = {"the training problems": data} | {
        f"the benchmark {name}": each for name, each in benchmark_folders(inputs).items()
    }
    return Provenance(
        sorted({each["code_version"] for each in runs.values()}),
        sorted(set(map(_machine, runs.values()))),
        sorted(set(map(_libraries, runs.values()))),
        _count_parameters(model / "model"),
        code,
        first["inputs"]["model"]["hash"],
        problems,
        user_files,
        {each["release"]: _requirements(each["libraries"]) for each in runs.values()},
    )


def _requirements(versions: Mapping[str, str]) -> list[str]:
    """A build's local tag, such as `+cpu`, is on no public index."""
    names = [name for name in SHOWN_LIBRARIES if name in versions and name != "python"]
    return [f"{name}=={versions[name].partition('+')[0]}" for name in names]


def _machine(manifest: Mapping[str, Any]) -> str:
    hardware, compute = manifest["hardware"], manifest["settings"]["compute"]
    gpus = "".join(f", {name} GPU" for name in sorted(set(hardware["gpus"])))
    return (
        f"{hardware['processor']}, {hardware['cpus']} processors{gpus}, with compute.ranks "
        f"{compute['ranks']} and compute.threads {compute['threads']}"
    )


def _libraries(manifest: Mapping[str, Any]) -> str:
    versions = manifest["libraries"]
    shown = [f"{name} {versions[name]}" for name in SHOWN_LIBRARIES if name in versions]
    return ", ".join([f"PAIR {manifest['release']}", *shown])


def _count_parameters(model: Path) -> int | None:
    count = 0
    # The results stand without the weights, so the report does too.
    with suppress(OSError, SafetensorError):
        for path in model.glob("model*.safetensors"):
            with safe_open(path, framework="numpy") as file:
                names = file.keys()
                count += sum(prod(file.get_slice(name).get_shape()) for name in names)
        return count or None
    return None


def shows_source(file: Path) -> bool:
    """Whether this is a stored page that quotes the user's Python files, and must not be shared."""
    return file.suffix == ".html" and b'.py</summary><pre class="code">' in file.read_bytes()
