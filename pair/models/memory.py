"""Ways to fit a large model's training into memory: LoRA, recomputed layers and shards."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

LORA_ALPHA = 32


def add_lora(model: Any, rank: int, seed: int) -> None:
    """Freeze the model, and give it adapters that depend on the seed alone."""
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=rank, lora_alpha=LORA_ALPHA, target_modules="all-linear")
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(seed)
        inject_adapter_in_model(config, model)


def recompute_layers(model: nn.Module) -> None:
    # The switch in transformers acts only in training mode, which would turn dropout on.
    for layer in _layers(model):
        layer.forward = partial(_recomputed, layer.forward)


def shard(root: nn.Module, dtype: torch.dtype, device: torch.device) -> None:
    """Master weights and gradients stay in float32; layers are gathered in `dtype`."""
    from torch.distributed import get_world_size, init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(device.type, (get_world_size(),))
    precision = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for module in (*_layers(root), root):
        fully_shard(module, mesh=mesh, mp_policy=precision)


def whole(tensor: Any) -> Tensor:
    """A sharded tensor is gathered, so every rank must call this."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


@torch.no_grad()
def whole_weights(model: Any, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    """The state dict of a plain model: shards gathered, adapters merged, ties kept."""
    weights, seen = {}, {}
    for name, stored in model.state_dict(keep_vars=True).items():
        if ".lora_" in name:
            continue
        if id(stored) not in seen:
            tensor = whole(stored).detach()
            owner, adapted, _ = name.partition(".base_layer.weight")
            if adapted:
                tensor = tensor + _lora_update(model.get_submodule(owner))
            seen[id(stored)] = tensor.to(device, dtype if tensor.is_floating_point() else None)
        weights[name.replace(".base_layer.", ".")] = seen[id(stored)]
    return weights


def _lora_update(layer: Any) -> Tensor:
    down, up = (whole(part["default"].weight) for part in (layer.lora_A, layer.lora_B))
    update = layer.scaling["default"] * up @ down
    return update.T if layer.fan_in_fan_out else update


def _layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _recomputed(forward: Any, *arguments: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **options)
    return checkpoint(forward, *arguments, use_reentrant=False, **options)
