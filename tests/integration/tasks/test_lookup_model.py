"""How the lookup task's shipped model was made, and that it learns with its tool."""

import numpy as np
import pytest
from datasets import Dataset
from support.models import BUILTIN, make_method
from trl import GRPOConfig, GRPOTrainer

from pair.backends.models.loading import end_tokens
from pair.backends.training.actor import Actor
from pair.backends.training.loop import train
from pair.core.settings import Compute, EnvironmentSettings, Generation, Model, Prompting, Training
from pair.integrations.trl import PairTrainer
from pair.methods import Context
from pair.study.input_files import local_folder
from pair.study.installed import PACKAGE
from pair.tasks.chains.lookup import warm_start
from pair.tasks.chains.lookup.environment import Records
from pair.tasks.chains.problems import ChainGrader, generate
from pair.tasks.tools.prompting import ToolPrompter

MODEL = local_folder(Model("builtin-lookup"))
SETTINGS = EnvironmentSettings(
    factory=f"{PACKAGE.parent}/config/tools/records.py:Records", concurrency=1
)


def test_the_warm_start_builds_the_shipped_architecture_and_tokenizer(tmp_path, monkeypatch):
    monkeypatch.setattr(warm_start, "STEPS", 1)
    warm_start.warm_start(tmp_path, seed=0)
    for name in ("chat_template.jinja", "tokenizer.json", "tokenizer_config.json"):
        assert (tmp_path / name).read_text() == (MODEL / name).read_text()
    rebuilt, shipped, other = (
        (folder / "model.safetensors").stat().st_size for folder in (tmp_path, MODEL, BUILTIN)
    )
    assert rebuilt == shipped <= other


def test_only_the_solvers_turns_are_imitated():
    tokenizer = warm_start.build_chat_tokenizer()
    call = {"function": {"name": "read", "arguments": {"key": "k"}}}
    chat = [
        {"role": "user", "content": "3,k?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "+4>."},
        {"role": "assistant", "content": "3+4=7#7"},
    ]
    (tokens,) = warm_start.transcripts(tokenizer, [chat])
    written, read = [each for each in tokens if each >= 0], [~each for each in tokens if each < 0]
    assert tokenizer.decode(written) == "<call>read key=k</call><eos>3+4=7#7<eos>"
    assert tokenizer.decode(read) == "read<user>3,k?<reply><result>+4>.<reply>"


def test_the_shipped_model_half_solves_the_task_and_grpo_improves_it():
    prompter = ToolPrompter(MODEL, SETTINGS, Prompting(), end_tokens(MODEL))
    training = Training(learning_rate=4e-4, budget_steps=20)
    actor = Actor(
        MODEL, Generation(), Compute("cpu"), training, environment=prompter.environment(32)
    )

    def accuracy():
        prompts = prompter.encode(generate("lookup/validation", 256))
        sampler = actor.sampler(prompts, ChainGrader(), 10**6, seed=1000)
        groups = sampler.take(len(prompts))
        sampler.sample(groups, 1)
        actor.engine.release()
        return np.mean([group.reward_R for group in groups])

    before = accuracy()
    prompts = prompter.encode(generate("lookup/train", 160))
    method = make_method("grpo", Context(1000, 128, prompts), prompts=8, group_size=8)
    sampler = actor.sampler(prompts, ChainGrader(), 10**6, seed=1000)
    rows = list(train(method, sampler, actor.engine, actor.learner()))
    assert 0.3 < before < 0.55
    assert accuracy() > before + 0.1
    assert rows[-1]["tool_calls"] >= 3 * 64


@pytest.mark.parametrize(
    ("kind", "options"), [(GRPOTrainer, {}), (PairTrainer, {"method": "grpo"})]
)
def test_both_trainers_take_the_model_and_the_environment(tmp_path, kind, options):
    rows = [
        {"prompt": [{"role": "user", "content": each.prompt}], "gold": each.gold, **each.columns}
        for each in generate("lookup/validation", 4)
    ]
    rewards = []

    def answered(completions, gold, **_):
        for chat, digit in zip(completions, gold, strict=True):
            rewards.append(float(chat[-1]["content"].endswith(f"#{digit}")))
        return rewards[-len(gold) :]

    settings = {"per_device_train_batch_size": 32, "max_completion_length": 128, "max_steps": 1}
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    trainer = kind(
        str(MODEL),
        answered,
        GRPOConfig(tmp_path, use_cpu=True, bf16=False, seed=1000, **settings, **quiet),
        Dataset.from_list(rows),
        environment_factory=Records,
        **options,
    )
    trainer.train()
    assert 0.15 < np.mean(rewards) < 0.8
    assert trainer.state.log_history[0]["tools/call_frequency"] > 2.5
