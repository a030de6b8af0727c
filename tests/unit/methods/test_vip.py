from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, logit
from support import missing
from support.models import Toy, builtin_actor, make_method, toy_prompts

from pair.backends.models.embedding import embed
from pair.errors import UserError
from pair.methods.base import Context
from pair.methods.vip import Vip, VipSettings, allocate, median_distance, update_logits

VARIANCE = {"rloo": lambda n: 1 / (n - 1), "centred": lambda n: (n - 1) / n**2}


def test_vectors_for_allocation():
    success_P = np.array([0.5, 0.2, 0.05, 0.9])
    assert allocate(success_P, 32, 4, 16).tolist() == [11, 9, 5, 7]
    assert allocate(success_P, 32, 4, 16, "centred").tolist() == [12, 9, 4, 7]


def test_vector_for_the_update():
    feature_NF = np.array([[0], [0.5], [1.5]])
    logit_N = update_logits(np.zeros(3), feature_NF, 0.5, np.array([0, 2]), np.array([0.75, 0.25]))
    assert logit_N == pytest.approx([1.098612, 0.523423, -1.098612], abs=1e-6)
    assert expit(logit_N[1]) == pytest.approx(0.627948, abs=1e-6)


@pytest.mark.parametrize(("rule", "least"), [("rloo", 2), ("rloo", 3), ("centred", 3)])
def test_greedy_matches_brute_force(rule, least):
    random = np.random.default_rng(0)
    splits = np.array(list(product(range(least, 9), repeat=4)))
    for _ in range(20):
        success_P, total = random.random(4), int(random.integers(4 * least, 33))
        spread_P = success_P * (1 - success_P)
        allowed = splits[splits.sum(1) == total]
        best = allowed[(VARIANCE[rule](allowed) @ spread_P).argmin()]
        assert allocate(success_P, total, least, 8, rule).tolist() == best.tolist()


def test_twins_that_disagree_predict_their_mean():
    success_P = np.array([0.9, 0.3])
    logit_N = update_logits(np.zeros(3), np.ones((3, 2)), 1.0, np.array([0, 1]), success_P)
    assert logit_N == pytest.approx([*logit(success_P), logit(success_P).mean()], abs=1e-3)


def test_the_bandwidth_is_never_zero():
    random = np.random.default_rng(0)
    assert median_distance(np.array([[0.0]] * 5000 + [[3.0]] * 500), random) == 3
    assert median_distance(np.ones((4, 2)), random) == median_distance(np.ones((1, 2)), random) == 1


def test_a_repeated_prompt_is_one_observation():
    toy = Toy(pool=1, max_tokens=2)
    method = toy.method("vip")
    toy.step(method)
    rewards = np.concatenate([group.reward_R for group in toy.sampler.groups])
    assert expit(method.state_dict()["logits"]) == pytest.approx([rewards.mean()])


@pytest.mark.parametrize(("prompts", "size"), list(product([1, 4], range(4, 9))))
def test_small_defaults_spend_the_budget(prompts, size):
    toy = Toy(max_tokens=2)
    (minibatch,) = toy.step(toy.method("vip", prompts=prompts, group_size=size))
    assert abs(len(minibatch.samples) - prompts * size / 2) <= 0.5


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("min_rollouts", 9),
        ("min_rollouts", 1),
        ("max_rollouts", 7),
        ("fraction", 0.1),
        ("warmup_steps", -1),
    ],
)
def test_rejected_settings(key, value):
    with pytest.raises(UserError, match=f"^{key} "):
        VipSettings(**{key: value})


@pytest.mark.parametrize("features", [(), (1.0,)])
def test_missing_or_uneven_features_name_the_problem(features):
    first, second = toy_prompts(2)
    second = replace(second, problem=replace(second.problem, features=features))
    with pytest.raises(UserError, match=r"needs features.*'toy-1'"):
        make_method("vip", Context(0, 8, [first, second]))


def test_a_real_run_gives_most_to_uncertain_prompts():
    _, sampler, context = builtin_actor(pool=32)
    method = make_method("vip", context, warmup_steps=4)
    seen = set()
    for _ in range(8):
        sampler.begin_step()
        method.step(sampler)
        distance_and_size = [
            (round(abs(each.rollouts[0].notes["predicted_rate"] - 0.5), 9), -len(each.rollouts))
            for each in sampler.groups
        ]
        sizes = [-size for _, size in sorted(distance_and_size)]
        assert sizes == sorted(sizes, reverse=True) and sum(sizes) == 32
        assert sampler.step > 4 or set(sizes) == {8}
        seen.update(sizes)
    assert 4 <= min(seen) < 8 < max(seen) <= 16


def test_embeddings_follow_meaning_and_ignore_their_batch():
    name = Vip.embedder(VipSettings())
    texts = [
        "Find the area of a circle whose radius is 3.",
        "How many primes are below 50?",
        "A disc has radius 5. What is its area?",
        "very " * 600,
    ]
    try:
        vector_PH = embed(name, texts)
    except UserError:
        missing(name)
    assert vector_PH.shape == (4, 384)
    assert np.linalg.norm(vector_PH, axis=1) == pytest.approx(1, abs=1e-5)
    assert vector_PH[0] @ vector_PH[2] > vector_PH[0] @ vector_PH[1] + 0.2
    assert embed(name, texts[:1])[0] == pytest.approx(vector_PH[0], abs=1e-5)


def test_a_missing_embedder_is_one_line(tmp_path):
    for folder, cause in (
        (tmp_path, "could not be loaded"),
        (tmp_path / "absent", "is not a folder"),
    ):
        with pytest.raises(UserError, match=rf"^embedder .* {cause}.*\Z"):
            embed(str(folder), ["text"])
