"""What a run shows while it trains: its metrics, its sample of responses and its alarms."""

import json
import math
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.models import VOCABULARY, Toy, tiny_model

from pair.backends.training.health import Alarms
from pair.backends.training.learner import Learner
from pair.backends.training.records import LiveFiles, step_row
from pair.core.engine import Ending
from pair.core.problems import Grade, Problem, Prompt
from pair.core.rollouts import Group, Rollout
from pair.core.settings import Compute, Training
from pair.core.storage.documents import FORMAT_VERSION
from pair.core.storage.lines import encode_lines, read_lines
from pair.errors import UserError

ODD_TEXT = '<b>"a"</b>\n\r\u2028\0é\ud800'


def test_entropy_agrees_with_the_models_whole_distribution():
    toy = Toy(max_tokens=1, pool=1, temperature=0.5, model=tiny_model())
    toy.sampler.begin_step()
    toy.sampler.sample(toy.sampler.take(1), 1500)
    logits = toy.model(input_ids=torch.tensor([toy.prompts[0].tokens])).logits[0, -1] / 0.5
    exact = torch.distributions.Categorical(logits=logits).entropy().item()
    assert exact < 0.9 * math.log(VOCABULARY)
    assert step_row(toy.sampler, [], [])["entropy"] == pytest.approx(exact, abs=0.1)


def test_a_rollout_that_was_seldom_finished_counts_for_more():
    toy, grade = Toy(), Grade(1, "correct", 1)
    (group,) = toy.sampler.take(1)
    group.rollouts = [
        Rollout(group.prompt, 0, [1], [-1.0], Ending.EOS, grade=grade),
        Rollout(group.prompt, 1, [1] * 3, [-2.0] * 3, Ending.EOS, grade=grade),
        Rollout(group.prompt, 2, [1], [-9.0]),
    ]
    group.rollouts[1].inclusion_probability = 0.25
    row = step_row(toy.sampler, [], [])
    assert (row["entropy"], row["response_length"]) == pytest.approx((25 / 13, 13 / 5))


@pytest.mark.parametrize(("ratio", "limit"), list(product([0.5, 1.1, 2], [1e-6, 1e6])))
def test_the_clipped_shares(ratio, limit):
    toy = Toy()
    minibatch = toy.step(toy.method("grpo"))[0]
    samples = [
        replace(each, logprob_T=each.logprob_T - math.log(ratio)) for each in minibatch.samples
    ]
    stale = replace(minibatch, samples=samples, clip=(0.8, 1.2), on_policy=False)
    update = Learner(toy.policy, Training(max_gradient_norm=limit)).update(stale)
    row = step_row(toy.sampler, [stale], [update])
    advantage_T = np.concatenate([each.advantage_T for each in samples])
    favoured = np.mean(advantage_T[advantage_T != 0] > 0)
    assert 0 < favoured < 1
    assert row["ratio_clipped"] == pytest.approx({0.5: 1 - favoured, 1.1: 0, 2: favoured}[ratio])
    assert row["gradient_clipped"] == (limit < 1)


