"""Builds a policy, an engine and a sampler that belong together."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pair.config.schema import Compute, Generation
from pair.engines.contract import Engine
from pair.engines.factory import make_engine
from pair.models.files import TOKENIZER_FILES
from pair.models.loading import decode, load_model, load_tokenizer, pick_dtype
from pair.models.policy import Policy
from pair.models.scoring import PolicyScorer
from pair.sampling.sampler import Sampler
from pair.tasks.problem import Grader, Prompt


@dataclass
class Rig:
    """One model, ready to generate and to be differentiated."""

    folder: Path
    generation: Generation
    compute: Compute

    def __post_init__(self) -> None:
        model = load_model(self.folder, self.generation, self.compute, training=True)
        self.tokenizer = load_tokenizer(self.folder)
        self.policy = Policy(
            model,
            self.generation.temperature,
            dtype=pick_dtype(self.generation, model.device),
            micro_batch_tokens=self.compute.micro_batch_tokens,
        )
        self.engine: Engine = make_engine(self.folder, self.generation, self.compute, 1024, model)

    def sampler(
        self, prompts: Sequence[Prompt], grader: Grader, budget_tokens: int, seed: int
    ) -> Sampler:
        return Sampler(
            prompts=prompts,
            engine=self.engine,
            scorer=PolicyScorer(self.policy),
            grader=grader,
            decode=partial(decode, self.tokenizer),
            max_tokens=self.generation.max_tokens,
            budget_tokens=budget_tokens,
            seed=seed,
        )

    def save(self, folder: Path) -> None:
        self.policy.model.save_pretrained(folder)
        # Copied, not saved again: transformers rewrites some tokenizers as it loads them.
        for pattern in TOKENIZER_FILES:
            for file in self.folder.glob(pattern):
                shutil.copyfile(file, folder / file.name)
