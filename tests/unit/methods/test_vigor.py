from collections import Counter
from itertools import product

import numpy as np
import pytest
from support.models import RuleGrader, Toy, builtin_actor, make_method

from pair.errors import UserError
from pair.methods.vigor import VigorSettings, allocate


def drawing(rewards):
    counts = Counter()

    def draw(active, count):
        counts.update(dict.fromkeys(active.tolist(), count))
        return [np.array(rewards[q][: counts[q]]) for q in active]

    return draw


def test_vector():
    rewards = [[1, 1], [1, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0] + [0] * 8, [0, 0]]
    assert allocate(drawing(rewards), 2, 3, np.arange(4)).tolist() == [2, 6, 14, 2]


def test_the_papers_schedule_is_filled_even_with_no_variance():
    toy = Toy(RuleGrader(lambda text: True), max_tokens=2)
    method = toy.method("vigor", prompts=8)
    winners = set()
    for _ in range(4):
        toy.step(method)
        sizes = [len(group.rollouts) for group in toy.sampler.groups]
        assert sorted(sizes) == [2, 2, 2, 2, 6, 6, 14, 30]
        winners.add(sizes.index(30))
    assert len(winners) > 1
    rounds = Counter(each.notes["round"] for group in toy.sampler.groups for each in group.rollouts)
    assert rounds == {1: 16, 2: 16, 3: 16, 4: 16}


def test_equal_variances_tie_whatever_the_order_of_the_rewards():
    rewards = [np.roll([1, 0, 0, 0, 0, 0, 0], shift).tolist() * 3 for shift in range(7)]
    rewards += [[1 - reward for reward in each] for each in rewards]
    order_P = np.random.default_rng(0).permutation(14)
    assert ((allocate(drawing(rewards), 7, 2, order_P) > 7) == (order_P < 7)).all()


@pytest.mark.parametrize(("size", "expected"), [(8, [2, 2, 6, 6]), (16, [2, 2, 6, 30])])
def test_group_sizes_for_four_prompts(size, expected):
    toy = Toy(max_tokens=2)
    toy.step(toy.method("vigor", group_size=size))
    assert sorted(len(group.rollouts) for group in toy.sampler.groups) == expected


@pytest.mark.parametrize(("fraction", "mean_size"), [(0.5, 8), (0.49, 9)])
def test_a_first_round_that_is_not_whole_is_rounded(fraction, mean_size):
    toy = Toy(max_tokens=2)
    toy.step(toy.method("vigor", prompts=8, group_size=16, fraction=fraction))
    assert sum(len(group.rollouts) for group in toy.sampler.groups) == 8 * mean_size


@pytest.mark.parametrize(("prompts", "size"), list(product([1, 3], range(4, 9))))
def test_small_defaults_give_every_prompt_a_pair(prompts, size):
    toy = Toy(max_tokens=2)
    toy.step(toy.method("vigor", prompts=prompts, group_size=size))
    assert toy.sampler.metrics["smallest_group"] >= 2


@pytest.mark.parametrize(
    ("key", "value"), [("rounds", 5), ("rounds", 0), ("fraction", 0.1), ("fraction", 1.5)]
)
def test_rejected_settings(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        VigorSettings(**{key: value})


def test_a_real_run_follows_the_prompts_whose_rewards_vary():
    _, sampler, context = builtin_actor(pool=8)
    sampler.begin_step()
    make_method("vigor", context, prompts=8).step(sampler)
    margins = []
    for size in 2, 6, 14:
        left = [each.reward_R.var() for each in sampler.groups if len(each.rollouts) == size]
        kept = [each.reward_R[:size].var() for each in sampler.groups if len(each.rollouts) > size]
        assert min(kept) >= max(left) - 1e-9
        margins.append(np.mean(kept) - np.mean(left))
    assert max(margins) > 0.01
