"""The quick half of `benchmarks/agreement.py`."""

from dataclasses import replace
from importlib import import_module

from pair.study.jobs.source import PACKAGE


def test_our_grpo_gradient_is_trls_on_the_same_batch(monkeypatch):
    monkeypatch.syspath_prepend(PACKAGE.parent / "benchmarks")
    agreement = import_module("agreement")
    usual, matched = agreement.gradient_gaps(replace(agreement.workloads.builtin(), prompts=4))
    assert usual < agreement.LARGEST_GRADIENT_GAP
    assert matched < 1e-5
