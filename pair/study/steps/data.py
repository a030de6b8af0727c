"""Reads one problem set and tokenises it for the study's model."""

import logging
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

from pair.backends.models.configs import require_steady_rope, text_config
from pair.core.problems import Problem, Prompt
from pair.core.settings import Grading, ProblemSet
from pair.core.storage.documents import read_document, write_document
from pair.core.storage.integrity import read_json
from pair.errors import UserError, require
from pair.study.config.model_config import context_length
from pair.study.jobs.input_files import problem_files, require_as_planned
from pair.study.jobs.job import Job
from pair.tasks.code.sandbox import require_sandbox
from pair.tasks.grading import faulty_problems
from pair.tasks.loading.overlap import overlapping_ids
from pair.tasks.prompts import prompt_tokenizer, tokenise
from pair.tasks.sources import load_set
from pair.tasks.store import save_prompts

logger = logging.getLogger(__name__)

BATCH = 1024
# For models that have no positions, such as Mamba.
NO_CONTEXT_LIMIT = 2**31
# Set by the workflow when other nodes will grade. The preflight then checks their sandbox.
ON_CLUSTER = "PAIR_ON_CLUSTER"
Encode = Callable[[list[Problem]], list[Prompt]]


def run(job: Job) -> None:
    require(
        not job.settings["model_was_unknown"],
        "the hub did not answer when the defaults were chosen from the model's size. The model has "
        "been fetched now, so give the same command again",
    )
    problem_set = job.section("set", ProblemSet)
    source, model = problem_set.source, job.inputs["model"] / "model"
    limit = prompt_limit(model, job.settings["max_prompt_tokens"], job.settings["max_tokens"])
    tokenizer = prompt_tokenizer(model)
    encode: Encode = partial(tokenise, tokenizer=tokenizer, **job.settings["prompts"])
    overlap = job.inputs.get("overlap")
    held_out = overlapping_ids(read_document(overlap / "overlap.json")) if overlap else set()

    loaded = load_set(
        problem_set,
        lambda each: each.id not in held_out and len(encode([each])[0].tokens) <= limit,
        scratch=job.folder / "resume",
    )
    require_as_planned(job.settings.get("files"), problem_files(problem_set), source)
    loaded.require_whole(problem_set)
    require(
        problem_set.kind == "text" or all(each.kind != "text" for each in loaded.problems),
        f"{source} has prompts without tests or answers, which only grading.reward can grade",
    )
    overlapping = [each.id for each in loaded.problems if each.id in held_out]
    problems = [each for each in loaded.problems if each.id not in held_out]
    kept, too_long = first_that_fit(problems, encode, limit, problem_set.limit or len(problems))
    faulty = _faulty(job, [prompt.problem for prompt in kept])
    kept = [prompt for prompt in kept if prompt.id not in faulty]

    chosen = limit == job.settings["max_prompt_tokens"]
    bound = "data.max_prompt_tokens" if chosen else "the model's context less the response cap"
    reason = f"longer than {limit} tokens, which is {bound}"
    if too_long and job.settings["scored"] and not chosen:
        raise UserError(
            f"{source}: {len(too_long)} prompts, first that of {too_long[0]!r}, are {reason}; "
            f"lower evaluation.max_tokens ({job.settings['max_tokens']}), or leave them out of the "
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
    require(bool(kept), f"{source}: every prompt is dropped: {dropped}")
    if dropped:
        logger.warning("%s: dropped %s; see %s", source, dropped, job.folder / "summary.json")
    if loaded.listed_ids:
        logger.warning(
            "%s: %d rows list several golds; the first is used", source, counts["listed"]
        )
    unknown = sum(prompt.tokens.count(tokenizer.unk_token_id) for prompt in kept)
    if unknown > 0.1 * sum(len(prompt.tokens) for prompt in kept):
        logger.warning(
            "%s: the model has no token for much of this text; set model.name to one that reads it",
            source,
        )

    columns = {name: None for prompt in kept for name in prompt.problem.columns}
    for name in job.settings.get("reward_columns", ()):
        require(
            name in columns,
            f"{source} has no column {name!r}, which a reward requires as an argument; "
            f"its columns are {str(list(columns))[:300]}",
        )
    longest = max(len(prompt.tokens) for prompt in kept)
    require_steady_rope(read_json(model / "config.json"), longest, job.settings["max_tokens"])

    save_prompts(job.folder, kept)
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
    write_document(job.folder / "summary.json", summary)


def _faulty(job: Job, problems: list[Problem]) -> dict[str, str]:
    """Decided here, before any response, so that every arm has the same problems."""
    is_local = ON_CLUSTER not in os.environ
    if is_local and any(each.kind == "code" for each in problems):
        # Grading comes after training, which is too late to learn that it cannot run.
        require_sandbox()
    if job.settings["limits"] is None:
        return {}
    return faulty_problems(problems, Grading(**job.settings["limits"]), needs_sandbox=is_local)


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
