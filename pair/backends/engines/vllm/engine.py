"""A vLLM of our own, in this process. A paused rollout resumes through the prefix cache."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from pair.backends.engines.truncation import WHOLE, Truncation
from pair.backends.engines.vllm.sampling import Sampling
from pair.backends.engines.vllm.startup import start
from pair.backends.engines.vllm.states import StateReader, add_states
from pair.backends.engines.vllm.stepping import Stepper
from pair.backends.models.loading import pick_device, pick_dtype
from pair.core.engine import Continuation, Request
from pair.core.settings import Compute, Generation
from pair.errors import require

EVALUATION_MEMORY = 0.85


class VllmEngine:
    """Samples from the whole distribution, unless it is given a `truncation`."""

    def __init__(
        self,
        folder: Path,
        end_tokens: Collection[int],
        generation: Generation,
        compute: Compute,
        longest_prompt: int,
        model: Any | None = None,
        truncation: Truncation = WHOLE,
    ) -> None:
        """With a `model` it can pause, and sleeps between steps to leave the GPU to a trainer.

        Sleep discards vLLM's weights, and it takes those of `model` when it wakes.
        """
        config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
        wanted = longest_prompt + generation.max_tokens
        self.context_tokens = min(wanted, getattr(config, "max_position_embeddings", wanted))
        ends = tuple(sorted(token for token in end_tokens if token < config.vocab_size))
        sampling = Sampling(ends, generation.temperature, truncation.top_k or 0, truncation.top_p)
        self.model = model
        self.skeleton = skeleton(folder)
        device = pick_device(compute) if model is None else model.device
        dtype = pick_dtype(generation, device)
        shared = model is not None
        memory_share = compute.engine_memory if shared else EVALUATION_MEMORY
        self.llm = start(folder, device, dtype, self.context_tokens, memory_share, sleeps=shared)
        self.states = StateReader(model, dtype, compute.micro_batch_tokens) if shared else None
        self.stepper = Stepper(self.llm, sampling)
        self.asleep = False
        self.release()

    @property
    def prefill_tokens(self) -> int:
        return self.stepper.prefill_tokens + (self.states.tokens_read if self.states else 0)

    def extend(self, requests: Sequence[Request]) -> list[Continuation]:
        for request in requests:
            require(
                len(request.sequence) + request.new_tokens <= self.context_tokens,
                f"a prompt of {len(request.prompt)} tokens and its response do not fit the "
                f"context of {self.context_tokens}: lower generation.max_tokens or "
                "data.max_prompt_tokens",
            )
            if request.pause and not self.states:
                raise ValueError("only an engine that was given a model can pause")
        if any(request.new_tokens for request in requests):
            self.wake()
        results = self.stepper.generate(requests)
        if self.states:
            add_states(requests, results, self.states.read)
        return results

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        if self.model is not None:
            self.model.load_state_dict(weights)
        if not self.asleep:
            self.push(weights)
            self.reset_cache()

    def release(self) -> None:
        if self.model is None:
            self.reset_cache()
        elif not self.asleep:
            # This empties the prefix cache too.
            self.llm.sleep(level=2)
            self.asleep = True

    def wake(self) -> None:
        if self.model is None or not self.asleep:
            return
        # The KV cache comes last, so that loading has room to work in.
        torch.cuda.empty_cache()
        self.llm.wake_up(tags=["weights"])
        self.push(self.model.state_dict())
        torch.cuda.empty_cache()
        self.llm.wake_up()
        self.asleep = False

    def push(self, weights: Mapping[str, Any]) -> None:
        """Load a full state dict.

        The logits are wrong if a tied output layer's entry is missing.
        """
        stored = as_in_checkpoint(self.skeleton, weights)
        self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": stored})

    def reset_cache(self) -> None:
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("vLLM could not empty its prefix cache")


def skeleton(folder: Path) -> Any:
    """The model with no weights."""
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def as_in_checkpoint(model: Any, weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """The weights under the names that vLLM loads, which are those of a checkpoint's files.

    In memory transformers renames some of them, and stacks a layer's experts into one tensor.
    Unstacking copies them, so one layer is converted at a time.
    """
    for _, layer in groupby(weights.items(), lambda item: re.findall(r"\.\d+\.", item[0])[:1]):
        yield from revert_weight_conversion(model, dict(layer)).items()
