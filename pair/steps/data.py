"""Reads one problem set and tokenises it for the study's model."""

import json
import logging
from pathlib import Path

from pair.config.schema import ProblemSet
from pair.errors import require
from pair.storage.documents import write_document
from pair.tasks.prompts import prompt_tokenizer, tokenise
from pair.tasks.sources import read_problems
from pair.tasks.store import save_prompts
from pair.workflow.job import Job

logger = logging.getLogger(__name__)


def run(job: Job) -> None:
    problem_set = job.section("set", ProblemSet)
    model = job.inputs["model"] / "model"
    problems = read_problems(problem_set)
    limit = prompt_limit(model, job.settings["max_prompt_tokens"], job.settings["max_tokens"])

    tokenizer = prompt_tokenizer(model)
    prompts = tokenise(problems, tokenizer)
    unknown = sum(prompt.tokens.count(tokenizer.unk_token_id) for prompt in prompts)
    if unknown > 0.1 * sum(len(prompt.tokens) for prompt in prompts):
        logger.warning(
            "%s: the model has no token for much of this text; set model.name to one that reads it",
            problem_set.source,
        )
    kept = [prompt for prompt in prompts if len(prompt.tokens) <= limit]
    too_long = [prompt.id for prompt in prompts if len(prompt.tokens) > limit]
    reason = (
        f"longer than {limit} tokens, the most that data.max_prompt_tokens and the model's context "
        "less generation.max_tokens allow"
    )
    require(bool(kept), f"{problem_set.source}: every prompt is {reason}")
    if too_long:
        logger.warning("%s: dropped %d prompts %s", problem_set.source, len(too_long), reason)

    save_prompts(job.folder, kept)
    summary = {
        "source": problem_set.source,
        "read": len(problems),
        "kept": len(kept),
        "too_long": len(too_long),
        "too_long_ids": too_long,
        "prompt_limit": limit,
        "longest_prompt": max(len(prompt.tokens) for prompt in kept),
    }
    write_document(job.folder / "summary.json", summary)


def prompt_limit(model: Path, max_prompt_tokens: int, max_tokens: int) -> int:
    """The longest prompt that leaves room for a whole response."""
    config = json.loads((model / "config.json").read_bytes())
    config = config.get("text_config", config)
    context = config.get("max_position_embeddings") or config.get("n_positions")
    if context is None:
        return max_prompt_tokens
    require(
        max_tokens < context,
        f"generation.max_tokens ({max_tokens}) leaves no room for a prompt in the model's context "
        f"of {context} tokens",
    )
    return min(max_prompt_tokens, context - max_tokens)
