"""What the kinds of job that both sample and differentiate have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pair.core.problems import Prompt
from pair.core.settings import Training
from pair.study.kinds._sampling import SamplingJob

if TYPE_CHECKING:
    from pair.backends.training.actor import Actor


@dataclass(frozen=True, kw_only=True)
class ActorJob(SamplingJob):
    def load_pool(self) -> list[Prompt]:
        """The job's problems, with their embeddings if it has any."""
        from pair.backends.models.embedding import with_features
        from pair.core.storage.trees import read_tree
        from pair.tasks.store import load_prompts

        prompts = load_prompts(self.inputs["data"])
        if "embed" in self.inputs:
            return with_features(prompts, read_tree(self.inputs["embed"] / "features.safetensors"))
        return prompts

    def load_actor(
        self,
        prompts: Sequence[Prompt],
        seed: int,
        training: Training | None = None,
        model: Path | None = None,
    ) -> "Actor":
        from pair.backends.training.actor import Actor

        return Actor(
            model or self.starting_model,
            self.generation,
            self.compute,
            training or Training(),
            longest_prompt=self.prompt_room(prompts),
            seed=seed,
            environment=self.load_environment(),
        )
