"""Embeds the training problems, for methods that generalise between similar ones."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pair.models.embedding import embed
from pair.storage.trees import read_tree, write_tree
from pair.tasks.problem import Prompt
from pair.tasks.store import load_prompts
from pair.workflow.job import Job

FILE_NAME = "features.safetensors"


def run(job: Job) -> None:
    texts = [prompt.problem.prompt for prompt in load_prompts(job.inputs["data"])]
    write_tree(job.folder / FILE_NAME, {"features": embed(job.settings["embedder"], texts)})


def with_features(prompts: Sequence[Prompt], folder: Path) -> list[Prompt]:
    rows = read_tree(folder / FILE_NAME)["features"].tolist()
    return [
        replace(prompt, problem=replace(prompt.problem, features=tuple(row)))
        for prompt, row in zip(prompts, rows, strict=True)
    ]
