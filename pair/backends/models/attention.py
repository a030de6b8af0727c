"""The attention and the norms that we give to the models that `enable_layouts` covers.

The attention reads our own token layouts, and is registered through transformers' attention
interface. A model that has it still behaves as usual when it is called without a layout.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import rms_norm
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pair.backends.models.memory import restoring_forward

NAME = "pair_layout"

# Plain causal attention, and logits that are the output layer applied to the last hidden state.
COVERED_MODELS = frozenset({"gpt2", "llama", "qwen2", "qwen3"})

# The norms of the supported models. Each multiplies by its weight, with no offset.
PLAIN_NORMS = frozenset({"LlamaRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm"})


class AttentionLayout(Protocol):
    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        """Take (batch, heads, tokens, width) and give (batch, tokens, heads, width)."""


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    layout: AttentionLayout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if layout is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return layout.attend(module.layer_idx, query, key, value, options.get("scaling")), None


AttentionInterface.register(NAME, attention)
AttentionMaskInterface.register(NAME, sdpa_mask)


def is_covered(model: Any) -> bool:
    config = model.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    return (
        config.model_type in COVERED_MODELS
        and "sliding_attention" not in (getattr(config, "layer_types", None) or ())
        # These rescale positions by the longest sequence in the batch.
        and rope not in ("dynamic", "longrope")
        # A layout lives on one device, and `device_map` may spread the layers over several.
        and len({each.device for each in model.parameters()}) == 1
    )


def has_layouts(model: Any) -> bool:
    return model.config._attn_implementation == NAME


def enable_layouts(model: Any) -> bool:
    """Install the hook if it covers this model, and say whether it does."""
    if covered := is_covered(model):
        model.config._attn_implementation = NAME
        speed_up_norms(model)
    return covered


@contextmanager
def with_layouts(model: Any) -> Iterator[None]:
    """`enable_layouts`, for a while."""
    before = model.config._attn_implementation
    # cuDNN plans anew for each shape, and ours change with every call.
    uses_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
    with restoring_forward(_norms(model)):
        try:
            torch.backends.cuda.enable_cudnn_sdp(False)
            enable_layouts(model)
            yield
        finally:
            torch.backends.cuda.enable_cudnn_sdp(uses_cudnn)
            if has_layouts(model):
                model.config._attn_implementation = before


def hidden_states(model: Any, tokens: Tensor, positions: Tensor, layout: AttentionLayout) -> Tensor:
    return model.base_model(
        input_ids=tokens,
        position_ids=positions,
        # A four-axis mask counts as ready made, so transformers builds none.
        attention_mask=torch.empty(0, 0, 0, 0, device=tokens.device),
        use_cache=False,
        layout=layout,
    ).last_hidden_state


def speed_up_norms(model: Any) -> None:
    """Normalise in fewer passes over memory than the way that transformers spells out."""
    for module in _norms(model):
        module.forward = partial(normalise, module)


def _norms(model: Any) -> list[Any]:
    return [each for each in model.modules() if type(each).__name__ in PLAIN_NORMS]


def normalise(module: Any, hidden: Tensor) -> Tensor:
    weight, epsilon = module.weight, module.variance_epsilon
    if hidden.dtype != weight.dtype:
        return type(module).forward(module, hidden)
    if hidden.is_cuda or hidden.dtype != torch.float32:
        # A GPU's autocast would widen the input, and keep that copy for the backward pass.
        with torch.autocast(hidden.device.type, enabled=False):
            return rms_norm(hidden, weight.shape, weight, epsilon)
    # On a CPU, torch has no fused kernel for it.
    if torch.is_grad_enabled():
        return RmsNorm.apply(hidden, weight, epsilon)
    return (hidden * inverse_rms(hidden, epsilon)).mul_(weight)


def inverse_rms(hidden: Tensor, epsilon: float) -> Tensor:
    length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
    floor = torch.full_like(length, epsilon)
    return floor.addcmul_(length, length, value=1 / hidden.shape[-1]).rsqrt_()


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = inverse_rms(hidden, epsilon)
        unit = hidden * scale
        context.save_for_backward(unit, scale, weight)
        return unit * weight

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        unit, scale, weight = context.saved_tensors
        product = (gradient * unit).flatten(0, -2)
        along = (product @ weight).view(scale.shape)
        across = (gradient * weight).addcmul_(unit, along, value=-1 / len(weight))
        return across.mul_(scale), product.sum(0), None
