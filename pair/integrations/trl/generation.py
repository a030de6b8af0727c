"""The engine and the scorer that a method works with, however TRL generates and shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pair.backends.engines.turns import ToolEngine
from pair.backends.engines.vllm.states import StateReader
from pair.backends.models.borrowing import borrowed
from pair.backends.parallel.collective import CollectiveEngine, CollectiveScorer, Ranks
from pair.core.engine import Engine
from pair.core.environment import Environment
from pair.core.metered import Scorer
from pair.core.settings import Compute
from pair.integrations.trl.forward import own_engine, own_scorer
from pair.integrations.trl.sharding import CopysScorer, WholeCopy, is_sharded
from pair.integrations.trl.vllm import TrlVllm


class Generation:
    def __init__(
        self, trainer: Any, layers: Any, ranks: Ranks, environment: Environment | None
    ) -> None:
        """`layers` is the trainer's model, without peft's wrapper."""
        self._copy = WholeCopy(trainer, layers) if is_sharded(trainer) else None
        self._model = model = self._copy.model if self._copy else layers
        self._uses_vllm = trainer.use_vllm
        self.engine: Engine
        with borrowed(model):
            if trainer.use_vllm:
                dtype = torch.bfloat16 if trainer.args.bf16 else model.dtype
                states = StateReader(model, dtype, Compute().micro_batch_tokens)
                self.engine = TrlVllm(trainer, ranks, states, self._need_model)
            else:
                if self._copy:
                    self._copy.allocate()
                engine = own_engine(trainer, model)
                self.engine = CollectiveEngine(engine, ranks) if ranks.size > 1 else engine
            self.scorer: Scorer = own_scorer(trainer, model)
        if environment:
            self.engine = ToolEngine(self.engine, environment, trainer.max_completion_length, ranks)
        if ranks.size > 1:
            self.scorer = CollectiveScorer(self.scorer, ranks)
        if self._copy:
            self.scorer = CopysScorer(self.scorer, self._copy)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Inside, both have the trainer's present weights. Every process must enter."""
        if self._copy:
            self._copy.outdate()
        if not self._uses_vllm:
            self._need_model()
        with borrowed(self._model):
            try:
                yield
            finally:
                self.engine.release()

    def _need_model(self) -> None:
        if self._copy:
            self._copy.fill()
