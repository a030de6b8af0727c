"""One decoding step of a Llama, Qwen2 or Qwen3 model, as plain functions.

The query, key and value projections are one product, and so are the gate and its input. Each
norm's weight is folded into the product that follows it. The two coordinates that RoPE turns
together are stored side by side, so that turning them is one complex product. LoRA's updates are
added to copies of the weights.

Axes: S slots, H the hidden size, U slots and key heads together, W a head's width.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from pair.backends.engines.transformers.cache import DecodeLayout
from pair.backends.models.products import is_large, product, suits_onednn

FAMILIES = frozenset({"llama", "qwen2", "qwen3"})
# With fewer rows, a product is faster on weights that were laid out for it. That takes as long as
# the gain from this many products.
FEW_ROWS, CALLS_WORTH_A_LAYOUT = 8, 32

Linear = Callable[[Tensor], Tensor]


def can_fuse(model: Any) -> bool:
    """Not if a quantised layer, a hook or an adapter but LoRA may change what weights compute."""
    if model.config.model_type not in FAMILIES or model.config.hidden_act != "silu":
        return False
    modules = list(model.modules())
    kinds = [type(each) for each in modules if not _is_plain_lora(each)]
    weights = [weight for name, weight in model.named_parameters() if ".lora_" not in name]
    hooks = [
        hook
        for each in modules
        for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values())
    ]
    return (
        all(
            getattr(each, "__module__", "").startswith(("torch.nn.modules.", "transformers."))
            for each in hooks
        )
        and all(
            each.__module__.startswith(
                ("torch.nn.modules.", "transformers.models.", "transformers.activations")
            )
            for each in kinds
        )
        and len({(type(each), each.device, each.dtype) for each in weights}) == 1
    )


def _is_plain_lora(layer: Any) -> bool:
    return (
        (type(layer).__module__, type(layer).__name__) == ("peft.tuners.lora.layer", "Linear")
        and not (layer.lora_variant or layer.merged or layer.disable_adapters)
        and not any(layer.lora_bias.values())
    )


def _weight(layer: Any) -> Tensor:
    """A linear layer's weight, with its adapters. Their sum is a new tensor, in float32."""
    names = [each for each in getattr(layer, "active_adapters", ()) if each in layer.lora_A]
    return sum((layer.get_delta_weight(name).float() for name in names), layer.weight)


