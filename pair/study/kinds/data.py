"""Reads one problem set and tokenises it for the study's model."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pair.backends.models.configs import require_steady_rope, text_config
from pair.core.digests import digest
from pair.core.problems import Problem, Prompt
from pair.core.python_source import function_docstrings
from pair.core.settings import EnvironmentSettings, Grading, ProblemSet, Prompting
from pair.core.storage.documents import read_document, write_document
from pair.core.storage.integrity import read_json
from pair.errors import DamagedFile, UserError, require
from pair.study.config.load import benchmark_grading, required_columns
from pair.study.config.model_config import context_length, model_config
from pair.study.input_files import problem_files, require_as_planned
from pair.study.jobs.job import without
from pair.study.kinds.model import starting_model
from pair.study.kinds.overlap import SetJob, plan_overlap
from pair.study.planning.cache import Option
from pair.study.planning.graph import JobGraph, once
from pair.tasks.loading.overlap import overlapping_ids
from pair.tasks.tools.toolset import is_tool_name

log = logging.getLogger(__name__)

BATCH = 1024
# For models that have no positions, such as Mamba.
NO_CONTEXT_LIMIT = 2**31
# The room for what `reset` adds, unless the study sets a limit. An engine must have memory for
# the longest prompt that it takes, and a whole context can be too much.
RESET_TOKENS = 8192
# Set by the workflow when other nodes will grade. The preflight then checks their sandbox.
ON_CLUSTER = "PAIR_ON_CLUSTER"
Encode = Callable[[list[Problem]], list[Prompt]]


@dataclass(frozen=True)
class GraderLimits:
    answer_seconds: float
    test_seconds: float
    memory_mb: int


@dataclass(frozen=True, kw_only=True)
class DataJob(SetJob):
    max_prompt_tokens: int | None
    prompts: Prompting
    max_tokens: int
    reward_columns: list[str] | None = None
    """Those that the user's rewards take as arguments."""
    environment: EnvironmentSettings | None = None

    # These only say what to check.
    scored: bool
    model_was_unknown: bool
    limits: GraderLimits | None
    """Of the built-in graders, which try out each problem's tests."""

    def deciding_settings(self) -> dict[str, Any]:
        settings = without(super().deciding_settings(), "scored", "model_was_unknown", "limits")
        if self.environment:
            shown = {key: settings["environment"][key] for key in ("tools", "factory")}
            docstrings = self._docstring_digest(self.environment.tools)
            settings["environment"] = shown | {"docstrings": docstrings}
        return settings

    def _docstring_digest(self, tools: list[str]) -> str:
        """Other code is known by its syntax alone, but the model reads a tool's docstring."""
        found = (each for text in self.user_code.values() for each in function_docstrings(text))
        named = {each.rpartition(":")[2] for each in tools}
        return digest(sorted(each for each in found if is_tool_name(each[0]) or each[0] in named))

    def user_facing_key(self, key: str) -> str:
        if key == "environment.docstrings":
            return "a docstring of the tools"
        if key.startswith("reward_columns"):
            return "the columns that the rewards require"
        return super().user_facing_key(key.replace("prompts.", "data."))

    def serves(self, wanted: Self) -> bool:
        # Under other limits, the tests of problems that were set aside may pass.
        is_redone = self.limits != wanted.limits and self._has_set_problems_aside
        return not is_redone and super().serves(wanted)

    @cached_property
    def _has_set_problems_aside(self) -> bool:
        with suppress(DamagedFile):
            return bool(read_document(self.folder / "summary.json").get("faulty"))
        return False

    def run(self) -> None:
        from pair.tasks.prompts import prompt_tokenizer, tokenise
        from pair.tasks.sources import load_set
        from pair.tasks.store import save_prompts

        require(
            not self.model_was_unknown,
            "the hub did not answer when the defaults were chosen from the model's size. The model "
            "has been fetched now, so give the same command again",
        )
        problem_set = self.set
        source, model = problem_set.source, self.inputs["model"] / "model"
        limit = prompt_limit(model, self.max_prompt_tokens, self.max_tokens)
        tokenizer = prompt_tokenizer(model)
        encode: Encode = partial(tokenise, tokenizer=tokenizer, **asdict(self.prompts))
        if self.environment:
            from pair.tasks.tools.prompting import ToolPrompter

            encode = ToolPrompter(model, self.environment, self.prompts).encode
        overlap = self.inputs.get("overlap")
        held_out = overlapping_ids(read_document(overlap / "overlap.json")) if overlap else set()

        loaded = load_set(
            problem_set,
            lambda each: each.id not in held_out and len(encode([each])[0].tokens) <= limit,
            scratch=self.folder / "resume",
        )
        require_as_planned(self.files, problem_files(problem_set), source)
        loaded.require_whole(problem_set)
        require(
            problem_set.kind == "text" or all(each.kind != "text" for each in loaded.problems),
            f"{source} has prompts without tests or answers, which only grading.reward can grade",
        )
        overlapping = [each.id for each in loaded.problems if each.id in held_out]
        problems = [each for each in loaded.problems if each.id not in held_out]
        kept, too_long = first_that_fit(problems, encode, limit, problem_set.limit or len(problems))
        faulty = self._faulty([prompt.problem for prompt in kept])
        kept = [prompt for prompt in kept if prompt.id not in faulty]

        chosen = limit == self.max_prompt_tokens
        bound = "data.max_prompt_tokens" if chosen else "the model's context less the response cap"
        reason = f"longer than {limit} tokens, which is {bound}"
        if too_long and self.scored and not chosen:
            raise UserError(
                f"{source}: {len(too_long)} prompts, first that of {too_long[0]!r}, are {reason}; "
                f"lower evaluation.max_tokens ({self.max_tokens}), or leave them out of the "
                f"score with data.max_prompt_tokens: {limit}"
            )
        counts = loaded.counts()
        causes = {
            "duplicates": counts["duplicates"],
            "with conflicting golds": counts["conflicting"],
            "with no gold, or a placeholder for one": counts["empty"],
            "that overlap a benchmark": len(overlapping),
            reason: len(too_long),
            f"whose own tests are at fault ({next(iter(faulty.values()), '')})": len(faulty),
        }
        dropped = ", ".join(f"{count} {cause}" for cause, count in causes.items() if count)
        if problem_set.for_reset and (counts["duplicates"] or overlapping):
            dropped += " (equal rows are one task, so give each a column such as a seed)"
        require(bool(kept), f"{source}: every prompt is dropped: {dropped}")
        if dropped:
            log.warning("%s: dropped %s; see %s", source, dropped, self.folder / "summary.json")
        if loaded.listed_ids:
            log.warning(
                "%s: %d rows list several golds; the first is used", source, counts["listed"]
            )
        unknown = sum(prompt.tokens.count(tokenizer.unk_token_id) for prompt in kept)
        if unknown > 0.1 * sum(len(prompt.tokens) for prompt in kept):
            log.warning(
                "%s: the model has no token for much of this text; "
                "set model.name to one that reads it",
                source,
            )

        columns = {name: None for prompt in kept for name in prompt.problem.columns}
        for name in self.reward_columns or ():
            require(
                name in columns,
                f"{source} has no column {name!r}, which a reward requires as an argument; "
                f"its columns are {str(list(columns))[:300]}",
            )
        longest = max(len(prompt.tokens) for prompt in kept)
        room = longest
        if self.environment and self.environment.factory:
            room = limit if self.max_prompt_tokens else min(limit, longest + RESET_TOKENS)
        require_steady_rope(read_json(model / "config.json"), room, self.max_tokens)

        save_prompts(self.folder, kept)
        summary = {
            "source": source,
            "set": asdict(problem_set),
            "commit": loaded.commit,
            **counts,
            "overlapping": len(overlapping),
            "too_long": len(too_long),
            "faulty": len(faulty),
            "kept": len(kept),
            "prompt_limit": limit,
            "longest_prompt": longest,
            "conflicting_ids": loaded.conflicting_ids,
            "empty_ids": loaded.empty_ids,
            "listed_ids": loaded.listed_ids,
            "unused_columns": loaded.unused_columns,
            "overlapping_ids": overlapping,
            "too_long_ids": too_long,
            "faulty_ids": faulty,
        }
        if self.environment:
            summary |= {"prompting": asdict(self.prompts), "prompt_room": room}
        write_document(self.folder / "summary.json", summary)

    def _faulty(self, problems: list[Problem]) -> dict[str, str]:
        """Decided here, before any response, so that every arm has the same problems."""
        from pair.tasks.code.sandbox import require_sandbox
        from pair.tasks.grading import faulty_problems

        grades_here = ON_CLUSTER not in os.environ
        if grades_here and any(each.kind == "code" for each in problems):
            # Grading comes after training, which is too late to learn that it cannot run.
            require_sandbox()
        if self.limits is None:
            return {}
        return faulty_problems(problems, Grading(**asdict(self.limits)), needs_sandbox=grades_here)


