"""What every method must do: the built-in ones, their variants, and the manual's example."""

import math

import numpy as np
import pytest
import torch
from support import arms
from support.arms import steps
from support.models import RuleGrader, Toy

from pair.backends.training.loop import train
from pair.core.storage.trees import read_tree, write_tree
from pair.methods.registry import METHODS
from pair.study.jobs.source import PACKAGE

start = arms.start


@pytest.mark.parametrize(("reward", "prompts"), [(0, 4), (1, 4), (None, 1)])
def test_it_survives_uniform_rewards_and_a_single_prompt(start, reward, prompts):
    grader = None if reward is None else RuleGrader(lambda text: reward)
    toy = Toy(grader, max_tokens=4, pool=prompts if prompts == 1 else 6)
    rows = steps(start(toy, prompts=prompts)[2], 4)
    assert all(value is None or math.isfinite(value) for row in rows for value in row.values())
    assert not any(row["skipped_updates"] for row in rows)
    assert rows[-1]["generated_tokens"] > 0


def test_one_seed_gives_one_result_also_across_a_save_and_load(start, tmp_path):
    unbroken, resumed, other = (Toy(max_tokens=4, seed=seed) for seed in (0, 0, 1))
    expected = steps(start(unbroken)[2], 7)

    method, learner, run = start(resumed)
    rows = steps(run, 4)
    write_tree(tmp_path / "state", method.state_dict())
    restored = start(resumed)[0]
    restored.load_state_dict(read_tree(tmp_path / "state"))
    rows += steps(train(restored, resumed.sampler, resumed.engine, learner), 3)

    np.testing.assert_equal(rows, expected)
    assert all(map(torch.equal, unbroken.model.parameters(), resumed.model.parameters()))
    assert steps(start(other)[2], 2) != expected[:2]


def test_the_loop_names_no_method():
    words = {
        word.strip("\"'")
        for pattern in ("backends/training/*.py", "backends/engines/**/*.py", "core/metered.py")
        for path in PACKAGE.glob(pattern)
        for word in path.read_text().replace("(", " ").replace(")", " ").replace(":", " ").split()
        if word[0] in "\"'"
    }
    assert "reward" in words
    assert not words & METHODS.keys()
