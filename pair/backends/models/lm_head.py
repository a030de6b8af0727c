"""A causal model's backbone and head apart, so that logits are computed a few tokens at a time."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel


def backbone(model: Any) -> Any:
    """The part that turns tokens into hidden states. Its name differs between families."""
    embedding = model.get_input_embeddings()
    *_, innermost = (
        module
        for module in model.modules()
        if isinstance(module, PreTrainedModel) and embedding in module.modules()
    )
    return innermost


def head_logits(model: Any, output_class: type, hidden_TH: Tensor) -> Tensor:
    """The model's own forward pass, with a backbone that returns these states in `output_class`.

    So whatever a family does around its output layer, such as a cap or a scale, is kept.
    """
    body = backbone(model)
    forward = vars(body).get("forward")
    body.forward = lambda *_, **__: output_class(last_hidden_state=hidden_TH[None])
    try:
        unread_1T = hidden_TH.new_zeros(1, len(hidden_TH), dtype=torch.long)
        return model(input_ids=unread_1T, use_cache=False).logits[0]
    finally:
        del body.forward
        if forward:
            body.forward = forward