@once
def training_inputs(graph: JobGraph) -> dict[str, Path]:
    """The starting model and the training problems."""
    data, model = graph.study.data, starting_model(graph)
    overlap = plan_overlap(graph, benchmarks(graph))
    inputs = {"model": model} | ({"overlap": overlap} if overlap and data.drop_overlap else {})
    return {"model": model, "data": plan_data(graph, "training problems", data.train, inputs)}


@once
def benchmarks(graph: JobGraph) -> dict[str, Path]:
    return {
        f"benchmark:{name}": plan_benchmark(graph, f"benchmark {name}", problems)
        for name, problems in graph.study.data.benchmarks.items()
    }


def plan_data(graph: JobGraph, title: str, problems: ProblemSet, inputs: dict[str, Path]) -> Path:
    """A set that is sampled and graded as in training."""
    return graph.add(_job(graph, title, problems, inputs, graph.study.grading))


def plan_benchmark(graph: JobGraph, title: str, problems: ProblemSet) -> Path:
    study, key = graph.study, "data.max_prompt_tokens"
    job = _job(graph, title, problems, {"model": starting_model(graph)}, benchmark_grading(study))
    job = replace(job, scored=True, max_tokens=study.evaluation.max_tokens or job.max_tokens)
    if key not in study.unset:
        return graph.add(job)
    # Whatever limit the study keeps for training, a new benchmark is scored whole.
    before = [each.study[key] for each in graph.history if each.study.get(key)]
    earlier = [Option(replace(job, max_prompt_tokens=was), {key: was}) for was in before]
    return graph.add(replace(job, max_prompt_tokens=None), earlier)


