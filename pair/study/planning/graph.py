"""The jobs of a study: what each kind reads of the settings, and which jobs it follows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.digests import text_digests
from pair.core.settings import UNTRAINED, Grading, Model, ProblemSet, Training
from pair.study.config.arms import Arm, resolve_arms
from pair.study.config.load import benchmark_grading, required_columns
from pair.study.config.model_config import model_config
from pair.study.config.schema import Evaluation, Study
from pair.study.jobs.input_files import local_folder, model_files, problem_files
from pair.study.jobs.job import Job
from pair.study.planning.earlier_defaults import PER_JOB, Defaults
from pair.study.planning.freshness import Earlier, Freshness
from pair.study.planning.recipes import without
from pair.study.planning.resources import job_resources
from pair.tasks.loading.locations import is_chains, is_generated


class JobGraph:
    """Each method adds a job, unless an equal one is there, and returns its folder."""

    def __init__(self, study: Study, freshness: Freshness, history: Sequence[Defaults]) -> None:
        self.study = study
        self.states = freshness.states
        self.source = freshness.source
        self.history = history
        self.generation = asdict(study.generation)
        self.grading = asdict(study.grading)
        self._benchmark_grading = benchmark_grading(study)
        self._freshness = freshness
        self._searches: dict[str, Path] = {}
        self._machine = {key: asdict(getattr(study, key)) for key in ("compute", "wandb")}

        self._model = self.model(study.model)
        self._model_is_unknown = model_config(study.model, freshness.root) is None and any(
            key in study.unset for key in ("training.learning_rate", "generation.max_tokens")
        )
        self.benchmarks = {
            f"benchmark:{name}": self.benchmark(f"benchmark {name}", problems)
            for name, problems in study.data.benchmarks.items()
        }

    @cached_property
    def training_inputs(self) -> dict[str, Path]:
        overlap, data = self.overlap(), self.study.data
        held_out = overlap if data.drop_overlap else None
        return {"model": self._model, "data": self.data("training problems", data.train, held_out)}

    @cached_property
    def _arms(self) -> dict[str, Arm]:
        return {arm.name: arm for arm in resolve_arms(self.study)}

    def run(self, arm: Arm | None, seed: int) -> dict[str, Path]:
        """The links of one run and its evaluation. An `arm` of None means the untrained model."""
        name = arm.name if arm else UNTRAINED
        trained = self.train(arm, seed) if arm else None
        responses, grades = self.evaluate(f"{name}, seed {seed}", trained, seed, self.benchmarks)
        folders = {"runs": trained, "responses": responses, "evaluations": grades}
        return {f"{top}/{name}/seed-{seed}": folder for top, folder in folders.items() if folder}

    def model(self, model: Model) -> Path:
        folder = local_folder(model)
        settings = {"model": asdict(model)} | self._content(model_files(folder) if folder else None)
        return self.add("model", Path(model.name).name or model.name, settings, {})

    def data(
        self,
        title: str,
        problems: ProblemSet,
        overlap: Path | None = None,
        model: Path | None = None,
        max_tokens: int | None = None,
        grading: Grading | None = None,
    ) -> Path:
        """A set that is scored has its own `grading`, and any other has that of training."""
        data, rewards = self.study.data, grading or self.study.grading
        limits = {
            key: getattr(rewards, key) for key in ("answer_seconds", "test_seconds", "memory_mb")
        }
        settings = {
            "set": asdict(problems),
            "max_prompt_tokens": data.max_prompt_tokens,
            "prompts": {
                "chat_template": data.chat_template,
                "thinking": data.thinking,
                "instruction": data.instruction,
            },
            "max_tokens": max_tokens or self.study.generation.max_tokens,
            "scored": grading is not None,
            "model_was_unknown": self._model_is_unknown,
            # Of the built-in graders, which try out each problem's tests.
            "limits": limits if rewards.uses_builtin() else None,
        } | self._content(problem_files(problems))
        if (columns := required_columns(rewards)) is not None:
            settings["reward_columns"] = columns
        inputs = {"model": model or self._model} | ({"overlap": overlap} if overlap else {})
        key, earlier = "data.max_prompt_tokens", []
        if grading and key in self.study.unset:
            # Whatever limit the study keeps for training, a new benchmark is scored whole.
            settings["max_prompt_tokens"] = None
            before = [each.study[key] for each in self.history if each.study.get(key)]
            earlier = [(settings | {"max_prompt_tokens": was}, {key: was}) for was in before]
        return self.add("data", title, settings, inputs, earlier)

    def benchmark(self, title: str, problems: ProblemSet) -> Path:
        max_tokens, grading = self.study.evaluation.max_tokens, self._benchmark_grading
        return self.data(title, problems, max_tokens=max_tokens, grading=grading)

    def overlap(self) -> Path | None:
        """Generated splits are disjoint by construction, so they need no check."""
        data = self.study.data
        inputs = {
            f"benchmark:{name}": self.benchmarks[f"benchmark:{name}"]
            for name, problems in data.benchmarks.items()
            if not is_generated(problems)
        }
        if is_generated(data.train) or not inputs:
            return None
        settings = {"set": asdict(data.train)} | self._content(problem_files(data.train))
        return self.add("overlap", "with the benchmarks", settings, inputs)

    def embed(self, embedder: str, data: Path) -> Path:
        return self.add(
            "embed", self.states[data].job.title, {"embedder": embedder}, {"data": data}
        )

    def heads(self, prefix_tokens: int, budget_tokens: int, seed: int) -> Path:
        settings = {
            "seed": seed,
            "prefix_tokens": prefix_tokens,
            "budget_tokens": budget_tokens,
            "generation": self.generation,
            "grading": self.grading,
        }
        title = f"prefix {prefix_tokens}, seed {seed}"
        return self.add("heads", title, settings, self.training_inputs)

    def tune(self, arm: Arm) -> Path:
        """The search that chooses the arm's rate, which may be that of another arm."""
        if arm.learning_rate_from is not None:
            arm = self._arms[arm.learning_rate_from]
        if arm.name not in self._searches:
            search, inputs = self.study.search, {}
            problems = {
                "benchmark:validation": self.benchmark("validation problems", search.problems)
            }
            for rate, seed in product(search.learning_rates, search.seeds):
                title = f"{arm.name}, trial at rate {rate:g}, seed {seed}"
                trial = self.train(replace(arm, learning_rate=rate), seed, trial_title=title)
                _, inputs[f"grade:{rate}:{seed}"] = self.evaluate(title, trial, seed, problems)
            settings = {key: getattr(search, key) for key in ("learning_rates", "seeds", "rule")}
            self._searches[arm.name] = self.add("tune", arm.name, settings, inputs)
        return self._searches[arm.name]

    def train(self, arm: Arm, seed: int, trial_title: str | None = None) -> Path:
        """A trial of the search has its share of the budget, and keeps only its last checkpoint."""
        study = self.study
        common = _shortened(study.training, study.search.budget_share if trial_title else 1)
        evaluation = Evaluation(fractions=[1.0]) if trial_title else study.evaluation
        inputs = dict(self.training_inputs)
        if arm.learning_rate is None:
            inputs["tune"] = self.tune(arm)
        head_tokens = int(study.heads.budget_share * self._nominal_tokens(common))
        if arm.head_prefix is not None and head_tokens:
            inputs["heads"] = self.heads(arm.head_prefix, head_tokens, seed)
        if arm.embedder and not is_chains(study.data.train):
            inputs["embed"] = self.embed(arm.embedder, inputs["data"])
        training = asdict(common) | {
            **arm.training,
            "prompts": arm.settings.prompts,
            "group_size": arm.settings.group_size,
            "learning_rate": arm.learning_rate,
        }
        settings = {
            "seed": seed,
            "method": arm.method,
            "method_settings": asdict(arm.settings),
            "training": training,
            "generation": self.generation,
            "grading": self.grading,
            "fractions": sorted({*evaluation.fractions, 1.0}),
            "matched_steps": evaluation.matched_steps,
            # For W&B. Arms with equal settings share the job, and the first names it.
            "labels": {"study": study.study, "arm": arm.name, "trial": bool(trial_title)},
        }
        earlier = [self._under(each, arm, settings) for each in self.history]
        title = trial_title or f"{arm.name}, seed {seed}"
        return self.add("train", title, settings, inputs, earlier)

    def probe(self) -> Path:
        settings = {
            "generation": self.generation,
            "grading": self.grading,
            "budget_tokens": int(self._nominal_tokens(self.study.training)),
            "budget_is_in_steps": bool(self.study.training.budget_steps),
            "cap_is_chosen": "generation.max_tokens" not in self.study.unset,
        }
        return self.add("probe", "of the starting model", settings, self.training_inputs)

    def evaluate(
        self, title: str, run: Path | None, seed: int, benchmarks: dict[str, Path]
    ) -> tuple[Path, Path]:
        """The jobs that generate responses, and that grade them."""
        evaluation = without(asdict(self.study.evaluation), "grading")
        if evaluation["samples"]:
            evaluation["responses"] = None
        # Keep only these benchmarks' sample counts. Otherwise a change to another's would rerun the
        # learning-rate search, and so the training.
        counts = evaluation["samples_by_benchmark"].items()
        evaluation["samples_by_benchmark"] = {
            name: count for name, count in counts if f"benchmark:{name}" in benchmarks
        }
        settings = {"seed": seed, "evaluation": evaluation, "generation": self.generation}
        inputs = {"model": self._model, **benchmarks} | ({"train": run} if run else {})
        responses = self.add("generate", title, settings, inputs)
        settings = {"grading": asdict(self._benchmark_grading)}
        return responses, self.add("grade", title, settings, {"generate": responses, **benchmarks})

    def add(
        self,
        kind: str,
        title: str,
        settings: dict[str, Any],
        inputs: dict[str, Path],
        earlier: Sequence[Earlier] = (),
    ) -> Path:
        texts = usercode.sources(settings)
        # The audit and the report run none of the user's code, and their folders are for sharing.
        common = {"user_code": {} if kind in ("audit", "report") else texts}
        common |= {"user_digests": text_digests(texts)} | self._machine
        job = Job(kind, Path(), settings | common, inputs, job_resources(kind, self.study), title)
        distinct = {repr(was): (each | common, was) for each, was in earlier if was}
        return self._freshness.place(job, list(distinct.values()))

    def _under(self, defaults: Defaults, arm: Arm, settings: dict[str, Any]) -> Earlier:
        """A training job's settings under earlier defaults."""
        shared, own = defaults.of_study(self.study), defaults.of_method(arm)
        names = {key: key.removeprefix("training.") for key in PER_JOB}
        kept = {key: shared[key] for key in names if key in shared and names[key] not in arm.given}
        changed = {
            "training": settings["training"] | {names[key]: kept[key] for key in kept},
            "method_settings": settings["method_settings"] | own,
        }
        return settings | changed, kept | method_keys(arm.method, own)

    def _nominal_tokens(self, training: Training) -> float:
        """The token budget. One in steps is estimated as full groups at half the length cap."""
        if not training.budget_steps:
            return training.budget_tokens
        rollouts = training.budget_steps * training.prompts * training.group_size
        return rollouts * self.study.generation.max_tokens / 2

    def _content(self, files: Mapping[str, Path] | None) -> dict[str, Any]:
        """A setting that identifies local files by their content hashes, in place of their path."""
        if files is None:
            return {}
        return {"files": {name: self._freshness.digests.of(path) for name, path in files.items()}}


def method_keys(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{method}'s {name}": value for name, value in settings.items()}


def _shortened(training: Training, share: float) -> Training:
    """Warm-up and decay are shares of the budget, so they keep their shape."""
    if training.budget_steps:
        return replace(training, budget_steps=max(1, round(share * training.budget_steps)))
    return replace(training, budget_tokens=max(1, round(share * training.budget_tokens)))
