"""`PairTrainer` against `GRPOTrainer` and our own loop. As a script, this file is one rank."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from support import ROOT, script_environment
from support.models import BUILTIN, make_method
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from pair.analysis.rollouts.logs import open_log, read_rollouts
from pair.backends.parallel.processes import leave, torchrun_options
from pair.backends.training.actor import Actor
from pair.backends.training.learner import Learner
from pair.core.problems import Problem, Prompt
from pair.core.settings import Compute, Generation, Training
from pair.errors import UserError
from pair.integrations.trl import PairTrainer
from pair.methods import Context, Method
from pair.methods.registry import METHODS, method_class
from pair.tasks.chains.problems import ChainGrader, generate

PROBLEMS = generate("train", 8)
ROWS = [{"prompt": each.prompt, "answer": each.gold} for each in PROBLEMS]
SCRIPT = ROOT / "docs/examples/trl_script.py"
CHAT = "{% for each in messages %}{{ each.content }}{% endfor %}"


def right(completions, answer, **kwargs):
    return [
        float(text.endswith(f"#{gold}")) for text, gold in zip(completions, answer, strict=True)
    ]


def short(completion_ids, **kwargs):
    """It does not apply to every third length."""
    return [1 - len(ids) / 100 if len(ids) % 3 else None for ids in completion_ids]


def make(folder, kind=PairTrainer, rows=ROWS, config=None, **keywords):
    """Plain gradient descent with no clipping, so that an update is the gradient itself."""
    usual = {
        **{"max_steps": 1, "per_device_train_batch_size": 8, "gradient_accumulation_steps": 2},
        **{"num_generations": 8, "max_completion_length": 96, "seed": 3, "shuffle_dataset": False},
        **{"optim": "sgd", "learning_rate": 0.01, "lr_scheduler_type": "constant"},
        **{"max_grad_norm": 0.0, "use_cpu": True, "bf16": False, "report_to": "none"},
        **{"save_strategy": "no", "logging_steps": 1, "disable_tqdm": True},
    }
    args = GRPOConfig(str(folder), **usual | (config or {}))
    keywords.setdefault("reward_funcs", [right])
    return kind(str(BUILTIN), args=args, train_dataset=Dataset.from_list(rows), **keywords)


def weights(trainer):
    trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    return torch.cat([weight.detach().flatten() for weight in trained])


def update(trainer, **options):
    before = weights(trainer)
    trainer.train(**options)
    return weights(trainer) - before


def assert_close(found, expected, tolerance=1e-4):
    assert (found - expected).norm() < tolerance * expected.norm()


TWICE = {"num_iterations": 2, "max_steps": 2}
TRUNCATING = {"mask_truncated_completions": True, "max_completion_length": 20}
LUSPO = {"loss_type": "luspo", "importance_sampling_level": "sequence", "learning_rate": 2e-4}
# TRL takes these two settings' mean and quantile within each micro-batch.
ONE_PASS = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1}


@pytest.mark.parametrize(
    ("config", "settings", "lora"),
    [
        ({"loss_type": "grpo"}, {}, False),
        ({}, {"aggregation": "token_mean"}, False),
        ({"loss_type": "dr_grpo", "scale_rewards": "none", "learning_rate": 0.1}, {}, False),
        ({"loss_type": "grpo", "beta": 0.5, "max_steps": 2, "temperature": 0.8}, {}, False),
        ({"loss_type": "grpo", "beta": 0.5, "max_steps": 2, "learning_rate": 0.001}, {}, True),
        ({"loss_type": "grpo", "num_iterations": 2, "max_steps": 2, "epsilon": 0.05}, {}, False),
        (
            {"loss_type": "grpo", "num_iterations": 2, "max_steps": 2, "epsilon": 0.01}
            | {"importance_sampling_level": "sequence"},
            {},
            False,
        ),
        ({"loss_type": "grpo", "scale_rewards": "batch"} | TRUNCATING, {}, False),
        (TRUNCATING | {"beta": 0.5, "max_steps": 2}, {"aggregation": "token_mean"}, False),
        (TWICE | {"loss_type": "cispo", "epsilon_high": 1.05}, {}, False),
        (TWICE | {"loss_type": "sapo", "sapo_temperature_neg": 9}, {}, False),
        (TWICE | {"loss_type": "vespo"}, {}, False),
        (TWICE | LUSPO, {}, False),
        (TWICE | {"loss_type": "grpo", "delta": 1.02, "off_policy_mask_threshold": 0.0}, {}, False),
        (ONE_PASS | {"loss_type": "bnpo", "top_entropy_quantile": 0.1}, {}, False),
    ],
)
def test_grpo_updates_as_trl_does_on_the_same_rollouts(tmp_path, config, settings, lora):
    batches = []

    def recorded(completion_ids, **kwargs):
        batches.append(completion_ids)
        return short(completion_ids)

    recorded.__name__ = "short"

    class Replaying(GRPOTrainer):
        def _generate_single_turn(self, *arguments, **options):
            return batches.pop(0), None, None

    def shared():
        adapters = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        return {
            "config": config | {"reward_weights": [1, 0.3]},
            "peft_config": adapters if lora else None,
        }

    ours = make(tmp_path, method="grpo", reward_funcs=[right, recorded], **shared(), **settings)
    found = update(ours)
    theirs = make(tmp_path, Replaying, reward_funcs=[right, short], **shared())
    assert_close(found, update(theirs), 3e-4)
    assert not batches
    logged, expected = (each.state.log_history[0] for each in (ours, theirs))
    left_out = {"clip_ratio/low_min", "clip_ratio/high_max", "cispo_clip_ratio"}
    assert expected.keys() - logged.keys() <= left_out | {"vespo/phi_seq_mean"}
    if ours.args.mask_truncated_completions:
        assert 0 < logged["completions/clipped_ratio"] < 1
    for name in expected:
        if name.startswith(("reward", "completions/")):
            assert logged[name] == pytest.approx(expected[name], rel=1e-4), name


@pytest.mark.parametrize(
    "config",
    [
        {"loss_type": "grpo", "scale_rewards": "batch"},
        {"loss_type": "bnpo"} | TRUNCATING,
        TWICE | {"epsilon": 0.01, "learning_rate": 0.1},
    ],
)
def test_pair_that_finishes_every_rollout_takes_a_setting_as_rloo_does(tmp_path, config, caplog):
    options = {"config": config | {"beta": 0.5, "max_steps": 2}, "reward_funcs": [right, short]}
    found = update(make(tmp_path, method="pair", fraction=1.0, **options))
    assert caplog.text.count("gives up an unbiased gradient") == 1

    class Unscaled(method_class("rloo")):
        """RLOO's advantage even under `scale_rewards`, which otherwise means the centred one."""

        def step(self, sampler):
            self.settings.advantage = "rloo"
            return super().step(sampler)

    assert_close(found, update(make(tmp_path, method=Unscaled, **options)), 3e-4)


