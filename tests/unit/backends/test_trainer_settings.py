"""Schedules, weight decay, a budget in steps, a user's loss, and what an arm may set."""

from dataclasses import fields, replace

import pytest
import torch
import transformers
from support import ROOT
from support.models import Toy, flat_gradient, reference_logprobs, tiny_model

from pair.backends.training.checkpoints import Milestones
from pair.backends.training.learner import FILLER, Learner, learning_rate
from pair.backends.training.loop import train
from pair.core.settings import Training
from pair.core.storage.lines import encode_lines
from pair.errors import UserError
from pair.methods.registry import METHODS, method_class
from pair.study.config.arms import ARM_TRAINING, resolve_arms
from pair.study.config.load import load_study
from pair.study.forecast.cost import Forecast
from pair.study.forecast.sizes import QWEN3
from pair.study.forecast.space import gpu_memory
from pair.study.planning.plan import plan_study

DOCS = ROOT / "docs"
CISPO = f"{DOCS}/examples/cispo.py:cispo"


@pytest.mark.parametrize("warmup", [0, 7])
@pytest.mark.parametrize(
    ("settings", "name", "extra"),
    [
        ({}, "constant_with_warmup", {}),
        ({"lr_decay": "linear"}, "linear", {}),
        ({"lr_decay": "cosine"}, "cosine", {}),
        ({"lr_decay": "cosine", "lr_min_ratio": 0.1}, "cosine_with_min_lr", {"min_lr_rate": 0.1}),
        ({"lr_decay": "linear", "lr_min_ratio": 0.1}, "polynomial", {"lr_end": 0.03}),
    ],
)
def test_the_schedules_are_those_of_transformers(warmup, settings, name, extra):
    training = Training(learning_rate=0.3, lr_warmup_ratio=warmup / 50, **settings)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.3)
    theirs = transformers.get_scheduler(name, optimizer, warmup, 50, extra)
    for step in range(50):
        assert learning_rate(training, step / 50) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def follow(optimizer, model, learner):
    """Make `optimizer` step `model` with each gradient that the learner steps with."""

    def step(*_):
        for ours, theirs in zip(learner.weights, model.parameters(), strict=True):
            theirs.grad = ours.grad.clone()
        optimizer.step()

    learner.optimizer.register_step_pre_hook(step)


def steps_of(toy, learner, count, method="grpo"):
    toy.sampler.budget_steps, toy.sampler.budget_tokens = count, 1
    return train(toy.method(method), toy.sampler, toy.engine, learner)


def test_the_defaults_are_plain_adam_to_the_bit():
    toy, model = Toy(), tiny_model()
    learner = Learner(toy.policy, Training())
    follow(torch.optim.Adam(model.parameters(), 1e-4, fused=True), model, learner)
    assert len(list(steps_of(toy, learner, 3))) == 3
    assert all(map(torch.equal, toy.model.parameters(), model.parameters()))
    assert not all(map(torch.equal, tiny_model().parameters(), model.parameters()))


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2"])
def test_a_run_follows_the_optimiser_and_schedule_of_transformers(architecture):
    toy, model = Toy(model=tiny_model(architecture)), tiny_model(architecture)
    training = Training(
        learning_rate=0.01, weight_decay=0.5, lr_warmup_ratio=0.25, lr_decay="cosine"
    )
    decayed = transformers.Trainer.get_decay_parameter_names(None, model)
    groups = [
        {"params": [weight], "weight_decay": 0.5 * (name in decayed)}
        for name, weight in model.named_parameters()
    ]
    optimizer, learner = torch.optim.AdamW(groups, 0.01), Learner(toy.policy, training)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 1, 4)
    follow(optimizer, model, learner)
    for row in steps_of(toy, learner, 4):
        assert row["learning_rate"] == pytest.approx(schedule.get_last_lr()[0])
        schedule.step()
    assert toy.sampler.step == 4
    torch.testing.assert_close(list(toy.model.parameters()), list(model.parameters()))


