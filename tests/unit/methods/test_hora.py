from itertools import product
from math import prod

import numpy as np
import pytest
from support.models import Toy, builtin_actor, make_method

from pair.errors import UserError
from pair.methods.hora import HoraSettings, allocate, hit_gain


def utility(correct_P, probes, extra_P):
    return sum(
        1 - prod((1 + probes - correct + j) / (2 + probes + j) for j in range(extra))
        for correct, extra in zip(correct_P, extra_P, strict=True)
    )


def test_vector():
    correct_P = np.array([0, 1, 2, 4])
    extra_P = allocate(correct_P, 4, 16)
    assert extra_P.tolist() == [5, 5, 4, 2]
    assert utility(correct_P, 4, extra_P) == pytest.approx(3.111111, abs=1e-6)
    gains = [hit_gain(0, 4, extras) for extras in range(3)]
    assert gains == pytest.approx([0.166667, 0.119048, 0.089286], abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_greedy_matches_brute_force(seed):
    random = np.random.default_rng(seed)
    probes, extra = int(random.integers(1, 6)), int(random.integers(0, 11))
    correct_P = random.integers(0, probes + 1, 3)
    splits = [split for split in product(range(extra + 1), repeat=3) if sum(split) == extra]
    extra_P = allocate(correct_P, probes, extra, random.permutation(3))
    assert extra_P.sum() == extra
    best = max(utility(correct_P, probes, split) for split in splits)
    assert utility(correct_P, probes, extra_P) == pytest.approx(best)


def test_with_no_extras_it_is_grpo():
    def advantages(name, **settings):
        toy = Toy()
        (minibatch,) = toy.step(toy.method(name, **settings))
        return [sample.advantage_T.tolist() for sample in minibatch.samples]

    assert advantages("hora", group_size=8, probes=4) == advantages("grpo", group_size=4)


@pytest.mark.parametrize(("prompts", "size"), list(product([1, 4], range(4, 9))))
def test_small_defaults_spend_the_budget(prompts, size):
    toy = Toy(max_tokens=2)
    (minibatch,) = toy.step(toy.method("hora", prompts=prompts, group_size=size))
    assert abs(len(minibatch.samples) - prompts * size / 2) <= 0.5


@pytest.mark.parametrize(
    ("key", "value"), [("probes", 9), ("probes", 0), ("fraction", 0.1), ("fraction", 1.5)]
)
def test_rejected_settings(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        HoraSettings(**{key: value})


def test_a_real_run_gives_most_to_prompts_that_missed():
    _, sampler, context = builtin_actor(pool=12)
    sampler.begin_step()
    make_method("hora", context, prompts=12).step(sampler)
    sizes = {0: [], 1: [], 2: []}
    for group in sampler.groups:
        probes = [each for each in group.rollouts if each.notes["round"] == 1]
        sizes[sum(each.reward for each in probes)].append(len(group.rollouts))
    assert sum(map(sum, sizes.values())) == 12 * 8
    assert min(sizes[0]) > max(sizes[2]) > 2