@pytest.mark.parametrize(("method", "generations"), [("pair_plus", 4), ("grpo", 8)])
def test_a_batch_is_cut_into_updates_where_the_method_cannot(tmp_path, method, generations):
    """At a rate that moves no weight, the gradients of the parts average to that of the whole."""

    def gradients(trainer):
        found = []

        class Keeper(TrainerCallback):
            def on_pre_optimizer_step(self, *args, model, **kwargs):
                found.append(torch.cat([each.grad.flatten() for each in model.parameters()]))

        trainer.add_callback(Keeper())
        trainer.train()
        return torch.stack(found)

    count, still = generations // 2, {"learning_rate": 1e-20}
    shape = {"per_device_train_batch_size": 16 // generations, "steps_per_generation": generations}
    # A batch that is cut is never thinned.
    settings = {"thinning": False} if method == "pair_plus" else {}
    options = {"method": method, "reward_funcs": [right, short], **settings}
    parts = make(tmp_path, config=shape | still | {"max_steps": count}, **options)
    (whole,) = gradients(make(tmp_path, config=still, **options))
    assert_close(gradients(parts).mean(0), whole, 1e-3)
    assert parts._sampler.step == 1


@pytest.mark.parametrize("rate", [1e-20, 0.01])
def test_a_ratio_is_clipped_only_if_the_weights_moved(tmp_path, rate):
    """In bfloat16, the engine and the trainer round differently."""
    config = {"num_iterations": 2, "max_steps": 2, "epsilon": 1e-4, "bf16": True}
    trainer = make(tmp_path, method="grpo", config=config | {"learning_rate": rate})
    trainer.train()
    low, high, both = (
        trainer.state.log_history[1][f"clip_ratio/{side}_mean"]
        for side in ("low", "high", "region")
    )
    assert both == pytest.approx(low + high)
    assert min(low, high) > 0 if rate == 0.01 else both == 0


def test_a_method_keeps_its_own_kind_of_ratio(tmp_path):
    class Gspo(method_class("grpo")):
        def step(self, sampler):
            return [replace(each, by_sequence=True) for each in super().step(sampler)]

    config = {"num_iterations": 2, "max_steps": 2, "epsilon": 0.01}
    chosen = config | {"importance_sampling_level": "sequence"}
    assert_close(
        update(make(tmp_path, method=Gspo, config=config)),
        update(make(tmp_path, method="grpo", config=chosen)),
    )


def test_a_random_reward_draws_afresh_and_its_scale_is_noticed(tmp_path, caplog):
    drawn = []

    def spurious(completions, **kwargs):
        drawn.append(torch.rand(1).item())
        return [1 + drawn[-1]] * len(completions)

    config = {"max_steps": 2, "max_completion_length": 4}
    make(tmp_path, method="grpo", config=config, reward_funcs=spurious).train()
    assert len(set(drawn)) == 2
    assert caplog.text.count("There is no accuracy") == 1


def alternately(*values, name="alternately"):
    def reward(completions, **kwargs):
        return [values[place % len(values)] for place in range(len(completions))]

    reward.__name__ = name
    return reward


SHORT = {"max_completion_length": 4}
SOLVED, PENALTY = alternately(0.0, 2.0, name="solved"), alternately(-0.1, -1.5, name="penalty")


@pytest.mark.parametrize(
    ("rewards", "keywords", "accuracy"),
    [
        ([SOLVED, PENALTY], {}, None),
        ([SOLVED], {}, None),
        ([alternately(0.0, 1.0), alternately(0.0, name="tidy")], {}, None),
        ([SOLVED, PENALTY], {"correct_by": SOLVED}, 0.5),
        ([PENALTY, SOLVED], {"correct_by": "solved", "correct_at": 3}, 0),
        ([SOLVED, PENALTY], {"correct_at": 0.5}, 0.5),
        ([alternately(-1.0, 1.0, 1.0, None)], {}, 2 / 3),
    ],
)
def test_accuracy_is_logged_only_where_it_is_known(tmp_path, rewards, keywords, accuracy):
    trainer = make(tmp_path, method="grpo", config=SHORT, reward_funcs=rewards, **keywords)
    trainer.train()
    assert trainer.state.log_history[0].get("accuracy") == pytest.approx(accuracy)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"vip"}))
