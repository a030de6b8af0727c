"""A whole copy of a model that FSDP or DeepSpeed manages, for the passes that a method makes.

Those passes differ from process to process, and a sharder's hooks would wait for the others.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import init_empty_weights
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from pair.backends.models.weights import whole
from pair.core.engine import Summarise, Summary, TokenSequence, TokenStats
from pair.core.flops import ForwardCost
from pair.core.metered import Scorer
from pair.errors import require

_WRAPPERS = re.compile(r"(_checkpoint_wrapped_module|_fsdp_wrapped_module|_orig_mod)\.")


def is_sharded(trainer: Any) -> bool:
    return trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled


def reshard(model: Any) -> None:
    """After a pass with no backward pass, FSDP2 leaves some weights gathered, and rounded."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()


class WholeCopy:
    """It has the model's adapters, and takes no memory until it is first filled."""

    def __init__(self, trainer: Any, layers: Any) -> None:
        self._trainer, self._layers = trainer, layers
        self._is_fresh = False
        with init_empty_weights(include_buffers=False):
            self.model = type(layers)(deepcopy(layers.config))
        # Making the weights empty untied them.
        self.model.tie_weights()
        if layers is not trainer.model:
            from peft import inject_adapter_in_model

            adapters = deepcopy(trainer.model.active_peft_config)
            # The weights are copied, and some ways to initialise them would read the base's.
            adapters.init_lora_weights = False
            inject_adapter_in_model(adapters, self.model, trainer.model.active_adapter)
        dtype = torch.bfloat16 if trainer.args.bf16 else layers.dtype
        device, sources = trainer.accelerator.device, _by_name(layers.named_parameters)
        for name, weight in self.model.named_parameters():
            hollow = torch.zeros((), dtype=dtype, device=device).expand(weight.shape)
            torch.utils.swap_tensors(
                weight, torch.nn.Parameter(hollow, sources[name].requires_grad)
            )
        for buffer in self.model.buffers():
            buffer.data = buffer.to(device)
        self.model.eval()

    def outdate(self) -> None:
        self._is_fresh = False

    def allocate(self) -> None:
        require(
            not getattr(self._layers, "is_quantized", False),
            "under fsdp or deepspeed, PairTrainer cannot copy a quantised model: set use_vllm=True "
            "and choose a method that needs only tokens, or train without sharding",
        )
        for weight in self.model.parameters():
            weight.data = weight.data.contiguous()

    @torch.no_grad()
    def fill(self) -> None:
        """Take the trainer's weights if they have moved. Every process must call this."""
        if self._is_fresh:
            return
        self.allocate()
        model, sharder = self._trainer.model, self._trainer._dist
        reshard(model)
        with sharder.summon_full_params(model, writeback=False):
            sources = _by_name(self._layers.named_parameters)
            for name, weight in self.model.named_parameters():
                with sharder.gather_params([sources[name]]):
                    weight.copy_(whole(sources[name].to(weight.device)))
        buffers = _by_name(self._layers.named_buffers)
        for name, buffer in self.model.named_buffers():
            buffer.copy_(buffers[name])
        self._is_fresh = True


@dataclass
class CopysScorer:
    """Fills the copy before it scores, so that a method that never scores needs no copy."""

    inner: Scorer
    copy: WholeCopy

    @property
    def forward_cost(self) -> ForwardCost:
        return self.inner.forward_cost

    def logprobs(self, sequences: Sequence[TokenSequence]) -> list[np.ndarray]:
        self.copy.fill()
        return self.inner.logprobs(sequences)

    def summary(
        self,
        sequences: Sequence[TokenSequence],
        summarise: Summarise,
        known: Mapping[int, TokenStats],
    ) -> tuple[Summary, list[int]]:
        self.copy.fill()
        return self.inner.summary(sequences, summarise, known)

    def sketches(self, sequences: Sequence[TokenSequence]) -> np.ndarray:
        self.copy.fill()
        return self.inner.sketches(sequences)


def _by_name(named: Any) -> dict[str, Tensor]:
    every: Iterable[tuple[str, Tensor]] = named(remove_duplicate=False)
    return {_WRAPPERS.sub("", name): tensor for name, tensor in every}
