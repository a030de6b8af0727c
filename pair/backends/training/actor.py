"""Builds a policy, an engine, a sampler and a learner that belong together."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pair.backends.engines.factory import make_engine
from pair.backends.engines.turns import ToolEngine
from pair.backends.models.configs import TOKENIZER_FILES, require_steady_rope
from pair.backends.models.loading import load_model, load_tokenizer, pick_device, pick_dtype
from pair.backends.models.memory import (
    add_lora,
    enough_tokens_on_cpu,
    keep_freed_pages,
    recompute_layers,
    shard,
)
from pair.backends.models.policy import Policy
from pair.backends.models.responses import ResponseReader
from pair.backends.models.scoring import PolicyScorer
from pair.backends.models.weights import whole_weights
from pair.backends.parallel.collective import (
    CollectiveEngine,
    CollectiveGrader,
    CollectiveScorer,
    Ranks,
    map_across,
)
from pair.backends.training.learner import Learner
from pair.core.engine import Engine
from pair.core.environment import Environment
from pair.core.judging import Judging
from pair.core.metered import MeteredSampler, Scorer
from pair.core.problems import Grader, Prompt
from pair.core.settings import CONCURRENCY, Compute, Generation, Training
from pair.core.storage.models import apply_umask_to_weights


@dataclass
class Actor:
    """One model, ready to generate and to be differentiated."""

    folder: Path
    generation: Generation
    compute: Compute
    training: Training = field(default_factory=Training)
    longest_prompt: int = 1024
    seed: int = 0
    environment: Environment | None = None

    def __post_init__(self) -> None:
        keep_freed_pages()
        self.ranks = Ranks.join(on_gpu=pick_device(self.compute).type == "cuda")
        self.dtype = pick_dtype(self.generation, pick_device(self.compute))
        self.tokenizer = load_tokenizer(self.folder)
        sharded, lora_rank = self.ranks.size > 1, self.training.lora_rank

        model = load_model(self.folder, self.generation, self.compute, training=True)
        if lora_rank:
            add_lora(model, lora_rank, self.seed)
        self.policy = self._policy(model)
        if sharded:
            shard(self.policy, self.dtype, model.device)

        # The engine needs unsharded weights with no adapters. Share the trainer's if they qualify.
        plain = not sharded and not lora_rank
        usable = plain and (model.dtype == self.dtype or self.generation.engine == "vllm")
        whole = model if usable else self._copy()
        self.engine: Engine = make_engine(
            self.folder, self.generation, self.compute, self.longest_prompt, whole
        )
        self.scorer: Scorer = PolicyScorer(self._policy(whole) if sharded else self.policy)
        if sharded:
            self.engine = CollectiveEngine(self.engine, self.ranks)
            self.scorer = CollectiveScorer(self.scorer, self.ranks)
        if self.environment:
            cap = self.generation.max_tokens
            self.engine = ToolEngine(self.engine, self.environment, cap, self.ranks)

    def sampler(
        self,
        prompts: Sequence[Prompt],
        grader: Grader,
        budget_tokens: int,
        seed: int,
        concurrency: int = CONCURRENCY,
    ) -> MeteredSampler:
        longest = max((len(prompt.tokens) for prompt in prompts), default=0)
        require_steady_rope(self.policy.model.config.to_dict(), longest, self.generation.max_tokens)
        return MeteredSampler(
            prompts=prompts,
            engine=self.engine,
            scorer=self.scorer,
            grader=CollectiveGrader(grader, self.ranks) if self.ranks.size > 1 else grader,
            decode=ResponseReader(self.tokenizer),
            max_tokens=self.generation.max_tokens,
            budget_tokens=budget_tokens,
            budget_steps=self.training.budget_steps,
            seed=seed,
            has_tools=bool(self.environment),
            judging=Judging(concurrency, partial(map_across, self.ranks)),
        )

    def learner(self) -> Learner:
        reference = self._policy(self._copy()) if self.training.kl_weight else None
        return Learner(
            self.policy, self.training, self.ranks, reference, self.compute.max_logprob_gap
        )

    def save(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        """Write a plain transformers model. Every rank must call this."""
        weights = whole_weights(self.policy.model, dtype, torch.device("cpu"))
        if not self.ranks.leads:
            return
        self.policy.model.save_pretrained(folder, state_dict=weights)
        apply_umask_to_weights(folder)
        # Copied, not saved again: transformers rewrites some tokenizers as it loads them.
        for pattern in TOKENIZER_FILES:
            for file in self.folder.glob(pattern):
                shutil.copyfile(file, folder / file.name)

    def _copy(self) -> Any:
        return load_model(self.folder, self.generation, self.compute)

    def _policy(self, model: Any) -> Policy:
        if self.compute.activation_checkpointing:
            recompute_layers(model)
        tokens = self.compute.micro_batch_tokens
        if model.device.type == "cpu":
            tokens = min(tokens, enough_tokens_on_cpu(model.config.get_text_config()))
        return Policy(
            model,
            self.generation.temperature,
            dtype=self.dtype,
            micro_batch_tokens=tokens,
        )