def test_a_method_works_from_the_reward_or_asks_before_training(tmp_path, method):
    options = {"method": method, "reward_funcs": [SOLVED, PENALTY]}
    if method in ("hora", "coba", "knapsack", "greso", "reinforce_ada", "arrol", "rap_walk"):
        with pytest.raises(UserError, match=r"correct_by= \(one of solved, penalty\)"):
            make(tmp_path, **options)
    else:
        assert update(make(tmp_path, **options)).any()


def test_a_judges_calls_overlap_up_to_judge_concurrency(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import asyncio\n"
        "barrier, flying = asyncio.Barrier(4), []\n"
        "async def judge(problem, first, second):\n"
        "    flying.append(count := len(flying) + 1)\n"
        "    await asyncio.wait_for(barrier.wait(), 60)\n"
        "    flying.pop()\n"
        "    return float(first.key > second.key) if count <= 4 else 'too many'\n"
    )
    options = {"method": "rap_walk", "judge": f"{file}:judge", "config": SHORT}
    assert update(make(tmp_path, judge_concurrency=4, **options)).any()
    with pytest.raises(UserError, match="judge_concurrency must"):
        make(tmp_path, judge_concurrency=0, **options)


def test_a_lone_reward_that_is_not_pass_or_fail_stops_such_a_method_before_an_update(tmp_path):
    trainer = make(tmp_path, method="hora", config=SHORT, reward_funcs=SOLVED)
    with pytest.raises(UserError, match="a reward of 2 does not say"):
        trainer.train()
    assert trainer.state.global_step == 0
    with pytest.raises(UserError, match="which are solved, not 'sloved'"):
        make(tmp_path, reward_funcs=SOLVED, correct_by="sloved")


def test_a_response_that_no_function_scores_is_not_trained_on(tmp_path):
    rewards = [alternately(-3.0, -1.0, None, -2.5), alternately(None, name="unused")]
    config = SHORT | {"log_completions": True, "num_completions_to_print": 1}
    trainer = make(tmp_path, method="rloo", config=config, reward_funcs=rewards)
    found = update(trainer)
    assert found.any()
    advantages = pl.read_parquet(tmp_path / "completions")["advantage"].to_numpy()
    assert advantages[2::4] == pytest.approx(0, abs=1e-6) and advantages[1::4].min() > 0
    log = read_rollouts(open_log(tmp_path, {})).table
    assert log["reward"].to_list() == [-3, -1, None, -2.5] * 4