def test_a_budget_in_steps_sets_the_checkpoints_and_lasts_through_its_last_step():
    toy, milestones, seen = Toy(), Milestones([0.3, 0.5], 4), []
    toy.sampler.budget_steps, method = 4, toy.method("grpo")
    method.step = lambda sampler: seen.append(sampler.progress) or []
    rows = train(method, toy.sampler, toy.engine, Learner(toy.policy, Training()))
    assert [milestones.reach(toy.sampler) for _ in rows] == [
        *(None, "snapshots/step-2", None, "model")
    ]
    assert seen == [0, 0.25, 0.5, 0.75]


def gradient(toy, minibatch, **settings):
    Learner(toy.policy, Training(**settings)).backward(minibatch)
    return flat_gradient(toy.model)


def stale_minibatch(toy):
    (minibatch,) = toy.step(toy.method("grpo"))
    random = toy.sampler.random("drift")
    samples = [
        replace(each, logprob_T=each.logprob_T + random.normal(size=len(each.logprob_T)))
        for each in minibatch.samples
    ]
    return replace(minibatch, samples=samples, on_policy=False)


def test_the_setting_gives_any_method_the_sequence_ratio():
    toy = Toy()
    minibatch = stale_minibatch(toy)
    found = gradient(toy, minibatch, importance_ratio="sequence")
    torch.testing.assert_close(found, gradient(toy, replace(minibatch, by_sequence=True)))
    assert (found - gradient(toy, minibatch)).norm() > 0.1 * found.norm()


def test_the_manuals_loss_gives_cispos_gradient():
    assert (DOCS / "examples/cispo.py").read_text() in (DOCS / "extending.md").read_text()
    toy = Toy()
    minibatch = stale_minibatch(toy)
    for sample in minibatch.samples:
        logprob_T = reference_logprobs(toy.model, *sample.exchange)
        weight_T = (logprob_T.detach() - torch.tensor(sample.logprob_T)).exp().clamp(max=5)
        gain = (weight_T * torch.tensor(sample.advantage_T) * logprob_T).sum()
        (-gain / minibatch.denominator).backward()
    expected = flat_gradient(toy.model)
    found = gradient(toy, minibatch, loss_function=CISPO)
    assert (found - expected).norm() < 1e-4 * expected.norm()


def own_loss(folder, body):
    (folder / "own.py").write_text(f"def loss(logprob_T, samples, minibatch): return {body}")
    return f"{folder}/own.py:loss"


def test_a_users_loss_gets_samples_with_no_advantage_and_never_the_filler(tmp_path):
    toy = Toy()
    (minibatch,) = toy.step(toy.method("grpo"))
    samples = [replace(each, advantage_T=0 * each.advantage_T) for each in minibatch.samples]
    for sample in samples:
        reference_logprobs(toy.model, *sample.exchange).sum().backward()
    expected = flat_gradient(toy.model)
    function, minibatch = own_loss(tmp_path, "logprob_T.sum()"), replace(minibatch, samples=samples)
    found = gradient(toy, minibatch, loss_function=function)
    assert (found - expected).norm() < 1e-4 * expected.norm()
    assert not gradient(toy, replace(minibatch, samples=[FILLER]), loss_function=function).any()


@pytest.mark.parametrize("body", ["1.0", "logprob_T", "logprob_T.detach().sum()"])
def test_a_loss_that_cannot_be_differentiated_is_named(tmp_path, body):
    toy = Toy()
    with pytest.raises(UserError, match=r"own\.py:loss must return a tensor of one number"):
        gradient(toy, stale_minibatch(toy), loss_function=own_loss(tmp_path, body))


def test_no_built_in_method_hides_a_key_of_the_trainer():
    for name in METHODS:
        assert not {each.name for each in fields(method_class(name).Settings)} & set(ARM_TRAINING)


