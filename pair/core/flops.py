"""The FLOPs of a model's forward pass."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

# The configs' names for kinds of layer. Any other kind, such as a recurrent one, does not attend.
_FULL = ("full_attention", "attention", "global", "hybrid")
_WINDOWED = ("sliding_attention", "chunked_attention", "local")


@dataclass(frozen=True)
class ForwardCost:
    """A token costs 2 FLOPs for each weight, and more for each token that it attends to."""

    weights: int
    per_attended: Mapping[int | None, int] = field(default_factory=dict)
    """FLOPs for each token attended to, summed over the layers that have each window, or none."""

    @classmethod
    def of(cls, config: Any, weights: int) -> Self:
        """`config` is that of a text model in transformers."""

        def first(*names: str) -> Any:
            return next(filter(None, (getattr(config, name, None) for name in names)), None)

        # Grouped queries share keys and values, but each query head still multiplies by them.
        heads = first("num_attention_heads")
        if not heads:
            return cls(weights)
        key_width = first("qk_head_dim", "head_dim") or config.hidden_size // heads
        value_width = first("v_head_dim") or key_width
        window = first("sliding_window", "attention_chunk_size", "window_size")
        kinds = first("layer_types", "layers_block_type", "attention_layers")
        windows = Counter(
            window if kind in _WINDOWED else None
            for kind in kinds or ["sliding_attention"] * config.num_hidden_layers
            if kind in (*_FULL, *_WINDOWED)
        )
        per_layer = 2 * heads * (key_width + value_width)
        return cls(weights, {each: layers * per_layer for each, layers in windows.items()})

    def __call__(self, tokens: int, after: int = 0) -> int:
        """The FLOPs of so many tokens, which follow `after` others that are already read."""
        flops = 2 * self.weights * tokens
        for window, each in self.per_attended.items():
            flops += each * (_attended(after + tokens, window) - _attended(after, window))
        return flops


def _attended(length: int, window: int | None) -> int:
    """Summed over a sequence, in which each token attends to itself and to those before it."""
    growing = min(length, window or length)
    return growing * (growing + 1) // 2 + (length - growing) * growing