def test_reward_weights_that_add_up_to_one_give_a_reward_of_one(tmp_path):
    def full(completions, **kwargs):
        return [1.0] * (len(completions) - 1) + [None]

    config = {"reward_weights": [0.8, 0.2], "max_completion_length": 4}
    trainer = make(tmp_path, method="pair_plus", config=config, reward_funcs=[full, full])
    trainer.train()
    assert trainer.state.log_history[0]["reward"] == 1


def test_pair_updates_as_our_own_loop_does(tmp_path):
    settings = {"warmup_steps": 1, "fallback": False}
    config = {"max_steps": 3, "shuffle_dataset": True, "learning_rate": 0.05}
    trainer = make(tmp_path, method="pair", config=config, **settings)
    found = update(trainer)

    actor = Actor(BUILTIN, Generation(max_tokens=96), Compute(device="cpu"))
    prompts = [
        Prompt(
            Problem(str(row), each.prompt, each.gold, "chain"),
            tuple(actor.tokenizer(each.prompt)["input_ids"]),
        )
        for row, each in enumerate(PROBLEMS)
    ]
    sampler = actor.sampler(prompts, ChainGrader(), 10**6, seed=3)
    method = make_method("pair", Context(3, 96, prompts), prompts=2, group_size=8, **settings)
    learner, before = Learner(actor.policy, Training(max_gradient_norm=1e9)), weights(actor.policy)
    learner.optimizer = torch.optim.SGD(learner.weights, 0.05)
    for _ in range(3):
        sampler.begin_step()
        (minibatch,) = method.step(sampler)
        learner.backward(minibatch)
        learner.optimizer.step()
        learner.optimizer.zero_grad()
    assert (
        len({each.inclusion_probability for group in sampler.groups for each in group.rollouts}) > 2
    )
    assert_close(found, weights(actor.policy) - before)
    assert trainer.state.log_history[2]["generated_tokens"] == sampler.ledger.generated_tokens


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_steps_and_resumes_to_the_same_weights(tmp_path, method):
    config = {"max_steps": 3, "save_strategy": "steps", "save_steps": 2, "optim": "adamw_torch"}
    config |= {"learning_rate": 1e-4}
    own = {"vip": {"embedder": str(BUILTIN), "warmup_steps": 1}, "pair": {"warmup_steps": 1}}
    own["arrol"] = {"warmup_steps": 1}
    whole, resumed = (
        make(tmp_path, rows=ROWS[:4], method=method, config=config, **own.get(method, {}))
        for _ in range(2)
    )
    found = update(whole)
    assert found.any()
    assert_close(
        update(resumed, resume_from_checkpoint=str(tmp_path / "checkpoint-2")), found, 1e-6
    )
    spent = [each.state.log_history[2]["generated_tokens"] for each in (whole, resumed)]
    assert spent[0] == spent[1] > 0


def test_a_resume_within_a_generation_batch_keeps_its_other_updates(tmp_path):
    config = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "steps_per_generation": 4}
    whole, resumed = (make(tmp_path, method="grpo", config=config) for _ in range(2))
    found = update(whole)
    assert whole.method.settings.updates == 2
    assert_close(
        update(resumed, resume_from_checkpoint=str(tmp_path / "checkpoint-1")), found, 1e-6
    )


def test_a_method_may_spread_the_generation_batch_over_more_prompts(tmp_path):
    seen = []
    rows = [{"prompt": each.prompt, "answer": each.gold} for each in generate("train", 20)]

    def noting(prompts, **kwargs):
        seen.extend(prompts)
        return right(**kwargs)

    update(make(tmp_path, rows=rows, method="pair_plus", reward_funcs=noting, candidates=1))
    assert seen == [row["prompt"] for row in rows[:16]]


def test_chats_logs_callbacks_and_evaluation_keep_working(tmp_path):
    class Counting(TrainerCallback):
        steps = 0

        def on_step_end(self, *arguments, **options):
            self.steps += 1

    async def chat_reward(prompts, completions, answer, log_extra, log_metric, **kwargs):
        assert {each[-1]["role"] for each in completions} == {"assistant"}
        log_extra("asked", [each[-1]["content"] for each in prompts])
        log_metric("mine", 0.25)
        return right([each[-1]["content"] for each in completions], answer)

    tokenizer, counting = AutoTokenizer.from_pretrained(BUILTIN), Counting()
    tokenizer.chat_template = CHAT
    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in ROWS]
    config = {"max_steps": 2, "log_completions": True, "num_completions_to_print": 1}
    config |= {"eval_strategy": "steps", "eval_steps": 1, "bf16": True}
    trainer = make(
        tmp_path,
        rows=rows,
        config=config,
        reward_funcs=chat_reward,
        processing_class=tokenizer,
        callbacks=[counting],
        eval_dataset=Dataset.from_list(rows[:1]),
    )
    attention = trainer.model.config._attn_implementation
    trainer.train()
    assert (counting.steps, trainer.model.config._attn_implementation) == (2, attention)
    trained, evaluated = trainer.state.log_history[2:4]
    assert trained["mine"] == 0.25 and 0 < trained["completions/finished_ratio"] < 1
    assert trained["entropy"] > 0 and "eval_reward" in evaluated
    table = pl.read_parquet(tmp_path / "completions/completions_00002.parquet")
    assert table["asked"].to_list() == [each[-1]["content"] for each in table["prompt"]]