def test_a_methods_own_setting_keeps_its_name(tmp_path):
    text = (DOCS / "examples/retry.py").read_text()
    (tmp_path / "own.py").write_text(text.replace("first: int = 4", "weight_decay: int = 4"))
    own = {"method": f"{tmp_path}/own.py:Retry", "weight_decay": -2, "kl_weight": 0.1}
    (arm,) = resolve_arms(load_study({"arms": {"own": own}}))
    assert (arm.settings.weight_decay, arm.training) == (-2, {"kl_weight": 0.1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kl_weight": -1}, "kl_weight must be zero or more"),
        ({"weight_decay": float("nan")}, "weight_decay must be zero or more"),
        ({"lr_warmup_ratio": 10}, "lr_warmup_ratio must be in"),
        ({"lr_min_ratio": -0.1}, "lr_min_ratio must be in"),
        ({"lr_decay": "step"}, "lr_decay must be one of none, linear, cosine"),
        ({"importance_ratio": "gspo"}, "importance_ratio must be one of token, sequence"),
        ({"loss_function": "cispo"}, "loss_function must be named as file.py:function"),
        ({"loss_function": "absent.py:loss"}, "loss_function: .*absent.py"),
        ({"loss_function": f"{CISPO}2"}, "loss_function: .* defines no cispo2"),
        ({"loss_function": f"{DOCS}/examples/cispo.py:np"}, "loss_function: .* must take"),
        ({"budget_steps": 0}, "budget_steps (must be above zero|is not a setting)"),
    ],
)
def test_a_bad_setting_is_refused_by_its_key(settings, message):
    with pytest.raises(UserError, match=rf"^arms\.grpo\.{message}"):
        load_study({"arms": {"grpo": settings}})
    with pytest.raises(UserError, match=rf"^training\.{message}"):
        load_study({"arms": {"grpo": {}}, "training": settings})


def jobs_of(kind, plan):
    return [job for job in plan.jobs.values() if job.kind == kind]


def test_only_an_arm_that_changes_a_value_gets_a_run_of_its_own(tmp_path):
    arms = {"grpo": {"grid": {"kl_weight": [0, 0.1]}}, "plain": {"method": "grpo"}}
    study = load_study({"arms": arms})
    jobs = jobs_of("train", plan_study(study, tmp_path))
    assert [job.training.kl_weight for job in jobs] == [0, 0.1]
    shape, plain = QWEN3["Qwen/Qwen3-4B"], load_study({"arms": {"grpo": {}}})
    extra = gpu_memory(shape, study, 0, 0).update - gpu_memory(shape, plain, 0, 0).update
    assert extra == 2 * shape.parameters


def test_editing_a_loss_makes_a_new_job(tmp_path):
    def folder(body):
        study = load_study({"arms": {"grpo": {"loss_function": own_loss(tmp_path, body)}}})
        return jobs_of("train", plan_study(study, tmp_path))[0].folder

    assert folder("logprob_T.sum()") == folder("logprob_T.sum()  # !") != folder("-logprob_T.sum()")


def test_the_plan_and_status_of_a_budget_in_steps(tmp_path, monkeypatch):
    training = {"budget_steps": 40, "budget_tokens": 7, "prompts": 2, "group_size": 5}
    study = load_study({"arms": {"pair": {}}, "training": training})
    plan = plan_study(study, tmp_path)
    forecast = Forecast(plan)
    tokens = {work.job.kind: work.tokens for work in forecast.works}
    assert tokens["train"] == 400 * forecast.pace.response_tokens
    assert tokens["heads"] == 0.05 * 400 * 64
    (job,) = jobs_of("train", plan)
    assert job.matched_steps == 40
    job.folder.mkdir(parents=True)
    (job.folder / "steps.jsonl").write_bytes(
        encode_lines([{"step": 10, "generated_tokens": 123456}])
    )
    assert job.progress() == "at step 10 of 40 (25%), 123,456 tokens"
