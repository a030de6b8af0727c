"""Temporarily sets up a caller's model for our engine and scorer, and then restores it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pair.backends.models.attention import with_layouts
from pair.errors import require


def without_adapter_wrapper(model: Any) -> Any:
    """The model inside peft's wrapper.

    LoRA is kept, as it is in the layers; prompt tuning is not.
    """
    if not hasattr(model, "get_base_model"):
        return model
    require(not model.active_peft_config.is_prompt_learning, "prompt tuning is not supported")
    return model.get_base_model()


@contextmanager
def borrowed(model: Any) -> Iterator[None]:
    """Inside, the model has our attention and norms, no dropout, and no gradients."""
    modes = [(each, each.training) for each in model.modules()]
    gradients = [(weight, weight.grad) for weight in model.parameters()]
    try:
        model.eval().zero_grad()
        # The caller may be in inference mode or autocast, where our cache and heads do not work.
        has_gradients = torch.is_grad_enabled()
        with (
            with_layouts(model),
            torch.inference_mode(False),
            torch.set_grad_enabled(has_gradients),
            torch.autocast("cpu", enabled=False),
            torch.autocast(model.device.type, enabled=False),
        ):
            yield
    finally:
        for module, training in modes:
            module.training = training
        for weight, gradient in gradients:
            weight.grad = gradient
