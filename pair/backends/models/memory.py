"""Ways to fit training into memory: LoRA, recomputed layers, shards, and trimming the heap."""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

LORA_ALPHA = 32
# Their fused kernels read the weight of `out_proj` directly, so peft refuses to adapt it.
MAMBA_MODELS = frozenset({"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"})

TRIM_EVERY = 20
KEPT_BYTES = 2**30
# Setting the first of glibc's thresholds stops the second from growing to this by itself.
LARGEST_ON_HEAP = 2**25
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def add_lora(model: Any, rank: int, seed: int) -> None:
    """Freeze the model, and give it adapters that depend on the seed alone."""
    from peft import LoraConfig, inject_adapter_in_model

    # Some routers are linear layers by class, but return their choice of experts too.
    excluded = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and "Router" in type(module).__name__
    ]
    if model.config.model_type in MAMBA_MODELS:
        excluded.append("out_proj")
    config = LoraConfig(
        r=rank, lora_alpha=LORA_ALPHA, target_modules="all-linear", exclude_modules=excluded or None
    )
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(seed)
        inject_adapter_in_model(config, model)


def recompute_layers(model: nn.Module) -> None:
    # The switch in transformers acts only in training mode, which would turn dropout on.
    for layer in _layers(model):
        layer.forward = partial(_recomputed, layer.forward)


@contextmanager
def recomputing(model: nn.Module) -> Iterator[None]:
    """Layers that run inside are recomputed in the backward pass."""
    with restoring_forward(_layers(model)):
        if not is_recomputed(model):
            recompute_layers(model)
        yield


@contextmanager
def restoring_forward(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Afterwards, each module has the `forward` that it had before."""
    before = [(each, vars(each).get("forward")) for each in modules]
    try:
        yield
    finally:
        for module, forward in before:
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward


def is_recomputed(model: nn.Module) -> bool:
    return any(getattr(each.forward, "func", None) is _recomputed for each in model.modules())


def shard(root: nn.Module, dtype: torch.dtype, device: torch.device) -> None:
    """Master weights and gradients stay in float32; layers are gathered in `dtype`."""
    from torch.distributed import get_world_size, init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(device.type, (get_world_size(),))
    precision = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for module in (*_layers(root), root):
        fully_shard(module, mesh=mesh, mp_policy=precision)


def enough_tokens_on_cpu(config: Any) -> int:
    """A larger pass is no faster on a CPU, and its activations only take memory."""
    size = getattr(config, "num_hidden_layers", 1) * getattr(config, "hidden_size", 1)
    return max(256, 10_000_000 // size)


def keep_freed_pages() -> None:
    """Make glibc keep freed memory. It affects the whole process, so only our own jobs call it.

    By default it gives memory back after almost every pass, and the next pass faults the same pages
    in again. If it never did, the heap would fragment and grow, so `trim_heap` does now and then.
    """
    if _GLIBC:
        _GLIBC.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_ON_HEAP)


def trim_heap(step: int) -> None:
    if step % TRIM_EVERY == 0:
        return_freed_pages()


def return_freed_pages() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _recomputed(forward: Any, *arguments: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **options)
    return checkpoint(forward, *arguments, use_reentrant=False, **options)
