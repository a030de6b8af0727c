"""Embeds the training problems, for methods that generalise between similar ones."""

from pair.models.embedding import embed
from pair.storage.trees import write_tree
from pair.tasks.store import load_prompts
from pair.workflow.job import Job


def run(job: Job) -> None:
    texts = [prompt.problem.prompt for prompt in load_prompts(job.inputs["data"])]
    write_tree(job.folder / "features.safetensors", embed(job.settings["embedder"], texts))
