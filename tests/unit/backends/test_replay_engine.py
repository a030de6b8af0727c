"""The frozen engine against the live engine whose rollouts it stores."""

from dataclasses import replace

import numpy as np
import pytest
from support.models import END, tiny_model

from pair.backends.engines.replay import ReplayEngine
from pair.backends.engines.transformers.engine import TransformersEngine
from pair.core.engine import Ending, Request
from pair.core.keys import derive_key

PROMPT, CAP, POOL = (3, 1, 4), 12, 8


@pytest.fixture
def engine():
    return ReplayEngine(TransformersEngine(tiny_model(), [END]), POOL, CAP, seed=5)


def requests(count, tokens=CAP, **options):
    return [
        Request(derive_key(5, place, *PROMPT), PROMPT, tokens, **options) for place in range(count)
    ]


def assert_same(replayed, live):
    assert [(each.tokens, each.ending) for each in replayed] == [(e.tokens, e.ending) for e in live]
    for first, second in zip(replayed, live, strict=True):
        np.testing.assert_allclose(first.logprobs, second.logprobs, atol=1e-5)
        assert (first.state_H is None) == (second.state_H is None)
        if first.state_H is not None:
            np.testing.assert_allclose(first.state_H, second.state_H, atol=1e-4)


def test_it_pauses_resumes_and_outgrows_its_pool_as_the_live_engine_would(engine):
    first = requests(POOL + 5, 3, pause=True)
    prefixes = engine.extend(first)
    assert_same(prefixes, engine.live.extend(first))
    rest = [
        replace(request, response=tuple(prefix.tokens), new_tokens=CAP - 3, pause=False)
        for request, prefix in zip(first, prefixes, strict=True)
        if prefix.ending is None
    ]
    assert_same(engine.extend(rest), engine.live.extend(rest))
    assert engine.prefill_tokens == len(PROMPT)


def test_a_rule_aborts_as_it_would_live_but_forces_no_ending(engine):
    def rule(ending):
        return lambda tokens, top, second: (
            ending if len(tokens) > 2 and top > 1.3 * second else None
        )

    aborting = requests(POOL, stop_rule=rule(Ending.ABORTED))
    aborted = engine.extend(aborting)
    assert_same(aborted, engine.live.extend(aborting))
    engine.rewind()
    stopped = engine.extend(requests(POOL, stop_rule=rule(Ending.STOPPED)))
    assert_same(stopped, engine.live.extend(requests(POOL)))
    assert engine.ignored_stops == sum(each.ending == Ending.ABORTED for each in aborted) > 0


@pytest.mark.parametrize("size", [1, 2, 4])
def test_steps_go_through_the_whole_pool_before_any_rollout_returns(engine, size):
    dealt = []
    for _ in range(POOL // size):
        dealt += [each.logprobs for each in engine.extend(requests(size))]
        engine.release()
    assert sorted(dealt) == sorted(each.logprobs for each in engine.pools[PROMPT])