class Bare(Method):
    def step(self, sampler):
        return []


@pytest.mark.parametrize(
    ("method", "config", "settings", "message"),
    [
        ("grpo", {"loss_type": "ppo"}, {}, "loss_type='ppo'"),
        ("rap_walk", {"scale_rewards": "batch"}, {}, "scale_rewards='batch'"),
        (Bare, {"loss_type": "grpo"}, {}, "loss_type='grpo'"),
        ("grpo", {"loss_type": "grpo"}, {"aggregation": "token_mean"}, "contradicts"),
        ("grpo", {}, {"tools": [print]}, "tools with prompts that are text"),
        ("duet", {"use_vllm": True, "vllm_mode": "server"}, {}, 'vllm_mode="colocate"'),
        ("pair", {}, {"group_size": 4}, "num_generations"),
        ("pair", {}, {"fractoin": 0.4}, "did you mean fraction"),
        ("pear", {}, {}, "unknown method"),
    ],
)
def test_a_chosen_setting_that_cannot_hold_is_refused_by_name(
    tmp_path, method, config, settings, message
):
    with pytest.raises(UserError, match=message):
        make(tmp_path, method=method, config=config, **settings)


def test_all_that_is_refused_is_in_one_message_before_a_model_is_loaded(tmp_path):
    config = {"entropy_coef": 0.1, "generation_kwargs": {"num_beams": 2}, "temperature": 0.0}
    args = GRPOConfig(str(tmp_path), use_cpu=True, **config)
    rows, absent = Dataset.from_list([{"image": 1}]), str(tmp_path / "absent")
    with pytest.raises(UserError) as caught:
        PairTrainer(absent, [right, short], args, rows, method="hora", rollout_func=print)
    for cause in (
        *config,
        "rollout_func",
        "column image",
        "column 'prompt'",
        "one of right, short",
    ):
        assert cause in str(caught.value)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"vip"}))
def test_trls_defaults_are_never_refused(tmp_path, method, caplog):
    args = GRPOConfig(str(tmp_path), use_cpu=True, report_to="none")
    PairTrainer(str(BUILTIN), right, args, Dataset.from_list(ROWS), method=method)
    assert "its own loss replaces TRL's" in caplog.text and "gives up" not in caplog.text
    assert ("part of a group" in caplog.text) != method_class(method).grades_whole_groups


@pytest.mark.parametrize(
    ("rows", "message"),
    [([{"question": "1"}] * 2, "no column 'prompt'"), ([ROWS[0], {"prompt": ""}], "row 1")],
)
def test_a_missing_prompt_is_named(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        make(tmp_path, rows=rows).train()


def two_steps(folder, batch_size):
    config = {"max_steps": 2, "per_device_train_batch_size": batch_size, "log_completions": True}
    return update(make(folder, method="pair", config=config, warmup_steps=1, fallback=False))


def test_two_processes_give_the_update_of_one(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", *torchrun_options(2)]
    subprocess.run([*launch, __file__, tmp_path], check=True, timeout=600, env=script_environment())
    assert_close(torch.from_numpy(np.load(tmp_path / "update.npy")), two_steps(tmp_path, 8))


def test_the_manuals_script_learns_and_resumes(tmp_path):
    main, words = runpy.run_path(SCRIPT)["main"], ["--method", "pair", "--out", str(tmp_path)]
    main([*words, "--steps", "20"])
    history = main([*words, "--steps", "40", "--resume"]).state.log_history
    rewards, spent = (
        [row[name] for row in history if name in row] for name in ("reward", "generated_tokens")
    )
    assert rewards[-1] > rewards[0] + 0.08, rewards
    assert spent == sorted(spent) and len(spent) == 4


if __name__ == "__main__":
    found = two_steps(Path(sys.argv[1]), 4)
    if torch.distributed.get_rank() == 0:
        np.save(Path(sys.argv[1], "update.npy"), found.numpy())
    leave(0)
