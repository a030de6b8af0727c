"""The memory that a response's own gradient takes, and what happens when there is too little."""

import torch
from support.models import Toy, make_method, tiny_model

from pair.backends.models import scoring
from pair.backends.models.memory import is_recomputed
from pair.backends.models.policy import Policy
from pair.core.engine import TokenSequence


def test_a_sketch_keeps_no_layers_activations():
    policy, sequences = Policy(tiny_model(num_hidden_layers=6)), [TokenSequence((1,), [2] * 200)]

    def saved_by(work):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: sizes.append(each.numel()) or each, lambda each: each
        ):
            work(sequences)
        return sum(sizes)

    assert saved_by(scoring.PolicyScorer(policy).sketches) < saved_by(policy) / 8
    assert not is_recomputed(policy.model)


def test_running_out_of_memory_ends_no_run(monkeypatch, caplog):
    def overflow(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(scoring.PolicyScorer, "fold", overflow)
    toy = Toy()
    toy.sampler.begin_step()
    assert make_method("pair", toy.context, monitor_every=1).step(toy.sampler)
    assert "monitor skips" in caplog.text
    assert all(weight.grad is None for weight in toy.model.parameters())
    control = make_method("pair_plus", toy.context, baseline="constant")
    assert control.step(toy.sampler) and control.regressions["baseline"].is_fitted
