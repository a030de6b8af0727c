"""`PairTrainer` with tools, against `GRPOTrainer`. As a script, this file is one of two ranks."""

import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from support import script_environment
from support.adding import Adding
from support.tools import byte_tokenizer, tool_caller
from support.trl_runs import distance, make, tool_updates, update
from transformers import AutoTokenizer

from pair.backends.parallel.processes import leave, torchrun_options
from pair.errors import UserError

ROWS = [{"prompt": [{"role": "user", "content": "Add."}], "target": each} for each in (2, 3, 1, 4)]
CUT = 4 + 25 + 3
NAMED = [{"target": 3, "environment": name} for name in ("near", "far")]


def add(step: int):
    """Add to ten.

    Args:
        step: How much.
    """
    return 10 + step


def by_messages(completions, completion_ids, prompts, **_):
    return [
        len(str(messages)) % 7 / 7 + sum(ids) % 3 + len(prompt[-1]["content"]) * len(messages) / 50
        for messages, ids, prompt in zip(completions, completion_ids, prompts, strict=True)
    ]


def by_state(environments, **_):
    return [float(each.count % 2) for each in environments]


class Far(Adding):
    async def add(self, step: int):
        """Add twice as much.

        Args:
            step: Half of it.
        """
        return super().add(2 * step)


class Counting(Adding):
    """Its reward is 0 on any thread but its own."""

    def __init__(self):
        self._database = sqlite3.connect(":memory:")

    def get_reward(self):
        try:
            return self._database.execute("select ?", [self.count]).fetchone()[0]
        except sqlite3.Error:
            return 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tool_caller(tmp_path_factory.mktemp("caller"))


@pytest.mark.parametrize(
    ("config", "keywords"),
    [
        (
            {"beta": 0.5, "max_steps": 2, "max_completion_length": 119},
            {"tools": [add], "reward": by_messages},
        ),
        (
            {"max_tool_calling_iterations": 2, "num_iterations": 2, "max_steps": 2},
            {"environment_factory": Adding, "reward": [by_messages, by_state]},
        ),
        # Any noise at all takes TRL's own forward pass.
        (
            {"loss_type": "dr_grpo", "neftune_noise_alpha": 1e-12, "learning_rate": 0.1},
            {"environment_factory": Adding, "reward": None, "rows": None},
        ),
        ({}, {"environment_factory": {"near": Adding, "far": Far}, "reward": None, "rows": NAMED}),
        # The cap cuts a second call just before its turn ends.
        ({"max_completion_length": CUT}, {"environment_factory": Counting, "reward": None}),
    ],
    ids=["functions", "environment", "no dataset", "two environments", "cut and bound"],
)
def test_grpo_with_tools_updates_as_trl_does(model, tmp_path, config, keywords):
    ours, found, theirs, expected = tool_updates(
        model, tmp_path, config, **{"rows": ROWS} | keywords
    )
    assert distance(found, expected) < 5e-4
    logged, wanted = (each.state.log_history[0] for each in (ours, theirs))
    assert 0 < logged["tools/failure_frequency"] < 1
    for name in ("tools/call_frequency", "tools/failure_frequency", "completions/mean_length"):
        assert logged[name] == pytest.approx(wanted[name]), name
    assert logged["reward"] == pytest.approx(wanted["reward"], abs=1e-5)


@pytest.mark.parametrize("method", ["pair", "pair_plus"])
def test_a_run_with_an_environment_evaluates_and_resumes(model, tmp_path, method):
    config = {"max_completion_length": 120, "save_strategy": "steps", "save_steps": 1}
    shared = {"reward": None, "rows": ROWS, "environment_factory": Adding, "method": method}
    whole, resumed = (make(model, tmp_path, config, **shared) for _ in range(2))
    found = update(whole)
    assert (
        distance(update(resumed, resume_from_checkpoint=str(tmp_path / "checkpoint-1")), found) == 0
    )
    assert whole.evaluate(whole.train_dataset.select([0]))["eval_tools/call_frequency"] > 0


def test_correct_by_may_name_the_environments_own_reward(model, tmp_path):
    shared = {"reward": by_state, "rows": ROWS, "environment_factory": Adding, "method": "hora"}
    make(model, tmp_path, {}, correct_by="Adding", correct_at=0, **shared)
    with pytest.raises(UserError, match="by_state, Adding"):
        make(model, tmp_path, {}, correct_by="adding", **shared)
    with pytest.raises(UserError, match="needs to know which responses are correct"):
        make(model, tmp_path, {}, **shared)


@pytest.mark.parametrize("template", ["qwen3", "qwen2_5"])
def test_an_environment_with_no_tools_needs_no_template_for_them(model, tmp_path, template):
    class Asking:
        def reset(self, **_):
            return "Say something."

    def length(completion_ids, completions, **_):
        assert all(len(each) == 1 and "tool_calls" not in each[0] for each in completions)
        return [float(len(each)) for each in completion_ids]

    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = byte_tokenizer(template).chat_template
    shared = {"environment_factory": Asking, "processing_class": tokenizer, "method": "grpo"}
    assert update(make(model, tmp_path, {"max_steps": 1}, reward=length, rows=None, **shared)).any()


def by_rank_in_group(environments, target, **_):
    """It needs whole groups, in order."""
    assert all(len(set(target[at : at + 8])) == 1 for at in range(0, len(target), 8))
    return [
        float(each.count > environments[at // 8 * 8].count) for at, each in enumerate(environments)
    ]


def one_update(model, out):
    shared = {"reward": by_rank_in_group, "rows": ROWS, "environment_factory": Adding}
    return update(make(model, out, {"max_completion_length": 120}, method="grpo", **shared))


def test_two_processes_each_keep_their_own_environments_and_update_as_one(model, tmp_path):
    from safetensors.torch import load_file

    command = [sys.executable, "-m", "torch.distributed.run", *torchrun_options(2), __file__]
    subprocess.run([*command, model, tmp_path], check=True, timeout=600, env=script_environment())
    found = load_file(tmp_path / "update.safetensors")["update"]
    assert distance(found, one_update(model, tmp_path)) < 1e-4


if __name__ == "__main__":
    from safetensors.torch import save_file
    from torch.distributed import get_rank, init_process_group

    init_process_group("gloo")
    result = one_update(*map(Path, sys.argv[1:]))
    if get_rank() == 0:
        save_file({"update": result}, Path(sys.argv[2], "update.safetensors"))
    leave()
