"""Embeds the training problems, for methods that generalise between similar ones."""

from dataclasses import dataclass
from pathlib import Path

from pair.study.jobs.job import Job
from pair.study.planning.graph import JobGraph


@dataclass(frozen=True, kw_only=True)
class EmbedJob(Job):
    is_local = prepares = True

    embedder: str

    def run(self) -> None:
        import transformers

        from pair.backends.models.embedding import embed
        from pair.core.storage.trees import write_tree
        from pair.tasks.store import load_prompts

        transformers.logging.disable_progress_bar()
        texts = [prompt.problem.prompt for prompt in load_prompts(self.inputs["data"])]
        write_tree(self.folder / "features.safetensors", embed(self.embedder, texts))


def plan_embed(graph: JobGraph, embedder: str, data: Path) -> Path:
    title = graph.planned[data].job.title
    return graph.add(EmbedJob(title=title, inputs={"data": data}, embedder=embedder))