def _job(
    graph: JobGraph, title: str, problems: ProblemSet, inputs: dict[str, Path], grading: Grading
) -> DataJob:
    data = graph.study.data
    limits = GraderLimits(grading.answer_seconds, grading.test_seconds, grading.memory_mb)
    return DataJob(
        title=title,
        inputs=inputs,
        set=problems,
        files=graph.cache.disk.digests.of_all(problem_files(problems)),
        max_prompt_tokens=data.max_prompt_tokens,
        prompts=Prompting(data.chat_template, data.thinking, data.instruction),
        max_tokens=graph.study.generation.max_tokens,
        reward_columns=required_columns(grading),
        environment=graph.study.environment or None,
        scored=False,
        model_was_unknown=_model_is_unknown(graph),
        limits=limits if grading.uses_builtin() else None,
    )


@once
def _model_is_unknown(graph: JobGraph) -> bool:
    """Whether defaults that follow from the model's size had to be chosen without it."""
    study, sized = graph.study, ("training.learning_rate", "generation.max_tokens")
    config = model_config(study.model, graph.cache.disk.own.root)
    return config is None and any(key in study.unset for key in sized)


def first_that_fit(
    problems: list[Problem], encode: Encode, limit: int, count: int
) -> tuple[list[Prompt], list[str]]:
    """Up to `count` prompts, and the ids of those passed over as too long."""
    kept: list[Prompt] = []
    too_long: list[str] = []
    waiting = iter(problems)
    while batch := list(islice(waiting, min(BATCH, count - len(kept)))):
        prompts = encode(batch)
        kept += [prompt for prompt in prompts if len(prompt.tokens) <= limit]
        too_long += [prompt.id for prompt in prompts if len(prompt.tokens) > limit]
    return kept, too_long


def prompt_limit(model: Path, max_prompt_tokens: int | None, max_tokens: int) -> int:
    """The longest prompt that leaves room for a whole response."""
    config = read_json(model / "config.json")
    context = context_length(text_config(config)) or NO_CONTEXT_LIMIT
    require(
        max_tokens < context,
        f"generation.max_tokens ({max_tokens}) leaves no room for a prompt in the model's context "
        f"of {context} tokens",
    )
    return min(max_prompt_tokens or context, context - max_tokens)