class FusedStep:
    """Holds a copy of most weights, so it lasts only until they change."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        """As under autocast, products are in `dtype` and the residual stream is not."""
        self.model, base = model, model.base_model
        dtype = model.dtype if dtype == torch.float32 else dtype
        self.embedding_VH = base.embed_tokens.weight
        self.rotary = base.rotary_emb
        self.layers = [FusedLayer(layer, dtype) for layer in base.layers]
        self.unit, self.scale_H = _split(base.norm, dtype)
        self.logits = _alone(model.get_output_embeddings(), dtype)

    def stored_keys(self, keys: Tensor) -> Tensor:
        return _side_by_side(keys, axis=-1)

    def up_to(self, positions: int) -> Callable[[Tensor, DecodeLayout], Tensor]:
        position_1L = torch.arange(positions, device=self.embedding_VH.device)[None]
        cosine_1LW, sine_1LW = self.rotary(self.scale_H.float(), position_1L)
        turn_L1W = torch.complex(cosine_1LW[0], sine_1LW[0]).chunk(2, -1)[0][:, None].clone()

        def step(token_S: Tensor, layout: DecodeLayout) -> Tensor:
            hidden_SH = self.embedding_VH.index_select(0, token_S)
            turn_U1W = turn_L1W.index_select(0, layout.position_U)
            for layer in self.layers:
                hidden_SH += layer.attention(hidden_SH, turn_U1W, layout)
                hidden_SH += layer.feed_forward(hidden_SH)
            return self.unit(hidden_SH).mul_(self.scale_H)

        return step


class FusedLayer:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.index, self.scale = attention.layer_idx, attention.scaling
        width, group = attention.head_dim, attention.num_key_value_groups
        self.group = group
        self.shape = (group + 2, width)

        def by_key_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            """Each key head's rows follow those of its queries, and its value's follow them."""
            shape = attention.config.num_key_value_heads, -1, width
            query, key, value = (each.unflatten(0, shape) for each in (query, key, value))
            turned = (_side_by_side(each, axis=2) for each in (query, key))
            return torch.cat([*turned, value], dim=1).flatten(0, 2)

        self.before_attention, scale_H = _split(layer.input_layernorm, dtype)
        self.project = _joined(
            [attention.q_proj, attention.k_proj, attention.v_proj], by_key_head, scale_H, dtype
        )
        self.head_norm = None
        if hasattr(attention, "q_norm"):
            unit, query_W = _split(attention.q_norm, dtype)
            _, key_W = _split(attention.k_norm, dtype)
            self.head_norm = unit, _side_by_side(torch.stack([query_W] * group + [key_W]), axis=1)
        self.merge = _alone(attention.o_proj, dtype)

        self.before_mlp, scale_H = _split(layer.post_attention_layernorm, dtype)
        self.widen = _joined(
            [mlp.gate_proj, mlp.up_proj], lambda *rows: torch.cat(rows), scale_H, dtype
        )
        self.narrow = _alone(mlp.down_proj, dtype)

    def attention(self, hidden_SH: Tensor, turn_U1W: Tensor, layout: DecodeLayout) -> Tensor:
        heads = self.project(self.before_attention(hidden_SH)).view(-1, *self.shape)
        turned, value_U1W = heads.split_with_sizes([self.group + 1, 1], 1)
        if self.head_norm:
            unit, scale = self.head_norm
            turned = unit(turned).mul_(scale)
        turned = (turned.float().view(torch.complex64) * turn_U1W).view(torch.float32)
        query_UGW, key_U1W = turned.type_as(heads).split_with_sizes([self.group, 1], 1)
        output = layout.attend_grouped(self.index, query_UGW, key_U1W, value_U1W, self.scale)
        return self.merge(output.reshape(hidden_SH.shape[0], -1))

    def feed_forward(self, hidden_SH: Tensor) -> Tensor:
        gate, value = self.widen(self.before_mlp(hidden_SH)).chunk(2, dim=1)
        return self.narrow(silu(gate).mul_(value))


def _split(norm: Any, dtype: torch.dtype) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """An RMS norm as a function that gives unit length, and the scale that must follow it."""
    width = len(norm.weight)
    floor = torch.tensor((norm.variance_epsilon * width) ** 0.5, device=norm.weight.device)

    def unit(hidden: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(hidden, 2, -1, True, dtype=torch.float32)
        scaled = hidden.div(length.hypot_(floor))
        return scaled if scaled.dtype is dtype else scaled.to(dtype)

    return unit, norm.weight.float() * width**0.5


def _joined(
    layers: list[Any], join: Callable[..., Tensor], scale_H: Tensor, dtype: torch.dtype
) -> Linear:
    weight_OH = join(*map(_weight, layers)).mul_(scale_H).to(dtype)
    has_bias = layers[0].bias is not None
    return linear(weight_OH, join(*(each.bias for each in layers)).to(dtype) if has_bias else None)


def _alone(layer: Any, dtype: torch.dtype) -> Linear:
    return linear(_weight(layer).to(dtype), None if layer.bias is None else layer.bias.to(dtype))


def _side_by_side(tensor: Tensor, axis: int) -> Tensor:
    """Interleave the two halves of an axis."""
    axis %= tensor.ndim
    return torch.stack(tensor.chunk(2, axis), axis + 1).flatten(axis, axis + 1)


def linear(weight_OI: Tensor, bias_O: Tensor | None) -> Linear:
    """A linear layer as a plain function."""
    if suits_onednn(weight_OI):
        return _LargeLinear(weight_OI.detach(), bias_O)
    weight_IO = weight_OI.T
    if not is_large(weight_OI):
        weight_IO = weight_IO.contiguous()
    if bias_O is None:
        return lambda input_SI: input_SI.mm(weight_IO)
    return lambda input_SI: bias_O.addmm(input_SI, weight_IO)


class _LargeLinear:
    """A CPU's product copies its second operand on every call, so the weights go first."""

    def __init__(self, weight_OI: Tensor, bias_O: Tensor | None) -> None:
        self.weight_OI, self.bias_O = weight_OI, bias_O
        self.calls_with_few_rows = 0

    def __call__(self, input_SI: Tensor) -> Tensor:
        self.calls_with_few_rows += len(input_SI) < FEW_ROWS
        if self.calls_with_few_rows > CALLS_WORTH_A_LAYOUT and not self.weight_OI.is_mkldnn:
            self.weight_OI = torch.ops.mkldnn._reorder_linear_weight(self.weight_OI, 2 * FEW_ROWS)
        if self.weight_OI.is_mkldnn:
            return product(input_SI, self.weight_OI, self.bias_O)
        output_SO = product(self.weight_OI, input_SI.contiguous()).T
        output_SO = output_SO.clone(memory_format=torch.contiguous_format)
        return output_SO if self.bias_O is None else output_SO.add_(self.bias_O)
