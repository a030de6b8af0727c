"""`GRPOTrainer`, with one of our methods choosing the rollouts and weighting them.

TRL keeps the model, the rewards, the optimiser, evaluation, logging and checkpoints. Each of its
optimiser steps takes one minibatch, and the method samples again when it has none left. Every
process runs the method on the whole batch, and generates, grades and trains on a share of it.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from trl import GRPOTrainer

from pair.backends.models.borrowing import without_adapter_wrapper
from pair.backends.models.configs import require_steady_rope
from pair.backends.models.embedding import embed, with_features
from pair.backends.models.responses import ResponseReader
from pair.backends.parallel.collective import Ranks, map_across
from pair.core.engine import TokenSequence
from pair.core.judging import Judging
from pair.core.problems import Prompt
from pair.core.sections import build_section
from pair.core.settings import CONCURRENCY, EnvironmentSettings
from pair.core.storage.states import as_tree, from_tree
from pair.core.storage.trees import read_tree, write_tree
from pair.errors import require
from pair.integrations.rewards import RewardSampler
from pair.integrations.trl.adjustments import adjusted, caveats
from pair.integrations.trl.forward import micro_batches, packed_passes
from pair.integrations.trl.generation import Generation
from pair.integrations.trl.logs import log_step
from pair.integrations.trl.loss import method_loss
from pair.integrations.trl.rescoring import rescored
from pair.integrations.trl.rewards import TrlGrader, remedy
from pair.integrations.trl.sampler import DatasetPrompts, TrainersSampler
from pair.integrations.trl.settings import (
    method_settings,
    mismatch_cap,
    refuse_unsupported,
    updates_per_batch,
)
from pair.integrations.trl.tools import TrainersTools
from pair.integrations.trl.vllm import without_candidate_sets
from pair.methods.base import Context, Method, Minibatch, Sample, check_rewards
from pair.methods.registry import method_class

log = logging.getLogger(__name__)

STATE_FILE = "pair_method.safetensors"


class PairTrainer(GRPOTrainer):
    _logs: dict[str, Any]

    def __init__(
        self,
        *arguments: Any,
        method: str | type[Method] = "pair",
        correct_by: Callable[..., Any] | str | None = None,
        correct_at: float | None = None,
        tool_seconds: float = EnvironmentSettings.seconds,
        tool_concurrency: int = EnvironmentSettings.concurrency,
        judge_concurrency: int = CONCURRENCY,
        **keywords: Any,
    ) -> None:
        """Takes `GRPOTrainer`'s arguments. Any other keyword is a setting of the method.

        A response is correct if the reward function `correct_by` gives it at least `correct_at`,
        or 1. Without `correct_by`, `correct_at` applies to the weighted reward.

        A tool's call may take `tool_seconds`, and `tool_concurrency` rollouts call theirs at once.
        A pairwise judge that waits has up to `judge_concurrency` calls in flight.
        """
        known = signature(GRPOTrainer.__init__)
        given = {key: keywords.pop(key) for key in list(keywords) if key not in known.parameters}
        passed = known.bind(self, *arguments, **keywords).arguments
        kind = method_class(method) if isinstance(method, str) else method
        name = method if isinstance(method, str) else method.__name__
        # Check these before TRL loads a model or contacts a server.
        deciding = {"correct_by": correct_by, "correct_at": correct_at}
        refuse_unsupported(kind, name, given, passed | deciding)
        limits = {"seconds": tool_seconds, "concurrency": tool_concurrency}
        tool_settings = build_section(EnvironmentSettings, limits, "tool")
        require(
            isinstance(judge_concurrency, int) and judge_concurrency >= 1,
            f"judge_concurrency must be a whole number above 0, not {judge_concurrency!r}",
        )
        with without_candidate_sets(passed.get("args")):
            super().__init__(*arguments, **keywords)
        self.vllm_importance_sampling_correction = self.args.vllm_importance_sampling_correction
        self.mismatch_cap = mismatch_cap(self.args)

        settings = method_settings(kind, name, given, self.args)
        self._layers = without_adapter_wrapper(self.model)
        has_tools = self.tools or self.environment_factories
        self._own_tools = TrainersTools(self, tool_settings) if has_tools else None
        longest_prompt = len(self._prompt_tokens(self.train_dataset[0]))
        require_steady_rope(
            self._layers.config.to_dict(), longest_prompt, self.max_completion_length
        )
        self._ranks = Ranks.join(on_gpu=False)
        self._judging = Judging(judge_concurrency, partial(map_across, self._ranks))
        prompts = self._pool(kind.embedder(settings))
        grader = TrlGrader(self, prompts, correct_by, correct_at)
        needed_by = name if kind.needs_correctness(settings) else None
        self._sampler = self._new_sampler(prompts, grader, needed_by)
        is_dense = bool(self.beta) or self.num_iterations * updates_per_batch(self.args) > 1
        context = Context(self.args.seed, self.max_completion_length, prompts, None, is_dense)
        self.method = kind(settings, context)
        self.completion_table: dict[str, Any] = {}
        self._waiting: list[Minibatch] = []
        self._micro_batches: list[Minibatch] = []
        if self.accelerator.is_main_process:
            log.warning(
                "PairTrainer: the method %s chooses the rollouts, and its own loss replaces TRL's "
                "(loss_type=%r). Its settings are %s",
                *(name, self.loss_type, asdict(settings)),
            )
            for caveat in caveats(self.args, self.method, name):
                log.warning("PairTrainer: %s", caveat)
            if self.aux_loss_enabled:
                log.warning("PairTrainer leaves out the router's auxiliary loss, which TRL adds")

    def _prompt_tokens(self, row: Mapping[str, Any]) -> Sequence[int]:
        if self._own_tools:
            return self._own_tools.tokens(row)
        return self._tokenize_prompts([row["prompt"]])[0][0]

    def _pool(self, embedder: str | None) -> Sequence[Prompt]:
        prompts = DatasetPrompts(self.train_dataset, self._prompt_tokens)
        if embedder is None:
            return prompts
        return with_features(prompts, embed(embedder, [each.problem.prompt for each in prompts]))

    def _new_sampler(
        self, prompts: Sequence[Prompt], grader: TrlGrader, needed_by: str | None
    ) -> RewardSampler:
        environment = self._own_tools.environment if self._own_tools else None
        self._generation = Generation(self, self._layers, self._ranks, environment)
        return TrainersSampler(
            self,
            basis=grader.basis,
            remedy=remedy(self.reward_func_names),
            needed_by=needed_by,
            unit=grader.unit,
            prompts=prompts,
            engine=self._generation.engine,
            scorer=self._generation.scorer,
            grader=grader,
            decode=ResponseReader(self._tokenizer),
            max_tokens=self.max_completion_length,
            budget_tokens=0,
            seed=self.args.seed,
            has_tools=bool(environment),
            judging=self._judging,
        )

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any) -> Tensor:
        with packed_passes(self, model):
            return super().training_step(model, inputs, num_items_in_batch)

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        """Ignore the dataloader's batch in training: a method draws its own, and may need more."""
        if not self.model.training:
            return super()._prepare_inputs(generation_batch)
        if not self._micro_batches:
            self._waiting = self._waiting or self._collect()
            self._micro_batches = micro_batches(self, self._waiting.pop(0))
        return {"minibatch": self._micro_batches.pop(0)}

    def _collect(self) -> list[Minibatch]:
        with self._generation.step():
            self._sampler.begin_step()
            minibatches = self.method.step(self._sampler) or [Minibatch([], 1.0)]
        check_rewards(self.method, self._sampler.groups)
        minibatches = adjusted(self, minibatches)
        log_step(self, self._sampler, minibatches)
        if self.num_iterations > 1 or not all(each.on_policy for each in minibatches):
            minibatches = rescored(self, minibatches)
        again = [replace(each, on_policy=False) for each in minibatches]
        return minibatches + again * (self.num_iterations - 1)

    def _compute_loss(self, model: Any, inputs: Any) -> Tensor:
        if "minibatch" not in inputs:
            return super()._compute_loss(model, inputs)
        return method_loss(self, model, inputs["minibatch"])

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log our table of completions in training, and TRL's in evaluation.

        TRL's own table holds only whole generation batches.
        """
        evaluated = self._logs
        self._logs = evaluated | self.completion_table if self.model.training else evaluated
        try:
            super().log(logs, start_time)
        finally:
            self._logs = evaluated

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.args.should_save:
            name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
            folder = Path(self._get_output_dir(trial=trial), name)
            folder.mkdir(parents=True, exist_ok=True)
            state = {
                "class": type(self.method).__name__,
                "method": as_tree(self.method.state_dict()),
                "sampler": self._sampler.state_dict(),
                "waiting": [asdict(each) for each in self._waiting],
            }
            write_tree(folder / STATE_FILE, state)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None:
            return
        path = Path(checkpoint, STATE_FILE)
        state = read_tree(path) if path.exists() else {}
        if state.get("class") != type(self.method).__name__:
            log.warning("%s holds no state of this method, so the method starts afresh", checkpoint)
            return
        self.method.load_state_dict(from_tree(state["method"]))
        self._sampler.load_state_dict(state["sampler"])
        self._waiting = [_minibatch_from(each) for each in state["waiting"]]


def _minibatch_from(stored: dict[str, Any]) -> Minibatch:
    samples = [
        Sample(
            **each | {"exchange": TokenSequence(tuple(each["exchange"][0]), each["exchange"][1])}
        )
        for each in stored["samples"]
    ]
    clip = stored["clip"] and tuple(stored["clip"])
    return replace(Minibatch(**stored), samples=samples, clip=clip)
