"""oneDNN's linear layers against torch's own."""

import numpy as np
import pytest
import torch
from support.models import VOCABULARY, flat_gradient, tiny_model

from pair.backends.models import policy, products
from pair.backends.models.memory import add_lora, recompute_layers
from pair.core.engine import TokenSequence

CHANGES = {
    "plain": lambda model: None,
    "recomputed": recompute_layers,
    "lora": lambda model: add_lora(model, 2, seed=0),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_values_and_gradients_are_torchs(monkeypatch, architecture, change):
    monkeypatch.setattr(products, "MIN_WEIGHTS", 1)
    monkeypatch.setattr(products, "has_unused_avx512", lambda: True)
    # The output layer is then worked out again in the backward pass.
    monkeypatch.setattr(policy, "LOGITS_PER_CHUNK", 50 * VOCABULARY)
    model, draws, rows = tiny_model(architecture), np.random.default_rng(0), []
    CHANGES[change](model)
    product = products.product
    monkeypatch.setattr(
        products, "product", lambda *given: rows.append(len(given[0])) or product(*given)
    )
    sequences = [
        TokenSequence((1, 2, 3), draws.integers(1, VOCABULARY, length).tolist())
        for length in (9, 23, 40, 17)
    ]

    def outcome():
        model.zero_grad()
        logprob_T = policy.Policy(model)(sequences)
        (logprob_T @ torch.linspace(-1, 1, len(logprob_T))).backward()
        return logprob_T.detach(), flat_gradient(model)

    expected = outcome()
    assert not rows
    with products.onednn_products(model):
        found = outcome()
    assert bool(rows) == products.suits_onednn(model.lm_head.weight)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    rows.clear()
    outcome()
    assert not rows
