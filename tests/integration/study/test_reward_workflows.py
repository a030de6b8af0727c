"""Rewards that were written for other trainers, each in a real workflow on a tiny random model."""

import json

import polars as pl
import pytest
import yaml
from support import missing
from support.models import VOCABULARY, tiny_model
from support.projects import checkout, snakemake
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

# Each word is a whole answer, so that a random model is sometimes right.
WORDS = ["<end>", "<unk>", *(f"<answer>{n}</answer>" for n in range(VOCABULARY - 2))]
REWARDS = """
def accuracy(completions, solution, **kwargs):
    texts = [completion[0]["content"] for completion in completions]
    return [2.0 if f">{gold}<" in text else 0.0 for text, gold in zip(texts, solution)]

async def brevity(completion_ids, **kwargs):
    return [-len(ids) for ids in completion_ids]

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    assert data_source == "digits" and extra_info["split"] in ("train", "test")
    right = f">{ground_truth}<" in solution_str
    return {"score": 1.0 if right else -1.0, "acc": right}
"""
FILES = {"train": {"source": "train.jsonl"}, "benchmarks": {"test": {"source": "test.jsonl"}}}
BITS = {"source": "reasoning_gym/count_bits", "limit": 8, "settings": {"max_n": 255}}
TRL = {
    "accuracy": {"function": "rewards.py:accuracy", "correct_at": 2},
    "brevity": {"function": "rewards.py:brevity", "weight": 0.1},
}
STUDIES = {
    "trl": {"data": FILES, "grading": {"rewards": TRL}},
    "verl": {"data": FILES, "grading": {"reward": "rewards.py:compute_score"}},
    "gym": {"data": {"train": BITS, "benchmarks": {"test": dict(BITS)}}},
}


def write_study(folder, name, benchmark_gold="solution"):
    checkout(folder)
    tiny_model().save_pretrained(folder / "tiny")
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.save_pretrained(folder / "tiny")
    (folder / "rewards.py").write_text(REWARDS)
    for split, question, gold in (("train", "Say", "solution"), ("test", "Write", benchmark_gold)):
        rows = [
            {"prompt": [{"role": "user", "content": f"{question} {n}"}]}
            | (
                {gold: str(n)}
                if name == "trl"
                else {"data_source": "digits", "extra_info": {"split": split}}
                | {"reward_model": {"style": "rule", "ground_truth": str(n)}}
            )
            for n in range(8)
        ]
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = STUDIES[name] | {
        "study": name,
        "arms": {"grpo": {}},
        "model": {"name": "tiny"},
        "generation": {"max_tokens": 4},
        "training": {"budget_tokens": 400, "prompts": 4, "group_size": 8},
        "evaluation": {"fractions": [1.0], "samples": 8},
        "audit": {"enabled": False},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))


@pytest.mark.parametrize("name", STUDIES)
def test_it_trains_and_reports_accuracy_apart_from_reward(tmp_path, name):
    if name == "gym":
        try:
            import reasoning_gym  # noqa: F401
        except ImportError:
            missing("reasoning-gym")
    write_study(tmp_path, name)
    snakemake(tmp_path, "--configfile", "study.yaml")

    results = tmp_path / "results" / name
    steps = pl.read_parquet(results / "runs/grpo/seed-0/steps.parquet")
    assert steps["signal"].sum() > 0 and steps["gradient_norm"].max() > 0
    assert steps["grader_errors"].sum() == steps["grader_timeouts"].sum() == 0
    assert 0 < steps["accuracy"].mean() < 1

    summary = pl.read_csv(results / "report/summary.csv", comment_prefix="#")
    row = summary.filter(arm="grpo", benchmark="test").row(0, named=True)
    responses = pl.read_parquet(results / "responses/grpo/seed-0/responses.parquet")
    if name != "gym":
        # Problem n + 1 asks for n.
        right = [f">{int(n) - 1}<" in text for n, text in responses["id", "response"].rows()]
        assert row["accuracy"] == pytest.approx(sum(right) / len(right))
    if name == "verl":
        assert row["mean_reward"] == pytest.approx(2 * row["accuracy"] - 1)
        assert steps["reward"].to_list() == pytest.approx((2 * steps["accuracy"] - 1).to_list())
    if name == "trl":
        assert 0.1 <= 2 * row["accuracy"] - row["mean_reward"] <= 0.4


def test_a_column_that_a_benchmark_lacks_is_named_before_training(tmp_path):
    write_study(tmp_path, "trl", benchmark_gold="answer")
    output = snakemake(tmp_path, "--configfile", "study.yaml", succeeds=False)
    assert "test.jsonl has no column 'solution', which a reward requires" in output
    assert not list(tmp_path.glob("results/trl/versions/train/*/steps.parquet"))
