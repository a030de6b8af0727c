"""Linear layers whose products, forward and backward, are oneDNN's.

In float32 on a CPU, torch multiplies with MKL, which leaves AMD's AVX-512 unused. There oneDNN is
twice as fast, but with AVX2 alone it is a fifth slower.

Axes: N rows, I inputs, O outputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pair.backends.models.memory import restoring_forward

# Below this, oneDNN's calls and kernels cost more time or memory than they are worth.
MIN_WEIGHTS = 2**17
# It compiles and keeps a kernel for each shape, so rows are padded to a multiple of this.
ROW_BLOCK = 32


def is_large(weight: Tensor) -> bool:
    return weight.numel() >= MIN_WEIGHTS


def suits_onednn(weight: Tensor) -> bool:
    return (
        is_large(weight)
        and (weight.device.type, weight.dtype) == ("cpu", torch.float32)
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


def has_unused_avx512() -> bool:
    capabilities = torch.cpu.get_capabilities()
    # Only AMD has SSE4a.
    return bool(capabilities.get("avx512_f") and capabilities.get("sse4a"))


def product(input_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(input_NI, weight_OI, bias_O, "none", [], "")


@contextmanager
def onednn_products(model: nn.Module) -> Iterator[None]:
    """The backward pass must be inside too, since it may run the layers again."""
    layers = [
        each
        for each in (model.modules() if has_unused_avx512() else ())
        if type(each) is nn.Linear and "forward" not in vars(each) and suits_onednn(each.weight)
    ]
    with restoring_forward(layers):
        for layer in layers:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
        yield


def _forward(layer: nn.Linear, hidden: Tensor) -> Tensor:
    weight_OI, rows = layer.weight, hidden.shape[:-1].numel()
    is_plain = hidden.dtype == weight_OI.dtype and not torch.is_autocast_enabled("cpu")
    if rows < ROW_BLOCK or not (is_plain and suits_onednn(weight_OI)):
        return nn.functional.linear(hidden, weight_OI, layer.bias)
    return _Linear.apply(hidden, weight_OI, layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
        context.save_for_backward(hidden, weight_OI)
        return _like(hidden, product(_padded(hidden), weight_OI, bias_O))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight_OI = context.saved_tensors
        gradient_NO = _padded(gradient)
        of_input, of_weight, of_bias = context.needs_input_grad
        return (
            _like(hidden, product(gradient_NO, weight_OI.T)) if of_input else None,
            product(gradient_NO.T, _padded(hidden).T) if of_weight else None,
            gradient_NO.sum(0) if of_bias else None,
        )


def _padded(hidden: Tensor) -> Tensor:
    rows = hidden.reshape(-1, hidden.shape[-1])
    return torch.cat([rows, rows.new_zeros(-len(rows) % ROW_BLOCK, rows.shape[1])])


def _like(hidden: Tensor, padded: Tensor) -> Tensor:
    """Without its padding, in the shape of `hidden`. Autograd would not let a view be changed."""
    return padded[: hidden.shape[:-1].numel()].view(*hidden.shape[:-1], -1).detach()