def fake_step(step, last, count=16):
    """Rollout i has reward i, and is either short or long."""
    prompt = Prompt(Problem("p", ODD_TEXT, ""), (1,))
    rollouts = [
        Rollout(prompt, i, [1] * size, text=ODD_TEXT + "x" * size, grade=Grade(i, "wrong", 0))
        for i, size in enumerate([1, 2000] * (count // 2))
    ]
    group = Group(prompt, [*rollouts, Rollout(prompt, count)])
    return SimpleNamespace(step=step, progress=step / last, groups=[group])


def write(folder, megabytes, last, start=0, stop=None):
    folder.mkdir(exist_ok=True)
    files = LiveFiles(folder, megabytes, [{"step": step + 1} for step in range(start)])
    for step in range(start + 1, (stop or last) + 1):
        files.add({"step": step}, fake_step(step, last))
    return list(read_lines(folder / "responses.jsonl"))


@pytest.mark.parametrize("last", [40, 2000])
def test_the_sample_is_bounded_and_covers_the_whole_run(tmp_path, last):
    rows = write(tmp_path, 0.3, last)
    assert 290_000 < (tmp_path / "responses.jsonl").stat().st_size <= 300_000
    counts, _ = np.histogram([row["step"] for row in rows], bins=5, range=(0.5, last + 0.5))
    assert counts.min() > 0.15 * len(rows)
    steps = {row["step"] for row in rows}
    assert {row["step"] for row in rows if row["reward"] == 15} == steps
    random = [row for row in rows if row["pick"] == "random"]
    assert len({row["reward"] for row in random}) >= 14
    assert np.mean([row["tokens"] == 1 for row in random]) == pytest.approx(0.5, abs=0.2)


def test_each_line_is_plain_json_and_the_text_is_whole(tmp_path):
    write(tmp_path, 1, last=100, stop=1)
    lines = (tmp_path / "responses.jsonl").read_text().splitlines()
    assert lines
    for row in map(json.loads, lines):
        assert (row["step"], row["id"], row["status"]) == (1, "p", "wrong")
        assert (row["prompt"], row["response"]) == (ODD_TEXT, ODD_TEXT + "x" * row["tokens"])
        assert row["format_version"] == FORMAT_VERSION
    assert json.loads(encode_lines([{"skill": math.nan}]))["skill"] is None


@pytest.mark.parametrize(("saved", "tail"), list(product([0, 7], [b"", b'{"step": 1', b"\0\0\n"])))
def test_a_resume_gives_the_files_of_an_unbroken_run(tmp_path, saved, tail):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    write(whole, 0.05, last=30)
    write(broken, 0.05, last=30, stop=12)
    for path in broken.iterdir():
        path.write_bytes(path.read_bytes() + tail)
    write(broken, 0.05, last=30, start=saved)
    for name in ("steps.jsonl", "responses.jsonl"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()


def test_the_size_may_be_zero_but_not_negative(tmp_path):
    write(tmp_path, 0, last=3)
    assert [path.name for path in tmp_path.iterdir()] == ["steps.jsonl"]
    with pytest.raises(UserError, match="response_megabytes"):
        Compute(response_megabytes=-1)


def test_a_reader_skips_a_line_in_progress_and_refuses_a_newer_format(tmp_path):
    path = tmp_path / "steps.jsonl"
    path.write_bytes(encode_lines([{"step": 1}, {"step": 2}])[:-3])
    assert list(read_lines(path)) == [{"step": 1}]
    path.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}) + "\n")
    with pytest.raises(UserError, match="upgrade PAIR"):
        list(read_lines(path))


def warned(metric, values):
    alarms = Alarms()
    rows = [{"step": step, metric: value} for step, value in enumerate(values, 1)]
    return [(row["step"], warning) for row in rows for warning in alarms.see(row)]


def noisy_rewards(accuracies, draws):
    """Four groups of 16 in a step, on prompts that are mostly all right or all wrong."""
    mean_SP = np.repeat(np.clip(accuracies, 1e-3, 1 - 1e-3)[:, None], 4, axis=1)
    return (draws.binomial(16, draws.beta(mean_SP, 1 - mean_SP)).mean(axis=1) / 16).tolist()


@pytest.mark.parametrize("ends", [(0.02, 0.02), (0.1, 0.1), (0.5, 0.5), (0.05, 0.9)])
def test_healthy_noisy_rewards_seldom_warn(ends):
    draws = np.random.default_rng(0)
    runs = [noisy_rewards(np.linspace(*ends, 300), draws) for _ in range(100)]
    assert sum(bool(warned("reward", rewards)) for rewards in runs) <= 3


def test_a_steady_loss_of_entropy_and_a_short_dip_do_not_warn():
    noise = np.random.default_rng(0).lognormal(0, 0.2, 300)
    assert not warned("entropy", np.geomspace(1, 0.2, 300) * noise)
    assert not warned("reward", [0.8] * 30 + [0] * 8 + [0.8] * 30)
    assert not warned("truncated", [0.1, 1, None, 0.1, 0.1, 0.1] * 10)


@pytest.mark.parametrize("shift", [0, -1])
def test_a_collapse_of_reward_warns_once_and_soon(shift):
    draws = np.random.default_rng(0)
    for _ in range(20):
        rewards = noisy_rewards(np.array([0.6] * 60 + [0.02] * 60), draws)
        ((step, warning),) = warned("reward", np.array(rewards) + shift)
        assert 60 < step <= 80
        assert f"By step {step} the reward had fallen" in warning


@pytest.mark.parametrize(
    ("metric", "values", "step", "words"),
    [
        ("reward", [0.5] * 3 + [0] * 30, 13, "from 0.5 to 0,"),
        ("entropy", [1.0] * 20 + [0.01] * 30, 30, "entropy had fallen from 1 to 0.01,"),
        ("truncated", [0] * 20 + [1] * 30, 23, "60% of the responses were cut off"),
    ],
)
def test_each_alarm_names_its_step_and_levels(metric, values, step, words):
    ((found, warning),) = warned(metric, values)
    assert found == step
    assert words in warning
